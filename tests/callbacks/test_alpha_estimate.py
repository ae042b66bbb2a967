"""Alpha from a reference's clusters, in place of masks."""

import json

import pytest

from support import BARE, metrics

CLEAN = (*BARE, "--data.noise", 0.02)


def test_the_estimate_has_its_own_keys_and_follows_alpha(cli):
    cli("fit", *CLEAN, "--run_dir", "reference")
    flags = (*CLEAN, "--pairs.reference", "reference", "--pairs.clusters", 5)
    cli("fit", *flags, "--run_dir", "a")
    row = metrics("a")[0]
    assert row["pairs/alpha"] == metrics("reference")[0]["pairs/alpha"] != row["pairs/alpha_estimate"]
    assert row["pairs/alpha_estimate"] == pytest.approx(row["pairs/alpha"], abs=0.15)
    assert row["pairs/bound_estimate"] == pytest.approx(2 * row["pairs/alpha_estimate"] / (1 - row["pairs/mu_k1"]))


@pytest.mark.slow
def test_inspect_gives_a_runs_estimate_and_it_follows_alpha_over_a_sweep(cli):
    cli("fit", *CLEAN, "--run_dir", "reference")
    flags = (*CLEAN, "--pairs.reference", "reference", "--pairs.clusters", 5)
    rows = json.loads(cli("inspect", *flags, "--sweep", "size=1,3,7,27", "--json").out)["results"]
    estimates = [row["pairs/alpha_estimate"] for row in rows]
    assert estimates == pytest.approx([row["pairs/alpha"] for row in rows], abs=0.15)
    cli("fit", *flags, "--run_dir", "a")
    assert metrics("a")[0]["pairs/alpha_estimate"] == pytest.approx(estimates[1])
