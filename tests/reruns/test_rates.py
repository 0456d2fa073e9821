import pytest

from rankle.reruns.rates import Tally


@pytest.mark.parametrize(
    ("runs", "failures", "low", "high"),
    [(200, 0, 0, 0.0149), (10, 10, 0.7411, 1), (100, 50, 0.4038, 0.5962), (30, 3, 0.0346, 0.2562)],
)
def test_confidence_intervals(runs, failures, low, high):
    rate = Tally(runs, failures).rate
    assert (rate.low, rate.high) == (low, high)
