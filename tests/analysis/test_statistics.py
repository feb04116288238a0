import numpy as np
import pytest

from rlexp.analysis.statistics import chance_to_beat, estimate, iqm

DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "some runs fail": lambda rng, shape: rng.normal(size=shape) - 10 * (rng.random(shape) < 0.2),
}


def test_known_values():
    assert iqm([100, 1, 2, 3, 4, 5, 6, -100]) == 3.5
    assert chance_to_beat([2, 3], [1, 3]) == (1 + 0 + 1 + 0.5) / 4
    assert estimate([1, 2], iqm) == (1.5, None, None)
    assert estimate([7] * 5, iqm) == (7, 7, 7)


@pytest.mark.parametrize("seeds", [3, 4, 5, 6, 8])
@pytest.mark.parametrize("statistic", [np.mean, iqm])
def test_intervals_also_hold_for_few_seeds(statistic, seeds):
    _, low, high = estimate(DRAWS["normal"](np.random.default_rng(0), (seeds, 1000)), statistic, 1000)
    assert np.mean((low <= 0) & (high >= 0)) >= 0.91


@pytest.mark.parametrize("name", DRAWS)
def test_the_interval_covers_the_true_interquartile_mean_of_20_seeds(name):
    rng = np.random.default_rng(0)
    truth = iqm(DRAWS[name](rng, 2_000_000))
    _, low, high = estimate(DRAWS[name](rng, (20, 1000)), iqm)
    coverage = np.mean((low <= truth) & (truth <= high))
    print(f"{name}: {coverage:.1%}")
    assert 0.92 <= coverage <= 0.98
