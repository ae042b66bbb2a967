import pytest

from dclfw.cli.jobs import run_jobs


@pytest.mark.slow
def test_jobs_run_in_worker_processes(tmp_path):
    jobs = {name: [("value", name)] for name in "abc"}
    assert run_jobs(dict, jobs, tmp_path, workers=2) == {name: {"value": name} for name in "abc"}
