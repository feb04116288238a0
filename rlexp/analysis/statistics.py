"""Statistics over seeds, after Agarwal et al. (2021), "Deep RL at the Edge of the Statistical Precipice"."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

FEWEST_FOR_AN_INTERVAL, FEWEST_TO_TELL, FEWEST_TO_TRUST = 3, 5, 10
RESAMPLED_AT_ONCE = 200_000  # numbers, so that memory does not grow with the seeds


class Estimate(NamedTuple):
    value: Any
    low: Any = None
    high: Any = None


def iqm(scores: Any, axis: int = 0) -> Any:
    """The interquartile mean: the mean of what is left when a quarter, rounded down, is cut from each end."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def iqm_with_failures(scores: Sequence[float | None]) -> float:
    """A run with no score counts as the worst of all. If over a quarter have none, the result is minus infinity."""
    return float(iqm([-math.inf if score is None else score for score in scores]))


def estimate(scores: Any, statistic: Callable[..., Any], resamples: int = 2000) -> Estimate:
    """A statistic of `scores` [seeds, ...], with its 95% interval if there are seeds enough for one.

    The interval stays within the scores that were seen. So under FEWEST_TO_TRUST seeds it covers less than 95%.
    """
    scores = np.asarray(scores, float)
    count = len(scores)
    if count < FEWEST_FOR_AN_INTERVAL:
        return Estimate(statistic(scores, axis=0))
    # Plain percentiles are too narrow for few seeds. These are widened as Student's t is (Hesterberg, 2015).
    level = 1 - 2 * stats.norm.cdf(stats.t.ppf(0.025, count - 1) * math.sqrt(count / (count - 1)))
    batch = max(1, RESAMPLED_AT_ONCE // max(1, scores.size))
    options = {"n_resamples": resamples, "batch": batch, "method": "percentile", "rng": np.random.default_rng(0)}
    with warnings.catch_warnings(action="ignore"):  # it warns if all scores are equal
        interval = stats.bootstrap([scores], statistic, confidence_level=level, **options).confidence_interval
    return Estimate(statistic(scores, axis=0), *interval)


def chance_to_beat(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The probability that a run of ours scores above one of theirs. A tie counts half."""
    return float((np.sign(np.subtract.outer(ours, theirs)).mean() + 1) / 2)


def differ(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Whether the two sets of scores differ, by the Mann-Whitney test at the 5% level."""
    return bool(stats.mannwhitneyu(ours, theirs).pvalue < 0.05)
