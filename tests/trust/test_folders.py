"""A run's folder belongs to one experiment, and its limits and schedules are those that the user gave."""

import os
import shutil
from pathlib import Path

import pytest

import rlexp
from rlexp.cli.main import main
from tests.support import QUICK, SMALL, Run, plain
from tests.trust.plain_envs import Pay

BRIEF = [*QUICK, "stop.frames=512"]


def test_another_experiment_is_refused_whatever_became_of_the_first(train):
    finished = train(*SMALL, "stop.frames=256")
    shutil.rmtree(finished.path / "checkpoints")
    train(*BRIEF, *plain("TwoRewards"), into="failed", status="failed")
    weights = finished.weights()
    for into in ("run", "failed"):
        with pytest.raises(rlexp.ConfigError, match=r"algorithm=ppo, not appo.*seed=0, not 5"):
            train("env=pendulum", "algorithm=appo", "seed=5", into=into)
    with pytest.raises(rlexp.ConfigError, match="no checkpoint left"):
        train(*SMALL, "stop.frames=512")
    assert train(*SMALL, "stop.frames=256").weights() == weights


def test_a_finished_run_does_not_answer_for_other_settings(train):
    game = ["+experiment=tictactoe", "stop.frames=1", "eval.episodes=2"]
    train(*game)
    for change in ("agents.pool_size=1", "topology.collectors=8"):
        with pytest.raises(rlexp.ConfigError, match=change.partition("=")[0]):
            train(*game, change)


def test_another_env_fn_is_refused():
    def run(size, frames):
        return rlexp.train(
            [*QUICK, "topology=inline", "logger=none", f"stop.frames={frames}", "run_dir=run"], lambda: Pay(size)
        )

    assert run(5, 512).eval_return == 5
    for frames in (512, 1024):
        with pytest.raises(rlexp.ConfigError, match="trained with another env_fn"):
            run(10, frames)
    assert run(5, 1024).returns == [5, 5]


@pytest.mark.parametrize("rollout", [8, 128])
def test_an_env_that_raises_in_every_second_episode_ends_the_run(train, rollout):
    run = train(*plain("Rig"), f"algorithm.rollout_length={rollout}", "algorithm.minibatch_size=64", status="failed")
    assert "IndexError" in run.result["error"] and 'plain_envs.py", line' in run.result["error"]


def test_an_extended_run_stretches_its_schedule(train):
    linear = [*SMALL, "algorithm.rollout_length=64", "algorithm.lr_schedule=linear", "algorithm.lr=1e-3"]
    run = train(*linear, "stop.frames=1024")
    train(*linear, "stop.frames=2048")
    assert main(["resume", str(run.path), "stop.frames=2560"]) == 0
    assert run.column("lr") == pytest.approx([1e-3, 5e-4, 5e-4, 2.5e-4, 2e-4])
    assert main(["resume", str(run.path), "stop.frames=null", "stop.seconds=999"]) == 2


@pytest.mark.slow
def test_the_default_limit_gives_way_to_the_users(train):
    wide = ["env=cartpole", "env.num_envs=2048", "algorithm.epochs=1", "algorithm.minibatch_size=65536"]
    wide += ["algorithm.hidden=[]", "eval.every_frames=null"]
    assert train(*wide, "stop.updates=24").result["frames"] == 3 * 2**19
    assert train(*wide, into="usual").result["frames"] == 2**20


def test_members_find_the_files_that_a_single_run_does(shell):
    Path("maps").mkdir()
    for name in ("walls.json", "maps/a", "maps/b"):
        Path(name).write_text("[]")
    shell.run(*BRIEF, *plain("Walls"), "topology=inline", "logger=none", "ensemble.members=2", "run_dir=two")
    assert [each["eval_return"] for each in Run("two").json("ensemble")["members"].values()] == [-21, -21]


@pytest.mark.parametrize(("file", "status"), [("in/small", 1), ("large", 0)])
@pytest.mark.slow
def test_no_members_write_reaches_another(shell, file, status):
    Path("in").mkdir()
    Path(file).write_text("ours")
    os.truncate(file, 4 if status else 17 << 20)
    arguments = [*BRIEF, *plain("Scribe", file=file), "topology=inline", "logger=none", "ensemble.members=2"]
    output = shell.run(*arguments, "run_dir=two", status=status)
    assert Path(file).read_bytes()[:4] == b"ours"
    assert "all members share" in output if status else Path("two/member_1/large").read_bytes()[:4] == b"mine"
