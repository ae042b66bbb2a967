"""The study of pairs on frozen features."""

import csv

import pytest
from scipy.stats import spearmanr

from dclfw import runs
from dclfw.studies.measures import pairs


@pytest.mark.slow
def test_the_study_has_a_runs_own_measures_and_resumes(launched, masked_folder, models, monkeypatch):
    strategies = ("Neighborhood(3)", "Neighborhood(5)", "TopK(2, AllPairs)", "Across(2)", "Across(9)")
    monkeypatch.setattr(pairs, "STRATEGIES", strategies)
    small = {"init_from": str(models / "vit"), "data.root": masked_folder, "vars.view": [96, 128]}
    small |= {"model.head.dim": 4, "model.head.centers": 12, "wandb.mode": "disabled"}
    result = runs.reproduce("pairs", {**small, "seeds": 1})
    with (result.directory / "results.csv").open() as file:
        rows = {row["row"]: row for row in csv.DictReader(file)}
    assert list(rows) == [pairs.FEATURES, *pairs.CONTROLS, *strategies]
    assert not any(row["error"] for row in rows.values())

    run = runs.fit("frozen", {**small, "model.strategy": "Across(9)", "pictures.every_n_epochs": 0})
    for key in ("probe/miou", "pairs/alpha", "graph/bound"):
        assert float(rows["Across(9)"][key]) == pytest.approx(run.metrics[key], rel=1e-3)

    alphas, scores = ([float(rows[name][key]) for name in strategies] for key in ("pairs/alpha", "probe/miou"))
    header, *lines = result.details["tables"][f"{masked_folder.name}, against probe/miou"]
    (line,) = (line for line in lines if line[0] == "pairs/alpha")
    assert float(line[header.index("rho")]) == pytest.approx(spearmanr(alphas, scores).statistic, abs=0.006)

    launched.clear()
    assert runs.reproduce("pairs", {**small, "seeds": 1}).summary == result.summary
    assert not launched
