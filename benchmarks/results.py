"""Runs every shipped experiment as a user does, and writes the tables of docs/results.md: `make results`.

python benchmarks/results.py [short] [long] [partial] [agents]

Runs are kept in outputs/results, and one that is there is not repeated.
"""

import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from pages import ROOT, fill

KEPT = ROOT / "outputs/results"


class Row(NamedTuple):
    seeds: int
    goal: float | None
    zoo: str = ""
    cleanrl: str = ""


# One at a time, with their own topologies.
SHORT = {
    "pendulum": Row(10, -200, "-172 at 100k"),
    "pendulum_sac": Row(5, -200, "-157 at 20k"),
    "pendulum_td3": Row(5, -200, "-152 at 20k"),
    "cartpole": Row(5, 475, "500 at 100k"),
    "cartpole_dqn": Row(5, 475, "500 at 50k"),
    **{f"cartpole_{name}": Row(5, 475) for name in ("impala", "appo", "a3c", "apex", "ddppo")},
    **{f"cartpole_external {mode}": Row(3, 475) for mode in ("remote", "local")},
}
# Two at a time, each on one core with topology=inline, which gives the weights that their own `sync` would.
LONG = {
    "halfcheetah_sac": Row(1, 4000, "9535 at 1M", "9635 at 1M"),
    "halfcheetah": Row(3, 1443, "5819", "1443"),
    "hopper": Row(3, 2383, "2410", "2383"),
    "lunarlander": Row(3, 200, "242"),
    "acrobot": Row(3, -100, "-73.5 at 1M"),
    "acrobot_dqn": Row(3, -100, "-76.6"),
    "catch": Row(3, 0.9),
    "catch_dqn": Row(3, 0.9),
    "cartpole_jax": Row(3, 475),
    "pendulum_warp": Row(3, -200),
}
# As the long ones. A name may be followed by overrides.
PARTIAL = {
    "mountaincar_sac": Row(3, 90),
    "cartpole_memory": Row(5, 475, "500"),
    "pendulum_memory": Row(5, -220, "-218 at 100k"),
    "pendulum_memory_sac": Row(3, -220),
    "popgym_repeat": Row(5, 0.9),
    "minigrid_doorkey": Row(5, 0.9, "0.96"),
    "taxi_masked": Row(5, None),
    "taxi_masked env.action_mask=false": Row(5, None),
}
AGENTS = {
    "simple_spread": Row(3, -19.5),
    "simple_tag": Row(1, None),
    "tictactoe": Row(3, None),
    "connect_four": Row(3, None),
}


def run_once(arguments: list[str], folder: Path, simulators: str = "") -> dict:
    """The run's result.json, with the seconds of the whole command."""
    if not (record := folder / "measured.json").exists():
        command = [sys.executable, "-m", "rlexp", *arguments, "logger.mode=offline", f"run_dir={folder}"]
        began, process = time.monotonic(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
        if simulators:
            options = [str(folder), "--copies=4", f"--inference-mode={simulators}"]
            subprocess.run(
                [sys.executable, ROOT / "examples/simulator.py", *options], stdout=subprocess.DEVNULL, timeout=900
            )
        if process.wait():
            sys.exit(f"{' '.join(arguments)} failed")
        measured = {"whole_seconds": time.monotonic() - began}
        record.write_text(json.dumps(json.loads((folder / "result.json").read_text()) | measured))
    return json.loads(record.read_text())


def measure(name: str, seed: int) -> dict:
    experiment, _, more = name.partition(" ")
    overrides = ["topology=inline"] * (name not in SHORT) + [more] * ("=" in more)
    folder, simulators = KEPT / name / str(seed), "" if "=" in more else more
    return run_once([f"+experiment={experiment}", f"seed={seed}", *overrides], folder, simulators)


def shown(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 10 else f"{round(value, 2):g}"


def line(name: str, row: Row) -> str:
    results = [measure(name, seed) for seed in range(row.seeds)]
    returns, seconds = [each["objective"] for each in results], [each["whole_seconds"] for each in results]
    mean = shown(statistics.fmean(returns)) + (f" ± {shown(statistics.stdev(returns))}" if returns[1:] else "")
    met = "" if row.goal is None else f"{row.goal:g}: {sum(each >= row.goal for each in returns)} of {row.seeds}"
    cells = [f"`{name}`", f"{results[0]['frames']:,}", mean, ", ".join(map(shown, returns)), met, row.zoo, row.cleanrl]
    cells += [f"{statistics.median(seconds):.0f}, {max(seconds):.0f}"]
    cells += [f"{statistics.median(each['fps'] for each in results):,.0f}"]
    return f"| {' | '.join(cells)} |"


def table(rows: dict[str, Row]) -> str:
    header = (
        "| Experiment | Frames | Return | Seed by seed | Goal: seeds at it | Zoo | CleanRL | Seconds: median, most "
    )
    return "\n".join([header + "| Frames a second |", "|---" * 9 + "|", *(line(*each) for each in rows.items())])


def outcomes() -> str:
    """Of self-play's final evaluations."""
    lines = ["", "", "| Against random play | Wins, seed by seed | Losses |", "|---|---|---|"]
    for name in ("tictactoe", "connect_four"):
        files = [KEPT / name / str(seed) / "metrics.jsonl" for seed in range(AGENTS[name].seeds)]
        rows = [json.loads(file.read_text().splitlines()[-1]) for file in files]
        cells = [", ".join(f"{row[f'eval/final_{key}_rate']:.1%}" for row in rows) for key in ("win", "loss")]
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    groups = {"short": SHORT, "long": LONG, "partial": PARTIAL, "agents": AGENTS}
    for part in sys.argv[1:] or groups:
        runs = [(name, seed) for name, row in groups[part].items() for seed in range(row.seeds)]
        with ThreadPoolExecutor(1 if part == "short" else 2) as pool:
            for (name, seed), result in zip(runs, pool.map(lambda run: measure(*run), runs), strict=True):
                print(f"{name}, seed {seed}: {shown(result['objective'])}", flush=True)
        fill("results.md", part, table(groups[part]) + (outcomes() if part == "agents" else ""))
