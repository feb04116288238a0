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
from rlexp.core.spaces import leaves
from rlexp.run.files import write_atomic


class Graph(torch.nn.Module):
    """Takes a batch for each leaf of the observation space."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._policy = policy
        self.weights = torch.nn.ParameterDict(
            {
                name.replace(".", "_"): torch.nn.Parameter(x.clone(), False)
                for name, x in policy.parameters.named.items()
            }
        )

    def forward(self, *parts: Tensor) -> Tensor:
        policy, spaces = self._policy, self._policy.spaces
        params = {name: self.weights[name.replace(".", "_")] for name in policy.parameters.named}
        vectors = [_as_vector(space, part) for (_, space), part in zip(leaves(spaces.observation), parts, strict=True)]
        action = policy.greedy(params, policy.normalizer(torch.cat(vectors, 1)))
        if isinstance(spaces.action, gym.Discrete):
            return action + int(spaces.action.start)
        middle, reach, low, high = (torch.tensor(x, dtype=torch.float32) for x in spaces.scaling())
        return torch.minimum(torch.maximum(middle + reach * action, low), high).reshape(-1, *spaces.action.shape or ())


def _as_vector(space: gym.Space[object], batch: Tensor) -> Tensor:
    """[B, ...] -> [B, D], as `gymnasium.spaces.flatten` does for one."""
    batch = batch.reshape(batch.shape[0], -1)
    if not isinstance(space, gym.Discrete | gym.MultiDiscrete):
        return batch.float()
    sizes = np.ravel(space.n if isinstance(space, gym.Discrete) else space.nvec)
    column = np.repeat(np.arange(len(sizes)), sizes)
    value = np.concatenate([start + np.arange(size) for start, size in zip(np.ravel(space.start), sizes, strict=True)])
    return (batch.index_select(1, torch.tensor(column)) == torch.tensor(value)).float()


class Exporter:
    def __init__(self, policy: Policy) -> None:
        self._examples = {
            ".".join(["observation", *map(str, path)]): _example(space)
            for path, space in leaves(policy.spaces.observation)
        }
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
    """Two rows, since export would take a batch of one to be always one."""
    floats = space.dtype is not None and space.dtype.kind == "f"
    dtype = np.float32 if floats else np.int64 if isinstance(space, gym.Discrete | gym.MultiDiscrete) else space.dtype
    return torch.from_numpy(np.zeros((2, *(space.shape or ())), dtype))
