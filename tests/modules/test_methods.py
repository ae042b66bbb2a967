"""Whole methods against their published formulas."""

import contextlib
import copy
import functools
import itertools

import pytest
import torch
import torch.nn.functional as F

from dclfw import DistillationLoss, Encoding, Pairs, SegmentSampler, View, runs
from dclfw.core import geometry
from support import METHODS, MINIATURE, recipe

# With these, one miniature of each method serves all tests.
FLAGS = {
    "pixpro": {"model.terms.instance.weight": 2},
    "pixcontrast": {"model.predictor.size": 3},
    "vicregl": {"model.strategy.keep": 5, "model.terms.features.strategy.keep": 5, "model.projector": "Head"},
}


@pytest.fixture(scope="module")
def method(masked_folder):
    """A function from a method's name to a copy of its miniature, and one training batch."""

    @functools.cache
    def built(name):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            return recipe(name, masked_folder, FLAGS.get(name))

    return lambda name: copy.deepcopy(built(name))


# Each of these writes a method's loss from its paper, out of the model's bare layers.


def rows(maps):
    return maps.flatten(2).mT


def mlp(head, features):
    return head.layers(features.flatten(0, -2)).unflatten(0, features.shape[:-1])


def close_cells(first, second, side):
    def centers(box):
        width, height = (box[2:] - box[:2]) / side
        cells = itertools.product(range(side), repeat=2)
        return torch.tensor([(box[0] + (c + 0.5) * width, box[1] + (r + 0.5) * height) for r, c in cells]), width.hypot(
            height
        )

    (p, one), (q, other) = centers(first), centers(second)
    return torch.cdist(p, q) / max(one, other) < 0.7


def pixel_sides(model, views):
    """For both directions and each image: the student's projections, the teacher's unit ones, and PixPro's mask."""
    term = model.terms["main"]
    for a, b in ((0, 1), (1, 0)):
        x = mlp(term.projector, rows(model.encoder(views[a]).maps[-1]))
        k = F.normalize(mlp(term.teacher["projector"], rows(model.teacher_encoder(views[b]).maps[-1])), dim=-1)
        yield [(x[n], k[n], close_cells(views[a].boxes[n], views[b].boxes[n], 3)) for n in range(len(x))]


def pixpro(model, views):
    total = 0
    for images in pixel_sides(model, views):
        for x, k, mask in images:
            similarity = F.cosine_similarity(x[:, None], x[None], dim=-1).clamp(min=0) ** 2
            y = F.normalize(similarity @ F.normalize(mlp(model.terms["main"].predictor.transform, x)))
            total = total - 2 * (y @ k.T)[mask].sum() / (mask.sum() + 1e-6) / len(images)
    term = model.terms["instance"]
    for a, b in ((0, 1), (1, 0)):
        p = mlp(term.predictor, mlp(term.projector, rows(model.encoder(views[a]).maps[-1]))).mean(dim=1)
        k = mlp(term.teacher["projector"], rows(model.teacher_encoder(views[b]).maps[-1])).mean(dim=1)
        total = total - 2 * F.cosine_similarity(p, k).mean()
    return total


def pixcontrast(model, views):
    directions = []
    for images in pixel_sides(model, views):
        losses = []
        for x, k, mask in images:
            y = F.avg_pool2d(F.normalize(x).T.reshape(-1, 3, 3), 3, 1, 1, count_include_pad=False).flatten(1).T
            scores = (F.normalize(y) @ k.T / 0.3).exp()[mask.any(dim=1)]
            if mask.any():
                losses.append(-((scores * mask[mask.any(dim=1)]).sum(dim=1) / scores.sum(dim=1)).log().mean())
        directions.append(sum(losses) / len(losses))
    return sum(directions) / 2


def spectral_global(model, views):
    z, other = (mlp(model.terms["main"].projector, model.encoder(view).maps[-1].mean(dim=(2, 3))) for view in views)
    z, other = (side * (10**0.5 / side.norm(dim=1, keepdim=True)).clamp(max=1) for side in (z, other))
    dots, n = z @ other.T, len(z)
    return (-2 / n * dots.trace() + (dots.square().sum() - dots.diag().square().sum()) / (n * (n - 1))) / 10


def moco(term, queries, keys):
    q, k = F.normalize(mlp(term.projector, queries), dim=-1), F.normalize(mlp(term.teacher["projector"], keys), dim=-1)
    logits = torch.cat([(q * k).sum(dim=-1, keepdim=True), q @ term.loss.queue.keys.T], dim=-1) / 0.2
    return -logits.log_softmax(dim=-1)[..., 0].mean()


def densecl(model, views):
    f, g = rows(model.encoder(views[0]).maps[-1]), rows(model.teacher_encoder(views[1]).maps[-1])
    best = F.cosine_similarity(f[:, :, None], g[:, None], dim=-1).argmax(dim=-1)
    matched = torch.stack([cells[index] for cells, index in zip(g, best, strict=True)])
    return 0.5 * moco(model.terms["main"], f, matched) + 0.5 * moco(model.terms["image"], f.mean(dim=1), g.mean(dim=1))


def dupr(model, views):
    ordered = [
        torch.cat([v.boxes.view(-1, 2, 2).amin(dim=1), v.boxes.view(-1, 2, 2).amax(dim=1)], dim=1) for v in views
    ]
    low, high = torch.maximum(*ordered)[:, :2], torch.minimum(*ordered)[:, 2:]
    meets = (high > low).all(dim=1)

    def on_overlap(maps, view):
        steps = (torch.cartesian_prod(*[torch.arange(maps.shape[-1])] * 2).flip(1) + 0.5) / maps.shape[-1]
        points = low[:, None] + steps * (high - low)[:, None]
        inside = (points - view.boxes[:, None, :2]) / (view.boxes[:, None, 2:] - view.boxes[:, None, :2])
        return rows(F.grid_sample(maps, 2 * inside[:, None] - 1, padding_mode="border", align_corners=False))[meets]

    f, g = model.encoder(views[0]).maps, model.teacher_encoder(views[1]).maps
    images = {"image": (-1, 1), "image_c4": (-2, 0.7), "image_c3": (-3, 0.4), "image_c2": (-4, 0.1)}
    total = sum(w * moco(model.terms[name], f[s].mean((2, 3)), g[s].mean((2, 3))) for name, (s, w) in images.items())
    patches = {"main": -1, "patch_c4": -2}
    return total + sum(
        moco(model.terms[name], on_overlap(f[s], views[0]), on_overlap(g[s], views[1])) for name, s in patches.items()
    )


def soco(model, views):
    term, total = model.terms["main"], 0
    for a, b in ((0, 1), (1, 0), (0, 2), (2, 0)):
        p = mlp(term.predictor, mlp(term.projector, term.sampler(model.encoder(views[a]), views[b]).features))
        k = mlp(term.teacher["projector"], term.teacher["sampler"](model.teacher_encoder(views[b]), views[a]).features)
        total = total - 2 * F.cosine_similarity(p, k, dim=-1).mean()
    return total


def entropy(term, teacher, student):
    def logits(head, features):
        return F.normalize(mlp(head.mlp, features), dim=-1) @ (F.normalize(head.directions) * head.gain[:, None]).T

    target = ((logits(term.teacher["projector"], teacher) - term.loss.center) / 0.04).softmax(dim=-1)
    return -(target * (logits(term.projector, student) / 0.1).log_softmax(dim=-1)).sum(dim=-1)


def both_networks(model, views):
    unmasked = [view._replace(mask=None) for view in views]
    return [model.encoder(view) for view in views], [model.teacher_encoder(view) for view in unmasked]


def class_loss(model, student, teacher):
    losses = [
        entropy(model.terms["image"], teacher[t].pooled, s.pooled)
        for t in (0, 1)
        for a, s in enumerate(student)
        if a != t
    ]
    return torch.stack(losses).mean()


def masked_loss(term, student, teacher):
    total = 0
    for s, t in zip(student[:2], teacher[:2], strict=True):
        mask = s.view.mask.flatten(1)
        total = (
            total
            + ((entropy(term, rows(t.maps[-1]), rows(s.maps[-1])) * mask).sum(1) / mask.sum(1).clamp(min=1)).mean()
        )
    return total / 2


def ibot(model, views):
    student, teacher = both_networks(model, views)
    return class_loss(model, student, teacher) + masked_loss(model.terms["main"], student, teacher)


def pqcl(model, views):
    student, teacher = both_networks(model, views)
    queries = [model.encoder.encode(views, a).queries.features for a in (0, 1)]
    query_loss = sum(entropy(model.terms["main"], rows(teacher[2].maps[-1]), q).mean() for q in queries) / 2
    return class_loss(model, student[:2], teacher) + masked_loss(model.terms["masked"], student, teacher) + query_loss


def adclr(model, views):
    s, t = ([net.encode(views, a).queries.features for a in (0, 1)] for net in (model.encoder, model.teacher_encoder))
    query_loss = sum(entropy(model.terms["main"], t[a], s[1 - a]).mean() for a in (0, 1)) / 2
    return class_loss(model, *both_networks(model, views[:2])) + 0.5 * query_loss


def selfpatch(model, views):
    (student, teacher), patch_losses = both_networks(model, views), []
    for s, t in zip(student, teacher, strict=True):
        side, targets = t.maps[-1].shape[-1], []
        for tokens, row, col in itertools.product(rows(t.maps[-1]), range(side), range(side)):
            around = {(row + r) % side * side + (col + c) % side for r in (-1, 0, 1) for c in (-1, 0, 1)} - {
                row * side + col
            }
            top = sorted(around, key=lambda j: -F.cosine_similarity(tokens[j], tokens[row * side + col], dim=0))[:4]
            targets.append(t.aggregator(tokens[top][None], torch.ones(1, 1, len(top)))[0, 0])
        own = s.aggregator.norm(rows(s.maps[-1])).flatten(0, 1)
        patch_losses.append(entropy(model.terms["main"], torch.stack(targets), own).mean())
    return class_loss(model, student, teacher) + 0.1 * sum(patch_losses) / len(patch_losses)


@pytest.mark.parametrize(
    "formula", [pixpro, pixcontrast, spectral_global, densecl, dupr, soco, ibot, pqcl, adclr, selfpatch]
)
def test_a_recipes_loss_is_its_papers(method, formula):
    model, batch = method(formula.__name__)
    for parameter in model.parameters():  # so that student and teacher differ, and no layer is still at zero
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.progress = 0.5
    for term in model.terms.values():
        if isinstance(term.loss, DistillationLoss):
            term.loss.center, term.loss.teacher_temperatures = 0.1 * torch.randn(term.dim), (0.04, 0.04)
    trained = [parameter for parameter in model.eval().parameters() if parameter.requires_grad]
    loss, expected = model(batch)["loss"], formula(model, batch.views)
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=1e-5)
    ours = torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, trained)])
    theirs = torch.cat([g.flatten() for g in torch.autograd.grad(expected, trained, materialize_grads=True)])
    assert (ours - theirs).norm() < 1e-3 * theirs.norm()


@pytest.mark.parametrize("name", ["densecl", "ibot"])
def test_only_training_changes_queues_and_centers(method, name):
    model, batch = method(name)
    before = copy.deepcopy({key: value for key, value in model.state_dict().items() if ".loss." in key})
    assert len(before) == 2
    for training in (False, True):
        model.train(training)(batch)
        assert [torch.equal(model.state_dict()[key], value) for key, value in before.items()] == [not training] * 2


@pytest.mark.parametrize(
    ("name", "passes"), [("ibot", [8, 8]), ("selfpatch", [8, 8]), ("pixpro", [4, 4]), ("densecl", [4])]
)
def test_the_student_encodes_each_anchor_view_once_and_a_vit_two_at_a_time(method, name, passes):
    (model, batch), sizes = method(name), []
    model.encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0].images)))
    model(batch)
    assert sizes == passes


# Meta tensors are slow, so a few methods with different losses, samplers and heads stand for all in the quick suite.
@pytest.mark.parametrize(
    "name",
    [
        name if name in ("spectral_pixcontrast", "detcon", "ibot") else pytest.param(name, marks=pytest.mark.slow)
        for name in METHODS
    ],
)
def test_a_training_step_reads_no_value_on_the_host(method, monkeypatch, name):
    """Meta tensors have no values, so anything that would wait for a GPU raises."""
    model, batch = method(name)
    model(batch)  # the checks that are made once
    model.to("meta")
    monkeypatch.setattr(torch.Tensor, "new_tensor", None)  # which waits for its copy to the device
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: contextlib.nullcontext())
    loss = model(model.transfer_batch_to_device(batch, model.device, 0))["loss"]
    loss.backward()
    assert loss.is_meta
    assert [key for key, value in model.named_parameters() if value.requires_grad and value.grad is None] == []


def test_detcons_loss_is_lightlys(lightly, method):
    model, batch = method("detcon")
    term = model.eval().terms["main"]
    there, back = term.pairs(*model.encodings(batch), 0.5)
    # Every segment is made valid, as lightly has no other kind. Each image's views then share 3 of their 5.
    ids = torch.tensor([[0, 1, 2, 3, 4], [6, 2, 0, 5, 1]])[:, None].expand(-1, 4, -1)
    valid = torch.ones(4, 5, dtype=torch.bool)

    def side(patches):
        return patches._replace(features=torch.randn(4, 5, 8, requires_grad=True), valid=valid)

    predictions, targets = [side(there.anchor), side(back.anchor)], [side(back.target), side(there.target)]
    ours = sum(
        term.loss(Pairs(predictions[a], targets[b], ids[a][..., None] == ids[b][:, None], own_view=targets[a]))
        for a, b in ((0, 1), (1, 0))
    )
    inputs = [patches.features for patches in (*predictions, *targets)]
    theirs = lightly.loss.DetConBLoss(0.1, gather_distributed=False)(*inputs, *ids) * 5 / 3
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs))
    assert there.own_view.features is back.target.features
    torch.testing.assert_close(there.anchor.map_values, there.own_view.map_values)


def test_a_segment_is_the_mean_of_its_cells():
    segments = torch.tensor([[[5, 5, 9], [5, -1, 70]]])
    view = View(torch.zeros(1, 3, 2, 3), torch.tensor([[0.6, 0, 0, 1]]), maps={"segments": segments})
    features = torch.randn(1, 4, 2, 3)
    patches = SegmentSampler(count=4)(Encoding(view, (features,), features), view)
    ids = patches.maps["segments"][0].tolist()
    assert (sorted(ids), patches.valid[0].tolist()) == ([-1, 5, 9, 70], [True, True, True, False])
    for place, id_ in enumerate(ids[:3]):
        torch.testing.assert_close(patches.features[0, place], features[0][:, segments[0] == id_].mean(dim=1))
    assert patches.boxes[0, ids.index(9)].tolist() == pytest.approx([0, 0, 0.2, 0.5], abs=1e-6)


def test_vicregls_loss_is_lightlys(lightly, method):
    model, batch = method("vicregl")
    # With no head and unit features, the nearest by cosine are the nearest by distance, which lightly takes.
    maps = [F.normalize(torch.randn(4, model.encoder.channels[-1], 3, 3)).double().requires_grad_() for _ in range(2)]
    model.encoder.encode = lambda views, index: Encoding(views[index], (maps[index],), maps[index].mean(dim=(2, 3)))
    ours = model.double().eval()(batch)["loss"]
    features = [(mlp(model.terms["image"].projector, x.mean(dim=(2, 3))), x.permute(0, 2, 3, 1)) for x in maps]
    grids = [geometry.centers(geometry.cell_boxes(view.boxes, (3, 3))).view(4, 3, 3, 2) for view in batch.views]
    theirs = lightly.loss.VICRegLLoss(num_matches=(5, 5))(features, grids)[0]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, maps), torch.autograd.grad(theirs, maps))


@pytest.mark.parametrize(
    ("name", "decayed"),
    [
        ("ibot", ["encoder.mask_token", "terms.main.projector.gain"]),
        pytest.param("selfpatch", ["encoder.aggregator.token"], marks=pytest.mark.slow),
    ],
)
def test_tokens_and_gains_decay_and_frozen_prototypes_stand_still(method, masked_folder, name, decayed):
    flags = {**MINIATURE, "data.root": masked_folder, "probe.every_n_epochs": 0, "trainer.num_sanity_val_steps": 0}
    model = method(name)[0]
    model.terms["main"].projector.freeze = 1
    before = model.terms["main"].projector.directions.detach().clone()
    runs.fit([f"methods/{name}", "cpu"], {**flags, "model": model})
    names = {parameter: key for key, parameter in model.named_parameters()}
    groups = [group for group in model.trainer.optimizers[0].param_groups if group["weight_decay"]]
    assert [names[x] for group in groups for x in group["params"] if x.dim() == 1] == decayed
    assert torch.equal(model.terms["main"].projector.directions, before)


def test_densecl_zeroes_no_batchnorm(method):
    for name, zeroed in (("densecl", False), ("pixpro", True)):
        layers = method(name)[0].encoder.modules()
        assert any(isinstance(x, torch.nn.BatchNorm2d) and not x.weight.any() for x in layers) == zeroed


def test_ibot_resizes_its_positions_without_antialiasing(method):
    encoder = method("ibot")[0].encoder
    table = encoder.model.pos_embed[0, 1:].T.reshape(1, -1, 3, 3)
    tokens = encoder._with_positions(torch.zeros(1, 2, 2, table.shape[1]))
    torch.testing.assert_close(tokens[:, 1:], rows(F.interpolate(table, (2, 2), mode="bicubic")))
    torch.testing.assert_close(tokens[0, 0], encoder.model.cls_token[0, 0] + encoder.model.pos_embed[0, 0])
