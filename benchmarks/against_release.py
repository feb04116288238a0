"""This checkout against release 0.1, in one sitting. It writes the release part of docs/performance.md."""

import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from pages import ROOT, fill, table
from watching import scratch_run, watch

from rlexp.run.files import read_json
from rlexp.run.metrics import read_metrics

RELEASE, ROUNDS = "0a1c231", 5
OWN = ["imports=[awr]", "algorithm=awr", "stop.frames=1e5", "logger=none"]
# Each figure's name, whether more is better, and its target as a ratio.
FIGURES = {
    "seconds": ("`+experiment=pendulum`, seconds of the whole process", False, "2"),
    "megabytes": ("Its peak MB", False, ""),
    "learning": ("`examples/project`'s algorithm, updates for each second of learning", True, "3"),
    "overall": ("Its updates for each second of the run, collecting included", True, "3"),
}


def measure(checkout: Path) -> dict[str, float]:
    command, variables = [sys.executable, "-m", "rlexp"], {"PYTHONPATH": f"{checkout}:{ROOT / 'examples/project'}"}
    whole = watch([*command, "+experiment=pendulum"], variables)
    with scratch_run() as run, tempfile.TemporaryDirectory() as cache:
        watch([*command, *OWN, f"run_dir={run.path}"], variables | {"TORCHINDUCTOR_CACHE_DIR": cache})
        result, last = read_json(run.result), read_metrics(run.metrics)[-1]
    figures = {"seconds": whole.seconds, "megabytes": whole.megabytes}
    overall = result["fps"] * result["updates"] / result["frames"]
    return figures | {"learning": last["updates"] / last["time/learning"], "overall": overall}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
        subprocess.run(["tar", "x", "-C", released], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", f"{released}/rlexp"], check=True)
        runs = defaultdict(list)
        for checkout in [Path(released), ROOT] * ROUNDS:
            runs[checkout].append(measure(checkout))
    rows = []
    for key, (name, more_is_better, target) in FIGURES.items():
        old, new = (statistics.median(each[key] for each in figures) for figures in runs.values())
        rows.append(
            [name, f"{old:,.1f}", f"{new:,.1f}", f"**{new / old if more_is_better else old / new:.2f}**", target]
        )
    fill("performance.md", "release", table(["Median of 5", "Release 0.1", "Now", "Times as good", "Target"], rows))
