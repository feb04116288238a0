"""From a function to a program: record it, and give each of its tensors addresses."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlexp.nn.rows.assembly import Code, assemble
from rlexp.nn.rows.instructions import Builder
from rlexp.nn.rows.library import TYPES
from rlexp.nn.rows.operations import FILLED, FORMULAS, FULL, MOVES, RANGES
from rlexp.nn.rows.program import Program
from rlexp.nn.rows.sharing import shared
from rlexp.nn.rows.trace import ImpureError, Operation, Recording, UntranslatableError, View, record
from rlexp.nn.rows.values import Values

Function = Callable[..., Sequence[Tensor]]
EXACT = (torch.float32, torch.int64, torch.int32, torch.bool)  # the types whose arithmetic floats can stand in for


def translate(function: Function, inputs: Sequence[Tensor], by_row: Sequence[bool], has_sums: bool = False) -> Program:
    """`function(*inputs)` gives tensors [B, ...], after one vector of sums over the rows if it `has_sums`.

    It is recorded on 3 rows, and on 5 rows of other numbers. If both give one program, then that depends on neither
    the size of the batch nor its values.
    """
    examples = [_examples(inputs, by_row, 3, 1.0), _examples(inputs, by_row, 5, 0.75)]
    recordings = [record(function, each) for each in examples]
    for operation in recordings[0].operations:
        if operation.name not in (*FORMULAS, *MOVES, *FULL, *FILLED, *RANGES, "_to_copy", "copy"):
            raise UntranslatableError(f"it uses the operation {operation.name}")
    first, second = (
        shared(recording, (by_row, rows, has_sums), _Translator(recording, each, by_row, rows, has_sums).run)
        for recording, each, rows in zip(recordings, examples, (3, 5), strict=True)
    )
    if not first.equals(second):
        if record(function, _examples(inputs, by_row, 3, 0.75)) != recordings[0]:
            raise ImpureError("it takes numbers out of its tensors, or does something else at each call")
        raise UntranslatableError("it depends on the size of the batch")
    found = [memory.found for memory in recordings[0].memories if memory.found is not None]

    @functools.cache
    def holds_for(rows: int) -> bool:
        """A slice such as `x[:128]` looks like all rows in a small batch."""
        return rows <= 5 or _in_line(
            *recordings, record(function, _examples(examples[0], by_row, rows, 1.0)), rows=rows
        )

    return Program(first, inputs, by_row, found, holds_for)


def _in_line(*three: Any, rows: int) -> bool:
    """Whether three recordings are alike, but for sizes that grow in step with the rows."""
    at_3, at_5, at_rows = three
    if dataclasses.is_dataclass(at_3) and all(type(each) is type(at_3) for each in three):
        names = [field.name for field in dataclasses.fields(at_3) if field.compare]
        return all(_in_line(*(getattr(each, name) for each in three), rows=rows) for name in names)
    if all(isinstance(each, dict) for each in three):
        return _in_line(*(list(each.items()) for each in three), rows=rows)
    if all(isinstance(each, list | tuple) for each in three):
        return len(at_3) == len(at_5) == len(at_rows) and all(
            _in_line(*each, rows=rows) for each in zip(*three, strict=True)
        )
    if all(type(each) is int for each in three):
        return bool(2 * (at_rows - at_3) == (at_5 - at_3) * (rows - 3))
    return bool(at_3 == at_rows or (isinstance(at_3, bytes) and len(at_3) != len(at_5)))


def _examples(inputs: Sequence[Tensor], by_row: Sequence[bool], rows: int, factor: float) -> list[Tensor]:
    picked = [x[torch.arange(rows) % len(x)] if is_rows else x for x, is_rows in zip(inputs, by_row, strict=True)]
    changed = [x * factor + (1 - factor) / 8 if x.is_floating_point() else x for x in picked]
    return [x.detach().clone(memory_format=torch.contiguous_format) for x in changed]


class _Translator:
    def __init__(
        self, recording: Recording, inputs: Sequence[Tensor], by_row: Sequence[bool], rows: int, has_sums: bool
    ) -> None:
        """The buffers are the constants, the inputs, the tensors that the function found, and the outputs."""
        self._recording = recording
        self._has_sums = has_sums
        self._builder = (builder := Builder(rows, allows_totals=has_sums))
        self._buffers = 1
        self._memories: list[np.ndarray] = []
        for number, memory in enumerate(recording.memories):
            if memory.constant is not None:
                values = np.frombuffer(memory.constant, torch.empty(0, dtype=memory.dtype).numpy().dtype)
                addresses = builder.constant(values)
            elif number >= len(inputs) and memory.found is None:
                addresses = np.zeros(memory.size, np.int64)
            else:
                if number < len(inputs) and by_row[number]:
                    addresses = builder.for_each_row(builder.emit("load", memory.size // rows, buffer=self._buffers))
                else:
                    addresses = builder.emit("buffer", memory.size, buffer=self._buffers)
                self._buffers += 1
            self._memories.append(addresses.reshape(-1))

    def run(self) -> Code:
        for operation in self._recording.operations:
            name = operation.name
            try:
                self._apply(name, operation)
            except UntranslatableError as error:
                raise UntranslatableError(f"{error}, in the operation {name}") from None
            except (TypeError, ValueError, IndexError, AttributeError) as error:
                raise UntranslatableError(f"it uses the operation {name} in the form {operation.target}") from error
        outputs = [self._read(view).addresses for view in self._recording.outputs]
        sums = outputs.pop(0) if self._has_sums else np.zeros(0, np.int64)
        return assemble(self._builder, sums, outputs, self._buffers)

    def _addresses(self, view: View) -> np.ndarray:
        memory = self._memories[view.memory][view.offset :]
        return np.lib.stride_tricks.as_strided(memory, view.shape, [8 * step for step in view.stride])

    def _read(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._read(each) for each in value]
        if not isinstance(value, View):
            return value
        if value.dtype not in TYPES and self._recording.memories[value.memory].constant is None:
            raise UntranslatableError(f"it reads {value.dtype}")
        return Values(self._builder, self._addresses(value).copy())

    def _apply(self, name: str, operation: Operation) -> None:
        wanted = [view for view in operation.results if view is not None]
        for view in wanted:
            if view.dtype not in EXACT or (name.startswith("bitwise") and view.dtype != torch.bool):
                raise UntranslatableError(f"it gives {view.dtype}")
        indices = operation.args[1] if name in ("index", "index_put", "_index_put_impl") else []
        if any(each and each.dtype in (torch.bool, torch.uint8) for each in indices):
            raise UntranslatableError("it picks rows with a mask, where `torch.where` would do")
        results = self._results(name, operation)
        for view, values in zip(operation.results, _listed(results), strict=False):
            if view is not None:
                place = self._addresses(view)
                given = values.truth().addresses if name == "add" and view.dtype == torch.bool else values.addresses
                place[...] = given.reshape(place.shape) if given.size == place.size else given

    def _results(self, name: str, operation: Operation) -> Any:
        args = self._read(operation.args)
        kwargs = {key: self._read(x) for key, x in operation.kwargs.items()}
        zero = Values(self._builder, 0)
        dtype = next(view.dtype for view in operation.results if view is not None)
        if name in FILLED:
            return zero.lift(FILLED[name])
        if name in FULL:
            value = args[FULL[name]]
            return zero.lift(value if isinstance(value, Values) else torch.tensor(value).to(dtype).numpy())
        if name in RANGES:
            return zero.lift(operation.target(*args, **kwargs).numpy())
        if name in MOVES:
            return zero.like(operation.target(*map(_as_tensors, args), **kwargs).numpy())
        if name in ("_to_copy", "copy"):
            x = args[name == "copy"]
            before = operation.args[name == "copy"].dtype
            if dtype == torch.bool and before != torch.bool:
                return x.truth()
            return FORMULAS["trunc"](x) if before.is_floating_point and not dtype.is_floating_point else x
        if args and not isinstance(args[0], Values) and name != "pow":  # a number first, as in 2 / x
            args[0] = zero.lift(args[0])
        return FORMULAS[name](*args, **kwargs)


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_tensors(each) for each in value]
    return torch.from_numpy(value.addresses) if isinstance(value, Values) else value
