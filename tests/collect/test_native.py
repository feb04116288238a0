"""Collecting on the row machine gives what the env and the learner would have computed."""

import dataclasses

import numpy as np
import pytest
import torch

from rlexp.algorithms.actor_critic import ActorPolicy
from rlexp.algorithms.sac.sac import SACPolicy
from rlexp.collect.collector import Collector, CollectRequest
from rlexp.collect.native import can_act_natively
from rlexp.config.env_schema import CartPoleConfig, EnvConfig, PendulumConfig
from rlexp.core.errors import ConfigError
from rlexp.envs import make_envs
from tests.algorithms.bench import collect, make_learner, small_config, update


def collector_of(env, **changes):
    config = small_config("ppo", **changes)
    config.env = env
    learner, collector = make_learner(config), Collector.from_config(config, 0, 0)
    assert collector._native_rollout or collector._native_actor
    update(learner, [collect(config, learner)])  # so that the normaliser has moved
    learner.parameters.flat.add_(torch.randn(len(learner.parameters.flat), generator=learner.generator) / 2)
    collector.policy.load(learner.weights())
    return learner, collector


@pytest.mark.parametrize(
    "env",
    [
        PendulumConfig(num_envs=19, max_episode_steps=11, action_scale=1.5),
        CartPoleConfig(num_envs=70, max_episode_steps=13),
    ],
)
def test_whole_fragments_follow_the_envs_dynamics_and_count_its_episodes(env):
    _, collector = collector_of(env)
    twin, returns, lengths = make_envs(env, env.num_envs), np.zeros(env.num_envs), np.zeros(env.num_envs, int)
    twin.reset(0)
    last, endings = None, np.zeros(2)
    for _ in range(3):
        fragment = collector.collect(CollectRequest(0, 17), lambda steps: False)
        steps, episodes = fragment.transition_arrays(), []
        assert last is None or np.allclose(steps["observation"][0], last, atol=1e-6)
        for t, x in enumerate(steps["observation"]):
            twin.set_state(x.T if twin.spaces.discrete else [np.arctan2(x[:, 1], x[:, 0]), x[:, 2]])
            twin.step(twin.spaces.decode(steps["action"][t]))
            done = twin.terminated | twin.truncated
            reached = np.where(done[:, None], twin.final_observation, twin.observation)
            np.testing.assert_allclose(steps["next_observation"][t], reached, atol=1e-4)
            np.testing.assert_allclose(steps["reward"][t], twin.reward, atol=1e-4)
            assert (steps["terminated"][t] == twin.terminated).all() and (steps["truncated"][t] == twin.truncated).all()
            returns, lengths, endings = (
                returns + twin.reward,
                lengths + 1,
                np.add(endings, (done.sum(), twin.terminated.sum())),
            )
            episodes += zip(returns[done], lengths[done], strict=True)
            returns[done] = lengths[done] = 0
        np.testing.assert_allclose(
            [(each.total_reward, each.length) for each in fragment.episodes], episodes, atol=1e-3
        )
        last = fragment.last["observation"]
    assert endings[0] >= 3 * env.num_envs and bool(endings[1]) == twin.spaces.discrete
    assert len(np.unique(steps["observation"][1:][steps["done"][:-1]], axis=0)) == steps["done"][:-1].sum()


ENVS = {
    "pendulum": PendulumConfig(num_envs=4),
    "box": EnvConfig(id="Pendulum-v1", num_envs=4),
    "discrete": EnvConfig(id="Acrobot-v1", num_envs=4),
    "masked": EnvConfig(id="Taxi-v4", num_envs=4, action_mask=True),
}


@pytest.mark.parametrize("name", ENVS)
def test_actions_are_drawn_as_in_numpy_with_the_log_probabilities_of_the_loss(name):
    learner, collector = collector_of(ENVS[name], layer_norm=True)
    columns = collector.collect(CollectRequest(0, 500), lambda steps: False).columns
    rows = {key: torch.from_numpy(x).flatten(0, 1) for key, x in columns.items()}
    observation = learner.normalizer(rows["observation"])
    log_prob, entropy, _ = learner.model.evaluate(learner.parameters.named, observation, rows["action"], rows)
    torch.testing.assert_close(rows["log_prob"], log_prob, atol=1e-4, rtol=1e-4)
    # The mean surprise of true samples is the entropy.
    assert abs((log_prob + entropy).mean()) < 4 * (log_prob + entropy).std() / len(log_prob) ** 0.5
    assert len(rows["action"].unique()) > 1


@pytest.mark.parametrize(
    ("algorithm", "env", "changes"),
    [
        ("sac", "box", {"exploration_noise": "ou"}),
        ("td3", "pendulum", {"exploration_noise": "pink"}),
        ("dqn", "discrete", {}),
        ("rainbow", "masked", {}),
    ],
)
def test_an_off_policy_actor_explores_as_it_does_step_by_step(algorithm, env, changes):
    config = small_config(algorithm, **changes)
    config.env = dataclasses.replace(ENVS[env], max_episode_steps=7)
    native, plain = (Collector.from_config(config, 0, 0) for _ in range(2))
    assert native._native_actor
    plain._native_actor = None
    for request in (CollectRequest(0, 10, warming_up=True), CollectRequest(1, 20, progress=0.05)):
        ours, theirs = (each.collect(request, lambda steps: False).columns for each in (native, plain))
        assert ours.keys() == theirs.keys() and len(np.unique(ours["action"])) > 1
        for key in ours:
            np.testing.assert_allclose(ours[key], theirs[key], atol=1e-4, err_msg=key)


def test_a_policy_that_treats_many_envs_differently_is_not_traced_on_few(monkeypatch):
    class Crowd(SACPolicy):
        def choose(self, params, output, mask, noise):
            return torch.full_like(noise, 0.5 if len(noise) > 15 else -0.5) + 0 * noise, None

    config = small_config("sac")
    config.env = EnvConfig(id="Pendulum-v1", num_envs=16)
    monkeypatch.setattr(type(config.algorithm), "policy_class", Crowd)
    fragment = Collector.from_config(config, 0, 0).collect(CollectRequest(0, 5), lambda steps: False)
    assert (fragment.columns["action"] == 0.5).all()


def test_the_env_gets_the_actions_within_its_bounds():
    _, collector = collector_of(ENVS["box"])
    taken, step = [], collector.envs.step
    collector.envs.step = lambda actions: (taken.append(actions), step(actions))
    actions = collector.collect(CollectRequest(0, 50), lambda steps: False).columns["action"]
    np.testing.assert_allclose(taken, (2 * actions).clip(-2, 2), rtol=1e-6)
    assert abs(actions).max() > 1


def test_a_subclass_acts_natively_unless_it_acts_in_numpy():
    class Timid(ActorPolicy):
        def choose(self, params, output, mask, noise):
            return super().choose(params, output / 2, mask, noise)

    class InNumpy(ActorPolicy):
        def act(self, observation, exploration):
            return super().act(observation / 2, exploration)

    class OfTheRelease(ActorPolicy):
        def choose(self, output, mask, exploration):
            return output, 0.0

    config = small_config("ppo")
    arguments = config.algorithm, make_learner(config).spaces, torch.device("cpu")
    policies = [kind(*arguments) for kind in (ActorPolicy, Timid, InNumpy)]
    for policy in policies:
        policy.use_row_machine()
    assert list(map(can_act_natively, policies)) == [True, True, False]
    with pytest.raises(ConfigError, match="in torch, and no `greedy`"):
        OfTheRelease(*arguments)
