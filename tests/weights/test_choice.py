"""Which weights a run directory stands for."""

import math
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from lightning import Callback

from dclfw import MLP, PixelViT, SpectralContrast, UserError, load_backbone, runs
from dclfw.storage.history import write_history
from dclfw.weights.choice import choose
from dclfw.weights.load import load_into, own_encoder_of
from released import FORMAT1
from support import SMALL

RUN = Path("run")


def save(name, step, /, pretrained=False, **record):
    """Write a checkpoint whose weights are all ``step``, with the record of its monitor."""
    model = SpectralContrast(PixelViT(locality=False, size=4), projector=MLP(2))
    model.encoder.model.pos_embed.data.fill_(step)
    model.encoder.pretrained = pretrained
    checkpoint = {"state_dict": model.state_dict(), "global_step": step, "epoch": 9}
    checkpoint["callbacks"] = {"HealthMonitor": record}
    model.on_save_checkpoint(checkpoint)
    (RUN / "checkpoints").mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, RUN / f"checkpoints/{name}.ckpt")


def write(start, best, last, pretrained=False, measure="probe/miou", **record):
    shared = {"measure": measure, "start_probe": start, "best_probe": best}
    if pretrained and start >= best:
        save("best", 0, pretrained, measure=measure, start_probe=start)
    else:
        save("best", 1, pretrained, probe=best, **shared)
    save("last", 3, pretrained, probe=last, **shared, **record)


def taken(model=RUN, **options):
    return load_backbone(model, **options).encoder.model.pos_embed.mean().item()


def damage(name):
    path = RUN / f"checkpoints/{name}.ckpt"
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 200] = b"\xff" * 200
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("scores", "options", "step"),
    [
        ((0.3, 0.5, 0.5), {}, 3),
        ((0.3, 0.5, 0.48), {"since_best": [-0.05, 0.01]}, 3),
        ((0.3, 0.5, 0.48), {"since_best": [-0.03, -0.01]}, 1),
        ((0.3, 0.5, 0.4), {}, 1),
        ((0.3, 0.31, 0.29), {}, 1),
        ((0.3, 0.29, 0.29), {}, 3),
        ((0.31, 0.25, 0.25), {"gain": [-0.97, 0.84]}, 3),
        ((0.5, 0.495, 0.495), {"pretrained": True}, 0),
        ((0.5, 0.51, 0.505), {"pretrained": True}, 3),
        ((0.3, 0.5, 0.4), {"measure": "features/agreement"}, 1),
        ((0.5, 0.4, 0.1), {"measure": "features/agreement", "pretrained": True}, 3),
        ((0.3, 0.5, 0.5), {"step": 1}, 3),
        ((0.3, 0.5, 0.2), {"step": 2}, 1),
        ((0.5, math.nan, math.nan), {"pretrained": True}, 3),
    ],
)
def test_the_rule(scores, options, step):
    write(*scores, **options)
    assert taken() == step


def test_the_user_can_ask_for_either_and_a_path_means_its_file(caplog):
    write(0.3, 0.5, 0.2)
    encoder = PixelViT(locality=False, size=4)
    assert "best weights, because at its end the probe's mIoU is 0.200" in load_into(encoder, RUN)
    assert encoder.model.pos_embed.mean() == 1
    assert [taken(checkpoint="last"), taken(checkpoint="best"), taken(RUN / "checkpoints/last.ckpt")] == [3, 1, 3]
    assert "best weights" not in caplog.text
    assert taken(shutil.move(RUN, "moved")) == 1
    assert "best weights" in caplog.text


@pytest.mark.parametrize("loss", [Path.unlink, lambda path: damage(path.stem)], ids=["missing", "damaged"])
def test_lost_checkpoints(loss):
    write(0.3, 0.5, 0.2)
    save("previous", 2, probe=0.49, best_probe=0.5, start_probe=0.3)
    shutil.copytree(RUN, "whole")
    loss(RUN / "checkpoints/last.ckpt")
    assert taken() == 2
    loss(RUN / "checkpoints/previous.ckpt")
    assert taken() == 1
    loss(RUN / "checkpoints/best.ckpt")
    with pytest.raises(UserError, match=r"all are damaged|neither a run"):
        taken()
    shutil.copy("whole/checkpoints/last.ckpt", RUN / "checkpoints")
    with pytest.raises(UserError, match="--checkpoint last"):
        taken()


@pytest.mark.parametrize(("score", "gain"), [(0.4, [math.nan] * 2), (0.4, [-0.15, -0.05]), (0.2, [-1.0, 0.4])])
def test_a_run_that_never_reached_its_random_start_is_refused_but_keeps_its_architecture(score, gain):
    for name in ("best", "last"):
        save(name, 3, start_probe=0.5, probe=score, best_probe=score, gain=gain)
    with pytest.raises(UserError, match=rf"{score:.3f}, and was 0\.500 at the start.*--checkpoint last"):
        taken()
    assert own_encoder_of(str(RUN), any_library=True) is None  # and no error


@pytest.mark.parametrize(
    ("key", "score", "is_refused"),
    [
        ("features/effective_rank", 0.2, True),
        ("features/effective_rank", 0.6, False),
        ("health/projection_spread", None, True),
        ("health/projection_spread", 0.2, False),
    ],
)
def test_a_collapse_counts_unless_a_score_speaks_for_the_backbone(key, score, is_refused):
    save("last", 3)
    write_history(RUN, {-1: {"probe/miou": 0.2, key: 9.0}, 0: {key: 0.0} | ({"probe/miou": score} if score else {})})
    with pytest.raises(UserError, match="collapsed") if is_refused else nullcontext():
        assert taken() == 3


def test_a_run_of_the_first_release_is_judged_by_its_table():
    run = shutil.copytree(FORMAT1 / "stopped/pixpro", RUN)
    assert choose(run).path.name == "last.ckpt"
    checkpoint = torch.load(run / "checkpoints/last.ckpt")
    (run / "metrics.csv").write_text(f"epoch,probe/miou\n-1,0.5\n0,0.74\n{checkpoint['epoch']},0.4\n")
    assert choose(run).path.name == "best.ckpt"


class GoesBlind(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1:
            module.encoder.std.fill_(1e9)


def test_a_resumed_run_that_forgets_stands_for_its_best_weights():
    settings = {**SMALL, "data.noise": 0.05, "trainer.callbacks": [GoesBlind()]}
    for epochs in (1, 2):
        run = runs.fit("synthetic", {**settings, "trainer.max_epochs": epochs}, "a")
    record = torch.load("a/checkpoints/last.ckpt")["callbacks"]["HealthMonitor"]
    low, high = record["since_best"]
    assert low < run.history[1]["probe/miou"] - run.history[0]["probe/miou"] < high < 0
    Path("a/history.json").unlink()
    assert load_backbone(run).encoder.std.max() < 10 < load_backbone(run, checkpoint="last").encoder.std.max()
