"""Ensembles and searches, with real jobs."""

import csv
import math
import os
from pathlib import Path

import pytest
import yaml

import rlexp
from rlexp.analysis.statistics import iqm
from rlexp.launch.ensemble.members import objective
from tests.support import ROOT, SMALL, Run, tiny, wait_until

QUICK = ["topology=inline", "logger=none", "stop.frames=1024"]


def members(run, count):
    return [Run(run.path / f"member_{i}") for i in range(count)]


@pytest.mark.parametrize(
    ("size", "window"), [pytest.param(3, 4, marks=pytest.mark.slow), pytest.param(10, 4, marks=pytest.mark.thorough)]
)
def test_members_work_apart_and_a_rerun_trains_only_the_one_that_failed(shell, run, size, window):
    Path("data").mkdir()
    for name, text in {"data/fixed.txt": "fixed", "mine.txt": "mine", "data/doomed": "member_1"}.items():
        Path(name).write_text(text)
    arguments = [*QUICK, *tiny("Scribe", settings="mine.txt", doomed="data/doomed"), "env.num_envs=1", run.arg]
    arguments += [f"ensemble.members={size}", f"launcher.max_parallel={window}"]
    command, runs, most = shell.start(*arguments), members(run, size), 0

    def has_ended():
        nonlocal most
        most = max(most, sum((each.path / "logs/learner-0.log").exists() and not each.result for each in runs))
        return command.process.poll() is not None

    wait_until(has_ended, "the ensemble", 200)
    assert "the simulator</b> fell over" in command.wait(1) and most == min(size, window)
    record = run.json("ensemble")
    assert [each["status"] == "failed" for each in record["members"].values()] == [i == 1 for i in range(size)]
    assert (record["summary"]["finished"], record["summary"]["failed"]) == (size - 1, 1)
    assert "fell over" in (run.path / "report.html").read_text()

    Path("data/doomed").write_text("nobody")
    Path("mine.txt").write_text("mended")
    pids = [each.pid("learner") for each in runs]
    shell.run(*arguments)
    assert [each.pid("learner") != pid for each, pid in zip(runs, pids, strict=True)] == [i == 1 for i in range(size)]
    record = run.json("ensemble")
    assert len({each["seed"] for each in record["members"].values()}) == len(set(pids)) == size
    assert len({tuple(each["returns"]) for each in record["members"].values()}) == size
    assert record["summary"]["iqm"] == pytest.approx(iqm([each.result["eval_return"] for each in runs]))
    for each in runs:
        lines = set((each.path / "diary.txt").read_text().splitlines())
        assert lines == {f"{each.path.name} {text} fixed" for text in ["mine", "mended"][: 1 + (each is runs[1])]}
    assert not Path("diary.txt").exists()
    assert "or more" in shell.run(*arguments, "ensemble.members=2", status=2)
    shell.assert_nothing_left()


@pytest.mark.slow
def test_a_users_file_with_a_name_of_the_runs_is_never_mistaken_for_it(shell, run):
    Path("data").mkdir()
    for name in ("data/fixed.txt", "config.yaml", "data/doomed"):
        Path(name).write_text("mine")
    arguments = [*QUICK, *tiny("Scribe", settings="config.yaml", doomed="data/doomed"), "ensemble.members=1", run.arg]
    output = shell.run(*arguments, status=1)
    assert "ensemble.subfolder=work" in output
    shell.run(*arguments, "ensemble.subfolder=work")
    assert (run.path / "member_0/work/diary.txt").read_text().startswith("work mine mine")


@pytest.mark.slow
def test_train_ensemble_makes_envs_in_the_members_and_continues_member_by_member(tmp_path):
    launcher = os.getpid()

    def make():
        import gymnasium

        assert os.getpid() != launcher
        return gymnasium.make("CartPole-v1")

    options = {"members": 2, "max_parallel": 2, "env_fn": make}
    first = rlexp.train_ensemble([*QUICK, "env.num_envs=1"], **options, output_dir="first, one")
    assert [result.status for result in first.values()] == ["finished"] * 2
    assert first[0].returns and first[0].returns != first[1].returns
    frozen = [*QUICK, "env.num_envs=1", "algorithm.lr=1e-30"]
    second = rlexp.train_ensemble(frozen, **options, init_from="first, one", output_dir=tmp_path / "second")
    weights = [
        [Run(each[i].run_dir).weights()["parameters/actor.0.weight"] for i in (0, 1)] for each in (first, second)
    ]
    assert weights[0] == weights[1] and weights[0][0] != weights[0][1]
    with pytest.raises(rlexp.ConfigError, match="too few to start 3"):
        rlexp.train_ensemble(QUICK, 3, env_fn=make, init_from="first, one", output_dir="third")
    assert not Path("third").exists()


@pytest.mark.thorough
def test_ensembles_in_a_sweep_with_collector_jobs(shell, run):
    arguments = [*SMALL, "stop.frames=512", "logger=none", "topology.collectors=1", "algorithm.minibatch_size=64"]
    output = shell.run("-m", *arguments, "algorithm.lr=0.1,0.001", "ensemble.members=2", run.arg)
    assert "1/member_1" in output and "1/member_1" in shell.run("status", run.path)
    rows = list(csv.DictReader((run.path / "report.csv").read_text().splitlines()))
    assert sorted((row["setting"], row["seeds"]) for row in rows) == [
        ("algorithm.lr=0.001", "2"),
        ("algorithm.lr=0.1", "2"),
    ]
    assert Run(run.path / "1").json("ensemble")["summary"]["finished"] == 2
    assert "4 of 4" in shell.run("resume", run.path)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([9, 1, 2, 3, 4], 3), ([None, 1, 2, 3, 4], 2), ([None, None, 7, 8, 9], -math.inf), ([None], -math.inf), ([5], 5)],
)
def test_a_failed_member_counts_as_the_worst_in_the_objective(scores, expected):
    assert objective(scores) == expected


@pytest.mark.slow
def test_a_setting_does_not_win_a_search_on_its_one_surviving_member(shell, run):
    """With `doomed`, one member fails and the other earns 100 times what the sound setting can."""
    Path("doomed.py").write_text(DOOMED)
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1", "ensemble.members=2"]
    env = ["env=gym", "env.id=doomed.make", "env.kwargs.factor=choice(1,100)"]
    shell.run("-m", *SMALL, *QUICK, *search, *env, run.arg, status=1)
    best = yaml.safe_load((run.path / "optimization_results.yaml").read_text())
    assert best["best_params"] == {"env.kwargs.factor": 1}


DOOMED = """
import os, gymnasium
def make(factor):
    lost = factor > 1 and os.getcwd().endswith("member_1")
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformReward(env, lambda reward: float("nan") if lost else factor * reward)
"""


@pytest.mark.slow
def test_a_search_gets_the_objective_and_outlives_a_diverged_trial(shell, run):
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1"]
    shell.run("-m", *SMALL, *QUICK, *search, "algorithm.lr=choice(1e30,1e-8,0.01)", run.arg, status=1)
    results = [Run(run.path / str(i)).result for i in range(3)]
    assert sorted(result["status"] for result in results) == ["failed", "finished", "finished"]
    scores = {result["objective"] for result in results} - {None}
    best = yaml.safe_load((run.path / "optimization_results.yaml").read_text())
    assert len(scores) == 2 and best["best_value"] == max(scores)


@pytest.mark.thorough
def test_the_search_example_gives_an_ensemble_its_interquartile_mean(shell, run):
    small = ["stop.frames=2048", "logger=none", "hydra.sweeper.n_trials=1", "ensemble.members=4", run.arg]
    shell.run("-m", "--config-dir", ROOT / "examples/search", "+experiment=pendulum_search", *small)
    best = yaml.safe_load((run.path / "optimization_results.yaml").read_text())
    scores = sorted(each.result["eval_return"] for each in members(Run(run.path / "0"), 4))
    assert best["best_value"] == pytest.approx((scores[1] + scores[2]) / 2)
    assert set(best["best_params"]) == {"algorithm.lr", "algorithm.gamma"}
