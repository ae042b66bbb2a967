"""The weights in dclfw's own checkpoints."""

import math
from pathlib import Path
from typing import Any

from dclfw.base.errors import UserError
from dclfw.core.pixel_values import values_in
from dclfw.metrics.health import MEASURES, MIOU, agreement_caveat, is_below_start
from dclfw.storage import migrate
from dclfw.weights.spec import encoder_spec
from dclfw.weights.stored import Network, Stored, under


def checkpoint_of(run_dir: Path, which: str) -> Path:
    """Return the path of a run's "last" or "best" checkpoint."""
    path = run_dir / "checkpoints" / f"{which}.ckpt"
    if path.is_file():
        return path
    if which == "best" and path.with_name("last.ckpt").is_file():
        raise UserError(
            f"{run_dir} has no best checkpoint: that takes masks or --pairs.reference. Use --checkpoint last."
        )
    raise UserError(f"{run_dir} is neither a run with checkpoints/{which}.ckpt nor an export. Give one of those.")


def read_run(checkpoint: dict[str, Any], path: Path, teacher: bool) -> Stored:
    """Return the student's or the teacher's weights in a checkpoint, with the descriptions of their networks."""
    checkpoint = migrate.checkpoint(checkpoint, path)
    try:
        model = checkpoint["dclfw"]["model"]
        state = checkpoint["state_dict"]
        spec = model["init_args"].get("encoder") or encoder_spec("resnet18")
        encoder = under("teacher_encoder." if teacher else "encoder.", state)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: it does not describe its model. Use another checkpoint.") from error
    if teacher and not encoder:
        raise UserError(f"{path} was trained without a teacher. Leave out --teacher.")
    heads = {key: value for key, value in state.items() if key.startswith("terms.")}
    if teacher:  # the teacher's heads take the names of the student's
        heads |= {key.replace(".teacher.", ".", 1): value for key, value in heads.items() if ".teacher." in key}
    network: Network = "teacher" if teacher else "student"
    origin = f"the {network} of {path} at step {checkpoint.get('global_step', 0)}"
    caution = _caution(checkpoint, path)
    return Stored(encoder, origin, network, spec, model, heads, caution, values_in(checkpoint["dclfw"]))


def _caution(checkpoint: dict[str, Any], path: Path) -> str | None:
    """Return a warning if the checkpoint was measured to be no better than the weights that its run began with."""
    health = checkpoint.get("callbacks", {}).get("HealthMonitor")
    if health is None:  # it was saved by a Trainer of the user's own
        return None
    probe = health["probe"]
    start = health["start_probe"]
    if is_below_start(probe, start):
        measure = MEASURES.get(health["measure"], MEASURES[MIOU])
        return (
            f"{path} is worse than the start of its run: {measure} is {probe:.3f} against {start:.3f}. "
            "Use --checkpoint best, which is no worse than the start."
        ) + agreement_caveat(health["measure"])
    if checkpoint.get("global_step") == 0 and not math.isnan(start):
        return f"{path} holds the weights that its run began with, as no epoch did better."
    return None
