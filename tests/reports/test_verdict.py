import pytest

from dclfw.reports.verdict import verdict_on


def history(start, last, gain=None, key="probe/miou"):
    row = {key: last}
    if gain:
        row |= {
            "probe/gain_low": gain[0],
            "probe/gain_high": gain[1],
            "probe/miou_low": 0.111,
            "probe/miou_high": 0.999,
        }
    return {-1: {key: start}, 0: row}


@pytest.mark.parametrize(
    ("scores", "pretrained", "is_better"),
    [
        (history(0.4, 0.7, (0.0, 0.6)), False, None),
        (history(0.4, 0.405, (0.001, 0.009)), True, True),
        (history(0.4, 0.7), False, None),
        (history(0.4, 0.7, key="features/agreement"), False, None),
        (history(0.4, 0.39, (-0.1, 0.1)), False, None),
        (history(0.4, 0.39, (-0.1, 0.1)), True, False),
        (history(0.4, 0.35, (-0.07, -0.03)), False, False),
    ],
)
def test_better_is_said_only_beyond_the_paired_interval(scores, pretrained, is_better):
    verdict = verdict_on(scores, pretrained)
    assert verdict.is_better is is_better
    assert ("better" in verdict.text) == bool(is_better)


def test_the_score_and_the_change_come_with_their_intervals():
    text = verdict_on(history(0.4, 0.5, (0.05, 0.15)), False).text
    assert "0.500 (95% interval 0.111 to 0.999)" in text
    assert "+0.100 (95% interval +0.050 to +0.150)" in text


def test_agreement_from_trained_weights_gives_no_verdict():
    assert verdict_on(history(0.4, 0.1, key="features/agreement"), True) is None
