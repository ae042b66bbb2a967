"""The modules from Python, with a plain Trainer."""

import copy
import math
import sys

import numpy as np
import pytest
import torch
from lightning import Callback, Trainer
from torch.nn.utils import vector_to_parameters

import dclfw
from dclfw import LARS, SGD, AdamW, DenseContrast, SpectralContrast, Teacher, Term, UserError
from dclfw.core.component import to_spec

MODULES = [dclfw.SpectralContrast, dclfw.InfoNCEContrast, dclfw.MSEContrast]


def encoder():
    options = {"depth": 1, "embed_dim": 8, "num_heads": 2, "patch_size": 4, "img_size": 16}
    return dclfw.Encoder("vit_tiny_patch16_224", options=options)


def data(**kwargs):
    crop = dclfw.Crop(16, color=dclfw.Color(), count=2)
    return dclfw.SyntheticData(train_size=16, val_size=6, batch_size=4, size=32, views={"crop": crop}, **kwargs)


def trainer(**kwargs):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return Trainer(**{"max_epochs": 1, "accelerator": "cpu", "enable_checkpointing": False, **quiet, **kwargs})


def batch_of(module):
    return module.on_after_batch_transfer(next(iter(module.train_dataloader())), 0)


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("strategy", ["Identity", "Neighborhood", "Circulant", "AllPairs", "Fixed", "Distance"])
def test_every_strategy_works_with_every_loss(module, strategy):
    np.save("b.npy", np.tri(16) * 0.5)
    made = dclfw.Fixed("b.npy") if strategy == "Fixed" else getattr(dclfw, strategy)()
    arguments = {"strategy": made, "projector": dclfw.MLP(8)}
    if (module, strategy) == (dclfw.InfoNCEContrast, "AllPairs"):
        with pytest.raises(UserError, match="negatives batch"):
            module(encoder(), **arguments)
        arguments["negatives"] = "batch"
    if module is dclfw.MSEContrast:  # no gradient goes through its targets, so they must hold still
        arguments["teacher"] = Teacher()
    model, batch = module(encoder(), **arguments), batch_of(data())
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(model(batch)["loss"], trained)])
    start, direction, losses = torch.cat([part.detach().flatten() for part in trained]), gradient / gradient.norm(), []
    with torch.no_grad():
        for step in (2e-4, -2e-4):
            vector_to_parameters(start + step * direction, trained)
            losses.append(float(model(batch)["loss"]))
    assert (losses[0] - losses[1]) / 4e-4 == pytest.approx(float(gradient.norm()), rel=0.02), "the slope along it"


class SquaringMLP(dclfw.MLP):
    def forward(self, patches):
        return super().forward(patches)[0].square(), None


class SquaringSampler(dclfw.OverlapSampler):
    def forward(self, encoding, partner):
        patches = super().forward(encoding, partner)
        return patches._replace(features=patches.features.square())


@pytest.mark.parametrize("views", ["each", None])
@pytest.mark.parametrize(
    ("sampler", "projector"),
    [
        (dclfw.OverlapSampler(9), dclfw.MLP(5)),
        (dclfw.OverlapSampler(9), dclfw.MLP(5, hidden=[6], norm="none")),
        (dclfw.OverlapSampler(9), dclfw.MLP(5, norm="layer", final_norm=True)),
        (dclfw.OverlapSampler(9), SquaringMLP(5)),
        (SquaringSampler(9), dclfw.MLP(5)),
    ],
    ids=["linear", "hidden layer", "final norm", "own projector", "own sampler"],
)
def test_on_a_grid_finer_than_the_map_the_anchors_are_the_projected_patches(sampler, projector, views):
    model, batch = SpectralContrast(encoder(), sampler=sampler, projector=projector, views=views), batch_of(data())
    found = model.eval()(batch)["pairs"]["main"].anchor.features
    partner = batch.views[0 if views == "each" else 1]
    expected, _ = projector(sampler(model.encoder(batch.views[0]), partner))
    torch.testing.assert_close(found, expected)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = [torch.autograd.grad(features.square().mean(), trained) for features in (found, expected)]
    torch.testing.assert_close(*gradients)


def test_a_linear_projector_gets_the_maps_cells_if_they_are_fewer_than_the_patches():
    projector, rows = dclfw.MLP(5), []
    model = SpectralContrast(encoder(), sampler=dclfw.OverlapSampler(9), projector=projector)
    projector.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].features.shape[1]))
    model(batch_of(data()))
    assert rows == [16, 16]


def test_an_aligned_strategy_is_refused_on_unaligned_grids():
    with pytest.raises(UserError, match="different region in each crop"):
        SpectralContrast(encoder(), sampler=dclfw.GridSampler())(batch_of(data()))


def test_a_strategy_sees_detached_backbone_features_and_the_teachers_targets():
    seen = []

    class Spy(dclfw.Distance):
        def matrix(self, anchor, target):
            seen.append((anchor, target))
            return super().matrix(anchor, target)

    model, batch = SpectralContrast(encoder(), strategy=Spy(), teacher=Teacher()), batch_of(data())
    model.teacher_encoder.model.norm.bias.data += 1
    model.progress = 0.25
    model(batch)
    (anchor, target), (reverse, _) = seen
    assert (anchor.features.requires_grad, anchor.progress) == (False, 0.25)
    torch.testing.assert_close(anchor.features, model.encoder(batch.views[0]).maps[-1].flatten(2).mT)
    torch.testing.assert_close(target.features, reverse.features + 1)


def test_terms_add_up_by_weight():
    extra = Term(dclfw.MSELoss(), projector=dclfw.MLP(8), weight=0.25)
    model = SpectralContrast(encoder(), weight=2, terms={"extra": extra, "off": Term(dclfw.MSELoss(), weight=0)})
    output = model(batch_of(data()))
    assert list(output["losses"]) == ["main", "extra"]
    torch.testing.assert_close(output["loss"], 2 * output["losses"]["main"] + 0.25 * output["losses"]["extra"])


@pytest.mark.parametrize("optimizer", [AdamW, SGD, LARS])
def test_steps_under_accumulation_follow_the_formulas(optimizer):
    class Recorder(Callback):
        def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
            if batch_idx % 2:
                matrices, vectors = trainer.optimizers[0].param_groups
                steps.append((matrices["lr"], matrices["weight_decay"], vectors["weight_decay"]))
                students.append(module.terms["main"].projector.layers[0].weight.detach().clone())

    settings = optimizer(lr=0.1, reference_batch=16, weight_decay=0.1, final_weight_decay=0.3)
    model = SpectralContrast(encoder(), projector=dclfw.MLP(8), optimizer=settings, teacher=Teacher(0.5))
    steps, students, expected = [], [], model.terms["main"].projector.layers[0].weight.detach().clone()
    trainer(max_epochs=2, accumulate_grad_batches=2, callbacks=[Recorder()]).fit(model, data())
    falling = [(1 + math.cos(math.pi * step / 4)) / 2 for step in range(4)]
    np.testing.assert_allclose(steps, [(0.05 * share, 0.3 - 0.2 * share, 0) for share in falling])
    for share, student in zip(falling, students, strict=True):
        expected = (1 - 0.5 * share) * expected + 0.5 * share * student
    assert not torch.equal(students[0], students[1])
    torch.testing.assert_close(model.terms["main"].teacher["projector"].layers[0].weight, expected)


def test_diagnostics_do_not_change_training():
    first = SpectralContrast(
        dclfw.Encoder("test_resnet", stride=4, options={"drop_path_rate": 0.5}), projector=dclfw.MLP(8)
    )
    second = copy.deepcopy(first)
    monitors = [dclfw.UntrainedReference(), dclfw.PairMonitor(), dclfw.FeatureMonitor(), dclfw.ProbeMonitor()]
    watched = trainer(max_epochs=2, callbacks=monitors)
    watched.fit(first, data())
    trainer(max_epochs=2, limit_val_batches=0).fit(second, data(num_workers=1))
    assert {"pairs/alpha", "features/pcr", "probe/miou"} <= watched.callback_metrics.keys()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_buffer_is_saved_unless_it_is_not_finite(layout):
    strategy = dclfw.Identity()
    strategy.register_buffer("weights", torch.eye(16).to_sparse(layout=layout))
    model = SpectralContrast(encoder(), strategy=strategy, projector=dclfw.MLP(8))
    model.on_save_checkpoint(saved := {"state_dict": model.state_dict()})
    assert torch.equal(saved["state_dict"]["terms.main.strategy.weights"].to_dense(), torch.eye(16))
    strategy.weights = torch.full((16,), math.inf).diag().to_sparse(layout=layout)
    with pytest.raises(UserError, match=r"strategy\.weights is not finite"):
        model.on_save_checkpoint({"state_dict": model.state_dict()})


@pytest.fixture
def checkpoint():
    model = dclfw.InfoNCEContrast(encoder(), strategy=dclfw.Neighborhood(3, True), temperature=0.1, teacher=Teacher())
    fitted = trainer()
    fitted.fit(model, data())
    fitted.save_checkpoint("a.ckpt")
    return model


def test_a_model_built_in_python_loads_from_plain_data(checkpoint):
    loaded, batch = DenseContrast.load_from_checkpoint("a.ckpt"), batch_of(data())
    assert type(loaded) is dclfw.InfoNCEContrast
    assert loaded.progress == 1
    assert loaded.eval()(batch)["loss"] == checkpoint.eval()(batch)["loss"]


def test_loading_a_checkpoint_imports_and_runs_nothing(checkpoint, tmp_path, monkeypatch):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "stranger.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    content = torch.load("a.ckpt")
    content["dclfw"]["model"]["init_args"]["strategy"] = {"class_path": "stranger.Strategy"}
    fetching = {"init_args": {"encoder": {"class_path": "dclfw.Encoder", "init_args": {"name": "local-dir:elsewhere"}}}}
    for changed, message in (
        (content, "never import"),
        ({**content, "dclfw": {"format": 1, "model": to_spec(checkpoint) | fetching}}, "fetch or open"),
        ({**content, "extra": Payload()}, "more than tensors"),
        ({**content, "dclfw": {"format": 99}}, "Upgrade dclfw"),
    ):
        torch.save(changed, "b.ckpt")
        with pytest.raises(UserError, match=message):
            DenseContrast.load_from_checkpoint("b.ckpt")
    assert not (tmp_path / "ran").exists()
    assert "stranger" not in sys.modules
