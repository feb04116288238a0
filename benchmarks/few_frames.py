"""What frugal_sac, rainbow and pong learn from few frames, on one core each. For docs/results.md.

python benchmarks/few_frames.py [frugal] [rainbow] [parts] [curves] [pong]
"""

import sys
from pathlib import Path
from statistics import fmean

from kept_runs import interval, publish, run_seeds, shown
from matplotlib.figure import Figure
from pages import ROOT, table

from rlexp.run.metrics import read_metrics

SEEDS = 3
ONE_CORE = "topology=inline logger=none launcher.learner.cpus_per_task=1"
# Published: SAC at 1M frames, then SAC and XQC at 50,000.
MUJOCO = {
    "HalfCheetah-v4": (11321, 4212, 6754),
    "Hopper-v4": (2787, 530, 2735),
    "Walker2d-v4": (4536, 384, 2374),
    "Ant-v4": (5734, 448, 1249),
    "Humanoid-v4": (4826, 481, 486),
}
STEADIEST = ("Ant-v4", "Walker2d-v4")  # their seeds differ least, so one run says most
WITHOUT = ("batch_norm=false", "unit_weights=false", "n_step=1", "recent_share=0")
DISCRETE = {
    "LunarLander-v3": "algorithm=rainbow env.id=LunarLander-v3 stop.frames=99840 eval.episodes=50",
    "`minatar_breakout_rainbow`": "+experiment=minatar_breakout_rainbow",
}


def cells(runs: list[dict]) -> list[str]:
    returns = [run["objective"] for run in runs]
    return [
        interval(returns),
        ", ".join(map(shown, returns)),
        f"{fmean(run['whole_seconds'] for run in runs) / 60:.1f}",
    ]


def on_mujoco(env: str, more: str = "") -> str:
    return f"+experiment=hopper_frugal env.id={env} {ONE_CORE} {more}".strip()


def series(run: dict, key: str, against: str = "frames") -> tuple[list[float], list[float]]:
    rows = [row for row in read_metrics(Path(run["run_dir"], "metrics.jsonl")) if key in row]
    return [row[against] for row in rows], [row[key] for row in rows]


def frugal() -> str:
    results = run_seeds({on_mujoco(env): SEEDS for env in MUJOCO})
    by_env = dict(zip(MUJOCO, results.values(), strict=True))
    rows = [[env, *cells(runs), *MUJOCO[env][1:], MUJOCO[env][0]] for env, runs in by_env.items()]
    scores = [fmean(runs[i]["objective"] / MUJOCO[env][0] for env, runs in by_env.items()) for i in range(SEEDS)]
    minutes = fmean(run["whole_seconds"] for runs in by_env.values() for run in runs) / 60
    published = [f"{fmean(each[i] / each[0] for each in MUJOCO.values()):.2f}" for i in (1, 2, 0)]
    rows.append(["**Score**", interval(scores), ", ".join(map(shown, scores)), f"{minutes:.1f}", *published])
    return table(["Task", "Return", "Seed by seed", "Minutes", "SAC at 50k", "XQC at 50k", "SAC at 1M"], rows)


def rainbow() -> str:
    results = run_seeds({f"{command} {ONE_CORE}": SEEDS for command in DISCRETE.values()})
    rows = [
        [task, f"{runs[0]['frames']:,}", *cells(runs)] for task, runs in zip(DISCRETE, results.values(), strict=True)
    ]
    return table(["Task", "Frames", "Return", "Seed by seed", "Minutes"], rows)


def parts() -> str:
    variants = {"The whole": "", **{f"`{each}`": f"algorithm.{each}" for each in WITHOUT}}
    results = run_seeds({on_mujoco("Ant-v4", more): 1 if more else SEEDS for more in variants.values()})
    rows = []
    for name, runs in zip(variants, results.values(), strict=True):
        means = [fmean(series(run, "eval/return")[1]) for run in runs]
        rows.append([name, ", ".join(shown(run["objective"]) for run in runs), ", ".join(map(shown, means))])
    return table(["On Ant-v4", "At the end", "On the way"], rows)


def curves() -> str:
    kinds = {"frugal_sac": ("", SEEDS, "#14467a"), "sac": ("algorithm=sac", 1, "#d1622b")}
    results = run_seeds({on_mujoco(env, more): seeds for env in STEADIEST for more, seeds, _ in kinds.values()})
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    for env, row in zip(STEADIEST, figure.subplots(len(STEADIEST), 2, sharey="row"), strict=True):
        for axes, against, label in zip(row, ("frames", "seconds"), ("frames", "seconds of one core"), strict=True):
            for name, (more, _, color) in kinds.items():
                for seed, run in enumerate(results[on_mujoco(env, more)]):
                    points = series(run, "eval/return", against)
                    axes.plot(*points, color=color, marker="o", markersize=3, label=None if seed else name)
            axes.set(title=env, xlabel=label, xlim=(0, None))
            axes.spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel("return in evaluation")
    figure.axes[0].legend(frameon=False)
    figure.savefig(ROOT / "docs/frugal.png", dpi=100)
    return "![The returns of frugal_sac and SAC, against frames and against time](frugal.png)"


def pong() -> str:
    [[run]] = run_seeds({"+experiment=pong logger=none": 1}).values()
    frames, returns = series(run, "train/return")
    ends = range(100_000, run["frames"] + 1, 100_000)
    means = [fmean(x for at, x in zip(frames, returns, strict=True) if end - 100_000 < at <= end) for end in ends]
    row = [
        f"{run['frames']:,}",
        shown(run["objective"]),
        ", ".join(f"{x:.0f}" for x in means),
        f"{run['seconds'] / 60:.0f}",
    ]
    return table(["Frames", "Return", "In training, for each 100,000 frames", "Minutes"], [row])


if __name__ == "__main__":
    tables = {each.__name__: each for each in (frugal, rainbow, parts, curves, pong)}
    for name in sys.argv[1:] or tables:
        publish(name, tables[name]())
