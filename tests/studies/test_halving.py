import itertools
import json
from pathlib import Path

import pytest
import torch
import yaml

import dclfw
from dclfw.config.request import Request
from dclfw.engine.training import carry_out
from dclfw.studies.candidates import per_process, plan
from dclfw.studies.grid import Cell
from support import MINIATURE, SMALL, TINY, metrics

SIZES = (1, 3, 5, 7, 9)
NAMES = [f"Neighborhood({size})" for size in SIZES]
COMMAND = (
    "compare",
    *TINY,
    "--trainer.max_epochs",
    8,
    "--strategies",
    *NAMES,
    "--halving",
    "--seeds",
    1,
    "--run_dir",
    "c",
)


@pytest.fixture
def scores(monkeypatch):
    """The probe prefers wide windows at first, and a window of 7 later. Return what it was asked."""
    asked = []

    def score(monitor, trainer, module):
        size, monitor.step = module.terms["main"].strategy.size, trainer.global_step
        asked.append((size, trainer.global_step))
        value = size / 10 if trainer.global_step < 8 else 1 - abs(size - 7) / 10
        miou = value * bool(trainer.global_step)
        monitor.publish(trainer, module, {"probe/miou": miou, "probe/miou_low": 0.0, "probe/miou_high": 1.0})

    monkeypatch.setattr("dclfw.ProbeMonitor.on_validation_epoch_end", score)
    return asked


@pytest.mark.slow
def test_the_better_half_goes_on_and_the_last_one_is_trained_in_full(cli, launched, scores, monkeypatch):
    calls = itertools.count(1)

    def interrupted(request):
        if next(calls) == 7:
            raise KeyboardInterrupt
        return carry_out(request)

    with monkeypatch.context() as patch:
        patch.setattr("dclfw.studies.candidates.carry_out", interrupted)
        cli(*COMMAND, status=130)
    result = json.loads(cli(*COMMAND, "--json").out)
    assert [pair for pair in scores if not pair[1]] == [(1, 0)], "the common start is measured once"
    trained = [pair for pair in scores if pair[1]]
    assert trained == [*((size, 2) for size in SIZES), (5, 4), (7, 4), (9, 4), (7, 8), (9, 8)]
    assert [list(each["scores"]) for each in result["rounds"]] == [NAMES[::-1], NAMES[:1:-1], NAMES[3:]]
    assert (result["leader"], result["measure"]) == ("Neighborhood(7)", "probe/miou")
    assert "Neighborhood(7) leads on probe/miou by 0.200" in " ".join(cli(*COMMAND).out.split()[-30:])
    cli("fit", "--config", "c/best.yaml", "--trainer.check_val_every_n_epoch", 8, "--run_dir", "full")
    assert (scores[-1], torch.load("full/checkpoints/last.ckpt")["global_step"]) == ((7, 16), 16)


@pytest.mark.slow
def test_without_masks_it_ranks_by_agreement_or_refuses(cli, launched, unlabelled):
    root = unlabelled / "images"
    flags = [f"--{key}={value}" for key, value in {**MINIATURE, "data.root": root, "trainer.max_epochs": 2}.items()]
    command = ("compare", "-c", "methods/spectral_pixcontrast", "-c", "cpu", *flags, "--halving", "--run_dir", "c")
    command += ("--seeds", 2, "--strategies", "Identity", "Neighborhood(3)")
    assert "nothing to rank by" in cli(*command, status=2).err
    assert launched == []
    result = json.loads(cli(*command, "--pairs.reference", unlabelled / "other", "--json").out)
    means = {
        name: sum(metrics(path)[0]["features/agreement"] for path in Path("c/halving").glob(f"{name[:8]}*")) / 2
        for name in ("Identity", "Neighborhood(3)")
    }
    assert result["rounds"] == [{"steps": 2, "scores": pytest.approx(means)}]
    chosen = yaml.safe_load(Path("c/best.yaml").read_text())["model"]["init_args"]["strategy"]["class_path"]
    assert chosen == f"dclfw.{max(means, key=means.get).removesuffix('(3)')}"


def test_runs_with_a_live_object_share_no_process(tmp_path):
    def sharing(strategy):
        return per_process(plan([Cell("a", Request.of("synthetic", {**SMALL, "model.strategy": strategy}))], tmp_path))

    assert (sharing("Identity"), sharing(dclfw.Identity())) == (10, 1)
