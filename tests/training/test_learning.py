"""Tiny tasks with one right answer, through the real loop."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlexp
from rlexp.algorithms.td3.config import TD3
from rlexp.extend import TwinCritics
from rlexp.run.checkpoints import read_state
from tests.algorithms.bench import CONTINUOUS, DISCRETE
from tests.support import tiny
from tests.tiny_envs import Doors

ON_POLICY = ["algorithm.rollout_length=16", "algorithm.lr=0.01", "stop.frames=6000"]
OFF_POLICY = ["algorithm.warmup_frames=500", "algorithm.batch_size=64", "algorithm.updates_per_frame=0.15"]
OFF_POLICY += ["algorithm.lr=0.005", "stop.frames=4000"]
SETTINGS = {
    "ppo": [*ON_POLICY, "algorithm.epochs=4"],
    "sac": [*OFF_POLICY, "algorithm.tau=0.1", "algorithm.initial_temperature=0.1"],
    "frugal_sac": [
        *OFF_POLICY,
        "algorithm.tau=0.1",
        "algorithm.critic_hidden=[32]",
        "algorithm.initial_temperature=0.1",
    ],
    "rainbow": [*OFF_POLICY, "algorithm.tau=0.1"],
    "appo": ON_POLICY,
    "impala": [*ON_POLICY, "algorithm.rollout_length=4"],
    "a3c": [*ON_POLICY, "algorithm.rollout_length=4"],
    # The critics learn door 1's reward before the garden's, so the actor first heads for door 1. It follows their slope
    # only, and through a tanh, so it can take 1,400 updates to come back. That needs more frames than SAC does.
    "td3": [
        *OFF_POLICY,
        "algorithm.tau=0.1",
        "algorithm.exploration_std=1",
        "algorithm.lr=0.002",
        "stop.frames=16000",
    ],
    "dqn": [*OFF_POLICY, "algorithm.target_interval=20"],
    "apex": [*OFF_POLICY, "algorithm.target_interval=20"],
}
CASES = [(name, False) for name in SETTINGS if name not in CONTINUOUS]
CASES += [(name, True) for name in SETTINGS if name not in DISCRETE]


def settings(name):
    return [f"algorithm={name}", "algorithm.hidden=[32]", *SETTINGS[name]]


@pytest.mark.parametrize(("name", "continuous"), CASES)
def test_time_limits_bootstrap_from_the_final_observation_and_termination_does_not(train, name, continuous):
    policy = rlexp.load_policy(train(*settings(name), *tiny("Doors", continuous=continuous)).path)
    assert Doors(continuous).choice(policy.act(Doors.START)) == 0


def test_the_critics_of_td3_find_the_true_value_of_each_door(train):
    """The garden pays 3 one step later, and door 1 pays 1 at once."""
    as_given = "algorithm.normalize_observations=false"  # since the critics are asked directly
    run = train(*settings("td3"), *tiny("Doors", continuous=True), as_given, "stop.frames=6000")
    critics = read_state(run.path / "checkpoints" / str(run.checkpoints[-1]))["learner"]["networks"]["critics"]
    networks = TwinCritics(TD3(hidden=[32]), rlexp.extend.Spaces(Doors.observation_space, Doors(True).action_space))
    for values in networks(critics, torch.zeros(2, 2), torch.tensor([[-1.0], [1.0]])):
        assert values.tolist() == pytest.approx([0.99 * 3, 1], abs=0.35)


@pytest.mark.parametrize(("name", "continuous"), [("ppo", False), ("sac", True)])
def test_a_saved_policy_holds_its_normaliser(train, name, continuous):
    kwargs = {"continuous": continuous, "offset": 500, "scale": 0.01}
    run = train(*settings(name), *tiny("Cue", **kwargs), "algorithm.normalize_observations=true")
    env = gym.make("Cue-v0", **kwargs)
    for path in (run.path, run.path / "best.safetensors", run.path / "checkpoints" / str(run.checkpoints[-1])):
        policy = rlexp.load_policy(path)
        assert [env.step(policy.act(env.reset(seed=seed)[0]))[1] for seed in range(20)] == [1] * 20


@pytest.mark.parametrize(("topology", "most_lag"), [("sync", 0), ("async", 1)])
@pytest.mark.slow
def test_remote_collectors_act_with_the_new_policy(train, topology, most_lag):
    """The training return is the collectors' own, and stays at 0.5 if their weights or statistics are stale."""
    cue = tiny("Cue", offset=500, scale=0.01)
    run = train(*settings("ppo"), *cue, f"topology={topology}", f"topology.max_lag={most_lag}")
    assert [row["train/return"] for row in run.metrics if "train/return" in row][-1] > 0.95
    assert max(row.get("policy_lag", 0) for row in run.metrics) <= most_lag


def test_a_policy_can_sample_and_refuses_a_wrong_observation(train):
    policy = rlexp.load_policy(train("env=pendulum", "stop.frames=1", "eval.episodes=1").path)
    samples = np.array([policy.act([1, 0, 0], deterministic=False) for _ in range(200)])
    assert samples.std() > 0.5 and abs(samples).max() <= 2
    with pytest.raises(ValueError, match="one observation"):
        policy.act([1, 0])
