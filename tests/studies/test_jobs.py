import os
from functools import partial

import pytest

from dclfw import UserError
from dclfw.studies.jobs import Job, run_jobs


def job(folder, name, work, settings=None):
    return Job(name, work, settings or name, folder / f"{name}.json", folder / f"{name}.log")


@pytest.mark.slow
def test_jobs_run_apart_and_a_failure_stops_no_other(tmp_path):
    def refuse():
        raise UserError("Not like this.")

    works = {"a": os.getpid, "b": os.getpid, "refused": refuse, "crashed": partial(os._exit, 7), "after it": int}
    found = run_jobs([job(tmp_path, *item) for item in works.items()], workers=2, per_process=3)
    assert found[0] == found[1] != (os.getpid(), None)
    assert found[2:] == [(None, "Not like this."), (None, "status 7: no output"), (0, None)]


def test_a_result_is_kept_for_the_same_settings_only(tmp_path, launched):
    assert run_jobs([job(tmp_path, "a", lambda: 1)], 1) == [(1, None)]
    assert run_jobs([job(tmp_path, "a", lambda: 2)], 1) == [(1, None)]
    assert run_jobs([job(tmp_path, "a", lambda: 3, "other")], 1) == [(3, None)]


@pytest.mark.slow
def test_each_worker_sees_its_own_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    jobs = [job(tmp_path, name, partial(os.getenv, "CUDA_VISIBLE_DEVICES")) for name in "ab"]
    assert sorted(run_jobs(jobs, workers=2)) == [("4", None), ("6", None)]
