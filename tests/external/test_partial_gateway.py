"""Memory, masks, mixed actions and a privileged critic, with simulators outside rlexp."""

from contextlib import contextmanager

import gymnasium
import numpy as np
import pytest
import torch

import rlexp
from rlexp.algorithms.learner import Context
from tests.external.gateways import Bench
from tests.partial_envs import Strict

MODES = ["remote", "local"]
EVERYTHING = ["env.kwargs.kind=mixed", "algorithm.memory=lstm", "algorithm.critic_only=[secret]"]


@contextmanager
def strict_gateway(*overrides):
    overrides = [*overrides, "topology.max_queued_frames=1000"]
    bench = Bench(
        ["env.id=tests.partial_envs.Strict", "env.action_mask=true", "algorithm.rollout_length=20", *overrides], 0
    )
    try:
        learner = bench.gateway._handlers[""]._algorithm.make_learner(Context(bench.gateway.spaces))
        learner.parameters.flat.add_(
            0.1 * torch.randn(len(learner.parameters.flat), generator=torch.Generator().manual_seed(0))
        )
        bench.exchange(1, learner.weights())
        yield bench, learner
    finally:
        bench.gateway.close(False)


def episode(client, seed, kind="mixed", training=True, hidden=()):
    """Plays a step each time that it is asked for the next action."""
    env, name, over = Strict(kind), client.start_episode(training_enabled=training), False
    observation, info = env.reset(seed=seed)
    while not over:
        action = client.get_action(
            name, {key: observation[key] for key in observation.keys() - hidden}, info["action_mask"]
        )
        observation, reward, terminated, truncated, info = env.step(action)
        client.log_returns(name, reward)
        if over := terminated or truncated:
            client.end_episode(name, observation, not terminated, info["action_mask"])
        yield gymnasium.spaces.flatten(env.action_space, action)


def interleaved(episodes):
    actions = [[] for _ in episodes]
    for _ in range(12):
        for taken, steps in zip(actions, episodes, strict=True):
            taken += [action for action in [next(steps, None)] if action is not None]
    return actions


@pytest.mark.parametrize("mode", MODES)
def test_two_interleaved_episodes_act_as_each_would_alone(mode):
    with strict_gateway(*EVERYTHING) as (bench, _):
        client = bench.client(mode)
        alone = [list(episode(client, seed, training=False)) for seed in (0, 3)]
        together = interleaved([episode(client, seed, training=False, hidden=["secret", "note"]) for seed in (0, 3)])
    assert min(map(len, alone)) > 3
    for first, second in zip(alone, together, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_the_learner_gets_the_gateways_log_probabilities(mode):
    with strict_gateway(*EVERYTHING) as (bench, learner):
        client = bench.client(mode)
        interleaved([episode(client, seed) for seed in range(8)])
        for _ in range(2):  # the second fragment starts inside episodes
            bench.exchange(1)
            steps = bench.fragment.transitions()
            steps["observation"] = learner.normalizer(steps["observation"])
            assert (learner.model.ratio(learner.parameters.named, steps) - 1).abs().max() < 1e-4
            assert steps["state"].any() and not steps["action_mask"].all()


@pytest.mark.parametrize("mode", MODES)
def test_each_step_has_the_mask_of_the_next(mode):
    with strict_gateway("algorithm=dqn") as (bench, _):
        client = bench.client(mode)
        for seed in range(6):
            list(episode(client, seed, "discrete"))
        steps = bench.exchange(1)
    goes_on = ~steps["done"][:-1]
    assert torch.equal(steps["next_action_mask"][:-1][goes_on], steps["action_mask"][1:][goes_on])
    assert steps["next_action_mask"][steps["terminated"]].all()
    assert not steps["next_action_mask"][steps["truncated"]].all()


@pytest.mark.parametrize("mode", MODES)
def test_bad_masks_are_refused_and_change_nothing(mode):
    with strict_gateway("algorithm=dqn") as (bench, _):
        client, (observation, _) = bench.client(mode), Strict().reset(seed=0)
        name = client.start_episode()
        for mask, message in [(None, "no action mask"), ([0] * 4, "no legal action"), ([1, 1], "needs 4 values")]:
            with pytest.raises(rlexp.RequestRefused, match=message):
                client.get_action(name, observation, mask)
        with pytest.raises(rlexp.RequestRefused, match="forbids"):
            client.log_action(name, observation, -1, [0, 1, 1, 1])
        assert client.get_action([name], {name: observation}, {name: [0, 0, 0, 1]}) == {name: 2}
