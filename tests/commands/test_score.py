"""``dclfw score`` against loops over the same views."""

import json
import math
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dclfw import Color, Crop, FolderData
from dclfw.weights.load import load_encoder
from support import write_folder
from weight_files import IMAGENET, OWN, named, pixpro_file, resnet, resnet_map, scrambled

SIZE = 64


@pytest.fixture(scope="module")
def views(masked_folder):
    """BYOL's two views of the validation images, as a fit's monitor set has them."""
    crops = {"a": Crop(SIZE, color=Color(blur=1.0)), "b": Crop(SIZE, color=Color(blur=0.1, solarize=0.2))}
    data = FolderData(str(masked_folder), views=crops)
    return data.on_after_batch_transfer(next(iter(data.val_dataloader())), 0).views


@pytest.fixture
def score(cli, masked_folder):
    return lambda *args: json.loads(cli("score", *args, "--data.root", masked_folder, "--size", SIZE, "--json").out)


def pixpro_loss(views, anchors, targets):
    """Both directions of -2 times the mean cosine of cells within 0.7 diagonals. Maps are (N, D, S, S), per view."""
    total, side = 0.0, anchors[0].shape[2]

    def cells(view, maps, image):
        x0, y0, x1, y1 = view.boxes[image].tolist()
        dx, dy = (x1 - x0) / side, (y1 - y0) / side
        for row in range(side):
            for col in range(side):
                yield (x0 + (col + 0.5) * dx, y0 + (row + 0.5) * dy), math.hypot(dx, dy), maps[image, :, row, col]

    for a, b in ((0, 1), (1, 0)):
        for image in range(len(anchors[a])):
            cosines = [
                float(F.cosine_similarity(u, v, dim=0))
                for p, d, u in cells(views[a], anchors[a], image)
                for q, e, v in cells(views[b], targets[b], image)
                if math.dist(p, q) < 0.7 * max(d, e)
            ]
            total -= 2 * sum(cosines) / max(1, len(cosines)) / len(anchors[a])
    return total


def test_a_run_is_scored_through_its_heads(score, run, views):
    result = score(run)
    maps = [resnet_map(resnet(1), view.images, OWN, stage=3) for view in views]
    patches = maps[0].flatten(2).mT.flatten(0, 1).double()
    cosines = F.cosine_similarity(patches[:, None], patches[None], dim=-1).fill_diagonal_(-1)
    same_image = cosines.argmax(dim=1) // 16 == torch.arange(80) // 16
    shares = F.normalize(torch.linalg.svdvals(patches), p=1, dim=0)
    assert result["features/pool_size"] == 80
    assert result["features/pcr"] == pytest.approx(int(same_image.sum()) / 80)
    assert result["features/effective_rank"] == pytest.approx(math.exp(-shares @ shares.log()), rel=1e-3)
    assert result["val/backbone/loss"] == pytest.approx(pixpro_loss(views, maps, maps), abs=1e-4)

    state = torch.load(run / "checkpoints" / "last.ckpt")["state_dict"]
    projector = nn.Sequential(nn.Linear(256, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 8)).eval()
    predictor = nn.Sequential(nn.Linear(8, 8))
    for name, head in (("projector", projector), ("predictor", predictor)):
        head.load_state_dict({key: state[f"terms.main.{name}.layers.{key}"] for key in head.state_dict()})

    @torch.no_grad()
    def through(head, maps):
        return head(maps.movedim(1, 3).flatten(0, 2)).view(5, 4, 4, -1).movedim(3, 1)

    targets = [through(projector, one) for one in maps]
    expected = pixpro_loss(views, [through(predictor, one) for one in targets], targets)
    assert result["val/loss"] == pytest.approx(expected, abs=1e-4)
    assert result["loss_on"] == "the run's projector and predictor"


def test_pixpros_heads_are_used(score, views):
    layers = {"linear1": nn.Conv2d(512, 16, 1), "bn1": nn.BatchNorm2d(16), "relu1": nn.ReLU()}
    projector = scrambled(nn.Sequential(OrderedDict(layers, linear2=nn.Conv2d(16, 8, 1))), 0).requires_grad_(False)
    transform = nn.Conv2d(8, 8, 1).requires_grad_(False)
    heads = named("module.projector.", projector) | named("module.value_transform.", transform)
    result = score(pixpro_file(Path("pixpro.pth"), resnet(1), resnet(2), heads))
    maps = [projector(resnet_map(resnet(1), view.images, IMAGENET)) for view in views]

    def propagated(maps):
        weights = torch.einsum("ndij,ndkl->nijkl", F.normalize(maps), F.normalize(maps)).clamp(min=0) ** 3
        return torch.einsum("nijkl,ndkl->ndij", weights, F.normalize(transform(maps)))

    assert result["val/loss"] == pytest.approx(pixpro_loss(views, [propagated(one) for one in maps], maps), abs=1e-5)
    assert "gamma 3" in result["loss_on"]


@pytest.mark.slow
def test_without_heads_it_says_that_the_loss_is_on_backbone_features(cli, score, masked_folder, views):
    torch.save(resnet(1).state_dict(), "plain.pth")
    result = score("plain.pth", "--stride", 16)
    maps = [resnet_map(resnet(1), view.images, IMAGENET, stage=3) for view in views]
    assert result["val/loss"] == pytest.approx(pixpro_loss(views, maps, maps), abs=1e-4)
    text = cli("score", "plain.pth", "--data.root", masked_folder, "--size", SIZE).out
    assert "Loaded resnet18 (inferred)" in text
    assert "val/loss is on backbone features, because the model has no heads" in text


@pytest.mark.slow
def test_a_head_from_an_absent_plugin_is_left_out(score, run):
    checkpoint = torch.load(run / "checkpoints" / "last.ckpt")
    checkpoint["dclfw"]["model"]["init_args"]["predictor"]["class_path"] = "never_imported.Mixer"
    torch.save(checkpoint, "edited.ckpt")
    result = score("edited.ckpt")
    assert result["val/loss"] == result["val/backbone/loss"]
    assert "never_imported.Mixer" in result["loss_on"]


@torch.no_grad()
def test_an_untrained_network_gets_batchnorm_statistics_first(score, views):
    encoder = load_encoder("untrained:test_resnet").encoder
    images = [encoder.standardize(view.images) for view in views]
    torch.optim.swa_utils.update_bn([torch.cat(images)], encoder.model)
    maps = [encoder.model.forward_features(one) for one in images]
    assert score("untrained:test_resnet")["val/loss"] == pytest.approx(pixpro_loss(views, maps, maps), abs=1e-4)


def test_a_flat_folder_is_used_whole_and_the_views_are_fixed(cli, tmp_path):
    root = write_folder(tmp_path, {"photos": 6}, masks=False) / "photos"
    args = ("score", "untrained:test_resnet", "--data.root", root, "--size", SIZE, "--json")
    first = json.loads(cli(*args).out)
    torch.manual_seed(3)
    assert first == json.loads(cli(*args).out)
    assert first != json.loads(cli(*args, "--data.seed", 1).out)
    assert first["images"] == 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--stride", 5), "--stride one of"), (("--size", 4), "--size must be"), (("--data.root", "no"), "not exist")],
)
def test_mistakes(cli, masked_folder, flags, message):
    assert message in cli("score", "untrained:test_resnet", "--data.root", masked_folder, *flags, status=2).err
