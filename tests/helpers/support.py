"""Small inputs that many tests share."""

import csv
import math
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

from dclfw import Pairs, Patches, TensorSource
from dclfw.cli.flags import parse_flags
from dclfw.config import request
from dclfw.config.experiment import Experiment
from dclfw.config.recipes import recipes
from dclfw.core import geometry
from dclfw.data.loading.batches import Batches, finish
from dclfw.data.loading.order import BatchRequest
from dclfw.data.views.placement import Placement

REPO = Path(__file__).parents[2]

# The synthetic recipe at a size that takes a fraction of a second.
TINY = (
    *("--config", "synthetic", "--data.train_size", 16, "--data.val_size", 7, "--data.batch_size", 8),
    *("--data.monitor_batch_size", 3, "--pictures.every_n_epochs", 0),
    *("--trainer.max_epochs", 1, "--wandb.mode", "disabled"),
)
# On top of TINY or a miniature, these leave out what takes most of a tiny fit's time: the probe, and epoch -1.
UNMEASURED = ("--probe.every_n_epochs", 0, "--trainer.num_sanity_val_steps", 0)
BARE = (*TINY, *UNMEASURED)
TWO = ("--trainer.devices", 2, "--trainer.accelerator", "cpu")
METHODS = [name.removeprefix("methods/") for name in recipes() if name.startswith("methods/")]

# The same as overrides for `runs.fit("synthetic", ...)`.
SMALL = {flag.removeprefix("--"): value for flag, value in zip(TINY[2::2], TINY[3::2], strict=True)}
SMALL_BARE = {**SMALL, "probe.every_n_epochs": 0, "trainer.num_sanity_val_steps": 0}

SAME_COLUMN = """
import torch
from dclfw import PairStrategy

class SameColumn(PairStrategy):
    def matrix(self, anchor, target):
        rows, cols = anchor.grid
        column = torch.arange(rows * cols, device=anchor.features.device) % cols
        return column[:, None] == column[None, :]
"""


class Result(NamedTuple):
    out: str
    err: str


def spawn(*args, status=0, deadline=400, cwd=None):
    """Python in processes of its own, which are all killed if they hang. A status of None is any failure."""
    command = [sys.executable, *map(str, args)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, cwd=cwd, start_new_session=True, **pipes) as process:
        try:
            result = Result(*process.communicate(timeout=deadline))
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode != 0 if status is None else process.returncode == status, result.err
    return result


def metrics(run_dir):
    """metrics.csv by epoch, with None for an empty cell."""
    with (Path(run_dir) / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len({row["epoch"] for row in rows}) == len(rows)
    return {int(row["epoch"]): {key: float(cell) if cell else None for key, cell in row.items()} for row in rows}


def weights(run_dir):
    return torch.load(Path(run_dir) / "checkpoints" / "last.ckpt", weights_only=True)["state_dict"]


def grid_patches(grid, crops=((0, 0, 1, 1),), dim=4):
    """Random features on a grid over each crop."""
    boxes = geometry.cell_boxes(torch.tensor(crops, dtype=torch.float32), grid)
    return Patches(torch.randn(*boxes.shape[:2], dim), boxes, torch.ones(boxes.shape[:2], dtype=torch.bool), grid)


def random_pairs(seed, kind="per_image", images=4, anchors=5, targets=6, dim=4):
    """Pairs in float64 with some invalid patches. Image 0 has none that is valid."""
    generator = torch.Generator().manual_seed(seed)

    def side(count):
        valid = torch.rand(images, count, generator=generator) > 0.2
        valid[0] = False
        features = torch.randn(images, count, dim, generator=generator, dtype=torch.float64).requires_grad_()
        return Patches(features, torch.rand(images, count, 4, generator=generator), valid)

    shape = (images, anchors, targets) if kind in ("per_image", "weighted") else (anchors, targets)
    matrix = torch.rand(shape, generator=generator) > 0.6
    if kind in ("weighted", "sparse"):
        matrix = matrix * torch.rand(shape, generator=generator, dtype=torch.float64) * 3
    return Pairs(side(anchors), side(targets), matrix.to_sparse() if kind == "sparse" else matrix, aligned=False)


def coordinate_image(width, height):
    """An image whose red and green are each pixel center's x and y, in shares of the image."""
    y, x = torch.meshgrid((torch.arange(height) + 0.5) / height, (torch.arange(width) + 0.5) / width, indexing="ij")
    return torch.stack([x, y, torch.zeros_like(x)])


def write_folder(root, splits, masks=True, size=(80, 64)):
    """Images of colored blocks, with masks of three classes and an unlabelled border of 255."""
    rng = np.random.default_rng(0)
    colors = np.array([(200, 40, 40), (40, 200, 40), (40, 40, 200)])
    for split, count in splits.items():
        for index in range(count):
            mask = np.array(Image.fromarray(rng.integers(0, 3, (2, 2), dtype=np.uint8)).resize(size, 0))
            image = (colors[mask] + rng.integers(-30, 30, (*mask.shape, 3))).astype(np.uint8)
            mask[:2] = 255
            files = {f"images/{split}/{index}.jpg": image, f"masks/{split}/{index}.png": mask}
            for name, pixels in (files if masks else {f"{split}/{index}.jpg": image}).items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(root / name)
    return root


# On top of `--config cpu`, a size at which any method takes a fraction of a second.
MINIATURE = {
    **{"vars.resnet": "test_resnet", "vars.view": 48, "vars.small_view": 32, "vars.hidden": 16, "vars.depth": 2},
    **{"vars.vit": "test_vit", "vars.queue": 16, "vars.prototypes": 16, "vars.image_prototypes": 16},
    **{
        "vars.local_hidden": 8,
        "vars.pyramid": 4,
        "vars.box_hidden": 8,
        "data.batch_size": 4,
        "data.epoch_size": 8,
        "data.probe_size": [32, 32],
    },
    **{"trainer.max_epochs": 1, "wandb.mode": "disabled", "pictures.every_n_epochs": 0},
}


def miniature(name, root, flags=None):
    """The flags for a miniature of a method."""
    settings = {**MINIATURE, "data.root": root, **(flags or {})}
    return ("--config", f"methods/{name}", "--config", "cpu", *(f"--{key}={value}" for key, value in settings.items()))


def recipe(name, root, flags=None):
    """A miniature's model, and one training batch."""
    parsed = parse_flags(miniature(name, root, flags))
    experiment = Experiment(request.Request.of(parsed.configs, parsed.overrides))
    experiment.build()
    data = experiment.datamodule
    experiment.model.prepare(data)
    return experiment.model, data.on_after_batch_transfer(next(iter(data.train_dataloader())), 0)


def defined(row):
    return {key: value for key, value in row.items() if value is not None}


def assert_same_runs(first, second):
    assert metrics(first).keys() == metrics(second).keys()
    for epoch, row in metrics(first).items():
        assert defined(metrics(second)[epoch]) == pytest.approx(defined(row), rel=1e-4, abs=1e-6)
    torch.testing.assert_close(weights(first), weights(second), atol=1e-5, rtol=1e-4)


def comparison_rows(directory="c"):
    with Path(directory, "results.csv").open() as file:
        return list(csv.DictReader(file))


BOXES = np.array([(0.1, 0.1, 0.5, 0.6), (0.4, 0.3, 0.9, 0.8), (0.0, 0.5, 0.3, 1.0)])


def views_of(*crops, regions=None):
    placement = regions or Placement()
    placement._proposals = [BOXES]
    batches = Batches(TensorSource(coordinate_image(400, 300)[None]), crops, 0, placement=placement)
    return tuple(map(placement.finish, finish(batches[BatchRequest([0] * 24, range(24))], crops).views))


def computed(metric, *args):
    metric.update(*args)
    result = metric.compute()
    return {key: float(value) for key, value in result.items()} if isinstance(result, dict) else float(result)


def matrix_of(strategy, grid):
    return strategy(grid_patches(grid), grid_patches(grid)).matrix


def assert_bound_follows(row):
    """Check that a row's bound is 2 alpha / (1 - mu): infinite if mu is 1, and undefined if alpha is then 0."""
    alpha, mu = row["pairs/alpha"], row["pairs/mu_k1"]
    if mu is None or mu == pytest.approx(1):
        assert row["pairs/bound"] == (math.inf if mu and alpha else None)
    else:
        assert row["pairs/bound"] == pytest.approx(2 * alpha / (1 - mu), rel=1e-4)


def assert_pcr_beats_chance(row, images):
    """Check that PCR is a whole number of the pool's patches, and more than a random neighbor would give."""
    pool = row["features/pool_size"]
    hits = row["features/pcr"] * pool
    assert hits == pytest.approx(round(hits), abs=0.01)
    assert (pool / images - 1) / (pool - 1) < row["features/pcr"] <= 1
