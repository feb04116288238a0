"""What a sweep of short runs costs beyond their training. For docs/performance.md.

python benchmarks/studies.py
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
from pages import fill, table

from rlexp.run.directory import find_runs
from rlexp.run.result import read_result

SWEEPS = [(32, "none"), (320, "none"), (32, "wandb")]
QUIET = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
DEADLINE_S = 3600


def sweep(runs: int, logger: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-m", "+experiment=cartpole", "topology=inline", f"seed=range({runs})", f"logger={logger}"]
        began, peak = time.monotonic(), 0
        command = [sys.executable, "-m", "rlexp", *arguments, f"run_dir={folder}/sweep"]
        launcher = psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | QUIET)
        while launcher.poll() is None and time.monotonic() < began + DEADLINE_S:
            with suppress(psutil.Error):
                peak = max(peak, launcher.memory_info().rss)
            time.sleep(0.1)
        seconds = time.monotonic() - began
        if launcher.poll() != 0:
            launcher.terminate()
            sys.exit(f"{' '.join(arguments)} failed, or took too long.")
        training = sum(read_result(run).seconds for run in find_runs(f"{folder}/sweep")) / len(os.sched_getaffinity(0))
    figures = [f"{seconds:.1f}", f"{training:.1f}", f"{seconds / training:.2f}", f"{seconds / runs:.2f}"]
    return [str(runs), f"`{logger}`", *figures, f"{peak / 2**20:.0f}"]


if __name__ == "__main__":
    header = ["Runs", "Logger", "Whole, s", "Training, s", "Ratio", "For each run, s", "Launcher's peak MB"]
    fill("performance.md", "studies", table(header, [sweep(*each) for each in SWEEPS]))
