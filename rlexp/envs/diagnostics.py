"""Warnings about envs that would train without an error, but badly."""

import logging
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlexp.core.observations import Layout, Part
from rlexp.core.spaces import Spaces

log = logging.getLogger(__name__)

HUGE_REACH = 999
WINDOW, PAUSE = 32, 10_000  # observations that are looked at in a row, and that are then passed over


def space_warnings(spaces: Spaces, encoder: str | None) -> list[str]:
    found = [
        f"The observation[{key!r}] is text, which is left out. To use it, encode it in a wrapper."
        for key in spaces.texts
    ]
    if not spaces.discrete and (reach := spaces.scaling()[1].max()) >= HUGE_REACH:
        found.append(
            f"The actions' bounds are so wide that the policy's first actions are about {reach:g} from the middle. "
            'If the bounds only mean "no limit", say env.action_scale=1 to act on the unit scale.'
        )
    for part in spaces.layout.parts if not encoder else ():
        shape = part.space.shape or ()
        # A small table is more often a stack of vectors than a board.
        if not part.axes and part.as_grid() and (len(shape) > 2 or min(shape) >= 5):
            found.append(
                f"{_name(part)} is a grid of {'x'.join(map(str, shape))} {part.space.dtype}, which is flattened: only "
                "uint8 images of at least 8x8 are convolved unasked. For a convolution, say algorithm.encoder=cnn."
            )
    return found


def _name(part: Part) -> str:
    return "The observation" + "".join(f"[{key!r}]" for key in part.path)


class PrecisionCheck:
    """Warns of a number whose changes are too small for float32 beside its size, such as a Unix time."""

    def __init__(self, layout: Layout) -> None:
        self._parts = [part for part in layout.parts if isinstance(part.space, Box) and not part.axes]
        self._window: list[list[np.ndarray]] = []
        self._skip = 0.0

    def look(self, observation: Any, row: int | None = None) -> None:
        """Take one valid observation as the env gave it, or that `row` of a batch."""
        self._skip -= 1
        if self._skip > 0:
            return
        values = [np.array(part.pick(observation), np.float64) for part in self._parts]
        self._window.append([each.ravel() if row is None else each[row].ravel() for each in values])
        if len(self._window) in (WINDOW // 4, WINDOW) and any(map(self._is_lost, range(len(self._parts)))):
            self._skip = np.inf
        elif len(self._window) == WINDOW:
            self._window, self._skip = [], PAUSE

    def _is_lost(self, index: int) -> bool:
        exact = np.array([values[index] for values in self._window])
        with np.errstate(all="ignore"):
            error, spread, size = abs(exact - exact.astype(np.float32)).max(0), exact.std(0), abs(exact).max(0)
        # Numbers near 1 often carry a simulator's rounding noise, which is no signal.
        for i in np.flatnonzero((size >= 100) & (spread > 1e-13 * size) & (error > 0.05 * spread))[:1]:
            log.warning(
                f"{_name(self._parts[index])} has {exact[0, i]:.12g} as its number {i}, which varies by about "
                f"{spread[i]:.2g}. Networks use float32, which loses that. Subtract an offset in the env.",
                extra={"once": "precision"},
            )
            return True
        return False
