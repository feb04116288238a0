"""Demonstrations, hindsight, curricula and populations, each beside its baseline, for docs/results.md.

python benchmarks/beyond_reward.py [beyond] [populations] [reading]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from kept_runs import commit, interval, kept, publish, shown
from pages import ROOT, table

from rlexp.core.spaces import Spaces
from rlexp.run.files import read_json
from rlexp.run.metrics import read_metrics

KEPT, SEEDS = kept() / f"beyond_{commit()}", range(3)
DATASETS = {
    "cartpole": ("cartpole", "--episodes=20"),
    "pendulum": ("pendulum", "--episodes=250 --random=0.8"),
    "mountaincar": ("mountaincar_sac", "--episodes=10"),
}
RETURN, SUCCESS = "eval/final_return", "eval/final_is_success"
CLONE = "algorithm=bc topology=offline env=pendulum demos=./demos/pendulum stop.updates=30000 eval.episodes=50"
ROWS = [
    ("`cartpole_bc`", "+experiment=cartpole_bc", RETURN),
    ("`pendulum_iql`, on data that is 80% random", "+experiment=pendulum_iql", RETURN),
    ("Cloning the same data", CLONE, RETURN),
    ("`mountaincar_demos`: SAC with 10 episodes", "+experiment=mountaincar_demos", RETURN),
    ("The same with `demos=null`", "+experiment=mountaincar_demos demos=null", RETURN),
    ("`bit_flip`", "+experiment=bit_flip", SUCCESS),
    ("The same with no hindsight", "+experiment=bit_flip algorithm.hindsight=0", SUCCESS),
    ("`fetch_reach`", "+experiment=fetch_reach", SUCCESS),
    ("The same with no hindsight", "+experiment=fetch_reach algorithm.hindsight=0", SUCCESS),
    ("`pendulum_curriculum`", "+experiment=pendulum_curriculum topology=inline", RETURN),
]


def rlexp(arguments: str) -> None:
    """A population exits with 1 if a member's learning rate makes it diverge."""
    older_mujoco = {"PYTHONPATH": f"{ROOT}:{sys.prefix}/robotics"} if "fetch" in arguments else {}
    command = [sys.executable, "-m", "rlexp", *arguments.split()]
    done = subprocess.run(command, cwd=KEPT, env=os.environ | older_mujoco, capture_output=True, text=True)
    if done.returncode > ("evolve" in arguments):
        sys.exit(f"{arguments} failed:\n{done.stderr}")


def record(name: str) -> None:
    if not (KEPT / "demos" / name).exists():
        experiment, flags = DATASETS[name]
        rlexp(f"+experiment={experiment} topology=inline logger=none run_dir=experts/{name}")
        rlexp(f"record experts/{name} {flags} --out demos/{name}")


def beyond() -> str:
    def last_row(row: int, seed: int) -> dict[str, float]:
        rlexp(f"{ROWS[row][1]} seed={seed} logger=none run_dir={row}/{seed}")
        return read_metrics(KEPT / f"{row}/{seed}/metrics.jsonl")[-1]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(record, DATASETS))
        runs = [[pool.submit(last_row, row, seed) for seed in SEEDS] for row in range(len(ROWS))]
    rows = []
    for (name, _, key), seeds in zip(ROWS, runs, strict=True):
        scores = [each.result()[key] for each in seeds]
        measure = "return" if key == RETURN else "share solved"
        rows.append(
            [name, f"{seeds[0].result()['frames']:,}", measure, interval(scores), ", ".join(map(shown, scores))]
        )
    return table(["Run", "Frames or updates", "Measure", "Mean", "Seed by seed"], rows)


def populations() -> str:
    rows = []
    for name, share in (("Evolving", 0.25), ("Fixed", 0)):
        scores = []
        for seed in SEEDS:
            population = f"+experiment=pendulum_evolve ensemble.evolve.share={share} seed={seed}"
            rlexp(f"{population} logger=none run_dir={name}/{seed}")
            members = read_json(KEPT / f"{name}/{seed}/ensemble.json")["members"].values()
            scores.append([-np.inf if each["objective"] is None else each["objective"] for each in members])
        columns = [", ".join(shown(summary(each)) for each in scores) for summary in (max, statistics.median, min)]
        rows.append([name, *columns])
    return table(["Population", "Best member, seed by seed", "Median member", "Worst member"], rows)


def write(folder: Path, steps: int) -> list[Path]:
    import gymnasium

    from rlexp.datasets.minari_folder import write_dataset

    rng, spaces = np.random.default_rng(0), Spaces(Box(-np.inf, np.inf, (17,)), Box(-1, 1, (6,)))
    arrays = {"observations": rng.random((steps, 17), np.float32), "actions": rng.random((steps, 6), np.float32)}
    endings = {"terminals": np.zeros(steps, bool), "timeouts": np.arange(steps) % 1000 == 999}
    np.savez(folder / f"{steps}.npz", **arrays, rewards=rng.random(steps, np.float32), **endings)
    episode = {
        "observations": arrays["observations"][:1001],
        "actions": arrays["actions"][:1000],
        "rewards": np.ones(1000),
    }
    episode |= {"terminations": endings["terminals"][:1000], "truncations": endings["timeouts"][:1000]}
    write_dataset(folder / str(steps), gymnasium.Env(), spaces, [episode] * (steps // 1000))
    return [folder / str(steps), folder / f"{steps}.npz"]


def read(path: Path) -> tuple[float, float]:
    """Seconds, and the growth of the peak memory in MB."""
    from rlexp.algorithms import ALGORITHMS
    from rlexp.algorithms.learner import Context
    from rlexp.datasets import open_dataset

    def peak() -> float:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    dataset, spaces = open_dataset(str(path)), Spaces(Box(-np.inf, np.inf, (17,)), Box(-1, 1, (6,)))
    learner = ALGORITHMS["bc"]().make_learner(Context(spaces))
    before, began = peak(), time.perf_counter()
    learner.add_demonstrations(dataset.pieces(spaces), dataset.steps, 1.0)
    return time.perf_counter() - began, peak() - before


def reading() -> str:
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        for name, *paths in zip(
            ("Minari", "`.npz`"), *(write(Path(folder), steps) for steps in (10**5, 10**6)), strict=True
        ):
            small, large = pool.map(read, paths)
            cells = [f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in (small, large)]
            rows.append([name, *cells, f"{large[0] / small[0]:.1f} and {large[1] / small[1]:.1f}"])
    return table(["Format", "100,000 steps", "1,000,000 steps", "Times the time and the memory"], rows)


if __name__ == "__main__":
    KEPT.mkdir(parents=True, exist_ok=True)
    parts = {"beyond": beyond, "populations": populations, "reading": reading}
    for part in sys.argv[1:] or parts:
        publish(part, parts[part]())
