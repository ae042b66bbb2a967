"""The recipe `frozen`."""

from pathlib import Path

import pytest
import torch
from lightning import Callback, Trainer

import dclfw
from dclfw import Pairs, Patches, UserError, runs
from dclfw.core import geometry
from dclfw.frozen import fitting
from dclfw.frozen.stored_maps import StoredMaps
from dclfw.heads.spectral import smoothed
from dclfw.metrics.patch_graph import PairMoments
from dclfw.storage.cache import cache_dir
from support import SAME_COLUMN, TWO, assert_same_runs, metrics, spawn, weights, write_folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("frozen"), {"train": 8, "val": 4})


@pytest.fixture(scope="module")
def small(models, folder):
    return {
        **{"init_from": str(models / "vit"), "data.root": str(folder), "vars.view": [64, 80], "data.batch_size": 4},
        **{"model.head.dim": 4, "model.head.centers": 12, "model.strategy": "Across(5)", "model.anchors": 9},
        **{"wandb.mode": "disabled", "pictures.every_n_epochs": 0, "probe.every_n_epochs": 0},
    }


@pytest.fixture(scope="module")
def fitted(small, tmp_path_factory):
    overrides = {**small, "probe.every_n_epochs": 1, "pictures.every_n_epochs": 1}
    return runs.fit("frozen", overrides, tmp_path_factory.mktemp("fitted") / "run")


def test_the_closed_form_is_where_gradient_descent_on_the_spectral_loss_ends():
    torch.manual_seed(0)
    matrix = geometry.window((5, 6), 1, circular=True)  # symmetric, with equal degrees
    smooth = torch.linalg.matrix_power(matrix.double() / 9, 2) @ torch.randn(30, 4).double()
    features = torch.cat([smooth, torch.randn(30, 4).double()], dim=1) @ torch.randn(8, 8).double() + 3
    centered = features - features.mean(dim=0)

    def pairs_of(rows):
        side = Patches(rows[None], torch.zeros(1, 30, 4), torch.ones(1, 30, dtype=torch.bool))
        return Pairs(side, side, matrix)

    head = dclfw.SpectralHead(dim=3)
    moments = PairMoments(head.build(8))
    moments.add(pairs_of(features))
    fitting.solve(head.double(), moments, ridge=0)
    solved = head.project(head.inputs(features)).detach()

    loss = dclfw.SpectralLoss(normalize="none")
    weight = (0.1 * torch.randn(8, 3).double()).requires_grad_()
    optimizer = torch.optim.LBFGS([weight], max_iter=2000, tolerance_change=0, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        value = loss(pairs_of(centered @ weight))
        value.backward()
        return value

    optimizer.step(closure)
    descended = (centered @ weight).detach()
    torch.testing.assert_close(solved @ solved.T, descended @ descended.T, atol=1e-4, rtol=0)
    gammas, _ = moments.solve(0)
    torch.testing.assert_close(loss(pairs_of(solved)), -gammas[:3].square().sum())
    torch.testing.assert_close(solved.square().mean(dim=0), gammas[:3])


def test_smoothing_equals_a_loop():
    maps, guide = torch.randn(1, 3, 4, 2), torch.randn(1, 3, 4, 5)
    expected = torch.zeros_like(maps)
    for y, x in torch.cartesian_prod(torch.arange(3), torch.arange(4)).tolist():
        near = (0, slice(max(0, y - 1), y + 2), slice(max(0, x - 1), x + 2))
        shares = (2 * torch.cosine_similarity(guide[near], guide[0, y, x], dim=-1)).flatten().softmax(0)
        expected[0, y, x] = shares @ maps[near].flatten(0, 1)
    torch.testing.assert_close(smoothed(maps, guide, 1), expected)


def test_a_run_has_the_missions_keys_after_one_epoch_and_leaves_the_encoder_alone(fitted, models):
    assert list(fitted.history) == [0]
    row = fitted.metrics
    assert all(row[key] is not None for key in ("train/loss", "val/loss", "pairs/bound", "features/pcr", "probe/miou"))
    assert row["pairs/per_patch"] == 5
    assert row["graph/bound"] == pytest.approx(2 * row["pairs/alpha"] / (1 - row["graph/gamma_k1"]))
    assert (fitted.directory / "report.html").read_text().count("<img") >= 4
    start = dclfw.load_backbone(models / "vit").encoder.model.state_dict()
    torch.testing.assert_close(dclfw.load_backbone(fitted.directory).encoder.model.state_dict(), start, atol=0, rtol=0)


def test_the_head_is_part_of_the_model(fitted, models, folder):
    images = torch.rand(2, 3, 42, 56)
    module = dclfw.FrozenContrast.load_from_checkpoint(fitted.directory / "checkpoints" / "last.ckpt")
    expected = module.head(dclfw.load_backbone(models / "vit")(images))
    assert expected.shape[1] == 4
    for backbone in (dclfw.load_backbone(fitted.directory), dclfw.load_backbone(module), module.feature_map):
        torch.testing.assert_close(backbone(images), expected)
    scores = runs.evaluate(fitted.directory, {"data.root": folder, "data.probe_size": [64, 80]}).metrics
    assert scores["probe/miou"] == pytest.approx(fitted.metrics["probe/miou"], abs=0.01)


@pytest.mark.parametrize("kind", ["timm", "transformers"])
def test_an_export_that_would_lose_the_head_is_refused(fitted, kind):
    with pytest.raises(UserError, match="--format onnx"):
        runs.export(fitted.directory, format=kind, out="out")


@pytest.mark.slow
def test_onnx_gives_the_heads_output_at_any_size(fitted):
    import onnxruntime

    runs.export(fitted.directory, format="onnx", out="out")
    session = onnxruntime.InferenceSession("out/model.onnx")
    for shape in ((1, 3, 32, 112), (3, 3, 80, 48)):
        images = torch.rand(shape)
        (maps,) = session.run(None, {"images": images.numpy()})
        torch.testing.assert_close(
            torch.from_numpy(maps), dclfw.load_backbone(fitted.directory)(images), atol=1e-3, rtol=0
        )


def test_features_are_computed_once_and_a_cached_run_is_the_same(small, monkeypatch, tmp_path):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    computed = []
    compute = StoredMaps._compute
    monkeypatch.setattr(StoredMaps, "_compute", lambda self, image: computed.append(1) or compute(self, image))
    overrides = {**small, "probe.every_n_epochs": 1}
    runs.fit("frozen", overrides, "a")
    runs.fit("frozen", overrides, "b")
    runs.inspect("frozen", overrides)
    assert len(computed) == 12
    assert metrics("a") == metrics("b")


def test_the_cache_keeps_to_its_limit_and_knows_weights_and_pixels(monkeypatch, tmp_path):
    monkeypatch.setenv("DCLFW_CACHE", str(tmp_path / "cache"))
    images = torch.rand(5, 3, 32, 32)
    for _ in range(2):
        encoder = dclfw.Encoder("test_resnet").eval()
        expected = encoder.feature_map(images).detach()
        store = StoredMaps(encoder, cache_gb=3.5 * (2 * expected[0].numel() + 128) / 1e9)
        for order in (slice(None), [4, 0, 2]):
            torch.testing.assert_close(store(images[order]), expected[order], atol=1e-3, rtol=1e-3)
        assert len(list(cache_dir().rglob("*.npy"))) == 3
        del store


@pytest.mark.parametrize("strategy", ["SameColumn", "LookAlike(4)", "Mix([Across(5), Neighborhood(3)])"])
def test_any_strategy_is_solved(small, models, strategy):
    Path("column.py").write_text(SAME_COLUMN)
    overrides = {**small, "plugins": ["column.py"], "model.strategy": strategy, "model.head.centers": 0}
    row = runs.fit("frozen", {**overrides, "init_from": models / "cnn"}).metrics
    assert row["train/loss"] < 0
    assert 0 < row["pairs/alpha"] < 1
    assert 0 < row["graph/gamma_k1"] < 1


class ByDepth(dclfw.PairStrategy):
    def matrix(self, anchor, target):
        return anchor.maps["depth"][:, :, None] == target.maps["depth"][:, None]


class ByDepthAnywhere(ByDepth):
    scope = "set"


@pytest.mark.parametrize(("strategy", "words"), [(ByDepth, "^There is no map"), (ByDepthAnywhere, "^A strategy whose")])
def test_a_map_that_a_plugin_cannot_have_ends_the_run_with_the_remedy(small, strategy, words):
    with pytest.raises(UserError, match=words):
        runs.fit("frozen", {**small, "model.strategy": strategy()})


@pytest.mark.parametrize("loss", ["InfoNCELoss", "MSELoss"])
def test_other_losses_take_gradient_steps_and_do_not_collapse(small, loss):
    run = runs.fit("frozen", {**small, "model.loss": loss, "model.anchors": 20})
    assert run.history[9]["train/loss"] < run.history[0]["train/loss"]
    assert run.metrics["features/effective_rank"] > 3


def test_a_run_that_is_cut_within_its_epoch_resumes_to_the_same_head(small):
    class Interrupt(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            if index == 2 and Path("cut").exists():
                raise ZeroDivisionError

    overrides = {**small, "data.batch_size": 2, "checkpoint_minutes": 1e-9, "trainer.callbacks": [Interrupt()]}
    runs.fit("frozen", overrides, "a")
    Path("cut").touch()
    with pytest.raises(ZeroDivisionError):
        runs.fit("frozen", overrides, "b")
    assert 0 < weights("b")["moments.weight"] < weights("a")["moments.weight"]
    Path("cut").unlink()
    for _ in range(2):  # a finished run stays as it is
        runs.fit("frozen", overrides, "b")
        torch.testing.assert_close(weights("a"), weights("b"), atol=0, rtol=0)


@pytest.mark.parametrize("overrides", [{"data.batch_size": 5}, {"data.batch_size": 11}, {"data.epoch_size": 20}])
def test_the_closed_form_takes_each_image_once_whatever_the_batch(small, fitted, overrides):
    runs.fit("frozen", {**small, **overrides}, "run")
    assert weights("run")["moments.weight"] == 8 * 9 * 5  # images, anchors and pairs of each
    torch.testing.assert_close(weights("run"), weights(fitted.directory), atol=1e-3, rtol=1e-3)


def test_a_live_datamodule_keeps_its_epoch(folder):
    data = dclfw.FolderData(folder, batch_size=3, views={"whole": dclfw.Crop(32, scale=None, flip=0)})
    module = dclfw.FrozenContrast(torch.nn.Conv2d(3, 4, 16, 16), strategy=dclfw.Across(2))
    Trainer(barebones=True, max_epochs=1, limit_val_batches=0).fit(module, data)
    assert module.moments.weight == 8 * 4 * 2
    assert data.epoch_size is None


@pytest.mark.parametrize("command", [runs.fit, runs.inspect])
@pytest.mark.parametrize("overrides", [{"model.pool": 241}, {"model.strategy": "Across(240)"}])
def test_too_large_a_pool_or_k_is_refused_after_one_batch(small, masked_folder, monkeypatch, command, overrides):
    batches = []
    read = StoredMaps.__call__
    monkeypatch.setattr(StoredMaps, "__call__", lambda self, images: batches.append(1) or read(self, images))
    with pytest.raises(UserError, match=r"at most (240|239)"):
        command("frozen", {**small, "data.root": masked_folder, **overrides})
    assert len(batches) == 1


def test_an_untrained_network_gets_lasting_statistics_alike_in_fit_and_inspect(small):
    overrides = {**small, "init_from": "untrained:test_resnet"}
    run = runs.fit("frozen", overrides)
    assert weights(run.directory)["encoder.model.bn1.running_mean"].any()
    for _ in range(2):  # the second time from the cache
        row = runs.inspect("frozen", overrides).metrics
        assert row["graph/gamma_k1"] == pytest.approx(run.metrics["graph/gamma_k1"])


def test_a_branch_from_a_solved_head_is_refused_as_it_would_fit_nothing(small, fitted):
    branch = {"ckpt_path": str(fitted.directory / "checkpoints/last.ckpt"), "model.strategy": "Neighborhood(3)"}
    with pytest.raises(UserError, match="Leave out --ckpt_path"):
        runs.fit("frozen", {**small, **branch})


@pytest.mark.parametrize("overlay", ["quick", "cpu"])
def test_the_small_overlays_apply(small, overlay):
    run = runs.fit(["frozen", overlay], {key: value for key, value in small.items() if key != "vars.view"})
    assert int(weights(run.directory)["head.view_pixels"]) == 192 * 256


def test_a_start_says_that_it_leaves_the_head_out(fitted):
    module = dclfw.FrozenContrast.load_from_checkpoint(fitted.directory / "checkpoints" / "last.ckpt")
    assert "without the head" in module.start_from(str(fitted.directory))


def test_one_held_out_image_is_named_as_the_reason_for_no_pairs(cli, small):
    flags = (f"--{key}={value}" for key, value in {**small, "data.monitor_size": 1}.items())
    said = cli("fit", "--config=frozen", *flags).err
    assert "two held-out images" in said
    assert "graph_k" not in said


def test_inspect_gives_a_runs_measures_of_the_graph(small, fitted):
    row = runs.inspect("frozen", small).metrics
    for key in ("pairs/alpha", "pairs/mu_k1", "graph/gamma_k1", "graph/bound"):
        assert row[key] == pytest.approx(fitted.metrics[key])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"model": "InfoNCEContrast"}, "--model.loss InfoNCELoss"),
        ({"data.max_images": 1, "trainer.limit_val_batches": 0}, "two images or more"),
    ],
)
def test_refusals(small, overrides, words):
    with pytest.raises(UserError, match=words):
        runs.fit("frozen", {**small, **overrides})


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ("--model.strategy=Mix([Across(5), TopK(2)])",),
        ("--model.strategy=Mix([Across(5), TopK(2)])", "--model.loss=InfoNCELoss", "--data.monitor_batch_size=2"),
    ],
)
def test_one_process_equals_two(cli, small, flags):
    """In the closed form, the second rank gets no monitor batch, and in the last step no new image."""
    command = ("fit", "--config=frozen", *(f"--{key}={value}" for key, value in small.items()), *flags)
    command += ("--trainer.max_epochs=2", "--model.optimizer=SGD(lr=0.01)")
    cli(*command, "--data.batch_size=6", "--run_dir", "one")
    spawn("-m", "dclfw", *command, *TWO, "--data.batch_size=3", "--run_dir", "two")
    assert_same_runs("one", "two")


@pytest.mark.parametrize(("loss", "processes"), [({}, 1), ({"model.loss": "MSELoss", "trainer.max_epochs": 1}, 2)])
def test_only_solved_runs_share_a_process_in_a_comparison(small, monkeypatch, loss, processes):
    calls = []
    monkeypatch.setattr("dclfw.studies.jobs.call_apart", lambda call, *_: calls.append(call()))
    runs.compare("frozen", {**small, **loss}, "compared", strategies=["Identity", "Across(5)"], seeds=1, workers=1)
    assert len(calls) == processes
    runs.fit("frozen", {**small, **loss}, "alone")
    (last,) = Path("compared").glob("Across*")
    torch.testing.assert_close(weights(last), weights("alone"), rtol=0, atol=0)
