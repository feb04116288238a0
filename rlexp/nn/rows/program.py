"""A translated function, and running it on tensors."""

import ctypes
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rlexp.core.errors import RunError
from rlexp.nn.rows import library
from rlexp.nn.rows.assembly import Code

PRODUCTS_FOR_A_THREAD = 2**23  # with fewer multiplications than this, a thread costs more than it saves


class Program:
    """It holds the machine's working memory, so one thread at a time may run it."""

    def __init__(
        self,
        code: Code,
        inputs: Sequence[Tensor],
        by_row: Sequence[bool],
        found: Sequence[Tensor],
        is_current: Callable[[], bool],
    ) -> None:
        self.code, self._by_row, self._found = code, by_row, found
        self.is_current = is_current
        """Records the function again, and says whether it still does what was translated."""
        self._forms = [(x.shape[is_rows:], x.dtype) for x, is_rows in zip(inputs, by_row, strict=True)]
        self._constants = torch.from_numpy(code.constants)
        self._threads = min(torch.get_num_threads(), library.MOST_THREADS)
        self._slots = torch.zeros(self._threads, code.slot_count, library.ROWS)
        self._sums = torch.zeros(self._threads, 16 * math.ceil(code.sums_size / 16))
        self.sums = self._sums[0, : code.sums_size]
        """The sums over the rows, which each run overwrites."""

    def fits(self, inputs: Sequence[Tensor], rows: int, repeats: int | None = None) -> bool:
        """Whether the inputs are like those that were translated. With `repeats`, each may have such an axis first."""
        for x, is_rows, (shape, dtype) in zip(inputs, self._by_row, self._forms, strict=True):
            wanted = (rows, *shape) if is_rows else shape
            if x.dtype != dtype or not x.is_cpu or (x.shape != wanted and x.shape != (repeats, *wanted)):
                return False
        return True

    def bind(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], rows: int, repeats: int | None = None) -> "Job":
        """Get ready to run on these tensors. One with an axis of `repeats` first has a slice for each repeat."""
        if not self.fits(inputs, rows, repeats):
            raise ValueError(f"A program for {self._forms} cannot take {[(x.shape, x.dtype) for x in inputs]}.")
        sizes = [
            math.prod(shape) * (rows if is_rows else 1)
            for is_rows, (shape, _) in zip(self._by_row, self._forms, strict=True)
        ]
        given = [x.contiguous() for x in inputs]
        buffers = [_buffer(self._constants, len(self._constants), None)]
        buffers += [_buffer(x, size, repeats) for x, size in zip(given, sizes, strict=True)]
        buffers += [_buffer(x, len(x), None) for x in self._found]
        buffers += [_buffer(x, rows * size, repeats) for x, size in zip(outputs, self.code.output_sizes, strict=True)]
        code, table = self.code, np.array(buffers, np.int64)
        call = library.Call(
            *(x.ctypes.data for x in (code.instructions, code.table, table)),
            slots=self._slots.data_ptr(),
            sums=self._sums.data_ptr(),
            length=len(code.instructions),
            rows=rows,
            threads=max(1, min(self._threads, rows // 16, rows * code.products // PRODUCTS_FOR_A_THREAD)),
            slot_count=code.slot_count,
            sums_size=code.sums_size,
            sums_stride=self._sums.shape[1],
        )
        return Job(call, repeats or 1, [self, table, *given, *outputs])


def _buffer(x: Tensor, size: int, repeats: int | None) -> tuple[int, int, int]:
    if not x.is_contiguous() or x.numel() not in (size, size * (repeats or 1)):
        raise ValueError(f"The row machine needs {size} contiguous numbers for each repeat, not {list(x.shape)}.")
    # A tensor of another type is one that the program never reads.
    return x.data_ptr(), size * x.element_size() if x.numel() > size else 0, library.TYPES.get(x.dtype, 0)


class Job:
    """A call of the machine, with everything that it points to."""

    def __init__(self, call: library.Call, repeats: int, held: Sequence[object]) -> None:
        machine = library.installed()
        assert machine
        self.call, self._repeats, self._held = call, repeats, held
        self._address, self._machine = ctypes.addressof(call), machine
        self.instruction_set = machine.instruction_set

    def run(self, optimizer: library.Optimizer | None = None) -> None:
        """Run every repeat, each followed by a step of the `optimizer`. Other threads of Python run meanwhile."""
        self.call.adam = ctypes.addressof(optimizer) if optimizer else None
        if status := self._machine.run(self._address, 0, self._repeats):
            raise _failure(status)

    def run_one(self, repeat: int) -> None:
        if not 0 <= repeat < self._repeats:
            raise IndexError(repeat)
        if status := self._machine.run_briefly(self._address, repeat, 1):
            raise _failure(status)


def _failure(status: int) -> RunError:
    return RunError(f"The row machine failed, since {library.ERRORS[status]}. Say compile=false to do without it.")
