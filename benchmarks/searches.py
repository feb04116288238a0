"""`rlexp tune` against a random search that stops no trial, for the same frames. For docs/results.md."""

import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from kept_runs import kept, publish, shown
from pages import table

REPEATS, TRIALS, SEEDS = 3, 30, 3
SHARED = "topology=inline logger=none eval.every_frames=null launcher.max_parallel=1"
TASKS = {
    "Pendulum-v1": ("env=pendulum", 60_000),
    "LunarLander-v3": ("env.id=LunarLander-v3", 60_000),
    "Reacher-v5": ("env.id=Reacher-v5", 60_000),
}


def search(task: str, repeat: int, name: str, flags: str) -> tuple[int, float, float]:
    """The frames of all its trials, and the mean return on fresh seeds of its choice and of the defaults."""
    env, frames = TASKS[task]
    folder = kept() / "searches" / f"{task}_{name}_{repeat}"
    arguments = f"{env} stop.frames={frames} seed={repeat} {SHARED} {flags} --finalists=1 --seeds={SEEDS}".split()
    if not (folder / "best.yaml").exists():
        command = [sys.executable, "-m", "rlexp", "tune", *arguments, f"run_dir={folder}"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    journal = json.loads((folder / "search.json").read_text())
    untuned, chosen = (final_return(folder / "final" / name) for name in journal["finalists"])
    print(f"{folder.name}: {shown(chosen)}", flush=True)
    return sum(trial["frames"] for trial in journal["trials"]), chosen, untuned


def final_return(folder: Path) -> float:
    return fmean(json.loads(file.read_text())["objective"] for file in folder.glob("*/result.json"))


def compare(task: str, repeat: int) -> tuple[int, float, float, float]:
    """The random search gets whole runs, so its frames are rounded up."""
    frames, tuned, untuned = search(task, repeat, "tune", f"--trials={TRIALS}")
    trials = math.ceil(frames / TASKS[task][1])
    _, random, _ = search(task, repeat, f"random_{trials}", f"--trials={trials} --rungs=1 --sampler=random")
    return trials, untuned, random, tuned


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        futures = {task: [pool.submit(compare, task, repeat) for repeat in range(REPEATS)] for task in TASKS}
    rows = []
    for task, repeats in futures.items():
        trials, *scores = zip(*(each.result() for each in repeats), strict=True)
        cells = [f"{shown(fmean(each))} ({', '.join(map(shown, each))})" for each in scores]
        rows.append([task, f"{TASKS[task][1]:,}", ", ".join(map(str, trials)), *cells])
    publish("searches", table(["Task", "Frames", "Runs' worth", "Defaults", "Random search", "`rlexp tune`"], rows))
