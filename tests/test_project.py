"""A user's own folder, away from the checkout."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, SMALL, Run

MOTH = ["--config-dir", "conf", "+experiment=moth", "logger=none"]
ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
ODD = "é, 'a' \"b\" ü"


@pytest.fixture
def _project(tmp_path):
    shutil.copytree(ROOT / "examples/project", tmp_path, dirs_exist_ok=True)


@pytest.mark.usefixtures("_project")
@pytest.mark.thorough
def test_the_example_project_trains_resumes_and_loads(shell, run):
    assert len(Path("awr.py").read_text().splitlines()) < 80
    shell.command(Path(sys.executable).with_name("rlexp"), *MOTH, run.arg, "stop.frames=5000").wait()
    shell.run("resume", run.path, "stop.frames=30000", "topology=inline")
    arrivals = [row["custom/arrived"] for row in run.metrics if "custom/arrived" in row]
    assert min(arrivals[:4]) < 0.7 and min(arrivals[-3:]) > 0.9
    script = "import rlexp; print(rlexp.load_policy('run').act({'lanterns': [[0.9], [-0.2]], 'position': [0]}))"
    assert shell.command(sys.executable, "-c", script).wait().strip() == "-1"


@pytest.mark.thorough
@pytest.mark.usefixtures("_project")
def test_its_algorithm_sweeps_compiles_and_exports(shell, run):
    arguments = ["imports=[awr]", "algorithm=awr", "algorithm.temperature=1,2", "topology=inline", "stop.frames=1"]
    assert "algorithm.temperature=2" in shell.run("-m", *arguments, "logger=none", "run_dir=sweep")
    shell.run(*MOTH, run.arg, "topology=inline", "stop.frames=2000", "compile=true")
    shell.cwd = shell.cwd / "sweep"
    assert "observation.lanterns float32[batch, 2, 1]" in shell.run("export", run.path)
    assert "Return over 3 episodes" in shell.run("eval", run.path, "--episodes=3")


@pytest.mark.slow
def test_odd_names_and_paths_in_an_ascii_locale(shell):
    Path(ODD, "experiment").mkdir(parents=True)
    Path(ODD, "experiment/mine.yaml").write_text("logger: {tags: [größe]}\nstop: {frames: 512}\n")
    arguments = ["--config-dir", ODD, "+experiment=mine", *SMALL, f"name={ODD}", f"run_dir={ODD}/{ODD}"]
    assert ODD in shell.run(*arguments, **ASCII)
    assert ODD in shell.run("report", f"{ODD}/{ODD}", **ASCII)
    run = Run(Path(ODD, ODD))
    assert run.result["frames"] == 512 and "größe" in (run.path / "config.yaml").read_text()
    assert "could not" not in run.events
