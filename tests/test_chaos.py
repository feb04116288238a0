"""A short version of `make chaos`, and that its audit can fail."""

import pytest
from chaos.audit import audit, longest_gap, miscounts
from chaos.plan import SETTINGS, plan
from chaos.trial import Trial


@pytest.mark.parametrize(
    "seed",
    [pytest.param(0, marks=pytest.mark.slow), *(pytest.param(seed, marks=pytest.mark.thorough) for seed in (9, 10))],
    ids=lambda seed: "-".join(map(str, SETTINGS[seed])),
)
def test_a_run_finishes_and_learns_through_seeded_faults(tmp_path, seed):
    trial = Trial(SETTINGS[seed], seed, tmp_path / "trial", plan(seed, 5))
    trial.play()
    assert audit(trial, timed=False)["problems"] == []


def test_the_audit_sees_frames_counted_twice_and_pauses():
    def entry(learner, frames, *serials, time=0):
        return {"learner": learner, "frames": frames, "episodes": [[0, serial] for serial in serials], "time": time}

    sound = [entry(1, 8, 0), entry(1, 24, 1, 2), entry(2, 16, 3), entry(2, 24, 4)]
    assert miscounts(sound, 24) == []
    assert miscounts([*sound, entry(2, 32, 4)], 32) == ["1 episodes were counted twice"]
    assert miscounts([*sound, entry(2, 40, 5)], 40) == ["1 episodes took the frames from 24 to 40"]
    assert miscounts(sound, 32) == ["the result has 32 frames, not 24"]
    assert longest_gap([entry(1, 0, time=time) for time in (0, 20, 20.5, 27, 28)], [20.1]) == 6.5
