"""Stepping a policy. Collectors, evaluation, gateways, local clients and loaded policies all do it through here."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from rlexp.algorithms.noise import CorrelatedNoise
from rlexp.algorithms.policy import Exploration, Policy
from rlexp.core.arrays import Arrays
from rlexp.core.errors import BadDataError
from rlexp.core.fragment import Fragment


class PolicyRunner:
    """Keeps the policy's state for each stream (an env, or a simulator's episode), and checks its columns."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._name = type(policy).__name__
        self._declared = {column.name: column for column in policy.declared_columns}
        self._is_plain = policy.is_plain
        self.initial_state = {} if self._is_plain else policy.initial_state()
        self._states: dict[Hashable, Arrays] = {}
        kind = policy.noise_kind
        self._noise = None if kind == "white" else CorrelatedNoise(kind, policy.spaces.action_size)
        self.needs_resets = bool(self.initial_state or self._noise)
        for name in self._declared.keys() & {column.name for column in policy.spaces.columns}:
            raise BadDataError(f"The env and {self._name} both declare a column {name}. Rename one of them.")

    def act(self, inputs: Arrays, exploration: Exploration | None, streams: Sequence[Hashable]) -> dict[str, Any]:
        """The `action` and the recorded columns for `inputs`, whose rows belong to `streams`."""
        exploration = exploration and self.with_noise(exploration, streams)
        if self._is_plain:
            return self.policy.act_with_state(inputs, {}, exploration)[0]
        rows = [self._states.get(stream, self.initial_state) for stream in streams]
        state = {name: np.stack([row[name] for row in rows]) for name in self.initial_state}
        outputs, state = self.policy.act_with_state(inputs, state, exploration)
        for i, stream in enumerate(streams):
            self._states[stream] = {name: np.array(state[name][i]) for name in self.initial_state}
        for name in outputs.keys() - {"action", "log_prob"}:
            if name not in self._declared:
                raise BadDataError(f"{self._name} gave {name} when it acted. Add a Column for it to declared_columns.")
            self._check_shape(name, outputs[name], [(len(streams),)])
        return outputs

    def with_noise(self, exploration: Exploration, streams: Sequence[Hashable]) -> Exploration:
        """With the next draw of the policy's correlated noise, if it has any."""
        if not self._noise:
            return exploration
        return dataclasses.replace(exploration, noise=self._noise.draw(streams, exploration.rng))

    def reset(self, streams: Sequence[Hashable]) -> None:
        """These streams start a new episode, or will not be seen again."""
        for stream in streams:
            self._states.pop(stream, None)
        if self._noise:
            self._noise.reset(streams)

    def complete(self, fragment: Fragment) -> None:
        """Let the policy `prepare` the fragment, and make sure that it then holds every declared column."""
        if "log_prob" not in self._declared:
            fragment.columns.pop("log_prob", None)
        self.policy.prepare(fragment)
        length, width = fragment.columns["valid"].shape
        for name, column in self._declared.items():
            if name not in fragment.columns:
                raise BadDataError(
                    f"{self._name} declares {column}, but neither acting nor `prepare` gives it a value."
                )
            values = np.asarray(fragment.columns[name], column.dtype)
            self._check_shape(name, values, [(length, width)] if column.per_step else [(width,), (length, width)])
            fragment.columns[name] = values.reshape(-1, width, *column.shape)

    def _check_shape(self, name: str, values: Any, leading: list[tuple[int, ...]]) -> None:
        """Refuse a wrong shape, which NumPy might silently broadcast."""
        allowed = [[*rows, *self._declared[name].shape] for rows in leading]
        if (shape := list(np.shape(values))) not in allowed:
            raise BadDataError(f"{self._name} gave its column {name} the shape {shape}. It must have {allowed[0]}.")
