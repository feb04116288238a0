import re

import numpy as np
import pytest

from rlexp.analysis.statistics import FEWEST_TO_TRUST, chance_to_beat, estimate, iqm
from tests.support import ROOT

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


def test_an_interval_is_its_own_statistics_and_stays_within_the_scores():
    for scores in ([500, 500, 200], [500, 500, 500, 90], [500, 500, 480, 500, 100]):
        assert min(scores) <= estimate(scores, iqm).low < estimate(scores, iqm).high <= 500
    scores = [500] * 9 + [20]
    assert estimate(scores, iqm).low > estimate(scores, np.mean).low + 30


@pytest.mark.parametrize("seeds", [3, 5, 10, 20])
@pytest.mark.parametrize("name", DRAWS)
def test_the_coverage_of_the_true_interquartile_mean_is_as_documented(name, seeds):
    rng = np.random.default_rng(0)
    truth = iqm(DRAWS[name](rng, 2_000_000))
    _, low, high = estimate(DRAWS[name](rng, (seeds, 1000)), iqm)
    coverage = np.mean((low <= truth) & (truth <= high))
    print(f"{name}, {seeds} seeds: {coverage:.1%}")
    row = re.search(rf"^\| {seeds} \| (.*) \|$", (ROOT / "docs/comparing.md").read_text(), re.MULTILINE)[1]
    assert coverage == pytest.approx(int(row.split(" | ")[list(DRAWS).index(name)][:-1]) / 100, abs=0.01)
    assert seeds < FEWEST_TO_TRUST or 0.92 <= coverage <= 0.98
