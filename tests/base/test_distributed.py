"""Losses and metrics on two ranks against one, on the CPU with gloo."""

import pytest

from support import REPO, spawn


@pytest.mark.slow
def test_losses_gradients_and_metrics():
    script = REPO / "tests/helpers/two_ranks.py"
    assert spawn(script).out.count("all equal") == 2
