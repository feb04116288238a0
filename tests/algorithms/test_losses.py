"""Each algorithm's losses, targets and gradients on a tiny batch, against numbers worked out from its paper.

The networks have no hidden layer and the observation is one number x, so each figure can be checked with a pencil.
"""

from math import log, sqrt, tanh
from statistics import NormalDist, fmean, pstdev

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rlexp.algorithms import ALGORITHMS
from rlexp.algorithms.learner import Context
from rlexp.core.spaces import Spaces
from tests.algorithms.bench import make_fragment, update


def near(value):
    return pytest.approx(value, abs=1e-5)


def build(name, **settings):
    action = Box(-1, 1, (1,)) if name in ("sac", "td3") else Discrete(2)
    config = ALGORITHMS[name](hidden=[], gamma=0.5, normalize_observations=False, max_grad_norm=None, **settings)
    return config.make_learner(Context(Spaces(Box(-9, 9, (1,)), action)))


def set_layers(network, **layers):
    """Each layer is given as (weights, biases)."""
    for name, values in layers.items():
        for kind, value in zip(("weight", "bias"), values, strict=True):
            view = network.named[f"{name}.0.{kind}"]
            view.copy_(torch.tensor(value).view(view.shape))


def first_gradient(learner, name):
    """After one step, Adam's running mean is a tenth of the gradient."""
    views = learner.networks[name].views(10 * learner.steps[name].state_dict()["mean"])
    return {key: value.flatten().tolist() for key, value in views.items()}


def take_step(learner, name, **columns):
    """One step on a batch of two rows. Returns the diagnostics of each row, and the gradient."""
    batch = {key: torch.tensor(value) for key, value in {**columns, "weight": [1.0, 1.0]}.items()}
    with torch.no_grad():
        rows = learner.steps[name](batch, 0.01)
    return {key: value.tolist() for key, value in rows.items()}, first_gradient(learner, name)


# On-policy. The logits are (0, x ln 3) and V(x) = 2x + 1, with gamma = lambda = 0.5.
#
#   x   action   pi     behaviour   ratio   reward   V    V'   delta   GAE
#   1   1        0.75   0.5         1.5      4        3    1    1.5     1.75
#   0   0        0.5    0.8         0.625    3        1   -1    1.5     1
#  -1   1        0.25   0.5         0.5     -3       -1    1   -1.5    -2
#   0   1        0.5    0.25        2       -2.5      1    3   -2      -2
PI, RATIO, GAE = [0.75, 0.5, 0.25, 0.5], [1.5, 0.625, 0.5, 2], [1.75, 1, -2, -2]
ENTROPY = fmean([-0.75 * log(0.75) - 0.25 * log(0.25), log(2)])
ENTROPY_SLOPE = -2 * 0.75 * 0.25 * log(3) / 4  # of the mean entropy, along the second logit's weight
# V-trace with both limits at 1: v - V = rho delta + gamma lambda rho (v - V)', and A = delta + gamma lambda (v - V)'.
RHO, CORRECTION, VTRACE = [1, 0.625, 0.5, 1], [1.6953125, 0.78125, -1, -2], [1.6953125, 1.25, -2, -2]
ONE_PASS = {"epochs": 1, "minibatch_size": 4}


def learn_on_policy(name, progress=0.0, **settings):
    learner = build(name, gae_lambda=0.5, normalize_rewards=False, value_weight=0.25, entropy_weight=0.1, **settings)
    set_layers(learner.networks["online"], actor=([0, log(3)], [0, 0]), critic=(2, 1))
    log_prob = np.log([0.5, 0.8, 0.5, 0.25])
    fragment = make_fragment(learner, [1, 0, -1, 0, 1], [1, 0, 1, 1], [4, 3, -3, -2.5], log_prob)
    return update(learner, [fragment], progress), first_gradient(learner, "online")


def assert_critic_and_entropy(metrics, gradient, errors):
    """`errors` are the critic's targets less its values."""
    assert metrics["loss/value"] == near(fmean(error**2 for error in errors))
    assert gradient["critic.0.bias"] == near([0.25 * -2 * fmean(errors)])
    assert metrics["entropy"] == near(ENTROPY)


def test_ppo():
    """Equation 7: the ratios 1.5 and 0.5 are clipped, as they would be rewarded; 0.625 and 2 are not."""
    metrics, gradient = learn_on_policy("ppo", **ONE_PASS, normalize_advantages=False)
    assert metrics["loss/policy"] == near(-fmean([1.2 * 1.75, 0.625 * 1, 0.8 * -2, 2 * -2]))
    assert gradient["actor.0.bias"][1] == near(-fmean([0, 0.625 * 1 * -0.5, 0, 2 * -2 * 0.5]))
    assert gradient["actor.0.weight"][1] == near(-0.1 * ENTROPY_SLOPE)  # both rows whose x is not 0 are clipped
    assert metrics["kl"] == near(fmean(ratio - 1 - log(ratio) for ratio in RATIO))
    assert_critic_and_entropy(metrics, gradient, GAE)


def test_ppo_standardises_advantages_but_not_targets_and_schedules_its_clip():
    metrics, gradient = learn_on_policy("ppo", progress=0.5, **ONE_PASS, clip=0.6, clip_schedule="linear")
    advantages = [(each - fmean(GAE)) / pstdev(GAE) for each in GAE]
    assert metrics["loss/policy"] == near(-fmean(np.multiply([1.3, 0.625, 0.7, 2], advantages)))
    assert_critic_and_entropy(metrics, gradient, GAE)


def test_appo():
    metrics, gradient = learn_on_policy("appo", **ONE_PASS, normalize_advantages=False)
    assert metrics["loss/policy"] == near(-fmean(np.multiply([1.2, 0.625, 0.8, 2], VTRACE)))
    assert_critic_and_entropy(metrics, gradient, CORRECTION)


@pytest.mark.parametrize(
    ("name", "weights", "errors"), [("impala", np.multiply(RHO, VTRACE), CORRECTION), ("a3c", GAE, GAE)]
)
def test_policy_gradients(name, weights, errors):
    metrics, gradient = learn_on_policy(name)
    assert metrics["loss/policy"] == near(-fmean(weights * np.log(PI)))
    slopes = np.multiply(weights, [0.25, -0.5, 0.75, 0.5])  # times the slope of log pi along the second logit
    assert gradient["actor.0.bias"][1] == near(-fmean(slopes))
    assert gradient["actor.0.weight"][1] == near(-fmean(slopes * [1, 0, -1, 0]) - 0.1 * ENTROPY_SLOPE)
    assert_critic_and_entropy(metrics, gradient, errors)


# Off-policy. The first row bootstraps with a discount of 0.5, and the second with 0.25.
ROWS = {
    "observation": [[1.0], [2.0]],
    "next_observation": [[2.0], [-1.0]],
    "reward": [1.0, -1],
    "discount": [0.5, 0.25],
}


@pytest.mark.parametrize("name", ["dqn", "apex"])
@pytest.mark.parametrize(
    ("double", "errors", "losses", "slopes"),
    [
        (True, [1 - (1 + 0.5 * -1), -2 - (-1 + 0.25 * -3)], [0.5**2 / 2, 0.25**2 / 2], [0.5, -0.25]),
        (False, [1 - (1 + 0.5 * 6), -2 - (-1 + 0.25 * 0.5)], [3 - 0.5, 1.125 - 0.5], [-1, -1]),
    ],
)
def test_q_learning(name, double, errors, losses, slopes):
    """Q = (x, -x) prefers action 0, then 1. The target network's values there are (-1, 6), then (0.5, -3)."""
    learner = build(name, double=double, dueling=False)
    set_layers(learner.networks["online"], advantage=([1, -1], [0, 0]))
    set_layers(learner.networks["target"], advantage=([-0.5, 3], [0, 0]))
    rows, gradient = take_step(learner, "online", **ROWS, action=[0, 1])
    assert (rows["td_error"], rows["loss/q"]) == (near(np.abs(errors).tolist()), near(losses))
    assert gradient["advantage.0.bias"] == near([slope / 2 for slope in slopes])


def test_dueling_streams():
    """Equation 9 of Wang et al.: Q = V + A - mean(A), with V = 10 and A = (x, 3x)."""
    learner = build("dqn", dueling=True)
    set_layers(learner.networks["online"], advantage=([1, 3], [0, 0]), value=(0, 10))
    assert take_step(learner, "online", **ROWS, action=[0, 1])[0]["mean_q"] == near([10 + 1 - 2, 10 + 6 - 4])


CRITICS = {"critic1": ([1, 2], 0), "critic2": ([3, -1], -3)}  # Q1 = x + 2a, and Q2 = 3x - a - 3
TARGET_CRITICS = {"critic1": ([2, 1], 0), "critic2": ([-1, 4], 1)}  # 2x + a, and -x + 4a + 1
ACTIONS, Q1, Q2 = [[0.5], [-0.25]], np.array([2, 1.5]), np.array([-0.5, 3.25])


def test_sac():
    """Equations 5, 7 and 18 of "Soft actor-critic algorithms and applications". The actor is tanh(N(x / 4, 0.5))."""
    learner = build("sac", initial_temperature=0.2, target_entropy=-3.0)
    set_layers(learner.networks["online"], actor=([0.25, 0], [0, log(0.5)]), **CRITICS)
    set_layers(learner.networks["target"], **TARGET_CRITICS)
    noise = {"noise": [[1.0], [-2.0]], "next_noise": [[-1.5], [2.0]]}
    rows, gradient = take_step(learner, "online", **ROWS, action=ACTIONS, **noise)

    def sample(x, z):
        action = tanh(raw := x / 4 + 0.5 * z)
        return action, log(NormalDist(x / 4, 0.5).pdf(raw) / (1 - action**2))

    (a, log_a), (b, log_b) = sample(2, -1.5), sample(-1, 2)  # the second target critic is the lower, then the first
    targets = np.array([1 + 0.5 * (-2 + 4 * a + 1 - 0.2 * log_a), -1 + 0.25 * (-2 + b - 0.2 * log_b)])
    assert rows["loss/critic"] == near((((Q1 - targets) ** 2 + (Q2 - targets) ** 2) / 2).tolist())
    assert gradient["critic1.0.bias"] + gradient["critic2.0.bias"] == near([fmean(Q1 - targets), fmean(Q2 - targets)])

    (a, log_a), (b, log_b) = sample(1, 1), sample(2, -2)  # likewise Q2, then Q1
    assert rows["loss/actor"] == near([0.2 * log_a - (3 - a - 3), 0.2 * log_b - (2 + 2 * b)])
    assert gradient["actor.0.bias"][0] == near(fmean([0.2 * 2 * a + (1 - a**2), 0.2 * 2 * b - 2 * (1 - b**2)]))
    assert gradient["log_temperature"] == near([-fmean([log_a - 3, log_b - 3])])
    assert build("sac").target_entropy == -1


def test_td3():
    """Algorithm 1. The actor is tanh(x / 4), and the target actor tanh(x)."""
    learner = build("td3", target_noise=0.2, target_noise_clip=0.5)
    set_layers(learner.networks["actor"], actor=(0.25, 0))
    set_layers(learner.networks["critics"], **CRITICS)
    set_layers(learner.networks["target_actor"], actor=(1, 0))
    set_layers(learner.networks["target_critics"], **TARGET_CRITICS)

    rows, gradient = take_step(learner, "actor", observation=ROWS["observation"])
    assert rows["loss/actor"] == near([-(1 + 2 * tanh(0.25)), -(2 + 2 * tanh(0.5))])
    assert gradient["actor.0.bias"] == near([-fmean(2 * (1 - tanh(x / 4) ** 2) for x in (1, 2))])

    # tanh(2) + 0.2 is clipped to the bound of 1, and noise of 0.8 to 0.5. The second critic is lower, then the first.
    rows, gradient = take_step(learner, "critics", **ROWS, action=ACTIONS, noise=[[1.0], [4.0]])
    targets = np.array([1 + 0.5 * (-2 + 4 * 1 + 1), -1 + 0.25 * (-2 + tanh(-1) + 0.5)])
    assert rows["loss/critic"] == near(((Q1 - targets) ** 2 + (Q2 - targets) ** 2).tolist())
    assert gradient["critic2.0.bias"] == near([2 * fmean(Q2 - targets)])


@pytest.mark.parametrize(
    ("name", "settings", "shares"),
    [
        ("sac", {"tau": 0.25}, [0.25] * 4),
        ("td3", {"tau": 0.25, "policy_delay": 2}, [0, 0.25, 0, 0.25]),
        ("dqn", {"target_interval": 3}, [0, 0, 1, 0]),
        ("apex", {"target_interval": 2}, [0, 1, 0, 1]),
    ],
)
def test_targets_move_by_their_share_of_the_way_after_each_update(name, settings, shares):
    learner = build(name, **settings, lr=0.1, warmup_frames=0, updates_per_frame=0.5, replay_capacity=256)

    def parameters(of_targets):
        networks = [each for key, each in learner.networks.items() if key.startswith("target") == of_targets]
        return {key: value.clone() for network in networks for key, value in network.named.items()}

    for share in shares:
        before, online_before = parameters(of_targets=True), parameters(of_targets=False)
        update(learner, [make_fragment(learner, [1, 2, 3], [0, 1], [1, 2])])
        online = parameters(of_targets=False)
        expected = {key: (1 - share) * value + share * online[key] for key, value in before.items()}
        torch.testing.assert_close(parameters(of_targets=True), expected)
        if name == "td3":  # the actor is delayed too
            assert torch.equal(online["actor.0.bias"], online_before["actor.0.bias"]) == (share == 0)


def test_apex_weighs_its_loss_by_importance():
    """With Q = 0 the errors are the rewards, 0.1 and 0.9. Their roots give chances of 1/4 and 3/4."""
    exponents = {"priority_exponent": 0.5, "importance_exponent": 0.5}
    learner = build("apex", **exponents, n_step=1, batch_size=400, warmup_frames=0, updates_per_frame=0.5)
    for network in learner.networks.values():
        network.flat.zero_()
    metrics = update(learner, [make_fragment(learner, [1, 2, 3], [0, 1], [0.1, 0.9])])
    weights = [100 / sqrt(1 / 4), 300 / sqrt(3 / 4)]
    assert metrics["loss/q"] == pytest.approx(np.average([0.1**2 / 2, 0.9**2 / 2], weights=weights), abs=1e-4)
