import numpy as np
import pytest
import scipy.stats

from dclfw.reports.comparison import Candidate
from dclfw.reports.ranking import OTHER_SEED, predict, predictions


@pytest.mark.parametrize("seed", range(3))
def test_the_correlation_and_its_interval_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    miou = rng.random(20)
    measure = np.round(miou + rng.random(20), 1)  # with ties
    found = predict(measure, miou, 1)
    assert found.rho == pytest.approx(scipy.stats.spearmanr(measure, miou).statistic)
    options = {"paired": True, "method": "percentile", "n_resamples": 500, "rng": rng}
    expected = scipy.stats.bootstrap((measure, miou), lambda x, y: scipy.stats.spearmanr(x, y).statistic, **options)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval), abs=0.1)


def test_each_measure_is_followed_in_its_own_direction():
    seeds = [(0.1, 0.1), (0.2, 0.5), (0.3, 0.3), (0.4, 0.4), (0.9, 0.1)]
    rows = [
        [{"probe/miou": miou, "features/agreement": place, "pairs/bound": max(place, 1)} for miou in own]
        for place, own in enumerate(seeds)
    ]
    found = predictions([Candidate("", "", True, own) for own in rows])
    lost = {key: value.lost for key, value in found.items()}
    assert lost == pytest.approx({"features/agreement": 0, "pairs/bound": 0.5 - 0.225, OTHER_SEED: (0.4 + 0.7) / 2})
