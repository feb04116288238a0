"""Generated losses that read changing Python state: every back end ends with the weights that torch alone gives."""

import functools
import os
import random
import types

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlexp.nn.compiler import eager, traced
from rlexp.nn.parameters import FlatParameters
from rlexp.nn.step import Step

GOAL = 0.0
SETTINGS = types.ModuleType("settings")


class Schedule:
    def __init__(self):
        self.value = 0.0

    def __call__(self):
        return self.value


class Slotted:
    __slots__ = ("value",)


class Scaled(torch.nn.Module):
    factor = 0.0

    def forward(self, x):
        return self.factor * torch.ones_like(x)


class Holder:
    """Each `read_*` is a way for a loss to get a number, and `change` gives all of them a new one."""

    of_the_class = shadowed = 0.0

    def __init__(self):
        self.calls, self.rng, self.chance = 0, np.random.default_rng(0), random.Random(0)
        self.schedule, self.slotted, self.module, self.history = Schedule(), Slotted(), Scaled(), []
        self.table, self.in_place, self.total = np.zeros(3), torch.zeros(()), torch.zeros(())
        self.options, self.counter, inner = {"nested": [0.0]}, iter(range(10**6)), 0.0

        def set_inner(value):
            nonlocal inner
            inner = value

        self._set_inner, self.closure = set_inner, lambda: inner
        self.change(0.0)
        del self.shadowed, self.late

    def change(self, value):
        global GOAL
        GOAL = SETTINGS.goal = Holder.of_the_class = self.shadowed = self.late = self.number = value
        self.schedule.value = self.slotted.value = self.module.factor = self.options["nested"][0] = value
        self.table[:] = value * np.arange(3)
        self.in_place.fill_(value)
        self.tensor, self.partial = torch.tensor(value), functools.partial(float, value)
        self.history.append(value)
        self._set_inner(value)

    @property
    def derived(self):
        return 2 * self.number

    def count(self):
        self.calls += 1
        return self.calls / 10


READERS = {
    "attribute": lambda holder, batch: holder.number,
    "class": lambda holder, batch: Holder.of_the_class,
    "shadowed": lambda holder, batch: holder.shadowed,
    "late attribute": lambda holder, batch: holder.late if hasattr(holder, "late") else 0.0,
    "getattr": lambda holder, batch: getattr(holder, "num" + "ber".lower()),
    "global": lambda holder, batch: GOAL,
    "module": lambda holder, batch: SETTINGS.goal,
    "closure": lambda holder, batch: holder.closure(),
    "property": lambda holder, batch: holder.derived,
    "callable": lambda holder, batch: holder.schedule(),
    "partial": lambda holder, batch: holder.partial(),
    "slot": lambda holder, batch: holder.slotted.value,
    "nn.Module": lambda holder, batch: holder.module(batch["weight"]),
    "container": lambda holder, batch: holder.options["nested"][0],
    "length": lambda holder, batch: len(holder.history),
    "branch": lambda holder, batch: 5.0 if holder.number > 1 else 0.0,
    "array": lambda holder, batch: float(holder.table[1]),
    "array as a tensor": lambda holder, batch: torch.tensor(holder.table, dtype=torch.float32)[batch["action"]],
    "table": lambda holder, batch: torch.from_numpy((holder.table + np.arange(3))[batch["action"].numpy()]).float(),
    "tensor": lambda holder, batch: holder.tensor,
    "tensor in place": lambda holder, batch: holder.in_place,
    "tensor as a number": lambda holder, batch: holder.in_place.tolist(),
    "late key": lambda holder, batch: batch.get("late", 0.0),
    "its own count": lambda holder, batch: holder.count(),
    "running total": lambda holder, batch: holder.total.add_(0.1).clone(),
    "iterator": lambda holder, batch: next(holder.counter) / 10,
    "numpy's chance": lambda holder, batch: 5.0 * (holder.rng.random() < 0.1),
    "python's chance": lambda holder, batch: 5.0 * (holder.chance.random() < 0.1),
    "global chance": lambda holder, batch: 5.0 * (np.random.rand() < 0.1),
}
BACK_ENDS = {"row machine": {"native": True}, "traced": {"compiler": traced}}


def weights_after(readers, changes, burst, **back_end):
    holder, generator = Holder(), torch.Generator().manual_seed(0)
    np.random.seed(0)

    def loss(batch, params):
        goal = sum(reader(holder, batch) for reader in readers)
        return ((batch["x"] @ params["w"])[:, 0] - goal).square(), {}

    parameters = FlatParameters({"w": torch.ones(2, 1)}, torch.device("cpu"))
    step = Step(loss, parameters, **back_end)
    for i in range(24):
        if i in changes:
            holder.change(changes[i])
        batches = {"x": 1 + torch.rand(burst, 8, 2, generator=generator), "weight": torch.ones(burst, 8)}
        batches["action"] = torch.full((burst, 8), i // 8)
        step.repeat(batches | ({"late": holder.tensor} if holder.history[1:] else {}), 0.05)
    return parameters.flat


def assert_as_written(names, changes, burst, back_end):
    readers = [READERS[name] for name in names]
    plain = weights_after(readers, changes, burst, compiler=eager)
    torch.testing.assert_close(weights_after(readers, changes, burst, **BACK_ENDS[back_end]), plain, atol=1e-3, rtol=0)


def test_each_way_to_read_a_value_that_changes_late():
    for name in READERS:
        assert_as_written([name], {20: -9.0, 21: 9.0}, 2, "row machine")


@settings(max_examples=int(os.environ.get("RLEXP_EXAMPLES", 30)))
@given(
    st.lists(st.sampled_from(list(READERS)), min_size=1, max_size=3),
    st.dictionaries(st.integers(0, 23), st.sampled_from([0.0, -9.0, 9.0]), max_size=3),
    st.sampled_from([1, 3]),
    st.sampled_from(list(BACK_ENDS)),
)
def test_any_of_them_at_any_time(names, changes, burst, back_end):
    assert_as_written(names, changes, burst, back_end)


def test_a_loss_whose_values_hold_stays_on_the_row_machine(caplog):
    steady = ("attribute", "class", "global", "module", "closure", "property", "callable", "container", "array", "slot")
    with caplog.at_level("INFO"):
        weights_after([READERS[name] for name in (*steady, "nn.Module", "tensor")], {}, 2, native=True)
    assert "runs on the row machine" in caplog.text and "runs in torch" not in caplog.text
