"""Frames a second, by the wall clock, when each evaluation takes as long as the training before it.

cd benchmarks && python background_evaluation.py
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
from kept_runs import run_once

from rlexp.run.metrics import read_metrics

# Two collectors make 400 frames in 200 steps, and an evaluation is one episode of 200 steps.
WORK = ["env.id=Pendulum-v1", "env.wrappers=[background_evaluation.Sleepy]", "env.num_envs=1", "eval.episodes=1"]
WORK += ["algorithm.rollout_length=50", "algorithm.minibatch_size=100", "algorithm.epochs=2", "stop.frames=6000"]
WAYS = {
    "no evaluation": ["eval.every_frames=null"],
    "in the learner": ["eval.every_frames=400"],
    "in the background": ["eval.every_frames=400", "eval.background=true"],
}


class Sleepy(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return self.env.step(action)


def speed(overrides: list[str]) -> float:
    """Between the first row of metrics and the last one before the final evaluation."""
    with tempfile.TemporaryDirectory() as folder:
        run_once([*WORK, *overrides], Path(folder))
        first, *_, last = (row for row in read_metrics(Path(folder, "metrics.jsonl")) if row["frames"] < 6000)
    return (last["frames"] - first["frames"]) / (last["seconds"] - first["seconds"])


if __name__ == "__main__":
    rounds = [list(map(speed, WAYS.values())) for _ in range(3)]
    speeds = list(map(statistics.median, zip(*rounds, strict=True)))
    for name, fps in zip(WAYS, speeds, strict=True):
        print(f"{name}: {fps:.0f} fps, {fps / speeds[0]:.0%}")
