"""What ``dclfw export`` refuses to write or overwrite, whatever the format."""

from pathlib import Path

import pytest
import torch

from dclfw import Encoder, PixelViT, UserError, load_backbone
from weight_files import run_of


def test_nothing_in_the_directory_is_lost(export):
    first, second = (run_of(Encoder("test_resnet"), name, seed) for seed, name in enumerate("ab"))
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    export(first, "timm")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    export(first, "timm")
    assert "never overwrites" in export(second, "timm", status=2).err
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
    assert before[Path("out/notes.txt")] == b"mine"
    assert "Give another --out" in export(first, "timm", out="out/notes.txt", status=2).err


@pytest.mark.slow
def test_a_directory_with_exports_of_different_weights_is_ambiguous(export, run):
    export(run_of(Encoder("test_resnet")), "timm")
    export(run, "torchvision")
    with pytest.raises(UserError, match="different weights"):
        load_backbone("out")


def test_diverged_weights_are_refused(export):
    run = run_of(PixelViT(locality=False, size=4))
    checkpoint = torch.load(run / "checkpoints/last.ckpt")
    checkpoint["state_dict"]["encoder.model.pos_embed"][0, 0] = torch.nan
    torch.save(checkpoint, run / "checkpoints/last.ckpt")
    assert "NaN" in export(run, "timm", status=2).err
