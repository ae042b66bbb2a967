"""Gradient training with pairs across images."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning import Callback

import dclfw
from dclfw import runs
from dclfw.core import geometry
from support import BARE, SMALL_BARE, TWO, assert_same_runs, metrics, spawn, weights

BEST_ELSEWHERE = """
import torch.nn.functional as F
from dclfw import PairStrategy

class BestOfOthers(PairStrategy):
    scope = "set"

    def matrix(self, anchor, target):
        cosines = F.normalize(anchor.features, dim=-1) @ F.normalize(target.features, dim=-1).mT
        cosines = cosines.masked_fill(anchor.images[:, :, None] == target.images[:, None, :], -2)
        return (cosines >= cosines.topk(3).values[..., -1:]) & (cosines > -2)
"""


class Seen(dclfw.Across):
    """Keeps what it was last given."""

    def matrix(self, anchor, target):
        self.seen = [anchor, target]
        return super().matrix(anchor, target)


def small_model(strategy, **arguments):
    return dclfw.SpectralContrast(dclfw.Encoder("test_resnet", stride=16), strategy=strategy, **arguments)


def batch_of(ids):
    boxes = torch.tensor([[0.0, 0, 1, 1]] * len(ids))
    views = tuple(dclfw.View(torch.rand(len(ids), 3, 32, 32), boxes, number=number) for number in range(2))
    return dclfw.Batch(views, torch.tensor(ids))


def test_the_pool_is_the_batch_and_the_latest_earlier_patches():
    model = small_model(Seen(2), memory=12, projector=dclfw.MLP(8), views=[(0, 1)])
    strategy, memory = model.main_strategy, model.terms["main"].memory
    model(batch_of([5, 6]))
    assert strategy.seen[1].images.tolist() == [[5] * 4 + [6] * 4]
    earlier = strategy.seen[1]
    model(batch_of([7, 8]))
    pool = strategy.seen[1]
    assert pool.images.tolist() == [[7] * 4 + [8] * 4 + [5] * 4 + [6] * 4]
    for features, box in zip(pool.features[0, 8:], pool.boxes[0, 8:], strict=True):
        place = (earlier.features[0] - features).norm(dim=1).argmin()
        assert torch.equal(earlier.features[0, place], features)
        assert torch.equal(earlier.boxes[0, place], box)
    assert memory.images.tolist() == [7] * 4 + [8] * 4 + [5] * 4
    torch.testing.assert_close(memory.projections, model.terms["main"].projector.layers(memory.features))

    model.eval()(batch_of([1, 2]))
    assert strategy.seen[1].images.tolist() == [[1] * 4 + [2] * 4]
    assert memory.images.tolist() == [7] * 4 + [8] * 4 + [5] * 4


def test_a_k_beyond_the_pool_is_refused_with_the_one_that_fits():
    with pytest.raises(dclfw.UserError, match="at most 11,"):
        small_model(dclfw.Across(12), memory=4)(batch_of([0, 1]))


def test_such_a_k_is_refused_before_a_teacher_has_seen_any_image(models, masked_folder, monkeypatch):
    monkeypatch.setattr(dclfw.FrozenTeacher, "prepare", lambda *args: pytest.fail("The teacher has begun."))
    teacher = dclfw.FrozenTeacher(str(models / "vit"))
    model = small_model(dclfw.Across(17), memory=5, teacher=teacher, projector=dclfw.MLP(None), views="each")
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(dclfw.UserError, match="at most 16,"):
        model.prepare(dclfw.FolderData(masked_folder, batch_size=3, views={"crop": dclfw.Crop(32)}))
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert all(layer.training for layer in model.modules())


def test_beside_a_term_within_images_a_step_tells_which_image_is_not_finite():
    within = dclfw.Term(dclfw.MSELoss(), projector=dclfw.MLP(8))
    model = small_model(dclfw.Across(2), projector=dclfw.MLP(8), terms={"within": within})
    model.encoder.eval()  # so that BatchNorm keeps the images apart
    batch = batch_of([5, 6, 7])
    batch.views[0].images[1] = torch.nan
    assert model(batch)["finite"].tolist() == [True, False, True]


def test_with_a_frozen_teacher_both_sides_carry_its_features(models, masked_folder):
    teacher = dclfw.FrozenTeacher(str(models / "vit"), patches=16, center=False)
    model = small_model(Seen(2), teacher=teacher, projector=dclfw.MLP(None), views="each")
    data = dclfw.FolderData(masked_folder, batch_size=2, views={"whole": dclfw.Crop(32, scale=None, flip=0)})
    model.prepare(data)
    batch = data.ready(next(iter(data.train_dataloader())), torch.device("cpu"))
    model(batch)
    expected = geometry.resample(teacher.whole_maps(model.encodings(batch)[1]), batch.views[0].boxes, (2, 2))
    for side in model.main_strategy.seen:
        torch.testing.assert_close(side.features[0], expected.movedim(1, -1).flatten(0, 2))
    assert F.cosine_similarity(*expected.flatten(1), dim=0) < 1


@pytest.mark.parametrize(
    "overrides",
    [
        {"model.strategy": "Across(4)"},
        {"model": "InfoNCEContrast", "model.negatives": "views", "model.strategy": "Across(4)"},
        {"model": "InfoNCEContrast", "model.negatives": "queue", "model.queue_size": 8, "model.strategy": "Across(4)"},
        {"model": "MSEContrast", "model.predictor": "WindowAverage(3)", "model.strategy": "Mix([Across(4), Identity])"},
    ],
)
def test_a_run_has_every_diagnostic(overrides):
    small = {**SMALL_BARE, "model.memory": 128, "data.train_size": 4, "data.val_size": 2, "data.batch_size": 2}
    row = runs.fit("synthetic", {**small, **overrides}).metrics
    assert 0 < row["pairs/alpha"] < 1
    assert 0 < row["pairs/mu_k1"] <= 1
    assert row["pairs/per_patch"] >= 4
    assert row["pairs/empty_share"] == 0


def test_a_cut_run_resumes_with_its_memory():
    class Interrupt(Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.current_epoch == 1 and Path("cut").exists():
                raise ZeroDivisionError

    overrides = {**SMALL_BARE, "model.strategy": "Across(4)", "model.memory": 256, "trainer.max_epochs": 2}
    overrides |= {"data.train_size": 4, "data.val_size": 2, "data.batch_size": 2, "trainer.callbacks": [Interrupt()]}
    runs.fit("synthetic", overrides, "a")
    Path("cut").touch()
    with pytest.raises(ZeroDivisionError):
        runs.fit("synthetic", overrides, "b")
    Path("cut").unlink()
    runs.fit("synthetic", overrides, "b")
    assert (weights("b")["terms.main.memory.images"] >= 0).all()
    torch.testing.assert_close(weights("a"), weights("b"), atol=0, rtol=0)


@pytest.mark.parametrize("strategy", [dclfw.Across(2), dclfw.Identity()])
def test_a_term_has_the_same_targets_whatever_grid_another_asks_the_teacher_for(models, masked_folder, strategy):
    def term(strategy, **grid):
        sampler = dclfw.OverlapSampler(stride=16, **grid)
        return {"loss": dclfw.MSELoss(), "strategy": strategy, "sampler": sampler, "views": "each"}

    data = dclfw.FolderData(str(masked_folder), views={"crop": dclfw.Crop(48)}, monitor_size=4, max_images=4)
    targets = []
    for grid in ({}, {"size": 5}):
        model = dclfw.DenseContrast(
            dclfw.Encoder("test_resnet"),
            **term(dclfw.Identity(), **grid),
            projector=dclfw.MLP(None),
            terms={"other": dclfw.Term(**term(strategy), projector=dclfw.MLP(None))},
            teacher=dclfw.FrozenTeacher(str(models / "vit"), patches=48),
        ).eval()
        model.prepare(data)
        pairs = model(data.ready(next(iter(data.val_dataloader())), "cpu"))["pairs"]["other"]
        targets.append(pairs.target.features)
    torch.testing.assert_close(*targets)


def test_a_reference_gives_the_bound_of_the_whole_graph(models, masked_folder):
    overrides = {"data.root": masked_folder, "model.encoder.name": "test_resnet", "pairs.reference": models / "vit"}
    overrides |= {"data.probe_size": [64, 64], "pairs.graph_k": 3, "pairs.clusters": 3}
    near, far = (
        runs.inspect("folder", {**overrides, "model.strategy": name}).metrics for name in ("Identity", "AllPairs")
    )
    assert far["graph/gamma_k1"] < near["graph/gamma_k1"] < 1
    assert far["graph/bound"] == pytest.approx(2 * far["pairs/alpha"] / (1 - far["graph/gamma_k1"]))
    assert far["graph/bound_estimate"] == pytest.approx(2 * far["pairs/alpha_estimate"] / (1 - far["graph/gamma_k1"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ("--model.strategy", "BestOfOthers", "--model.negatives", "batch", "--model.exclude_positives", "true"),
        ("--model", "InfoNCEContrast", "--model.negatives", "views", "--model.strategy", "Mix([Across(3), TopK(2)])"),
        ("--model", "MSEContrast", "--model.strategy", "Across(3)"),
    ],
)
def test_one_process_equals_two(cli, flags):
    Path("others.py").write_text(BEST_ELSEWHERE)
    command = ("fit", *BARE, "--plugins", "others.py", *flags, "--model.optimizer", "SGD(lr=0.001)")
    command += ("--model.memory", 700, "--trainer.precision", "64-true")
    cli(*command, "--run_dir", "one")
    spawn("-m", "dclfw", *command, *TWO, "--data.batch_size", 4, "--run_dir", "two")
    assert metrics("two")[0]["pairs/per_patch"] >= 3
    assert_same_runs("one", "two")
