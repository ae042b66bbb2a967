"""``dclfw validate``: every diagnostic for one checkpoint."""

from dclfw.config.request import Configs, Overrides, PathLike, Request
from dclfw.engine.results import Run
from dclfw.engine.training import carry_out


def validate(
    config: Configs = (),
    overrides: Overrides = None,
    run_dir: PathLike | None = None,
    ckpt_path: PathLike | None = None,
) -> Run:
    """Compute every diagnostic for the checkpoint at ``ckpt_path``, under settings that may differ from its own."""
    return carry_out(Request.of(config, overrides, run_dir=run_dir, ckpt_path=ckpt_path), training=False)
