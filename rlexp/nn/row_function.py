"""A function of rows, called on NumPy arrays: on the row machine, where that gives what torch does."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlexp.core.arrays import Arrays
from rlexp.nn.compiler import agrees
from rlexp.nn.parameters import Batch
from rlexp.nn.purity import PurityGuard
from rlexp.nn.rows import library
from rlexp.nn.rows.program import Job, Program
from rlexp.nn.rows.trace import UntranslatableError
from rlexp.nn.rows.translation import translate

log = logging.getLogger(__name__)

MOST_ROWS = 4096  # with more, torch's overhead no longer matters
FEW_ROWS = (4, 16)  # a batch is padded to one of these sizes, or else to whole blocks
BRIEF_ROWS = 64  # are done before another thread could use the GIL
MOST_SIZES = 32  # of batch, for which memory is kept


class _Bound(NamedTuple):
    job: Job
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]


class RowFunction:
    def __init__(self, function: Callable[[Batch], Sequence[Tensor]], most_rows: float = MOST_ROWS) -> None:
        """`function` runs on the CPU, and every call must have the same keys."""
        self._most_rows = most_rows
        self._function = function
        self._guard = PurityGuard(function, may_compile=True, subject="Acting")
        self._lock = threading.Lock()
        self._outputs: Sequence[Tensor] | None = None  # of the first call
        self._program: Program | None = None
        self._has_translated = False
        self._bound: dict[int, _Bound | None] = {}

    def is_pure(self, inputs: Arrays) -> bool:
        """Whether it would still do what a trace of it does."""
        if self._outputs is None:
            self._outputs = self._in_torch(inputs)
            if self._guard.wants_a_rehearsal:
                self._in_torch(inputs)
        return self._guard.allows_compiled(inputs)  # type: ignore[arg-type]

    def __call__(self, inputs: Arrays) -> list[np.ndarray] | None:
        """None if the caller must run the function itself."""
        rows = len(next(iter(inputs.values())))
        with self._lock:
            if (not self._has_translated or self._guard.is_users) and not self.is_pure(inputs):
                return None
            if not self._has_translated:
                self._has_translated = True
                self._translate(inputs)
            return self._run(inputs, rows)

    def _run(self, inputs: Arrays, rows: int) -> list[np.ndarray] | None:
        places = next((few for few in FEW_ROWS if rows <= few), math.ceil(rows / library.ROWS) * library.ROWS)
        if places not in self._bound:
            if len(self._bound) >= MOST_SIZES:
                self._bound.clear()
            self._bound[places] = self._bind(inputs, places)
        if not (bound := self._bound[places]):
            return None
        for place, values in zip(bound.inputs, inputs.values(), strict=True):
            place[:rows] = values
        if places <= BRIEF_ROWS:
            bound.job.run_one(0)
        else:
            bound.job.run()
        return [each[:rows].copy() for each in bound.outputs]

    def _in_torch(self, inputs: Arrays) -> Sequence[Tensor]:
        with torch.no_grad():
            return self._guard({key: torch.tensor(values) for key, values in inputs.items()})

    def _translate(self, inputs: Arrays) -> None:
        def positional(*tensors: Tensor) -> Sequence[Tensor]:
            return self._function(dict(zip(inputs, tensors, strict=True)))

        examples = [torch.tensor(values) for values in inputs.values()]
        try:
            with torch.no_grad():
                self._program = translate(positional, examples, [True] * len(examples))
                expected = positional(*examples)
            found = self._run(inputs, len(examples[0])) or []
            pairs = zip(map(torch.from_numpy, found), expected, strict=False)
            if not all(agrees(ours.double(), plain.double()) for ours, plain in pairs if plain.is_floating_point()):
                raise UntranslatableError("its first result differs from torch's by more than rounding")
        except Exception as error:
            self._program = None
            self._bound.clear()
            log.info("Acting runs in torch, since %s.", error)

    def _bind(self, inputs: Arrays, rows: int) -> _Bound | None:
        if not self._program or not 0 < rows <= self._most_rows:
            return None
        with torch.no_grad():
            if not self._program.holds_for(rows):
                return None
        assert self._outputs
        given = [torch.tensor(values[:1]).repeat_interleave(rows, 0) for values in inputs.values()]
        made = [each.new_empty(rows, *each.shape[1:]) for each in self._outputs]
        job = self._program.bind(given, made, rows)
        return _Bound(job, [each.numpy() for each in given], [each.numpy() for each in made])
