"""simple_spread with random actions and no learning, in THREADS processes: the most that any library could make."""

import multiprocessing
import time

import numpy as np
from mpe2 import simple_spread_v3
from stopwatch import SECONDS, THREADS, report


def frames_a_second(seed: int) -> float:
    env, rng = simple_spread_v3.parallel_env(), np.random.default_rng(seed)
    moves, frames, began = rng.integers(5, size=(1000, 3)).tolist(), 0, time.time()
    while time.time() - began < SECONDS:
        env.reset()
        while env.agents:
            env.step(dict(zip(env.agents, moves[frames % 1000], strict=True)))
            frames += 1
    return frames / (time.time() - began)


if __name__ == "__main__":
    with multiprocessing.Pool(THREADS) as pool:
        report(fps=sum(pool.map(frames_a_second, range(THREADS))))
