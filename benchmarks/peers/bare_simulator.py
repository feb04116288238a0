"""HalfCheetah with random actions and no learning, in THREADS processes: the most that any library could make."""

import multiprocessing
import time

import gymnasium
import numpy as np
from stopwatch import SECONDS, THREADS, report


def frames_a_second(seed: int) -> float:
    env, actions = gymnasium.make("HalfCheetah-v5"), np.random.default_rng(seed).uniform(-1, 1, (1000, 6))
    frames, began = 0, time.time()
    while time.time() - began < SECONDS:
        env.reset()
        for action in actions:
            env.step(action)
        frames += len(actions)
    return frames / (time.time() - began)


if __name__ == "__main__":
    with multiprocessing.Pool(THREADS) as pool:
        report(fps=sum(pool.map(frames_a_second, range(THREADS))))
