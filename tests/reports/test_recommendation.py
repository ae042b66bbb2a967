"""A winner is better by more than the seeds and the images can explain, by a measure that holds."""

import numpy as np
import pytest
import scipy.stats

from dclfw.reports.comparison import Outcome, candidates_of, untrained_of
from dclfw.reports.comparison_report import write_comparison
from dclfw.reports.leads import ByImage, lead_interval
from dclfw.reports.recommendation import recommend

MIOU, AGREEMENT = "probe/miou", "features/agreement"
PIXELS = 10_000


def counts_of(scores):
    """One class, whose IoU in each image is its score."""
    return [[[round(score * PIXELS), round(score * PIXELS), PIXELS]] for score in scores]


def runs_of(name, by_seed, images=40, start=0.1, key=MIOU, groups=None, **fields):
    """A seed's entry is the score of each image, or of all."""
    outcomes = []
    for seed, scores in enumerate(by_seed):
        scores = np.broadcast_to(scores, images)
        by_image = {key: ByImage(counts_of(scores), counts_of([start] * images), groups or list(range(images)))}
        values = {key: float(scores.mean())}
        outcomes.append(Outcome(name, seed, "", True, values, {key: start}, by_image=by_image, **fields))
    return outcomes


def verdict(outcomes):
    return recommend(candidates_of(outcomes), untrained_of(outcomes))


@pytest.mark.parametrize(
    ("first", "second", "options", "winner", "text"),
    [
        ([0.5, 0.6, 0.55], [0.3, 0.41, 0.34], {}, "a", "Use a"),
        ([0.3, 0.41, 0.34], [0.5, 0.6, 0.55], {}, "b", "Use b"),
        ([0.5, 0.6], [0.45, 0.4], {}, None, "cannot be told from b"),
        ([0.9], [0.3], {}, None, "two seeds"),
        ([0.9] * 3, [0.3] * 3, {"images": 4}, None, "there are 4"),
        ([0.9] * 3, [0.3] * 3, {"groups": [0, 1] * 20}, None, "there are 2"),
        ([0.5] * 3, [0.3] * 3, {"start": 0.5}, None, "does not beat the untrained"),
        ([0.5, 0.6], [0.45, 0.4], {"start": 0.7}, None, "does not beat the untrained network: 0.550 against 0.700"),
    ],
)
@pytest.mark.parametrize("key", [MIOU, AGREEMENT])
def test_the_recommendation(first, second, options, winner, text, key):
    found, reason = verdict(runs_of("a", first, key=key, **options) + runs_of("b", second, key=key, **options))
    assert (found, text in reason) == (winner, True)


def test_a_lead_that_all_seeds_owe_to_one_image_crowns_nothing():
    lucky = [0.5] * 7 + [1.0]
    assert verdict(runs_of("a", [lucky] * 3, images=8) + runs_of("b", [0.5] * 3, images=8))[0] is None


def test_runs_that_were_scored_on_other_images_crown_nothing():
    assert "same images" in verdict(runs_of("a", [0.9] * 3) + runs_of("b", [0.3] * 3, images=30))[1]


def test_where_the_images_agree_the_interval_is_that_of_a_paired_t_test():
    first, second = [0.5, 0.6, 0.57], [0.45, 0.4, 0.5]
    a, b = candidates_of(runs_of("a", first, images=400) + runs_of("b", second, images=400))
    expected = scipy.stats.ttest_rel(first, second).confidence_interval()
    assert lead_interval(a.scores(MIOU), b.scores(MIOU)) == pytest.approx(tuple(expected), abs=1e-4)


def test_one_of_two_equal_candidates_seldom_wins():
    rng = np.random.default_rng(0)

    def noisy(name):
        return runs_of(name, 0.5 + rng.normal(0, 0.05, 12) + rng.normal(0, 0.01, (3, 1)), images=12)

    assert np.mean([verdict(noisy("a") + noisy("b"))[0] is not None for _ in range(200)]) <= 0.05


@pytest.mark.parametrize("fields", [{"pretrained": True}, {"agreement_holds": False}])
@pytest.mark.parametrize(("key", "named"), [(MIOU, "a"), (AGREEMENT, None)])
def test_agreement_from_trained_weights_ranks_nothing(tmp_path, monkeypatch, fields, key, named):
    monkeypatch.setattr("dclfw.reports.comparison_report._plots", lambda candidates: [])
    outcomes = runs_of("a", [0.9] * 3, key=key, **fields) + runs_of("b", [0.3] * 3, key=key, **fields)
    tables, data, _ = write_comparison(tmp_path, outcomes)
    assert (data["winner"], data["leader"]) == (named, named)
    score = data["rows"][1][key]
    assert score["low"] < 0.9 < score["high"]
    assert f"0.900 ({score['low']:.3f} to {score['high']:.3f})" in next(iter(tables.values()))[2]
