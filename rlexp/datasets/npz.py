"""Reading an `.npz` file as D4RL lays datasets out: all episodes end to end, with a row for each step."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from rlexp.core.columns import Arrays
from rlexp.core.spaces import Spaces
from rlexp.datasets.dataset import Dataset, policy_actions, with_endings

NAMES, NEXT = ("observations", "actions", "rewards", "terminals", "timeouts"), "next_observations"
PIECE_NUMBERS = 2**20


class NpzFile(Dataset):
    """Without `next_observations`, the step at a timeout has no next observation, and is left out."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        if path.suffix.lower() != ".npz":
            raise self.refusal("is not an .npz file. Name one that numpy.savez wrote, or a Minari dataset's folder")
        with self.reading(), zipfile.ZipFile(path) as archive:
            held = [name.removesuffix(".npy") for name in archive.namelist()]
            self._headers = {name: _header(archive, name) for name in (*NAMES, NEXT) if name in held}
        for name in NAMES:
            if name not in held:
                raise self.refusal(f"has no array {name}. It needs {', '.join(NAMES)}, and has {', '.join(held)}")
        lengths = {name: shape[0] if shape else 0 for name, (shape, _) in self._headers.items()}
        if len(set(lengths.values())) > 1:
            raise self.refusal(f"needs a row for each step in every array, but their lengths are {lengths}")
        self.steps = lengths["rewards"]
        self.bytes_to_read = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._headers.values())

    def _read(self, *names: str) -> Arrays:
        with self.reading(), np.load(self.path) as file:
            return {name: file[name] for name in names}

    def spaces(self, masked: bool = False) -> Spaces:
        """Whole numbers are choices. Continuous actions have the bounds -1 and 1, or else the largest action's."""
        (_, *shape), dtype = self._headers["observations"]
        observation = Box(0, 255, shape, np.uint8) if dtype == np.uint8 else Box(-np.inf, np.inf, shape or [1])
        if not np.isfinite(actions := self._read("actions")["actions"]).all() or not actions.size:
            raise self.refusal("has no actions, or NaN or infinity among them")
        if actions.dtype.kind == "f":
            reach = max(1.0, float(abs(actions).max()))
            return Spaces(observation, Box(-reach, reach, actions.shape[1:] or (1,)), masked=masked)
        counts = actions.reshape(len(actions), -1).max(0).astype(int) + 1
        return Spaces(observation, MultiDiscrete(counts) if counts[1:].size else Discrete(counts[0]), masked=masked)

    def check_fit(self, spaces: Spaces) -> None:
        if spaces.columns or spaces.nested or spaces.layout.parts[0].path:
            raise self.refusal(
                "has plain arrays, with no place for the env's Dict, Tuple or masks. Use Minari's format"
            )
        for name, space in (("observations", spaces.observation), ("actions", spaces.action)):
            shape, wanted = self._headers[name][0][1:], space.shape or ()
            if [size for size in shape if size != 1] != [size for size in wanted if size != 1]:
                raise self.refusal(f"has {name} of shape {shape}, but the env's are {space}. Name its env in env.id")
        if spaces.layout.images and self._headers["observations"][1] != np.uint8:
            raise self.refusal("must hold its images as the env gives them: uint8, from 0 to 255")

    def _pieces(self, spaces: Spaces) -> Iterator[Arrays]:
        arrays, size = self._read(*self._headers), max(1, PIECE_NUMBERS // spaces.layout.size)
        for first in range(0, self.steps, size):
            piece = {name: values[first : first + size] for name, values in arrays.items()}
            count = len(piece["rewards"])
            after = np.minimum(np.arange(first, first + count) + 1, self.steps - 1)
            following = piece[NEXT] if NEXT in piece else arrays["observations"][after]
            steps = {
                "observation": spaces.layout.encode_batch(piece["observations"], count),
                "next_observation": spaces.layout.encode_batch(following, count),
                "action": policy_actions(spaces, piece["actions"], count),
                "reward": piece["rewards"].astype(np.float32).reshape(count),
            }
            steps = with_endings(steps, piece["terminals"], piece["timeouts"])
            if NEXT not in piece:
                is_last = np.arange(first, first + count) == self.steps - 1
                steps["valid"] = steps["terminated"] | ~(steps["done"] | is_last)
            yield steps


def _header(archive: zipfile.ZipFile, name: str) -> tuple[tuple[int, ...], np.dtype]:
    """An array's shape and type, without reading it."""
    with archive.open(f"{name}.npy") as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    if dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {dtype}, and not numbers. Join its episodes end to end")
    return shape, dtype
