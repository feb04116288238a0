"""Relabelled rows against values worked out by hand, and hindsight in whole runs."""

import sys

import numpy as np
import pytest

import rlexp
from rlexp.algorithms.off_policy import RELABELLED
from rlexp.collect.collector import Collector, CollectRequest
from rlexp.config.env_schema import EnvConfig
from rlexp.core.arrays import section
from rlexp.core.errors import BadDataError
from rlexp.core.goals import goal_columns
from rlexp.envs.bit_flip import BitFlip
from tests.algorithms.bench import collect, make_learner, small_config, update
from tests.support import ROOT, Run, repeats, wait_until

FLIPS = ["+experiment=bit_flip", "env.kwargs.bits=6", "stop.frames=4000", "eval.every_frames=null"]


def relabelled(env, n_step=1, name="dqn", **kwargs):
    """Copies of 30 steps of two envs, in fragments of 3. Each is (count, goal, reward, discount, next count)."""
    config = small_config(name, hindsight=20, n_step=n_step, gamma=0.5)
    config.env = EnvConfig(id=f"tests.goal_envs.{env}", kwargs=kwargs, num_envs=2)
    learner, collector = make_learner(config), Collector.from_config(config, 0, 0)
    fragments = [collector.collect(CollectRequest(0, 3), lambda steps: False) for _ in range(10)]
    metrics = update(learner, fragments)
    parts = [rows for each in fragments if (rows := section(each.attachments, RELABELLED))]
    rows = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    now, after = (learner.spaces.layout.decode_batch(rows[key]) for key in ("observation", "next_observation"))
    assert (now["desired_goal"] == after["desired_goal"]).all() and len(rows["reward"]) == 20 * 60
    assert (now["observation"][:, 0] == after["observation"][:, 0]).all(), "a row spans two episodes"
    assert metrics["replay_size"] == 1000 and learner.updates == int(60 * 0.125), "the copies are rows, and not frames"
    columns = now["achieved_goal"], now["desired_goal"], rows["reward"], rows["discount"], after["achieved_goal"]
    return {tuple(row) for row in np.column_stack(columns).astype(float).round(3).tolist()}


def expected(length, ends_at_goal, falls=False):
    rows = set()
    for count in range(length):
        for goal in range(count + 1, length + 1):
            is_there = goal == count + 1
            is_over = (is_there and ends_at_goal) or (falls and count + 1 == length)
            rows.add((count, goal, round(10 * is_there - (count + 1) / 10, 3), 0.0 if is_over else 0.5, count + 1))
    return rows


@pytest.mark.parametrize("name", ["dqn", "apex"])
def test_each_step_gets_every_later_goal_with_its_reward_and_ending(name):
    assert relabelled("EndingCounter", name=name) == expected(5, ends_at_goal=True)


def test_with_no_compute_terminated_a_reached_goal_ends_what_the_real_one_does():
    assert relabelled("Counter") == expected(5, ends_at_goal=False)
    assert relabelled("Counter", goal=3) == expected(3, ends_at_goal=True)


@pytest.mark.parametrize("env", ["Counter", "EndingCounter"])
def test_a_fall_ends_the_episode_under_any_goal(env):
    assert relabelled(env, falls=True) == expected(5, env == "EndingCounter", falls=True)


def test_n_step_rewards_are_all_for_the_new_goal_and_stop_there():
    assert relabelled("EndingCounter", n_step=2, length=3) == {
        (0, 1, 9.9, 0, 1),
        (0, 2, 4.8, 0, 2),
        (0, 3, -0.2, 0.25, 2),
        (1, 2, 9.8, 0, 2),
        (1, 3, 4.65, 0, 3),
        (2, 3, 9.7, 0, 3),
    }


def test_the_statistics_of_a_goal_that_never_varies_cover_the_relabelled_ones():
    config = small_config("dqn", hindsight=4, normalize_observations=True)
    config.env = EnvConfig(id="tests.goal_envs.Counter", num_envs=2)
    learner = make_learner(config)
    update(learner, [collect(config, learner)])
    goals = learner.sample()["observation"][:, goal_columns(learner.spaces)[1]]
    assert len(goals.unique()) > 2 and goals.abs().max() < 3


def test_a_reward_that_compute_reward_does_not_give_fails_the_run():
    with pytest.raises(BadDataError, match=r"a reward of -0\.2 where its compute_reward gives -0\.1"):
        relabelled("Counter", scale=2.0)


def test_bit_flips_are_solved_with_hindsight_and_not_without(train):
    ten = ["+experiment=bit_flip", "eval.every_frames=4000"]
    rows = train(*ten).metrics
    assert rows[-1]["eval/final_is_success"] > 0.9 and rows[-1]["frames"] == 8000
    assert any("eval/is_success" in row for row in rows) and rows[0]["info/is_success"] < 0.1
    assert train(*ten, "algorithm.hindsight=0", into="without").metrics[-1]["eval/final_is_success"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        ["topology=sync", "topology.collectors=2", "env.only_on_collectors=true"],
        *repeats(
            ["topology=async", "topology.collectors=2", "topology.learners=2", "transport=gloo"],
            ["topology=decentralized"],
        ),
    ],
)
def test_it_works_under_other_topologies(train, overrides):
    assert train(*FLIPS, *overrides).metrics[-1]["eval/final_is_success"] > 0.9


@pytest.mark.slow
def test_a_gateway_relabels_interleaved_episodes(shell, run):
    command = shell.start(*FLIPS, "topology=external", "env=external", "eval.episodes=10", "logger=none", run.arg)
    envs = [BitFlip(6) for _ in range(3)]
    wait_until(lambda: run.json("processes/collector-0").get("url"), "the gateway")
    with pytest.raises(rlexp.RunFinished), rlexp.PolicyClient(str(run.path), inference_mode="local") as client:
        playing = [[client.start_episode(), env.reset(seed=i)[0]] for i, env in enumerate(envs)]
        for step in range(100_000):
            env, (episode, seen) = envs[step % 3], playing[step % 3]
            seen, reward, terminated, truncated, info = env.step(client.get_action(episode, seen))
            client.log_returns(episode, reward, info)
            if terminated or truncated:
                client.end_episode(episode, seen, truncated=not terminated)
                episode, seen = client.start_episode(), env.reset()[0]
            playing[step % 3] = [episode, seen]
    command.wait()
    assert run.metrics[-2]["replay_size"] > 4.5 * run.metrics[-2]["frames"]
    assert float(shell.run("eval", run.path, "--episodes=50").split()[-1]) > 0.85


@pytest.mark.thorough
def test_fetch_reach(shell, run):
    """`make test-slow` has put the older MuJoCo that Gymnasium-Robotics needs into a folder of its own."""
    shell.run("+experiment=fetch_reach", "logger=none", run.arg, PYTHONPATH=f"{ROOT}:{sys.prefix}/robotics")
    assert run.metrics[-1]["eval/final_is_success"] > 0.9


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.id=CartPole-v1"], "needs compute_reward"),
        (["env=cartpole"], "Name such an env"),
        (["env.id=tests.goal_envs.Counter", "env.wrappers=[gymnasium.wrappers.FlattenObservation]"], "flattens it"),
        (["env.id=tests.goal_envs.Counter", "algorithm.memory=gru"], "Choose one"),
    ],
)
def test_what_cannot_be_relabelled_is_refused(overrides, message):
    with pytest.raises(rlexp.ConfigError, match=message):
        rlexp.train(["algorithm=dqn", "algorithm.hindsight=4", "run_dir=run", *overrides])
    assert not Run("run").path.exists()
