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
