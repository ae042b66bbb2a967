"""The jobs as functions, with plain and live overrides."""

import json
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning import Callback, Trainer
from PIL import Image
from torch import nn

import dclfw
from dclfw import UserError, runs
from support import BARE, SMALL, SMALL_BARE, metrics, spawn, weights, write_folder

FOLDER = {
    **{"model.encoder.name": "test_resnet", "vars.view": 32, "data.batch_size": 4, "data.epoch_size": 8},
    **{"data.probe_size": (32, 32), "trainer.max_epochs": 1, "wandb.mode": "disabled", "pictures.every_n_epochs": 0},
}


class Weighted(dclfw.PairStrategy):
    def __init__(self, weights: torch.Tensor):
        super().__init__()
        self.weights = weights

    def matrix(self, anchor, target):
        patches = anchor.valid.shape[1]
        return torch.kron(torch.eye(patches // len(self.weights)), self.weights.float())


def saved(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text())


def test_the_function_and_the_command_give_the_same_bits(tiny_run):
    overrides = {
        "model.strategy": dclfw.Neighborhood(3),
        "model.projector": dclfw.MLP(24),
        "data.val_size": np.int64(7),
    }
    run = runs.fit("synthetic", SMALL | overrides, Path("a"))
    torch.testing.assert_close(weights(run.directory), weights(tiny_run), rtol=0, atol=0)
    assert (saved(run), metrics(run), run.unrecorded) == (saved(tiny_run), metrics(tiny_run), {})
    assert run.metrics["pairs/bound"] == run.history[0]["pairs/bound"]
    assert run.metrics["pairs/bound"] == pytest.approx(metrics(tiny_run)[0]["pairs/bound"], rel=1e-9)


@pytest.mark.slow
def test_every_job_takes_the_last_ones_result(masked_folder):
    data = {"data.root": masked_folder}
    run = runs.fit("folder", FOLDER | data)
    assert runs.fit("folder", FOLDER | data).directory != run.directory
    checked = runs.validate(run.directory / "config.yaml", ckpt_path=run.directory / "checkpoints/last.ckpt")
    assert checked.metrics["probe/miou"] == pytest.approx(run.metrics["probe/miou"])
    assert checked.metrics["train/loss"] is None
    assert runs.inspect("folder", FOLDER | data).metrics["pairs/alpha"] == pytest.approx(run.metrics["pairs/alpha"])
    evaluated = runs.evaluate(run, {**data, "data.probe_size": (32, 32)}, "e", task="linear")
    assert evaluated.metrics["probe/miou"] == pytest.approx(run.metrics["probe/miou"], abs=1e-6)
    exported = runs.export(run, format="timm", out="out")
    scores = [runs.score(model, {**data, "size": 32}).metrics["features/pcr"] for model in (run, exported)]
    assert scores[0] == scores[1]


@pytest.mark.slow
def test_a_sweep_and_a_comparison_of_live_strategies(launched):
    swept = runs.inspect("synthetic", SMALL, sweep="size=3,5")
    assert swept.metrics["pairs/mu_k1"] == pytest.approx([0.590541, 0.176011], abs=1e-6)
    found = runs.compare("synthetic", SMALL, "c", strategies=[dclfw.Neighborhood(5), "Identity"], seeds=1)
    assert found.metrics["Neighborhood(size=5)"]["pairs/mu_k1"] == pytest.approx(0.176011, abs=1e-6)
    assert (found.metrics["Identity"]["pairs/alpha"], found.failures) == (0, [])


def test_a_run_says_what_it_could_not_record_and_resumes_when_given_it_again(caplog):
    class Local(dclfw.Identity):
        pass

    class Counting(Callback):
        def __init__(self):
            self.lock, self.steps = threading.Lock(), 0  # which cannot be copied

        def on_train_batch_end(self, *args):
            self.steps += 1

    counting = Counting()
    live = {
        "model.strategy": Local(),
        "model.optimizer": lambda parameters: torch.optim.RMSprop(parameters, 1e-3),
        "trainer.callbacks": [counting, "LearningRateMonitor"],
    }
    run = runs.fit("synthetic", SMALL_BARE | live, "a")
    assert run.unrecorded == {"trainer.callbacks": "Counting", "model.strategy": "Local", "model.optimizer": "<lambda>"}
    assert "could not record trainer.callbacks (Counting), model.strategy (Local)" in caplog.text
    with pytest.raises(UserError, match="was a live Counting"):
        runs.fit("a/config.yaml", run_dir="a")
    assert max(runs.fit("a/config.yaml", {**live, "trainer.max_epochs": 2}, "a").history) == 1
    assert counting.steps == 4


@pytest.mark.parametrize(
    ("side", "unrecorded"), [pytest.param(2, [], marks=pytest.mark.slow), (49, ["model.strategy.weights"])]
)
def test_a_plugin_may_take_a_tensor(side, unrecorded):
    given = torch.ones(side, side)
    run = runs.fit("synthetic", {**SMALL_BARE, "model.strategy": Weighted(given)}, "a")
    assert (run.metrics["pairs/per_patch"], list(run.unrecorded)) == (side, unrecorded)
    again = dclfw.DenseContrast.load_from_checkpoint("a/checkpoints/last.ckpt")
    assert torch.equal(again.terms["main"].strategy.weights, given)
    with pytest.raises(UserError, match="other settings"):
        runs.fit("synthetic", {**SMALL_BARE, "model.strategy": Weighted(2 * given)}, "a")


def test_a_config_may_give_a_tensor(cli):
    flags = ("--model.strategy", "Weighted", "--model.strategy.weights", "[[1, 1], [0, 1]]")
    printed = json.loads(cli("fit", *BARE, *flags, "--run_dir", "a", "--json").out)
    assert printed["pairs/per_patch"] == metrics("a")[0]["pairs/per_patch"] == 1.5
    assert saved("a")["model"]["init_args"]["strategy"]["init_args"] == {"weights": [[1, 1], [0, 1]]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.strategy": dclfw.Identity}, "model.strategy .* the class Identity"),
        ({"model.strategy": dclfw.MLP()}, "model.strategy .*PairStrategy.*MLP"),
        ({"model.strategy": dclfw.TopK(), "model.strategy.k": 2}, "constructor"),
        ({"data.noise": nn.ReLU()}, "data.noise .*ReLU"),
        ({"model.views": [nn.ReLU()]}, "model.views"),
        ({"plugins": 3}, "plugins .*3"),
        ("data.noise=1", "overrides"),
    ],
)
def test_a_wrong_live_value_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        runs.fit("synthetic", overrides)


@pytest.mark.parametrize(
    ("number", "raised"),
    [pytest.param(signal.SIGTERM, dclfw.Stopped, marks=pytest.mark.slow), (signal.SIGINT, KeyboardInterrupt)],
)
def test_a_signal_is_an_exception_and_leaves_the_process_as_it_was(tiny_run, number, raised):
    class Signal(Callback):
        def on_train_batch_start(self, trainer, *args):
            self.bar = trainer.progress_bar_callback.train_progress_bar
            signal.raise_signal(number)

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread handles signals")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background begins by ignoring it
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM), os.environ.get("PL_GLOBAL_SEED")
    with pytest.raises(raised):
        runs.fit("synthetic", {**SMALL_BARE, "trainer.callbacks+": (sender := Signal())}, "a")
    assert sender.bar.disable, "the progress bar is closed"
    assert (
        signal.getsignal(signal.SIGINT),
        signal.getsignal(signal.SIGTERM),
        os.environ.get("PL_GLOBAL_SEED"),
    ) == before
    runs.fit("synthetic", SMALL_BARE, "a")
    torch.testing.assert_close(weights("a"), weights(tiny_run), rtol=0, atol=0)


def plain_fit(model, data):
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(model, data)
    return trainer


def test_max_unreadable_and_channels_work_under_a_plain_trainer():
    root = write_folder(Path("data"), {"train": 8, "val": 2}, masks=False)
    views = {"crop": dclfw.Crop(32, count=2)}
    model = dclfw.MSEContrast(dclfw.Encoder("test_resnet"), projector=dclfw.MLP(8), teacher=dclfw.Teacher())
    plain_fit(model, dclfw.FolderData(root, channels=1, views=views, batch_size=4)).save_checkpoint("gray.ckpt")
    gray = torch.rand(2, 1, 32, 32)
    torch.testing.assert_close(dclfw.load_backbone("gray.ckpt")(gray), model.eval().encoder.feature_map(gray, 32))

    (root / "train/0.jpg").write_bytes(b"not a picture")
    model = dclfw.MSEContrast(dclfw.Encoder("test_resnet"), projector=dclfw.MLP(8))
    with pytest.raises(UserError, match="1 of 10 images cannot be read"):
        plain_fit(model, dclfw.FolderData(root, views=views, batch_size=4))
    assert plain_fit(model, dclfw.FolderData(root, views=views, batch_size=4, max_unreadable=0.2)).global_step == 2


def test_a_live_dataset_takes_the_recipes_views():
    images = [Image.fromarray(np.full((40, 40, 3), 20 * shade, np.uint8)) for shade in range(10)]
    unmeasured = {"trainer.num_sanity_val_steps": 0, "data.epoch_size": 4, "trainer.enable_checkpointing": False}
    run = runs.fit("folder", {**FOLDER, **unmeasured, "data.dataset": torch.utils.data.Subset(images, range(10))}, "a")
    assert run.unrecorded == {"data.dataset": "Subset"}
    assert run.metrics["features/pool_size"] == 2 * (32 // 16) ** 2


@pytest.mark.slow
def test_a_script_uses_two_processes_again_and_again_without_being_restarted():
    Path("script.py").write_text(f"""
import dclfw
from dclfw import runs

class Mine(dclfw.Neighborhood):
    pass

print("started")
settings = {SMALL!r} | {{"model.strategy": Mine(5), "model.optimizer": "SGD"}}
for name in "ab":
    run = runs.fit("synthetic", settings | {{"trainer.devices": 2, "data.batch_size": 4}}, name)
runs.fit("synthetic", settings, "c")
print(round(run.metrics["pairs/mu_k1"], 6))
""")
    out = spawn("script.py").out
    assert (out.count("started"), out.split()[-1]) == (1, "0.176011")
    torch.testing.assert_close(weights("b"), weights("c"), atol=1e-5, rtol=1e-4)
