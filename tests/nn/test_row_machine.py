"""The row machine against eager torch, on every instruction set that this CPU has."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from rlexp.core.errors import RunError
from rlexp.nn.batch_norm import BatchNormMLP
from rlexp.nn.networks import MLP
from rlexp.nn.optimizers import OptimizerSettings
from rlexp.nn.parameters import FlatParameters, TargetParameters
from rlexp.nn.rows import library, program
from rlexp.nn.rows.build import SOURCE, library_name
from rlexp.nn.rows.translation import translate
from rlexp.nn.step import Step
from rlexp.system.process import tuned_torch

BUILT = [str(SOURCE.with_name(library_name(name))) for name in library.usable_instruction_sets()]
PATHS = os.environ.get("RLEXP_TEST_MACHINES", os.pathsep.join(BUILT)).split(os.pathsep)  # see `make test-native`
CPU = torch.device("cpu")
EXAMPLES = settings(max_examples=25, suppress_health_check=list(HealthCheck))


@pytest.fixture(autouse=True, params=PATHS, ids=lambda path: Path(path).name.split("-")[1])
def _machine(request, monkeypatch):
    loaded = library.load("a test's build", request.param)
    monkeypatch.setattr(library, "installed", lambda: loaded)


def first(x, y):
    """An index [B, 1] into the columns."""
    return y.detach().argmax(1, keepdim=True)


# Each maps two tensors [B, N] to one that broadcasts to [B, N].
OPERATIONS = {
    "add": lambda x, y: torch.add(x, y, alpha=2) - (1 - y),
    "mul": lambda x, y: -x * y,
    "div": lambda x, y: x / (y.abs() + 1) + 2 / (x * x + 1),
    "exp": lambda x, y: x.clamp(max=3).exp(),
    "expm1": lambda x, y: x.clamp(-9, 2).expm1(),
    "log": lambda x, y: (x.abs() + 1).log() + y.abs().log1p(),
    "roots": lambda x, y: (x * x + 1).sqrt() + (y * y + 1).rsqrt(),
    "pow": lambda x, y: x**2 + (y.abs() + 1) ** 0.3 + 2 ** x.clamp(-2, 2) + y.tanh() ** 3,
    "tanh": lambda x, y: x.tanh(),
    "waves": lambda x, y: x.tanh().sin() + y.tanh().cos() + x.erf(),
    "sigmoid": lambda x, y: x.sigmoid(),
    "relu": lambda x, y: x.relu(),
    "leaky_relu": lambda x, y: F.leaky_relu(x, 0.2),
    "elu": lambda x, y: F.elu(x) + F.selu(y),
    "silu": lambda x, y: F.silu(x),
    "gelu": lambda x, y: F.gelu(x),
    "softplus": lambda x, y: F.softplus(x) + F.softplus(y, 2, 5),
    "minimum": lambda x, y: torch.minimum(x, y) - 2 * torch.maximum(x, y),
    "clamp": lambda x, y: x.clamp(-0.5, 0.7) + x.clamp(min=y - 1, max=y + 1),
    "where": lambda x, y: torch.where((x > 0) & ~(y <= 0) | (x >= 2), x, y * 3),
    "masked_fill": lambda x, y: x.masked_fill(y < 0, 4.0) + (x != y).float(),
    "lerp": lambda x, y: torch.lerp(x.tanh(), y.tanh(), 0.3),
    "huber": lambda x, y: F.huber_loss(x, y, reduction="none", delta=0.7),
    "smooth_l1": lambda x, y: F.smooth_l1_loss(x, y, reduction="none", beta=0.5),
    "mse": lambda x, y: F.mse_loss(x, y, reduction="none"),
    "sum": lambda x, y: x.sum(1, keepdim=True) - y.mean(-1)[:, None],
    "var": lambda x, y: x.tanh().var(1, keepdim=True) + (y.tanh() + 2).norm(dim=1, keepdim=True),
    "amax": lambda x, y: x.amax(1, keepdim=True) + y.min(1, keepdim=True).values,
    "any": lambda x, y: x * (y > 0).any(1, keepdim=True) + (x > 0).all(1, keepdim=True),
    "logsumexp": lambda x, y: x.logsumexp(1, keepdim=True),
    "softmax": lambda x, y: x.softmax(1),
    "log_softmax": lambda x, y: x.log_softmax(1),
    "layer_norm": lambda x, y: F.layer_norm(x, x.shape[1:], eps=0.1),
    "gather": lambda x, y: x.gather(1, first(x, y)),
    "index": lambda x, y: x[torch.arange(len(x)), first(x, y)[:, 0]][:, None] + x[:, [1, 0]].sum(1, keepdim=True),
    "scatter": lambda x, y: x.scatter(1, first(x, y), 0.5),
    "views": lambda x, y: torch.cat([x[:, 1:], y[:, :1]], 1).flip(1) + torch.stack([x, y]).permute(1, 2, 0)[..., 1],
    "in place": lambda x, y: (z := x.clone(), z[:, 0].mul_(2), z.add_(y))[0],
    "normal": lambda x, y: torch.distributions.Normal(x, 2.0, validate_args=False).log_prob(y),
}


def both_gradients(loss, initial, batch):
    parameters = FlatParameters(initial, CPU)
    native, plain = Step(loss, parameters, native=True), Step(loss, parameters)
    *_, ours = (native.gradient(batch) for _ in range(3))  # with an operation in place, the first two are torch's
    assert native._native._program, "the loss was not translated"
    return ours, plain.gradient(batch)


def assert_close(ours, plain):
    for x, y in zip(ours, plain, strict=True):
        torch.testing.assert_close(x, y, rtol=1e-3, atol=2e-5 * max(1, float(y.abs().max())))


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_has_torchs_value_and_gradient_and_its_nans(name):
    def both(x, y):
        x, y = x.detach().requires_grad_(), y.detach().requires_grad_()
        with torch.enable_grad():
            result = OPERATIONS[name](x, y)
            return [
                result.detach(),
                *torch.autograd.grad(result, [x, y], torch.ones_like(result), materialize_grads=True),
            ]

    torch.manual_seed(0)
    x, y = torch.randn(2, 203, 5) * torch.tensor([0.01, 1, 3, 30, 100]).repeat(41)[:203, None]
    translated = translate(both, [x, y], [True, True])

    def native(x, y):
        outputs = [torch.empty(each.shape) for each in both(x, y)]
        translated.bind([x, y], outputs, len(x)).run()
        return outputs

    torch.testing.assert_close(native(x, y), both(x, y), rtol=3e-4, atol=1e-4)
    # A value that is not finite must show in just the rows where it does in torch.
    for i, wild in enumerate([math.nan, math.inf, -math.inf] * 8):
        (x, y)[i % 2][i, i % 5] = wild
    ours, plain = native(x, y)[0], both(x, y)[0]
    assert torch.equal(ours.isfinite().all(1), plain.isfinite().all(1))
    finite = plain.isfinite().all(1)
    torch.testing.assert_close(ours[finite], plain[finite], rtol=3e-4, atol=1e-4)


@EXAMPLES
@given(
    names=st.lists(st.sampled_from(sorted(OPERATIONS)), min_size=1, max_size=3),
    sizes=st.tuples(st.integers(1, 70), st.lists(st.integers(2, 83), max_size=2), st.integers(2, 19)),
    rows=st.integers(1, 150),
    activation=st.sampled_from(["tanh", "relu", "elu", "silu"]),
    layer_norm=st.booleans(),
)
def test_random_losses_have_torchs_gradient(names, sizes, rows, activation, layer_norm):
    generator, (inputs, hidden, outputs) = torch.Generator().manual_seed(rows), sizes
    network = MLP("net", inputs, hidden, outputs, activation, layer_norm and min(hidden, default=9) > 4)
    initial = network.uniform(generator) | {"scale": torch.randn(outputs, generator=generator) / 3}
    initial["linear"] = torch.randn(outputs, inputs, generator=generator) / inputs

    def loss(batch, params):
        x = network(params, batch["x"]) * params["scale"].exp()
        y = network(params, batch["x"].flip(1) + 1) + F.linear(batch["x"], params["linear"])  # weights used twice
        for name in names:
            x = (OPERATIONS[name](x, y) + x / 2).expand_as(y)
        return x.mean(1) * batch["factor"], {"first": x[:, 0]}

    batch = {"x": torch.randn(rows, inputs, generator=generator), "weight": torch.rand(rows, generator=generator)}
    assert_close(*both_gradients(loss, initial, batch | {"factor": torch.tensor(0.7)}))


AFTER_A_LAYER = {  # and whether the layer can apply it
    "relu": (lambda x: x.relu(), True),
    "another floor": (lambda x: x.clamp(min=0.25), False),
    "its input is used again": (lambda x: x.relu() + x, False),
    "reordered": (lambda x: x.flip(1).relu(), True),
    "a part of it": (lambda x: x[:, :1].relu().expand_as(x), False),
}


@pytest.mark.parametrize("name", AFTER_A_LAYER)
@pytest.mark.parametrize(("inputs", "outputs"), [(3, 16), (70, 80), (130, 2)])
def test_a_layer_and_what_follows_it_give_torchs_result_on_any_number_of_rows(name, inputs, outputs):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randn(*shape, generator=generator) for shape in [(75, inputs), (inputs, outputs), [outputs]]
    )
    x[1, 0] = math.nan
    after, is_fused = AFTER_A_LAYER[name]

    def layer(x, weight, bias):
        return [after(torch.addmm(bias, x, weight))]

    translated = translate(layer, [x, weight, bias], [True, False, False])
    assert translated.code.instructions[:, library.FIELDS.index("ending")].any() == is_fused
    found = {rows: torch.empty(rows, outputs) for rows in (75, 1, 2, 4, 5, 8, 9)}
    for rows, result in found.items():
        translated.bind([x[:rows], weight, bias], [result], rows).run()
        torch.testing.assert_close(result, found[75][:rows], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(found[75], layer(x, weight, bias)[0], rtol=1e-4, atol=1e-4, equal_nan=True)


def test_exp_and_tanh_are_accurate_from_end_to_end():
    x = torch.cat([torch.linspace(-110, 95, 5000), torch.logspace(-30, 1, 500), -torch.logspace(-30, 1, 500)])
    x, outputs = torch.cat([x, torch.tensor([math.nan, math.inf, -math.inf])]), torch.empty(2, 6003)
    translate(lambda x: [x.exp(), x.tanh()], [x], [True]).bind([x], list(outputs), len(x)).run()
    torch.testing.assert_close(outputs, torch.stack([x.exp(), x.tanh()]), rtol=2e-6, atol=1e-37, equal_nan=True)


def regression(hidden, rows, count, **options):
    network, generator = MLP("critic", 7, hidden, 1, "tanh"), torch.Generator().manual_seed(0)
    parameters = FlatParameters({"log_std": torch.ones(3)} | network.uniform(generator), CPU)
    target = TargetParameters(parameters, [name for name in parameters.named if name != "log_std"])

    def loss(batch, params, slow):
        error = network(params, batch["x"])[:, 0] - network(slow, -batch["x"])[:, 0] - params["log_std"].sum()
        return error.square(), {"error": error}

    batches = {
        "x": torch.randn(count, rows, 7, generator=generator),
        "weight": torch.rand(count, rows, generator=generator),
    }
    return Step(loss, parameters, [target], **options), batches, parameters, target


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_grad_norm": 0.3, "optimizer": OptimizerSettings("adamw", {}, 0.5, 1e-3, 2.0)},
        {"optimizer": OptimizerSettings("adam", {}, 0.5)},
    ],
)
def test_a_burst_in_one_call_equals_torchs_steps(options, threads, monkeypatch):
    monkeypatch.setattr(program, "PRODUCTS_FOR_A_THREAD", 1)
    results = []
    for native in (True, True, False):
        with tuned_torch(threads):
            step, batches, parameters, target = regression([33, 20], 101, 12, native=native, **options)
            step.repeat(batches, 0.01, target, 0.2)
            step.apply(step.gradient({key: value[0] for key, value in batches.items()})[0], 0.01)
        results.append([parameters.flat, target.flat, step.state_dict(), step.report()])
    torch.testing.assert_close(results[0], results[1], rtol=0, atol=0)
    torch.testing.assert_close(results[0], results[2], rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize(("rows", "threads"), [(1, 1), (7, 1), (64, 1), (150, 1), (150, 2), (200, 3)])
def test_batch_norm_has_the_gradient_of_torchs_own_and_leaves_padding_out(rows, threads, monkeypatch, caplog):
    monkeypatch.setattr(program, "PRODUCTS_FOR_A_THREAD", 1)
    generator = torch.Generator().manual_seed(rows)
    network = BatchNormMLP("critic", 5, [12], 1, "tanh")
    parameters = FlatParameters(network.uniform(generator), CPU)
    parameters.flat.add_(0.3 * torch.randn(len(parameters.flat), generator=generator))
    x = torch.randn(rows + 3, 5, generator=generator)
    weight = torch.cat([torch.zeros(2), torch.ones(rows + 1)])

    def loss(batch, params):
        return network.fit(params, batch["x"], batch["weight"])[0][:, 0].square(), {}

    with tuned_torch(threads):
        sums, _ = Step(loss, parameters, native=True).gradient({"x": x, "weight": weight})
    first, scale, shift, last, bias = leaves = [each.clone().requires_grad_() for each in parameters.named.values()]
    hidden = F.batch_norm(x[2:] @ first, None, None, scale, shift, training=True).tanh()
    expected = torch.autograd.grad((hidden @ last + bias).square().sum(), leaves)
    assert torch.allclose(sums[:-1], torch.cat([each.flatten() for each in expected]), atol=1e-3, rtol=1e-3)
    assert not caplog.text


def test_lanes_past_the_last_row_never_reach_the_gradient():
    """They hold zeros, whose logarithm is infinite."""

    def loss(batch, params):
        return (batch["x"].log() @ params["w"] + params["b"]).square().sum(1) / batch["x"][:, 0], {}

    initial = {"w": torch.ones(3, 19), "b": torch.ones(19)}
    assert_close(*both_gradients(loss, initial, {"x": torch.rand(21, 3) + 1, "weight": torch.ones(21)}))


@pytest.mark.parametrize("wild", [math.nan, math.inf])
def test_one_wild_row_shows_as_a_fault(wild):
    step, batches, parameters, _ = regression([8], 20, 2, native=True, max_grad_norm=1.0)
    step({key: value[0] for key, value in batches.items()}, 0.1)
    batches["weight"][1, 13] = wild
    step({key: value[1] for key, value in batches.items()}, 0.1)
    step.report()
    assert "grad_norm" in step.fault and not parameters.flat.isfinite().all()


def test_integers_and_booleans_pass_through_and_too_large_ones_are_refused():
    inputs = [torch.tensor([[3, -4], [2**24, 0]]), torch.tensor([True, False])]
    translated = translate(lambda n, flag: [n * flag[:, None] - 1, ~flag], inputs, [True, True])
    outputs = [torch.zeros(2, 2, dtype=torch.int64), torch.zeros(2, dtype=torch.bool)]
    translated.bind(inputs, outputs, 2).run()
    assert [each.tolist() for each in outputs] == [[[2, -5], [-1, -1]], [False, True]]
    with pytest.raises(RunError, match=r"beyond 2\*\*24.*compile=false"):
        translated.bind([inputs[0] + 1, inputs[1]], outputs, 2).run()


def test_the_enums_match_the_c_file():
    names = SOURCE.read_text().partition("enum { LOAD")[2].partition("}")[0]
    assert np.char.strip(("LOAD" + names).lower().split(",")).tolist() == library.OPERATIONS


def test_a_shared_translation_serves_only_the_same_function(monkeypatch, tmp_path):
    monkeypatch.setenv("RLEXP_TRANSLATIONS", str(tmp_path))
    x = torch.randn(8, 3)

    def result(factor, offset):
        program = translate(lambda x: [x * factor + offset], [x], [True])
        program.bind([x], [out := torch.empty(8, 3)], 8).run()
        assert torch.allclose(out, x * factor + offset)
        return program.code

    first = result(2.0, torch.ones(3))
    result(2.000001, torch.ones(3))
    assert len(list(tmp_path.iterdir())) == 4
    monkeypatch.setattr("rlexp.nn.rows.translation.assemble", None)
    again = result(2.0, torch.arange(3.0))
    assert again.equals(first) and [type(x) for x in vars(again).values()] == [type(x) for x in vars(first).values()]
