import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from rlexp.config.env_schema import CartPoleConfig, EnvConfig, PendulumConfig
from rlexp.core.spaces import Spaces
from rlexp.envs import make_envs


@pytest.mark.parametrize(
    "config",
    [PendulumConfig(), PendulumConfig(kwargs={"g": 3.7}), CartPoleConfig(), CartPoleConfig(max_episode_steps=15)],
)
def test_built_in_envs_match_gymnasium_step_for_step(config):
    ours, rng = make_envs(config, 3), np.random.default_rng(0)
    theirs = [gym.make(config.id, config.max_episode_steps, **config.kwargs) for _ in range(3)]
    assert (ours.spaces.observation, ours.spaces.action) == (theirs[0].observation_space, theirs[0].action_space)
    ours.reset(0)
    fresh, endings = np.ones(3, bool), 0
    for _ in range(450):
        for i in np.flatnonzero(fresh):
            theirs[i].reset()
            theirs[i].unwrapped.state = ours.state[:, i].copy()
        actions = rng.integers(2, size=3) if ours.spaces.discrete else rng.uniform(-3, 3, (3, 1))
        ours.step(actions)
        fresh = ours.terminated | ours.truncated
        endings += fresh.sum()
        for i, env in enumerate(theirs):
            observation, reward, terminated, truncated, _ = env.step(actions[i])
            seen = ours.final_observation[i] if fresh[i] else ours.observation[i]
            np.testing.assert_allclose([*seen, ours.reward[i]], [*observation, reward], atol=1e-4)
            assert (ours.terminated[i], ours.truncated[i]) == (terminated, truncated)
    assert endings >= 6


@pytest.mark.parametrize("config", [PendulumConfig(), CartPoleConfig()])
def test_built_in_envs_start_where_gymnasiums_do(config):
    ours, theirs = make_envs(config, 3000), gym.make(config.id)
    ours.reset(0)
    starts = np.array([theirs.reset(seed=seed)[0] for seed in range(3000)])
    quantiles = [np.quantile(each, [0, 0.25, 0.75, 1], axis=0) / starts.max(0) for each in (ours.observation, starts)]
    np.testing.assert_allclose(*quantiles, atol=0.1)


def test_a_gymnasium_env_is_reset_within_the_step_that_ends_it():
    with make_envs(EnvConfig(id="CartPole-v1"), 2) as envs:
        envs.reset(0)
        assert not np.array_equal(*envs.observation)
        while not envs.terminated[0]:
            envs.step(np.array([1, 1]))
        assert abs(envs.final_observation[0, 2]) > 0.2
        assert abs(envs.observation[0]).max() <= 0.05


def test_actions_are_scaled_into_the_envs_bounds():
    bounds = spaces.Box(np.float32([[3, -np.inf]]), np.float32([[5, np.inf]]))
    decoded = Spaces(spaces.Discrete(2), bounds).decode(np.array([[-1.0, 7], [0.5, -7], [9, 0]]))
    assert decoded.tolist() == [[[3, 7]], [[4.5, -7]], [[5, 0]]]


def test_a_stored_policy_fits_the_env_that_it_came_from():
    before = Spaces(spaces.Dict({1: spaces.Discrete(2), 0: spaces.Discrete(3)}), spaces.MultiDiscrete([2, 2], np.int32))
    after = Spaces.from_json(json.loads(json.dumps(before.to_json())))
    assert before.fits(after) and after.encode({0: 2, 1: 0}).tolist() == [0, 0, 1, 1, 0]


def test_spaces_survive_json():
    nested = spaces.Dict(
        [
            ("z", spaces.Box(-np.inf, 1, (2,))),
            ("a", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])),
        ]
    )
    before = Spaces(nested, spaces.Discrete(2, start=4))
    after, sample = Spaces.from_json(before.to_json()), nested.sample()
    assert (after.observation, after.action) == (before.observation, before.action)
    assert after.encode(sample).tolist() == before.encode(sample).tolist()
