import json
import os
import signal
from pathlib import Path

import pytest

import rlexp
from rlexp.cli.main import main
from rlexp.envs.attributes import scheduled_attributes
from tests.support import wait_until

LEVEL = ["env.id=tests.goal_envs.Level", "env.num_envs=4", "algorithm.rollout_length=64", "algorithm.epochs=1"]
LEVEL += ["eval.episodes=2", "eval.every_frames=null"]


def test_values_are_linear_between_points_and_held_outside_them():
    schedule = {"size": [[10, 2], [20, 4], [30, 4], [30, 9]]}
    values = [scheduled_attributes(schedule, frames)["size"] for frames in (0, 10, 15, 25, 30, 99)]
    assert values == [2, 2, 3, 4, 9, 9] and [type(each) for each in values] == [int, int, float, int, int, int]


def test_episodes_follow_the_schedule_from_the_first_and_evaluation_has_its_end(train):
    run = train(*LEVEL, "env.schedule={level:[[0,0],[4096,8]]}", "stop.frames=2048", "eval.every_frames=1024")
    rows = run.metrics[:4]
    assert [row["env/level"] for row in rows] == [1, 2, 3, 4]
    # An env resets within the step that ends its episode, so 1 episode in 16 begins before the new value comes.
    assert [row["train/return"] for row in rows] == [0, 1 - 1 / 16, 2 - 1 / 16, 3 - 1 / 16]
    assert [row["info/is_success"] for row in rows] == [0, 0, 0, 15 / 16]
    assert rows[1]["eval/return"] == run.result["eval_return"] == 8 and rows[1]["eval/is_success"] == 1


@pytest.mark.parametrize("more", [[], pytest.param(["topology=sync", "topology.learners=2"], marks=pytest.mark.slow)])
def test_a_callback_sets_attributes_from_results_and_they_outlast_a_resume(train, more):
    overrides = [*LEVEL, *more, "callbacks=[tests.goal_envs.Promotion]"]
    train(*overrides, "stop.frames=1536")
    rows = [row for row in train(*overrides, "stop.frames=4096").metrics if "train/return" in row]
    levels = [row["env/level"] for row in rows]
    assert levels == sorted(levels) and levels[0] == 1 and levels[-1] >= 3
    assert all(row["env/level"] - 1 <= row["train/return"] <= row["env/level"] for row in rows)


@pytest.mark.slow
def test_a_restarted_collector_and_a_late_one_start_at_the_current_value(shell, run):
    diary = Path("diary").absolute()
    schedule = "env.schedule={level:[[0,0],[1e9,1e9]]}"
    shell.start(*LEVEL, schedule, f"env.kwargs.diary={diary}", "stop.frames=1e9", "logger=none", run.arg)
    run.wait_for_collectors(2)
    run.wait_for_more_frames()
    frames = run.frames
    os.kill(run.pid("collector"), signal.SIGKILL)
    shell.start("join", run.path)

    def first_levels():
        levels = dict(reversed([json.loads(line) for line in diary.read_text().split("\n")[:-1]]))
        return {pid: level for pid, level in levels.items() if int(pid) != run.pid("learner")}  # without its trial

    wait_until(lambda: len(first_levels()) == 4, "two more collectors")
    levels = sorted(first_levels().values())
    assert levels[0] == 0 and frames <= levels[2] <= levels[3] < 1e9


def test_evaluations_own_argument_wins_over_the_schedule(train, capsys):
    pendulum = ["env.id=Pendulum-v1", "stop.frames=1", "eval.episodes=1"]
    run, plain = (
        train(*pendulum, "env.schedule={g:[[0,10],[1e9,99]]}", "eval.env_kwargs={g:3}"),
        train(*pendulum, "eval.env_kwargs={g:3}", into="plain"),
    )
    assert run.result["eval_return"] == pytest.approx(plain.result["eval_return"], rel=1e-3)
    capsys.readouterr()
    assert [main(["eval", str(each.path), "env.kwargs.g=5"]) for each in (run, plain)] == [0, 0]
    assert len({line.split()[-1] for line in capsys.readouterr().out.splitlines() if "safetensors" in line}) == 1


def test_several_agents_get_it_too(train):
    small = ["env.num_envs=1", "algorithm.rollout_length=256", "stop.frames=512", "eval.episodes=1"]
    run = train("env=pettingzoo", *small, "env.schedule={max_cycles:[[0,4],[512,8]]}")
    assert run.metrics[0]["train/length"] == 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.schedule={levle:[[0,1]]}", "Level has no such attribute. Did you mean level"),
        ("env.schedule={depth:[[0,1]]}", "cannot set depth of Level"),
        ("env.schedule={level:[0,1]}", "must be pairs of numbers"),
        ("env.schedule={level:[[0,easy]]}", "must be pairs of numbers"),
        ("env.schedule={level:[[0.9,0],[0.1,1000]]}", "must not fall"),
    ],
)
def test_a_bad_schedule_is_refused(override, message):
    with pytest.raises(rlexp.ConfigError, match=message):
        rlexp.train([*LEVEL, override])


@pytest.mark.parametrize("override", ["env.schedule={g:[[0,1]]}", "callbacks=[tests.goal_envs.Promotion]"])
def test_a_batched_env_is_refused(override):
    with pytest.raises(rlexp.ConfigError, match="env=gym"):
        rlexp.train(["env=pendulum", override])
    with pytest.raises(rlexp.ConfigError, match="env=gym"):
        rlexp.train(["env=pettingzoo", "topology=external", override])


def test_a_callbacks_attribute_that_the_env_lacks_fails_the_run(train):
    run = train(*LEVEL, "callbacks=[tests.goal_envs.Misspelt]", status="failed")
    assert "sets levle, but Level has no such attribute" in run.result["error"]
