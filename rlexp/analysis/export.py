"""A policy as one graph, from observations as the env gives them to actions as the env takes them."""

import io
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor

from rlexp.algorithms.policy import Policy
from rlexp.algorithms.runner import PolicyRunner
from rlexp.core.errors import ConfigError
from rlexp.core.observations import Part
from rlexp.run.files import write_atomic


class Graph(torch.nn.Module):
    """Takes a batch for each part of the observation, the images first."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._policy = policy
        self.weights = torch.nn.ParameterDict()
        for name, value in policy.parameters.named.items():
            self.weights[name.replace(".", "_")] = torch.nn.Parameter(value.clone(), requires_grad=False)

    def forward(self, *parts: Tensor) -> Tensor:
        policy, spaces = self._policy, self._policy.spaces
        params = {name: self.weights[name.replace(".", "_")] for name in policy.parameters.named}
        layout = spaces.layout
        rows = torch.cat([_as_row(*each) for each in zip(layout.parts, parts, strict=True)], 1)
        if layout.floats:
            rows = torch.cat([rows[:, : layout.pixels], policy.normalizer.of_floats(rows[:, layout.pixels :])], 1)
        action = policy.greedy(params, policy.encoder(params, rows))
        shape = (-1, *(spaces.action.shape or ()))
        if spaces.discrete:
            return action.reshape(shape) + torch.tensor(spaces.start)
        middle, reach, low, high = (torch.tensor(x, dtype=torch.float32) for x in spaces.scaling())
        action = torch.minimum(torch.maximum(middle + reach * action, low), high).reshape(shape)
        return action.round().long() if spaces.rounds else action


def _as_row(part: Part, batch: Tensor) -> Tensor:
    """[B, ...] -> [B, D], as `Layout.encode_batch` does, but all in floats."""
    if part.axes:
        batch = batch.float().permute(0, *(axis + 1 for axis in part.axes))
    batch = batch.reshape(batch.shape[0], -1)
    if one_hot := part.one_hot():
        batch = batch.index_select(1, torch.tensor(one_hot[0])) == torch.tensor(one_hot[1])
    return batch.float()


class Exporter:
    def __init__(self, policy: Policy) -> None:
        if PolicyRunner(policy).initial_state:
            raise ConfigError(f"{type(policy).__name__} has a state, so it cannot be exported. Use rlexp.load_policy.")
        parts = policy.spaces.layout.parts
        self._examples = {".".join(["observation", *map(str, part.path)]): _example(part.space) for part in parts}
        graph, examples = Graph(policy).eval(), tuple(self._examples.values())
        self._action, batch = graph(*examples), torch.export.Dim("batch")
        self._program = torch.export.export(graph, examples, dynamic_shapes={"parts": ({0: batch},) * len(examples)})

    def signature(self) -> str:
        def describe(name: str, x: Tensor) -> str:
            return f"{name} {str(x.dtype).removeprefix('torch.')}[{', '.join(['batch', *map(str, x.shape[1:])])}]"

        return f"{', '.join(describe(*each) for each in self._examples.items())} -> {describe('action', self._action)}"

    def write(self, file: Path) -> None:
        if file.suffix == ".pt2":
            torch.export.save(self._program, archive := io.BytesIO())
            write_atomic(file, archive.getvalue())
            return
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists operators of packages that are absent
        with warnings.catch_warnings(action="ignore"):
            names = {"input_names": list(self._examples), "output_names": ["action"]}
            shapes = {"parts": ({0: "batch"},) * len(self._examples)}
            model = torch.onnx.export(self._program, dynamo=True, verbose=False, dynamic_shapes=shapes, **names)  # type: ignore[arg-type]
        assert model
        write_atomic(file, model.model_proto.SerializeToString())


def _example(space: gym.Space[object]) -> Tensor:
    """An example input with two rows. With one row, torch.export would fix the batch size at 1."""
    floats = space.dtype is not None and space.dtype.kind == "f"
    dtype = np.float32 if floats else np.int64 if isinstance(space, gym.Discrete | gym.MultiDiscrete) else space.dtype
    return torch.from_numpy(np.zeros((2, *(space.shape or ())), dtype))
