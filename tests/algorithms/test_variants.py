"""A built-in algorithm with another loss."""

import dataclasses

import pytest
import torch

from rlexp import extend
from tests.algorithms.bench import collect, flat, make_learner, small_config, update
from tests.support import ROOT

LOSSES = dict.fromkeys(("PPO", "APPO", "IMPALA", "SAC", "DQN", "ApeX"), ("Learner", "loss"))
LOSSES |= {"A3C": ("Policy", "loss"), "TD3": ("Learner", "critic_loss")}


@pytest.mark.parametrize("name", LOSSES)
def test_a_subclass_that_overrides_only_the_loss(name):
    (part, method), keys = LOSSES[name], set()
    base = getattr(extend, name + part)

    def loss(self, batch, *params):
        keys.update(batch)
        rows, diagnostics = getattr(base, method)(self, batch, *params)
        return -rows, diagnostics | {"mine": torch.ones_like(rows)}

    config = small_config(name.lower())
    attribute = {f"{part.lower()}_class": type("Mine", (base,), {method: loss})}
    mine = dataclasses.dataclass(type("Variant", (getattr(extend, name),), attribute))(**vars(config.algorithm))
    results = []
    for each in (config, dataclasses.replace(config, algorithm=mine)):
        learner = make_learner(each)
        results.append((update(learner, [collect(each, learner)]), flat(learner)))
    assert results[1][0]["mine"] == pytest.approx(1)
    assert not torch.equal(results[0][1], results[1][1])
    table = (ROOT / "docs/extending.md").read_text().partition("### The batch")[2].partition("\n###")[0]
    assert [key for key in keys if f"`{key}`" not in table] == []
