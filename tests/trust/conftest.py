import dataclasses

import pytest

import rlexp
from rlexp.algorithms import ALGORITHMS


@pytest.fixture
def algorithm():
    """Registers a variant of a built-in algorithm for one test, and returns the override that chooses it."""

    def register(base, learner):
        members = {"__annotations__": {"name": str}, "name": "variant", "learner_class": learner}
        rlexp.register_algorithm(dataclasses.dataclass(type("Variant", (base,), members)))
        return "algorithm=variant"

    yield register
    ALGORITHMS.pop("variant", None)
