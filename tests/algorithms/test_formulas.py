"""Each estimator against a slow, literal version of its paper's formula."""

import math

import numpy as np
import pytest
import torch
from tensordict import TensorDict

from rlexp.algorithms.dqn.dqn import QNetwork
from rlexp.algorithms.policy import Exploration
from rlexp.algorithms.prioritized import LEAST_ERROR, PrioritizedReplay, SumTree
from rlexp.algorithms.returns import gae, n_step_transitions, vtrace
from rlexp.core.arrays import as_arrays
from tests.algorithms.bench import collect, flat, make_learner, small_config, update

T, N, GAMMA = 14, 6, 0.9


@pytest.fixture
def steps():
    torch.manual_seed(0)
    valid = torch.arange(T)[:, None] < torch.tensor([T, T, T, T, 9, 1])
    terminated, truncated = torch.rand(2, T, N) < 0.12
    numbers = {
        key: torch.randn(T, N) for key in ("reward", "value", "next_value", "observation", "next_observation", "action")
    }
    goes_on = ~(terminated | truncated)[:-1] & valid[1:]
    numbers["next_value"][:-1][goes_on] = numbers["value"][1:][goes_on]
    return TensorDict({**numbers, "valid": valid, "terminated": terminated, "done": terminated | truncated}, [T, N])


def trajectories(steps):
    """Each valid step, with the steps from it to the end of its episode or of the data."""
    for s, n in steps["valid"].nonzero().tolist():
        end = s
        while end + 1 < T and steps["valid"][end + 1, n] and not steps["done"][end, n]:
            end += 1
        yield s, n, range(s, end + 1)


def near(value):
    return pytest.approx(float(value), abs=1e-4)


def delta(step):
    return step["reward"] + (0 if step["terminated"] else GAMMA * step["next_value"]) - step["value"]


def test_gae(steps):
    found = gae(steps, GAMMA, 0.8)
    for s, n, path in trajectories(steps):
        assert found[s, n].item() == near(sum((GAMMA * 0.8) ** (t - s) * delta(steps[t, n]) for t in path))


@pytest.mark.parametrize(("trace_lambda", "rho_max", "c_max"), [(1.0, 1.0, 1.0), (1.0, 2.0, 1.3), (0.7, 1.5, 1.0)])
def test_vtrace(steps, trace_lambda, rho_max, c_max):
    ratio = torch.randn(T, N).exp()
    advantage, target = vtrace(steps, ratio, GAMMA, trace_lambda, rho_max, c_max)
    v = {}
    for s, n, path in trajectories(steps):  # equation 1, and remark 2
        v[s, n] = steps["value"][s, n] + sum(
            GAMMA ** (t - s)
            * math.prod(trace_lambda * min(c_max, ratio[i, n]) for i in range(s, t))
            * min(rho_max, ratio[t, n])
            * delta(steps[t, n])
            for t in path
        )
        assert target[s, n].item() == near(v[s, n])
    for s, n, path in trajectories(steps):  # r + gamma * v[s + 1] - V(x[s]), with v mixed towards V by lambda
        step = steps[s, n]
        following = step["next_value"] * ~step["terminated"]
        if len(path) > 1:
            following = trace_lambda * v[s + 1, n] + (1 - trace_lambda) * following
        assert advantage[s, n].item() == near(step["reward"] + GAMMA * following - step["value"])


@pytest.mark.parametrize("n_step", [1, 3, T])
def test_n_step_returns(steps, n_step):
    rows = n_step_transitions(as_arrays(steps), GAMMA, n_step)
    assert len(rows["reward"]) == steps["valid"].sum()
    for row, (s, n, path) in enumerate(trajectories(steps)):
        path = path[:n_step]
        last = steps[path[-1], n]
        expected = {
            "observation": steps["observation"][s, n],
            "action": steps["action"][s, n],
            "reward": sum(GAMMA ** (t - s) * steps["reward"][t, n] for t in path),
            "discount": 0 if last["terminated"] else GAMMA ** len(path),
            "next_observation": last["next_observation"],
        }
        assert {key: float(value[row]) for key, value in rows.items()} == {key: near(x) for key, x in expected.items()}


@pytest.mark.parametrize("count", [1, 32, 33, 1500])
def test_the_sum_tree_is_a_scan_of_the_running_sum(count):
    rng, tree, leaves = np.random.default_rng(0), SumTree(count), np.zeros(count)
    for _ in range(3):
        index = np.unique(rng.integers(count, size=count))
        leaves[index] = rng.random(len(index))
        tree.set(index, leaves[index])
    positions = rng.random(500) * leaves.sum()
    assert tree.find(positions).tolist() == np.searchsorted(leaves.cumsum(), positions, "right").tolist()
    assert leaves[tree.find(np.array([0, tree.total, 2 * tree.total]))].all()


def test_prioritised_sampling():
    config, rng = small_config("apex"), np.random.default_rng(0)
    learner = make_learner(config)
    rows, errors = learner.store(collect(config, learner)), rng.exponential(size=64)
    replay = PrioritizedReplay(50, learner.spaces, learner.declared_columns, 0.6)
    for part in (slice(0, 40), slice(40, 64)):  # the second overwrites the oldest 14
        replay.add({key: value[part] for key, value in {**rows, "error": torch.tensor(errors)}.items()})
    held = np.concatenate([errors[50:], errors[14:50]])
    held[[3, 20]] = 9, 0
    replay.set_errors(np.array([3, 20]), held[[3, 20]])
    chance = (held + LEAST_ERROR) ** 0.6 / sum((held + LEAST_ERROR) ** 0.6)
    drawn = np.concatenate([replay.draw(16, rng) for _ in range(3000)])
    assert np.bincount(drawn, minlength=50) / len(drawn) == pytest.approx(chance, abs=0.003)
    weights, expected = replay.importance(np.arange(50), 0.4), (50 * chance) ** -0.4
    assert weights / weights.max() == pytest.approx(expected / expected.max(), rel=1e-4)


def test_apex_collectors_differ_in_epsilon_and_send_first_priorities():
    config = small_config("apex")
    policy = config.algorithm.make_policy(make_learner(config).spaces, torch.device("cpu"))
    epsilons = [policy.epsilon(Exploration(None, collector=i, collectors=3)) for i in range(3)]
    assert epsilons == pytest.approx([0.4, 0.4**4.5, 0.4**8])
    learner = make_learner(config)
    fragment = collect(config, learner)
    learner.store(fragment)
    _, diagnostics = learner.loss(learner.sample(np.arange(64)), learner.parameters.named, learner.target.named)
    torch.testing.assert_close(fragment.steps["error"].flatten(), diagnostics["td_error"])
    update(learner, [fragment])
    assert not torch.equal(learner.replay_rows()["error"][:64], fragment.steps["error"].flatten())


@pytest.mark.parametrize("double", [True, False])
def test_q_targets(double):
    config = small_config("dqn", double=double)
    learner = make_learner(config)
    learner.store(collect(config, learner))
    network, batch = QNetwork(config.algorithm, learner.spaces), learner.sample(np.arange(64))
    online = learner.parameters.named
    target = learner.parameters.views(-learner.parameters.flat.flip(0))
    now, then = (network(params, batch["next_observation"]) for params in (online, target))
    assert (now.argmax(1) != then.argmax(1)).any()
    value = then[range(64), now.argmax(1)] if double else then.max(1).values
    torch.testing.assert_close(
        network.estimate_and_target(batch, online, target)[1], batch["reward"] + batch["discount"] * value
    )


def test_a3c_applies_the_gradient_that_a_learner_would_compute():
    """On-policy, IMPALA's step is the same actor-critic step."""
    configs = [small_config(name, normalize_rewards=False) for name in ("a3c", "impala")]
    learners = [make_learner(config) for config in configs]
    for _ in range(3):
        for config, learner in zip(configs, learners, strict=True):
            update(learner, [collect(config, learner, index) for index in range(2)])
    torch.testing.assert_close(*map(flat, learners))
