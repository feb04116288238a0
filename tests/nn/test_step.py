import numpy as np
import pytest
import torch

from rlexp.core.errors import ConfigError
from rlexp.nn import distributions
from rlexp.nn.compiler import eager
from rlexp.nn.normalizers import Moments
from rlexp.nn.parameters import FlatParameters
from rlexp.nn.step import Step
from rlexp.system.ranks import Ranks


def test_the_step_is_torchs_adam_with_clipping():
    torch.manual_seed(0)
    x, y, start = torch.randn(20, 3), torch.randn(20), torch.randn(3)
    parameters = FlatParameters({"w": start}, torch.device("cpu"))

    def loss(batch, params):
        return (batch["x"] @ params["w"] - batch["y"]).square(), {}

    step = Step(loss, parameters, ranks=Ranks(), compiler=eager, max_grad_norm=2.0, epsilon=1e-3)
    reference = start.clone().requires_grad_()
    adam = torch.optim.Adam([reference], lr=0.1, eps=1e-3)
    for _ in range(30):
        step({"x": x, "y": y, "weight": (torch.arange(20) < 15).float()}, 0.1)
        adam.zero_grad()
        (x @ reference - y)[:15].square().mean().backward()
        torch.nn.utils.clip_grad_norm_([reference], 2.0)
        adam.step()
    torch.testing.assert_close(parameters.flat, reference.detach())


@pytest.mark.parametrize("reshape", [torch.mean, lambda loss: loss[:, None]])
def test_a_loss_that_has_not_one_number_for_each_row_is_refused(reshape):
    parameters = FlatParameters({"w": torch.ones(3)}, torch.device("cpu"))
    step = Step(lambda batch, params: (reshape(batch["x"] @ params["w"]), {}), parameters)
    with pytest.raises(ConfigError, match=r"one number for each row: \[5\]"):
        step({"x": torch.ones(5, 3), "weight": torch.ones(5)}, 0.1)


def test_distributions_match_torchs():
    torch.manual_seed(0)
    mean, log_std, noise, rng = torch.randn(50, 3), torch.randn(3) / 3, torch.randn(50, 3), np.random.default_rng(0)
    normal = torch.distributions.Normal(mean, log_std.exp())
    action, log_prob = map(torch.from_numpy, distributions.sample_gaussian(mean.numpy(), log_std.numpy(), rng))
    expected = normal.log_prob(action).sum(1), normal.entropy().sum(1)
    torch.testing.assert_close(distributions.gaussian(mean, log_std, action), expected)
    torch.testing.assert_close(log_prob, expected[0])

    squashed, log_prob = distributions.squashed_gaussian(mean, log_std, noise)
    tanh = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_prob, tanh.log_prob(squashed).sum(1), atol=0.02, rtol=0)

    categorical = torch.distributions.Categorical(logits=mean)
    action, log_prob = map(torch.from_numpy, distributions.sample_categorical(mean.numpy(), rng))
    expected = categorical.log_prob(action), categorical.entropy()
    torch.testing.assert_close(distributions.categorical(mean, action, []), expected)
    torch.testing.assert_close(log_prob, expected[0])


def test_categorical_samples_follow_their_probabilities():
    actions, _ = distributions.sample_categorical(
        np.log(np.tile([0.1, 0.3, 0.6], (20000, 1))), np.random.default_rng(0)
    )
    assert np.bincount(actions) / 20000 == pytest.approx([0.1, 0.3, 0.6], abs=0.015)


def test_running_moments_equal_those_of_all_rows():
    rows, moments = torch.randn(100, 2, dtype=torch.float64) + 1e3, Moments(2)
    for part in rows.split([1, 0, 29, 70]):
        moments.update(part, Ranks())
    torch.testing.assert_close((moments.mean, moments.variance), (rows.mean(0), rows.var(0, correction=0)))


def test_an_action_of_several_parts_has_the_product_of_their_probabilities():
    logits = torch.randn(4000, 5, generator=torch.Generator().manual_seed(0))[:1].expand(4000, 5)
    action, log_prob = distributions.sample_parts(logits.numpy(), [2, 3], np.random.default_rng(0))
    parts = [torch.distributions.Categorical(logits=each) for each in logits.split([2, 3], 1)]
    expected = sum(part.log_prob(torch.from_numpy(action[:, k])) for k, part in enumerate(parts))
    ours, entropy = distributions.categorical(logits, torch.from_numpy(action), [2, 3])
    torch.testing.assert_close([ours, torch.from_numpy(log_prob)], [expected] * 2)
    torch.testing.assert_close(entropy, sum(part.entropy() for part in parts))
    assert np.mean((action == action[0]).all(1)) == pytest.approx(np.exp(log_prob[0]), abs=0.03)
