"""Optuna's part: the next trial's settings, and which settings have mattered.

Its study is built anew from the trials each time, so it has no state to lose. It is given the ranks of their
latest scores, since a few huge returns would drown the rest. A higher rung earns no credit by itself: a setting that
starts fast and then collapses must not draw more trials to it.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import optuna

from rlexp.search.halving import Trial
from rlexp.search.ranges import Range

FEWEST_TO_WEIGH = 10
TOP_SHARE = 0.25


@contextmanager
def quietly() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(before)


def _study(ranges: Mapping[str, Range], trials: Sequence[Trial], sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    study = optuna.create_study(sampler=sampler, direction="maximize")
    distributions = {key: each.distribution() for key, each in ranges.items()}
    judged = [trial for trial in trials if trial.scores or trial.error]
    ranks = {trial.number: rank for rank, trial in enumerate(sorted(judged, key=lambda trial: trial.standing[1]))}
    for trial in judged:
        params = {key: each.drawn(trial.values[key]) for key, each in ranges.items()}
        study.add_trial(optuna.create_trial(params=params, distributions=distributions, value=ranks[trial.number]))
    return study


def propose(ranges: Mapping[str, Range], trials: Sequence[Trial], sampler: str, seed: int) -> dict[str, str]:
    with quietly():
        kind = optuna.samplers.TPESampler if sampler == "tpe" else optuna.samplers.RandomSampler
        study = _study(ranges, trials, kind(seed=seed % 2**32))
        drawn = study.ask({key: each.distribution() for key, each in ranges.items()}).params
    return {key: each.text(drawn[key]) for key, each in ranges.items()}


def importances(ranges: Mapping[str, Range], trials: Sequence[Trial]) -> dict[str, float]:
    """Each key's share in what sets the best quarter of the trials apart, by PED-ANOVA (Watanabe et al., 2023)."""
    if len(trials) < FEWEST_TO_WEIGH:
        return {}
    with quietly():
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=TOP_SHARE)
        study = _study(ranges, trials, optuna.samplers.RandomSampler())
        return {key: float(x) for key, x in optuna.importance.get_param_importances(study, evaluator=evaluator).items()}
