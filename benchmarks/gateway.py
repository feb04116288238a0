"""Outside simulators on loopback: how long CartPole takes from 4 of them, and how fast one client is answered.

python benchmarks/gateway.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import rlexp

SIMULATOR = Path(__file__).parents[1] / "examples/simulator.py"
# A learner that does next to nothing, so that it is the gateway which is measured.
IDLE_LEARNER = ["algorithm.epochs=1", "env.num_envs=32", "algorithm.minibatch_size=4096", "stop.frames=1e9"]


@contextmanager
def training(*overrides: str) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["+experiment=cartpole_external", "logger.mode=offline", "compile=false", f"run_dir={folder}"]
        with subprocess.Popen(
            [sys.executable, "-m", "rlexp", *arguments, *overrides], stdout=subprocess.DEVNULL
        ) as run:
            try:
                yield folder, run
            finally:
                run.terminate()


def solve(mode: str, seed: int) -> tuple[float, float]:
    """The objective, and whole-process seconds."""
    began = time.monotonic()
    with training(f"seed={seed}") as (folder, run):
        command = [sys.executable, str(SIMULATOR), folder, "--copies=4", f"--inference-mode={mode}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=600)
        run.wait(60)
        return json.loads(Path(folder, "result.json").read_text())["objective"], time.monotonic() - began


def speed(folder: str, mode: str, batch: int) -> tuple[float, float]:
    """The median milliseconds of a call, and training steps a second, over 5 s."""
    observation, calls = np.array([0.01, -0.02, 0.03, 0.04], np.float32), []
    with rlexp.PolicyClient(folder, mode) as client:
        episodes, began = [client.start_episode() for _ in range(batch)], time.perf_counter()
        arguments = (episodes, dict.fromkeys(episodes, observation)) if batch > 1 else (episodes[0], observation)
        while (now := time.perf_counter()) < began + 5:
            client.get_action(*arguments)
            calls.append(time.perf_counter() - now)
            for episode in episodes:
                client.log_returns(episode, 1.0)
        return 1000 * statistics.median(calls), batch * len(calls) / (now - began)


if __name__ == "__main__":
    print("| Inference | Episodes in a call | Median `get_action` | Steps a second |\n|---|---|---|---|")
    with training(*IDLE_LEARNER) as (folder, _):
        for mode, batch in [("remote", 1), ("remote", 64), ("local", 1), ("local", 64)]:
            call, rate = map(statistics.median, zip(*(speed(folder, mode, batch) for _ in range(3)), strict=True))
            print(f"| `{mode}` | {batch} | {call:.2f} ms | {rate:,.0f} |", flush=True)
    print("\n| Inference | Training return, seed by seed | Seconds: median, most |\n|---|---|---|")
    for mode in ("remote", "local"):
        returns, seconds = zip(*(solve(mode, seed) for seed in range(3)), strict=True)
        listed = ", ".join(f"{each:.0f}" for each in returns)
        print(f"| `{mode}` | {listed} | {statistics.median(seconds):.0f}, {max(seconds):.0f} |", flush=True)
