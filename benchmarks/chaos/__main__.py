"""Runs every setting under every kind of fault, and puts the figures into docs/reliability.md."""

import argparse
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pages import ROOT, fill, table

from chaos.audit import audit
from chaos.plan import KINDS, SETTINGS, plan
from chaos.trial import Trial

KEPT = ROOT / "outputs/chaos"


def play(trial: Trial) -> dict[str, Any]:
    try:
        trial.play()
        outcome = audit(trial)
    except Exception as error:
        outcome = {"problems": [repr(error)]}
    print(*trial.setting, "; ".join(outcome["problems"]) or "passed", flush=True)
    return outcome


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--parallel", type=int, default=4, help="runs at a time")
    options = parser.parse_args()
    shutil.rmtree(KEPT, ignore_errors=True)
    trials = [
        Trial(setting, seed, KEPT / "-".join(map(str, setting)), plan(seed, len(KINDS) + 1))
        for seed, setting in enumerate(SETTINGS, options.seed * len(SETTINGS))
    ]
    with ThreadPoolExecutor(options.parallel) as pool:
        outcomes = list(pool.map(play, trials))
    if any(outcome["problems"] for outcome in outcomes):
        sys.exit(f"The runs, with their logs and lists of faults, are in {KEPT}")
    header = ["Algorithm", "Transport", "Learners", "Env", "Faults", "Restarts", "Frames", "Return", "Longest gap, s"]
    rows = [
        [*trial.setting, len(trial.faults), it["restarts"], f"{it['frames']:,}", it["eval_return"], f"{it['gap']:.1f}"]
        for trial, it in zip(trials, outcomes, strict=True)
    ]
    total = f"All {len(trials)} runs passed, through {sum(len(trial.faults) for trial in trials)} faults."
    fill("reliability.md", "chaos", f"{total}\n\n{table(header, rows)}")
