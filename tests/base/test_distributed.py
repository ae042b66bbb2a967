"""Losses and metrics on two ranks against one, on the CPU with gloo."""

from pathlib import Path

import pytest

from support import spawn


@pytest.mark.slow
def test_losses_gradients_and_metrics():
    script = Path(__file__).with_name("two_ranks.py")
    assert spawn(script).out.count("all equal") == 2
