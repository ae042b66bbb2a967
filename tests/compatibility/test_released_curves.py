"""Every recipe trains as it did in the first release."""

import shlex

import pytest

from released import LOG_STEPS, assert_kept, copy, recorded, steps
from support import metrics

CURVES = recorded("curves.yaml")
# These recipes have since followed their originals in details that a stored config does not have.
PLAIN = "--overlays=false"  # and have values of their own for the overlay `cpu`
VIT = ("--model.encoder.antialias=true", "--model.projector.freeze_fully=false", "--model.optimizer.decay_also=null")
AS_RELEASED = {
    **dict.fromkeys(("densecl", "dupr"), ("--model.encoder.zero_init_last=true",)),
    **dict.fromkeys(("ibot", "adclr", "pqcl"), (*VIT, PLAIN)),
    "soco": (PLAIN,),
    "selfpatch": (*VIT[1:], "--model.terms.image.projector.freeze_fully=false", PLAIN),
}


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n == "synthetic" else pytest.mark.slow) for n in CURVES])
def test_a_seeded_run_keeps_its_curve(cli, name):
    copy("blocks")
    case = CURVES[name]
    cli(*shlex.split(case["command"]), *AS_RELEASED.get(name, ()), *LOG_STEPS, "--run_dir", "a")
    assert steps("step/lr") == pytest.approx(case["lrs"], rel=1e-5)
    # Other vector instructions move the first two losses by up to 4e-6, and training magnifies that to 3e-3.
    assert_kept(steps("step/loss")[:2], case["losses"][:2], tolerance=5e-4)
    assert_kept(steps("step/loss"), case["losses"], tolerance=2e-2)
    assert_kept(metrics("a")[1], case["metrics"], tolerance=2e-2)
