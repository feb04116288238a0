import pytest

from rlexp.algorithms.ppo.config import PPO
from rlexp.algorithms.sac.config import SAC
from rlexp.config.schema import Config, StopConfig
from rlexp.search.halving import Trial, best_first, rung_frames, to_promote
from rlexp.search.ranges import Choice, Interval
from rlexp.search.sampling import importances, propose


def scored(*scores):
    return [Trial(i, {}, scores=[[score, 0]]) for i, score in enumerate(scores)]


def halve(scores, rungs=3):
    """One trial at a time, each of which scores the same on every rung."""
    trials = []
    while (trial := to_promote(trials, rungs, len(trials) == len(scores))) or len(trials) < len(scores):
        if trial:
            trial.rung += 1
        else:
            trials.append(trial := Trial(len(trials), {}))
        trial.scores.append([scores[trial.number], 0])
    return trials


def test_a_third_goes_on_from_each_rung():
    trials = halve(range(27, 0, -1))
    assert [len(trial.scores) for trial in trials] == [3] * 3 + [2] * 6 + [1] * 18


@pytest.mark.parametrize("scores", [[5], [1, 2], [3, 1, 2, 9], [*range(10)]])
def test_the_best_trial_of_any_search_reaches_the_end(scores):
    best = best_first(halve(scores))[0]
    assert best.scores == [[max(scores), 0]] * 3


def test_none_goes_on_before_it_has_beaten_two():
    assert to_promote(scored(1, 9), 3, are_all_drawn=False) is None
    assert to_promote([*scored(1, 9), Trial(2, {})], 3, are_all_drawn=True) is None
    assert to_promote(scored(1, 9, 5), 3, are_all_drawn=False).number == 1
    assert to_promote([*scored(1, 9), Trial(2, {}, error="NaN")], 3, are_all_drawn=False).number == 1


def test_the_return_in_training_breaks_a_tie():
    trials = [Trial(i, {}, scores=[[500, training]]) for i, training in enumerate([100, 400, 200])]
    assert to_promote(trials, 2, are_all_drawn=False).number == 1


def test_a_trial_that_fails_on_a_higher_rung_is_no_finalist():
    trials = [Trial(0, {}, rung=1, scores=[[9, 0]], error="NaN"), Trial(1, {}, scores=[[1, 0]])]
    assert [trial.number for trial in best_first(trials)] == [1]


def test_no_rung_ends_within_the_warm_up():
    assert rung_frames(Config(PPO(), stop=StopConfig(90_000)), 3) == [10_000, 30_000, 90_000]
    assert rung_frames(Config(PPO(), stop=StopConfig(18_000)), 3) == [6000, 18_000]
    assert rung_frames(Config(SAC(warmup_frames=6000), stop=StopConfig(90_000)), 3) == [30_000, 90_000]


@pytest.mark.parametrize(
    ("interval", "drawn", "text"),
    [
        (Interval(1e-5, 1, is_log=True), 0.000123456, "0.0001235"),
        (Interval(0.999, 0.9999), 0.99951234, "0.999512"),
        (Interval(0.12345, 1), 0.12345, "0.1235"),
        (Interval(0.1, 0.5, step=0.1), 0.30000000000000004, "0.3"),
    ],
)
def test_a_drawn_number_is_short_and_stays_inside(interval, drawn, text):
    assert interval.text(drawn) == text


def test_the_sampler_closes_in_on_the_best_and_the_key_that_decides_matters_most():
    ranges = {"idle": Interval(0, 1), "deciding": Interval(0, 1), "kind": Choice(("a", "b"))}
    found = {}
    for sampler in ("tpe", "random"):
        trials = found[sampler] = []
        for number in range(60):
            values = propose(ranges, trials, sampler, seed=number)
            trials.append(Trial(number, values, scores=[[-abs(float(values["deciding"]) - 0.8), 0]]))
    late = {name: sum(trial.scores[0][0] for trial in trials[30:]) / 30 for name, trials in found.items()}
    assert late["tpe"] > late["random"] / 2
    shares = importances(ranges, found["random"])
    assert shares["deciding"] > 0.6 and sum(shares.values()) == pytest.approx(1)


def test_a_setting_that_starts_fast_and_collapses_draws_no_more_trials():
    """Above 0.7 the first rung is at its best, and the last at its worst."""
    trials = []
    for number in range(30):
        x = number / 30
        scores = [[x, 0], [-10, 0]] if x > 0.7 else [[x, 0], [1 + x, 0]] if 0.25 < x < 0.4 else [[x, 0]]
        trials.append(Trial(number, {"x": str(x)}, scores=scores))
    for trial in trials[-3:]:
        trial.scores.append([-20, 0])
    drawn = [float(propose({"x": Interval(0, 1)}, trials, "tpe", seed)["x"]) for seed in range(20)]
    assert max(drawn) < 0.7
