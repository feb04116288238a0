"""A score is the env's own reward over a fixed set of whole episodes, and only like is ranked with like."""

import csv
import json
from pathlib import Path

import pytest

import rlexp
from rlexp.cli.main import main
from rlexp.training.saved_policy import read_policy
from tests.support import QUICK, SMALL, plain
from tests.trust.plain_envs import Pay

BRIEF = [*QUICK, "stop.frames=512"]
BONUS = "env.wrappers=[tests.trust.plain_envs.Bonus]"


def report(folder):
    assert main(["report", str(folder)]) == 0
    return list(csv.DictReader(Path(folder, "report.csv").read_text().splitlines()))


def test_shaping_is_logged_and_not_scored(train, capsys):
    run = train(*BRIEF, *plain("Pay"), BONUS, into="runs/own")
    assert (run.result["objective"], run.column("eval/final_wrapped_return"), run.column("train/return")) == (
        1,
        [11],
        [11],
    )
    wrapped = train(*BRIEF, *plain("Pay"), BONUS, "eval.reward=wrapped", into="runs/wrapped")
    assert (wrapped.result["objective"], wrapped.column("eval/final_own_return")) == (11, [1])
    train(*BRIEF, *plain("Pay"), into="runs/plain")
    rows = report("runs")
    assert sorted((float(row["iqm"]), "Bonus" in row["env"]) for row in rows) == [(1, False), (1, False), (11, True)]


def test_the_own_reward_of_a_vector_env(train):
    vector = ["env=gym", "env.id=gymnasium.make_vec", "env.kwargs.id=CartPole-v1"]
    run = train(*BRIEF, *vector, "env.wrappers=[{id:gymnasium.wrappers.vector.ClipReward,kwargs:{max_reward:0.5}}]")
    assert run.result["objective"] == pytest.approx(2 * run.column("eval/final_wrapped_return")[0])


def test_an_env_with_several_objectives_is_scored_as_it_is_wrapped(train):
    run = train(*BRIEF, *plain("TwoRewards"), "env.wrappers=[tests.trust.plain_envs.Summed]")
    assert (run.result["objective"], run.result["eval_basis"]) == (3, {"reward": "wrapped"})


def test_a_cut_evaluation_is_never_better_than_a_whole_one(train):
    year = [*QUICK, *plain("Year"), "env.num_envs=1", "topology.collectors=1", "algorithm.rollout_length=1024"]
    year += ["eval.every_frames=2048", "eval.episodes=1", "stop.frames=4096"]
    run = train(*year)
    assert run.column("eval/return") == [-1000, -3000]
    assert read_policy(run.path / "best.safetensors").about["frames"] == 4096
    stopped = train(*year, "stop.eval_return=-2000", into="stopped", status="failed")
    assert "eval.max_steps=1000" in stopped.result["error"]


def test_no_score_comes_from_survivors(train):
    fragile = [*BRIEF, *plain("Fragile"), "env.num_envs=2", "algorithm.minibatch_size=64", "eval.episodes=100"]
    assert train(*fragile).result["objective"] < -10
    run = train(*fragile, "eval.env_kwargs.raises=true", into="raises", status="failed")
    assert "the solver diverged" in run.result["error"] and run.checkpoints == [512]


def test_envs_that_walk_through_a_list_play_all_of_it(train, capsys):
    run = train(*BRIEF, *plain("Days"), "eval.episodes=100")
    capsys.readouterr()
    assert main(["eval", str(run.path), "--json"]) == 0
    assert run.result["objective"] == json.loads(capsys.readouterr().out)["mean"] == 49.5


def test_runs_on_other_tasks_are_not_ranked_together(train):
    for size in (1, 2):
        train(*BRIEF, *plain("Pay", size=size), into=f"runs/{size}")
    assert [(row["env"].split()[1], row["rank"]) for row in report("runs")] == [
        ("env.kwargs.size=1", "1"),
        ("env.kwargs.size=2", "1"),
    ]


def test_runs_of_other_env_fns_are_not_merged():
    def maker(size):
        return lambda: Pay(size)

    for seed, size in enumerate((1, 1, 100, 100)):
        rlexp.train([*BRIEF, "topology=inline", "logger=none", f"seed={seed}", f"run_dir=runs/{seed}"], maker(size))
    assert sorted((float(row["iqm"]), row["seeds"], row["rank"]) for row in report("runs")) == [
        (1, "2", "1"),
        (100, "2", "1"),
    ]


def test_runs_from_before_and_after_a_new_key_are_not_merged(train):
    runs = [train(*SMALL, "stop.frames=1", f"seed={seed}", into=f"runs/{seed}") for seed in range(2)]
    for run, more in zip(runs, ("", "\n  bonus: 0.5"), strict=True):
        config = run.path / "config.yaml"
        config.write_text(config.read_text().replace("  name: ppo", f"  name: mine{more}"))
    assert sorted(row["setting"] for row in report("runs")) == ["algorithm.bonus=0.5", "defaults"]
