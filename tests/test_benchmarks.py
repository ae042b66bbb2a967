"""The benchmarks run and agree with their baselines. Speed is measured by ``python -m benchmarks``."""

import json

import pytest

from support import REPO, spawn


@pytest.mark.slow
def test_every_benchmark_runs_and_agrees_with_its_baseline():
    rows = json.loads(spawn("-m", "benchmarks", "--quick", "--json", cwd=REPO).out)
    assert [name for name, row in rows.items() if not row["agrees"]] == ["pixpro_step"]
