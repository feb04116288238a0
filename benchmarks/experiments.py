"""Runs experiments as a user does, one process at a time, and prints a table of returns and whole-process seconds.

python benchmarks/experiments.py --seeds 10 pendulum
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run_once(arguments: list[str]) -> tuple[dict, float]:
    """The run's result.json, and the seconds that the whole command took."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rlexp", *arguments, "logger.mode=offline", f"run_dir={folder}"]
        began = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=900)
        return json.loads(Path(folder, "result.json").read_text()), time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    flags = parser.parse_args()
    print("| Experiment | Frames | Return, seed by seed | Seconds: median, most |\n|---|---|---|---|")
    for name in flags.experiments:
        results, seconds = zip(
            *(run_once([f"+experiment={name}", f"seed={i}"]) for i in range(flags.seeds)), strict=True
        )
        returns = ", ".join(f"{result['eval_return']:.0f}" for result in results)
        times = f"{statistics.median(seconds):.0f}, {max(seconds):.0f}"
        print(f"| `{name}` | {results[0]['frames']:,} | {returns} | {times} |", flush=True)


if __name__ == "__main__":
    main()
