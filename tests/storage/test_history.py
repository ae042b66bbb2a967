"""A run's history, and the metrics.csv that stands for it in format 1, also after a spreadsheet has saved it."""

from pathlib import Path

import pytest

from dclfw import UserError
from dclfw.loggers.metrics_csv import MetricsCSV
from dclfw.storage.history import read_history

CLEAN = "epoch,train/loss,pairs/bound,features/pool_size\n-1,,inf,1372\n0,-0.25,1.5e-05,1372\n"
HISTORY = {
    -1: {"pairs/bound": float("inf"), "features/pool_size": 1372},
    0: {"train/loss": -0.25, "pairs/bound": 1.5e-5, "features/pool_size": 1372},
}
SAVED = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("e-", "E-").encode(),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1372", "1.372").encode(),
    "quoted thousands": CLEAN.replace("1372", '"1,372"').encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "empty rows": (",,,\n" + CLEAN.replace("\n0", "\n\n0") + ",,,\n").encode(),
    "capitals": CLEAN.upper().encode(),
    "a title": ("sep=,\nMy first run,,,\n" + CLEAN).encode(),
    "whole numbers with decimals": CLEAN.replace("\n0,", "\n0.00,").encode(),
}


@pytest.mark.parametrize("kind", SAVED)
def test_it_reads_as_the_clean_file_does(kind):
    Path("metrics.csv").write_bytes(SAVED[kind])
    assert read_history(Path()) == HISTORY


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("-0.25", "#NAME?"), "epoch 0: train/loss is '#NAME"),
        ("epoch;train/loss\n0;1,372\n", "no clear number"),
        ("a,b\n1,2\n", "no column named epoch"),
    ],
)
def test_what_is_unclear_is_named(text, cause):
    Path("metrics.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_history(Path())


def test_the_users_notes_are_kept_in_a_copy():
    noted = CLEAN.replace("pool_size\n", "pool_size,remark\n").replace("05,1372", "05,1372,good") + "mean,-0.25\n"
    Path("metrics.csv").write_text(noted)
    MetricsCSV(Path(), resume=True).log_metrics({"epoch": 1, "train/loss": 2})
    assert read_history(Path()) == {**HISTORY, 1: {"train/loss": 2}}
    assert Path("metrics-with-notes-1.csv").read_text() == noted


@pytest.mark.parametrize("edit", [b"", b"\xff not even text", b"epoch,train/loss\n0,99\n"])
def test_the_table_is_never_read_back(edit):
    MetricsCSV(Path()).log_metrics({"epoch": 0, "=1+1": -2, "pairs/bound": float("inf"), "speed/epoch_seconds": 3})
    assert "'=1+1" in Path("metrics.csv").read_text()
    Path("metrics.csv").write_bytes(edit)
    logger = MetricsCSV(Path(), resume=True)
    for epoch in (1, 2):
        logger.log_metrics({"epoch": epoch, "train/loss": 2})
    first = {"=1+1": -2, "pairs/bound": float("inf")}
    assert read_history(Path()) == {0: first, 1: {"train/loss": 2}, 2: {"train/loss": 2}}
    assert [path.read_bytes() for path in Path().glob("metrics-with-notes-*")] == [edit]


@pytest.mark.parametrize(("text", "cause"), [("{", "damaged"), ("[]", "damaged"), ('{"format": 3}', "Upgrade")])
def test_a_history_that_cannot_be_read_is_named(text, cause):
    Path("history.json").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_history(Path())
