"""Runs that release 0.1 stored must resume, evaluate, export and report. Never regenerate `format_1/`."""

import csv
import json
import shutil
import sys

import numpy as np
import pytest
import torch
import yaml
from safetensors.numpy import load_file

import rlexp
from rlexp.algorithms import ALGORITHMS
from rlexp.cli.main import main
from tests.support import ROOT, Run

STORED = ROOT / "tests/run/format_1"
EXPECTED = json.loads((STORED / "actions.json").read_text()) | json.loads((STORED / "more_actions.json").read_text())
BUILT_IN = ["ppo", "appo", "impala", "a3c", "sac", "td3", "dqn", "apex", "images"]
USERS = ["gradient", "qvalues"]  # the algorithms of subclasses.py


@pytest.fixture(autouse=True)
def _users_module(monkeypatch):
    built_in = dict(ALGORITHMS)
    monkeypatch.syspath_prepend(ROOT / "tests/run")
    yield
    sys.modules.pop("subclasses", None)
    ALGORITHMS.clear()
    ALGORITHMS.update(built_in)


def assert_it_opens(run, name):
    """It acts as it did, also once exported, and it evaluates and reports."""
    observations, actions = EXPECTED[name]["observations"], EXPECTED[name]["actions"]
    policy = rlexp.load_policy(run.path)
    np.testing.assert_allclose([policy.act(each) for each in observations], actions, atol=1e-5)
    assert main(["export", str(run.path), "--format=pt2"]) == 0
    batch = torch.from_numpy(np.array(observations, policy.observation_space.dtype))
    np.testing.assert_allclose(torch.export.load(run.path / "policy.pt2").module()(batch), actions, atol=1e-5)
    assert main(["eval", str(run.path), "--checkpoint=best"]) == 0
    assert main(["report", str(run.path)]) == 0
    [row] = csv.DictReader((run.path / "report.csv").read_text().splitlines())
    assert float(row["iqm"]) == run.result["objective"]


def assert_it_carried_on(run, before, rows):
    assert "Resuming at 256" in run.events and run.metrics[: len(rows)] == rows
    assert (run.result["frames"], run.result["updates"]) == (512, 2 * before["updates"])


@pytest.mark.parametrize("name", [*BUILT_IN, *USERS])
def test_a_stored_run(run, name):
    shutil.copytree(STORED / name, run.path)
    assert_it_opens(run, name)
    before, rows = run.result, run.metrics
    assert main(["resume", str(run.path), "stop.frames=512"]) == 0
    assert_it_carried_on(run, before, rows)
    if (run.path / "checkpoints/256/replay-0.safetensors").exists():
        old, new = (load_file(run.path / f"checkpoints/{frames}/replay-0.safetensors") for frames in (256, 512))
        for key in ("observation", "action", "reward", "discount"):
            np.testing.assert_array_equal(new[key][:256], old[key])


@pytest.mark.slow
def test_a_stored_ensemble_whose_env_was_a_function(run):
    shutil.copytree(STORED / "ensemble", run.path)
    members = [Run(run.path / f"member_{i}") for i in range(2)]
    for member in members:  # a member's config has the absolute path of the function's pickle
        config = member.path / "config.yaml"
        config.write_text(config.read_text().replace("/runs/ensemble", str(run.path)))
    assert_it_opens(members[1], "ensemble/member_1")
    before = [(member.result, member.metrics) for member in members]
    assert main(["resume", str(run.path), "stop.frames=512"]) == 0
    for member, (result, rows) in zip(members, before, strict=True):
        assert_it_carried_on(member, result, rows)
    assert run.json("ensemble")["summary"]["finished"] == 2 and (run.path / "report.html").exists()


def test_a_stored_external_run_carries_on_with_the_released_simulator_and_client(shell, run):
    shutil.copytree(STORED / "external", run.path)
    assert_it_opens(run, "external")
    before, rows = run.result, run.metrics
    command = shell.start("resume", run.path, "stop.frames=512")
    simulator = [sys.executable, ROOT / "tests/released/simulator.py", run.path]
    assert "ended" in shell.command(*simulator, PYTHONPATH=str(ROOT / "tests/released/client.zip")).wait()
    command.wait()
    assert_it_carried_on(run, before, rows)
    last = run.metrics[-1]
    assert last["gateway/accepted"] == last["frames"] + last["dropped_frames"] > rows[-1]["gateway/accepted"]


@pytest.mark.parametrize("way", ["resume", "its command"])
@pytest.mark.parametrize(
    ("name", "lacking"),
    [
        ("sac", {"exploration_noise": "white"}),
        ("td3", {"exploration_noise": "white", "exploration_std": 0.1}),
        *((name, {"layer_norm": False}) for name in ("appo", "impala", "a3c")),
    ],
)
def test_a_stored_run_keeps_the_defaults_that_it_began_with(run, name, lacking, way):
    shutil.copytree(STORED / name, run.path)
    stored = yaml.safe_load((run.path / "config.yaml").read_text())["algorithm"]
    command = ["resume", str(run.path)] if way == "resume" else [*run.json("provenance")["command"], run.arg]
    assert main([*command, "stop.frames=512"]) == 0 and "Resuming at 256" in run.events
    now = yaml.safe_load((run.path / "config.yaml").read_text())["algorithm"]
    assert now.items() >= (stored | lacking).items()
