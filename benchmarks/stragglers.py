"""DD-PPO with 4 ranks whose envs sleep 5 ms a step, but 25 ms on one rank: frames a second with and without cutting.

cd benchmarks && python stragglers.py
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
from kept_runs import run_once

from rlexp import runtime

WORK = ["topology=decentralized", "topology.learners=4", "env.id=CartPole-v1", "env.num_envs=1", "eval.episodes=1"]
WORK += ["env.wrappers=[stragglers.Sleepy]", "algorithm.epochs=2", "stop.frames=null", "stop.seconds=20"]


class Sleepy(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(0.025 if runtime.torch.rank == 3 else 0.005)
        return self.env.step(action)


def speed(quorum: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return run_once([*WORK, f"topology.quorum={quorum}"], Path(folder))["fps"]


if __name__ == "__main__":
    rounds = [[speed(quorum) for quorum in (1, 0.6)] for _ in range(3)]
    waiting, cutting = map(statistics.median, zip(*rounds, strict=True))
    print(f"waiting for all: {waiting:.0f} fps; cutting: {cutting:.0f} fps; {cutting / waiting:.2f} times")
