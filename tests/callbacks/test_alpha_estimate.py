import json

import pytest

from support import TINY, metrics


def test_the_estimate_has_its_own_keys_and_follows_alpha(cli, tmp_path):
    clean = (*TINY, "--data.noise", 0.02)
    cli("fit", *clean, "--run_dir", "reference")
    flags = (*clean, "--pairs.reference", "reference", "--pairs.clusters", 5)
    rows = json.loads(cli("inspect", *flags, "--sweep", "size=1,3,7,27", "--json").out)["results"]
    assert [row["pairs/alpha_estimate"] for row in rows] == pytest.approx(
        [row["pairs/alpha"] for row in rows], abs=0.15
    )
    cli("fit", *flags, "--run_dir", "a")
    row = metrics("a")[0]
    assert row["pairs/alpha"] == metrics("reference")[0]["pairs/alpha"] != row["pairs/alpha_estimate"]
    assert row["pairs/alpha_estimate"] == pytest.approx(rows[1]["pairs/alpha_estimate"])
    assert row["pairs/bound_estimate"] == pytest.approx(2 * row["pairs/alpha_estimate"] / (1 - row["pairs/mu_k1"]))
    assert "untrained" in cli("inspect", *TINY, "--pairs.reference", "untrained:test_resnet", status=2).err
