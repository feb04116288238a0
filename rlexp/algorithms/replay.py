"""The replay buffer: the newest transitions, in a ring."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.algorithms.sequences import Links
from rlexp.core.arrays import Pieces, as_array, as_tensors, to_device
from rlexp.core.columns import POSITION, Column
from rlexp.core.errors import RunError
from rlexp.core.spaces import Spaces

OBSERVATIONS = ("observation", "next_observation")
POSITIONS = {"position", "next_position"}  # a memory reads these on the host
MOST_RECENT = 20_000


class Planes:
    """Stores each frame of a frame stack once. An image is kept as references to its planes, and a plane that was
    seen recently is not stored again. This covers next observations too."""

    def __init__(self, lengths: list[int], capacity: int) -> None:
        self._cuts = list(itertools.pairwise([0, *itertools.accumulate(lengths)]))
        self._window = min(capacity, MOST_RECENT) * len(lengths)
        self._recent: dict[bytes, bytes] = {}
        self._earlier: dict[bytes, bytes] = {}

    def share(self, plane: bytes) -> bytes:
        if len(self._recent) > self._window:
            self._earlier = self._recent
            self._recent = {}
        known = self._recent.get(plane) or self._earlier.get(plane) or plane
        self._recent[known] = known
        return known

    def split(self, rows: np.ndarray) -> np.ndarray:
        """[B, D] bytes -> [B, planes] references."""
        return np.array([[self.share(row[a:b].tobytes()) for a, b in self._cuts] for row in rows], object)

    @staticmethod
    def join(references: np.ndarray) -> np.ndarray:
        return np.frombuffer(bytearray().join(references.flat), np.uint8).reshape(len(references), -1)


class Replay:
    """Rows as `n_step_transitions` gives them, sampled uniformly. Memory is touched only as it fills."""

    recent_share = 0.0
    """The chance that a row is drawn from the newest fifth alone."""

    def __init__(
        self, capacity: int, spaces: Spaces, declared: Sequence[Column] = (), gpu: torch.device | None = None
    ) -> None:
        """With a `gpu` the rows are kept there, unless they have images, whose planes are shared on the host."""
        self.capacity = capacity
        self.size = 0
        self._next = 0
        self._columns: dict[str, Any] = {"action": spaces.blank_actions(capacity)}
        self._columns |= {key: np.zeros(capacity, np.float32) for key in ("reward", "discount")}
        self._columns |= {column.name: column.zeros(capacity) for column in (*declared, *spaces.columns)}
        self._columns |= {f"next_{column.name}": column.zeros(capacity) for column in spaces.columns}
        self.links = None
        if any(column is POSITION for column in declared):  # the policy has a memory
            self.links = Links(self._columns["position"])
            self._columns["next_position"] = np.zeros(capacity, np.int64)
        self._planes = Planes(spaces.layout.pieces(), capacity) if spaces.layout.images else None
        for key in OBSERVATIONS:
            if self._planes:
                self._columns[key] = np.empty((capacity, len(spaces.layout.pieces())), object)
                self._columns[key][0] = self._planes.split(spaces.blank_observations(1))
            else:
                self._columns[key] = spaces.blank_observations(capacity)
        self._gpu = None if self._planes else gpu
        for key in self._columns.keys() - (POSITIONS if self.links else set()) if self._gpu else ():
            self._columns[key] = torch.zeros_like(torch.from_numpy(self._columns[key]), device=self._gpu)

    def add(self, rows: Mapping[str, Any]) -> np.ndarray:
        """Add arrays or tensors, and return where the rows went. Of more rows than fit, the last are kept."""
        for key in self._columns.keys() - rows.keys():
            raise RunError(f"The stored replay has no column {key}. To add a column, start a new run with init_from.")
        count = min(len(rows["reward"]), self.capacity)
        index = (self._next + np.arange(count)) % self.capacity
        on_gpu = to_device(torch.from_numpy(index), self._gpu) if self._gpu else None
        for key, column in self._columns.items() if count else ():
            if isinstance(column, Tensor):
                column[on_gpu] = torch.as_tensor(rows[key][-count:]).to(column)
                continue
            values = as_array(rows[key][-count:])
            column[index] = self._references(values, rows) if column.dtype == object else values
        self._next = (self._next + count) % self.capacity
        self.size = min(self.size + count, self.capacity)
        if self.links:
            self.links.add(index)
        return index

    def _references(self, values: np.ndarray, rows: Mapping[str, Any]) -> np.ndarray:
        assert self._planes
        if "shared/planes" not in rows:
            return self._planes.split(values)
        data = rows["shared/planes"].numpy()
        ends = rows["shared/ends"].numpy()
        share = self._planes.share
        planes = [[share(data[ends[i] : ends[i + 1]].tobytes()) for i in row] for row in values.tolist()]
        return np.array(planes, object)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Indices of `count` rows. An empty replay gives a row of zeros, to be weighted by 0."""
        if not (self.recent_share and self.size):
            return rng.integers(max(self.size, 1), size=count)
        ages = rng.integers(np.where(rng.random(count) < self.recent_share, math.ceil(self.size / 5), self.size))
        return (self._next - 1 - ages) % self.capacity

    def __getitem__(self, index: np.ndarray) -> dict[str, Tensor]:
        if self._gpu:
            on_gpu = to_device(torch.from_numpy(index), self._gpu)
            return as_tensors({key: x[on_gpu if isinstance(x, Tensor) else index] for key, x in self._columns.items()})
        picked = {key: column.take(index, 0) for key, column in self._columns.items()}
        return {key: torch.from_numpy(Planes.join(x) if x.dtype == object else x) for key, x in picked.items()}

    def rows(self) -> dict[str, Any]:
        """All rows, and the index of the `oldest`, for a checkpoint. Images become indices into `shared/planes`."""
        held: dict[str, Any] = {key: column[: self.size] for key, column in self._columns.items()}
        held["oldest"] = np.array(self._next if self.size == self.capacity else 0)
        if not self._planes:
            return {key: x.cpu() for key, x in as_tensors(held).items()}
        numbers: dict[bytes, int] = {}
        for key in OBSERVATIONS:
            each = (numbers.setdefault(plane, len(numbers)) for plane in held[key].flat)
            held[key] = np.fromiter(each, np.int32).reshape(held[key].shape)
        held["shared/ends"] = np.cumsum([0, *map(len, numbers)])
        return {**as_tensors(held), "shared/planes": Pieces(list(numbers))}
