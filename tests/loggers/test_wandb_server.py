"""W&B's online path, against a mock server on loopback."""

import io
import json
import os
import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import wandb
import yaml
from PIL import Image
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from dclfw import runs
from dclfw.loggers.wandb_logger import SafeWandbLogger, WandbOptions, choose_mode
from faults import LONGER, fault
from support import MINIATURE, REPO, TINY, defined, metrics, spawn
from wandb_server import KEY, WandbServer

AUTO = ("--wandb.mode", "auto")


@pytest.fixture
def server(tmp_path):
    """A server, and a user who is logged in to it. W&B reads its variables again after each ``teardown``."""
    wandb.teardown()
    with WandbServer() as server:
        for name in [name for name in os.environ if name.startswith("WANDB_") or name == "NETRC"]:
            del os.environ[name]
        os.environ.update(server.environment(), HOME=str(tmp_path), WANDB_API_KEY=KEY, WANDB_ERROR_REPORTING="false")
        yield server
        server.down = False
        wandb.teardown()
        server.shutdown()


def logger(folder="a", mode="auto"):
    Path(folder).mkdir(exist_ok=True)
    return SafeWandbLogger(Path(folder).absolute(), WandbOptions(mode), {"size": 3}, "id")


def log_epochs(log, *epochs):
    for epoch in epochs:
        log.log_metrics({"val/loss": 1 / (1 + epoch), "epoch": epoch}, epoch)


def follow_advice(text):
    """Run the last `wandb sync` command that a run has printed."""
    spawn("-m", *shlex.split(re.findall(r"run: (wandb sync .*)", text)[-1]))


@pytest.mark.slow
def test_the_metrics_pictures_and_config_arrive(cli, server):
    os.environ.update(WANDB_PROJECT="theirs", WANDB_ENTITY="lab", WANDB_NAME="named", WANDB_RUN_ID="given")
    cli("fit", *TINY, *AUTO, "--pictures.every_n_epochs", 1, "--run_dir", "a")
    run = server.runs["given"]
    assert [run.fields[key] for key in ("project", "entity", "displayName")] == ["theirs", "lab", "named"]
    assert run.config["model"]["init_args"]["strategy"]["init_args"]["size"] == 3
    assert run.exit_code == 0
    for epoch, row in metrics("a").items():
        sent = {key: value for item in run.history if item.get("epoch") == epoch for key, value in item.items()}
        assert {key: sent.get(key) for key in defined(row)} == pytest.approx(defined(row))
    pictures = {key: value for row in run.history for key, value in row.items() if key.startswith("pictures/")}
    assert pictures.keys() == {"pictures/B", "pictures/pairs", "pictures/pca", "pictures/probe"}
    assert Image.open(io.BytesIO(run.files[pictures["pictures/B"]["filenames"][0]])).size == (392, 392)


def test_the_config_comes_before_the_variables(server):
    os.environ.update(WANDB_PROJECT="theirs", WANDB_ENTITY="lab", WANDB_NAME="named")
    log = SafeWandbLogger(Path.cwd(), WandbOptions("auto", "mine", "me", "this"), {}, "id")
    log_epochs(log, 0)
    log.finalize("success")
    assert [server.runs["id"].fields[key] for key in ("project", "entity", "displayName")] == ["mine", "me", "this"]


def test_the_library_decides_whether_there_is_a_login(server, tmp_path):
    def modes():
        wandb.teardown()
        return choose_mode("auto"), choose_mode("online")

    del os.environ["WANDB_API_KEY"]
    assert modes() == ("offline", "offline")
    (tmp_path / "_netrc").write_text(f"machine {server.url.removeprefix('http://')} login user password {KEY}")
    assert modes() == ("online", "online")
    spawn("-m", "wandb", "offline")
    assert modes() == ("offline", "online")


@pytest.mark.parametrize("kind", ["term", pytest.param("crash", marks=pytest.mark.slow)])
def test_a_resumed_run_has_each_epoch_once(cli, server, kind):
    command = ("fit", *TINY, *AUTO, "--trainer.max_epochs", 3, "--probe.every_n_epochs", 0, "--data.val_size", 3)
    if kind == "term":
        cli(*command, *fault("term", 2), "--run_dir", "a", status=143)
    else:
        cli(*command, *fault("crash", 5), "--run_dir", "a", status=9)
        shutil.copy("a/checkpoints/previous.ckpt", "a/checkpoints/last.ckpt")  # so that epoch 1 is trained twice
    cli(*command, "--run_dir", "a")
    (run,) = server.runs.values()
    assert (run.epochs_of("val/loss"), run.epochs_of("train/loss")) == ([-1, 0, 1, 2], [0, 1, 2])


@pytest.mark.slow
def test_parts_that_were_logged_offline_are_synced_into_one_run(cli, server):
    command = (*LONGER, "--wandb.mode", "offline", "--run_dir", "a")
    cli(*command, *fault("term", 5), status=143)
    advice = cli(*command).err
    assert server.runs == {}
    follow_advice(advice)
    (run,) = server.runs.values()
    assert run.epochs_of("val/loss") == [-1, 0, 1, 2]


@pytest.mark.slow
def test_going_online_later_sends_the_offline_epochs_once(server):
    for mode, epochs in (("offline", (0, 1)), ("online", (1, 2))):
        log_epochs(log := logger(mode=mode), *epochs)
        log.finalize("success")
    spawn("-m", "wandb", "sync", *Path("a/wandb").glob("offline-run-*"))
    assert server.runs["id"].epochs_of("val/loss") == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("mode", ["online", "offline"])
def test_no_epoch_is_lost_when_the_signal_ends_the_librarys_process_too(server, caplog, mode, number):
    caplog.set_level("INFO", "dclfw")
    log_epochs(log := logger(mode=mode), 0, 1)
    children = [pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]
    (core,) = [int(pid) for pid in children if "wandb-core" in Path(f"/proc/{pid}/cmdline").read_text()]
    os.kill(core, number)
    os.waitid(os.P_PID, core, os.WEXITED | os.WNOWAIT)
    log_epochs(log, 2)
    log.finalize("failed")
    log_epochs(log := logger(mode=mode), 3)
    log.finalize("success")
    if mode == "offline":
        follow_advice(caplog.text)
    assert server.runs["id"].epochs_of("val/loss") == [0, 1, 2, 3]


@pytest.mark.slow
def test_a_server_that_is_down_at_the_start_means_offline(cli, server):
    server.down, os.environ["WANDB_INIT_TIMEOUT"] = True, "2"
    advice = cli("fit", *TINY, *AUTO, "--run_dir", "a").err
    assert "could not go online" in advice
    server.down = False
    follow_advice(advice)
    (run,) = server.runs.values()
    assert run.epochs_of("val/loss") == [-1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("resumed", [False, True])
def test_a_server_that_goes_away_costs_no_epoch(server, caplog, resumed):
    os.environ["WANDB_FINISH_TIMEOUT"] = "3"
    if resumed:
        log_epochs(log := logger(), 0)
        log.finalize("success")
    log_epochs(log := logger(), 0, 1)
    server.down = True
    log_epochs(log, 2)
    log.finalize("success")
    wandb.teardown()
    server.down = False
    if resumed:
        assert "run the same command again" in caplog.text
        (log := logger()).start()
        log.finalize("success")
    else:
        follow_advice(caplog.text)
    assert server.runs["id"].epochs_of("val/loss") == [0, 1, 2]


@pytest.mark.slow
def test_a_finished_run_sends_what_the_server_lacks(cli, server):
    cli("fit", *TINY, "--wandb.mode", "offline", "--run_dir", "a")
    cli("fit", *TINY, *AUTO, "--run_dir", "a")
    (run,) = server.runs.values()
    assert run.epochs_of("val/loss") == [-1, 0]


@pytest.mark.slow
def test_each_trial_of_the_shipped_sweep_has_its_own_directory_and_run(cli, server):
    sweep = yaml.safe_load((REPO / "docs/sweep.yaml").read_text())
    assert sweep["command"][:2] + sweep["command"][-1:] == ["dclfw", "fit", "${args}"]
    for number, value in enumerate(values := sweep["parameters"]["model.strategy"]["values"]):
        wandb.teardown()
        os.environ.update(WANDB_SWEEP_ID="sweep", WANDB_RUN_ID=f"trial{number}")
        chosen = {"model.strategy": {"value": value}, "model.teacher": {"value": None}}
        cli(*sweep["command"][1:-1], *TINY[2:], *AUTO, *create_sweep_command_args({"args": chosen})["args"])
        run = server.runs[f"trial{number}"]
        assert run.fields["sweep"] == "sweep"
        last = metrics(f"runs/sweep/trial{number}")[0][sweep["metric"]["name"]]
        assert [row[name] for row in run.history if (name := sweep["metric"]["name"]) in row][-1] == pytest.approx(last)
    assert len({str(run.config["model"]["init_args"]["strategy"]) for run in server.runs.values()}) == len(values)


@pytest.mark.slow
def test_a_copy_becomes_a_run_of_its_own_and_a_moved_run_stays_one(cli, server):
    cli(*LONGER, *AUTO, *fault("crash", 1), "--run_dir", "a", status=9)
    cli(*LONGER, *AUTO, *fault("crash", 1), "--run_dir", "a", status=9)
    assert len(server.runs) == 1, "it has no checkpoint yet, but is the same experiment"
    cli(*LONGER, *AUTO, *fault("crash", 1), "--checkpoint_minutes", 0, "--run_dir", "b", status=9)
    server.runs.pop(Path("a/wandb/run_id").read_text())
    shutil.copytree("b", "copy", symlinks=True)
    cli(*LONGER, *AUTO, "--trainer.max_epochs", 1, "--run_dir", "copy")
    cli(*LONGER, *AUTO, "--run_dir", shutil.move("b", "moved"))
    assert [run.epochs_of("val/loss") for run in server.runs.values()] == [[-1, 0, 1, 2], [-1, 0]]


@pytest.mark.slow
def test_a_comparison_is_a_group_with_a_summary_and_later_scores(server, masked_folder, models, launched):
    settings = {"init_from": str(models / "vit"), "data.root": masked_folder, "vars.view": [64, 80]}
    settings |= {"model.head.dim": 4, "model.head.centers": 12, "pictures.every_n_epochs": 0, "wandb.tags": ["mine"]}
    runs.compare("frozen", settings, "c", strategies=["Across"], sweep="k=2,5", seeds=1, workers=1)
    result = runs.evaluate("c", {"data.root": masked_folder, "draws": 1}, task="cluster")

    assert [own.fields["groupName"] for own in server.runs.values()] == ["c"] * 3
    few, more, summary = server.runs.values()
    assert (few.fields["jobType"], summary.fields["jobType"]) == ("train", "summary")
    assert few.fields["tags"] == ["mine", "compare", "Across", "k=2"]
    assert [(own.config["variant"], own.config["sweep_k"]) for own in (few, more)] == [("Across", 2), ("Across", 5)]
    key = "evaluate/cluster_miou"
    assert more.history[-1][key] == result.metrics["Across k=5"][key]
    assert more.epochs_of("val/loss") == [0]
    table = json.loads(summary.files[summary.history[-1]["summary/table"]["path"]])
    assert dict(zip(table["columns"], table["data"][-1], strict=True))[key] == more.history[-1][key]
    assert summary.files[summary.history[-1]["summary/sweep-k"]["filenames"][0]] == Path("c/sweep-k.png").read_bytes()

    (run,) = Path("c").glob("Across-k-5*")
    again = runs.evaluate(run, {"data.root": masked_folder, "draws": 2}, task="cluster")
    assert more.history[-1][key] == again.score


def test_the_score_of_a_run_that_was_kept_offline_stays_offline(server, masked_folder):
    os.environ["WANDB_MODE"] = "offline"
    settings = {**MINIATURE, "data.root": masked_folder, "wandb.mode": "auto"}
    runs.fit(["methods/pixcontrast", "cpu"], settings, "a")
    del os.environ["WANDB_MODE"]
    wandb.teardown()
    runs.evaluate("a", {"data.root": masked_folder, "data.probe_size": [32, 32], "checkpoint": "last"})
    assert not server.runs
    (rows,) = Path("a/wandb").glob("journal-*/rows.jsonl")
    assert "evaluate/linear_miou" in json.loads(rows.read_text().splitlines()[-1])
