"""A halving never ranks an earlier release's mIoU against today's."""

import shlex
from pathlib import Path

from dclfw.storage.history import read_history, write_history
from released import recorded


def test_a_halving_with_earlier_scores_gives_its_results_but_is_not_widened(cli, launched):
    command = [*shlex.split(recorded("studies.yaml")["compare"]["command"]), "--halving"]
    cli(*command)
    for run in Path("comparison/halving").glob("*-seed0"):
        history = read_history(run)
        for row in history.values():
            row.pop("probe/miou_low", None)
        write_history(run, history)
    launched.clear()
    cli(*command)
    assert "another definition" in " ".join(cli(*command, "--seeds=2", status=2).err.split())
    assert launched == []
