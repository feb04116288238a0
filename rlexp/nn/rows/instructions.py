"""Instructions on single numbers, and the rules that keep a batch's rows apart.

Each number of a tensor is stood for by an *address*: the instruction that computes it, which of that instruction's
results it is, and a tag that says which row it belongs to. The tag is 0 for a number that is the same for all rows.
An address without its tag is a *key*. A program computes each key once, for every row.

A sum over rows is put off until the program's end. That is right only while linear operations follow it. Before any
other, as in batch norm, it becomes a *total*: all rows wait for it, and it is then the same for all of them.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlexp.nn.rows.trace import UntranslatableError

TAG, ZERO = 255, 0  # the first number of the first instruction is the constant 0
WIDEST = 2**14  # results of one instruction
SUMS = ("row_sum", "join", "outer")
# The operands in which an operation is linear, if the others are the same for all rows.
LINEAR_IN: dict[str, tuple[int, ...]] = {"sub": (0, 1), "where": (1, 2)}
LINEAR_IN |= dict.fromkeys(("div", "tanh_backward", "threshold_backward", "elu_backward"), (0,))


@dataclass
class Instruction:
    """Beside the machine's operations there are `buffer`, for numbers in memory, and the deferred `SUMS`."""

    op: str
    n: int
    operands: list[np.ndarray] = field(default_factory=list)
    fields: dict[str, int] = field(default_factory=dict)

    @property
    def slot_operands(self) -> str:
        """The other operands are places in a buffer or in the sums."""
        return {"splat": "", "accumulate": "a"}.get(self.op, "abc")

    def inputs(self) -> set[int]:
        """The numbers of the instructions whose results it reads."""
        operands = self.operands[: len(self.slot_operands)]
        return {number for operand in operands for number in np.unique(source(operand)).tolist()}


Order = list[tuple[int | None, Instruction]]
"""Instructions as they run, each with its number, or None if it has no results in slots."""


def source(addresses: Any) -> Any:
    return addresses >> 40


def element(addresses: Any) -> Any:
    return addresses >> 8 & (2**32 - 1)


def are_neighbours(keys: np.ndarray) -> bool:
    """Whether these are successive results of one instruction."""
    return bool((np.diff(keys) == 1 << 8).all())


def _distinct(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct columns in order, and which of them each column is. `np.unique` is slow at this."""
    order = np.lexsort(columns[::-1])
    is_new = np.append(True, (np.diff(columns[:, order]) != 0).any(0))
    which = np.empty_like(order)
    which[order] = is_new.cumsum() - 1
    return columns[:, order[is_new]], which


class Builder:
    def __init__(self, rows: int, allows_totals: bool) -> None:
        """`rows` is the size of the batch that was recorded. Buffer 0 holds the constants.

        A function that is run on padded batches must not have totals, which would count the padding.
        """
        self.rows = rows
        self._allows_totals = allows_totals
        self.instructions = [Instruction("buffer", 0, fields={"buffer": 0})]
        self.constants: dict[bytes, int] = {np.float32(0).tobytes(): 0}
        self._known: dict[Any, int] = {}

    def emit(self, op: str, n: int, *operands: np.ndarray, **fields: int) -> np.ndarray:
        """The keys of an instruction's results. One that is asked for twice is computed once."""
        if n > WIDEST and op not in ("buffer", *SUMS):
            raise UntranslatableError(f"it has more than {WIDEST} numbers for a row")
        identity = (op, n, *(x.tobytes() for x in operands), *fields.items())
        if identity not in self._known:
            self._known[identity] = len(self.instructions)
            self.instructions.append(Instruction(op, n, list(operands), fields))
        return self._known[identity] << 40 | np.arange(n) << 8

    def constant(self, values: Any) -> np.ndarray:
        if np.asarray(values).dtype.kind == "i" and np.abs(values).max(initial=0) > 2**24:
            raise UntranslatableError("it has an integer beyond 2**24")
        with np.errstate(over="ignore"):
            numbers = np.asarray(values, np.float32)
        places = [self.constants.setdefault(x.tobytes(), len(self.constants)) for x in numbers.flat]
        return np.array(np.array(places, np.int64) << 8).reshape(numbers.shape)

    def constant_values(self, addresses: np.ndarray) -> np.ndarray | None:
        """The numbers at these addresses, if they are all constants."""
        return None if source(addresses).any() else np.frombuffer(b"".join(self.constants), np.float32)[addresses >> 8]

    def for_each_row(self, keys: np.ndarray) -> np.ndarray:
        """Keys [...] -> addresses [rows, ...]."""
        return np.add.outer(np.arange(1, self.rows + 1), keys)

    def one_row(self, addresses: np.ndarray) -> np.ndarray | None:
        """The reverse of `for_each_row`. None if the first axis does not run over the rows."""
        if not addresses.ndim or len(addresses) != self.rows:
            return None
        keys = addresses[0] & ~TAG
        is_regular = np.where(addresses[0] & TAG, self.for_each_row(keys), keys) == addresses
        return np.asarray(keys) if is_regular.all() else None

    def is_from(self, addresses: np.ndarray, *ops: str) -> np.ndarray:
        return np.array([each.op in ops for each in self.instructions])[source(addresses)]

    def in_slots(self, keys: np.ndarray) -> np.ndarray:
        """The same numbers, with those that lie in a buffer brought into slots."""
        keys = np.array(keys)
        for number in np.unique(source(keys[self.is_from(keys, "buffer")])).tolist():
            its = source(keys) == number
            places, which = np.unique(element(keys[its]), return_inverse=True)
            keys[its] = self.emit("splat", len(places), places, **self.instructions[number].fields)[which]
        return keys

    def side_by_side(self, keys: np.ndarray) -> np.ndarray:
        """The same numbers [n] in neighbouring slots, as matrix products need them."""
        keys = self.in_slots(self._with_totals(keys))
        return keys if are_neighbours(keys) else self.emit("copy", len(keys), keys)

    def each(self, op: str, *operands: np.ndarray) -> np.ndarray:
        """An operation on each number, with broadcasting."""
        stacked = np.stack(np.broadcast_arrays(*operands))
        if not stacked.size:
            return stacked[0]
        if op == "add" and (is_zero := stacked == ZERO).any(0).all():  # as in the gradient of a slice
            return np.where(is_zero[0], stacked[1], stacked[0])
        if self.is_from(stacked, *SUMS).any():
            return self._after_a_sum(op, stacked)
        return self._grouped(op, stacked)

    def _grouped(self, op: str, stacked: np.ndarray) -> np.ndarray:
        """One result from each column of `stacked` [operands, ...], whose numbers must belong to one row."""
        tags = (stacked & TAG).max(0)
        if ((stacked & TAG != tags) & (stacked & TAG != 0)).any():
            raise UntranslatableError("it combines different rows")
        keys, which = _distinct((stacked & ~TAG).reshape(len(stacked), -1))
        if op in SUMS:
            results = self.emit(op, keys.shape[1], *keys)
        elif op == "sum":
            results = self.emit(op, keys.shape[1], self.in_slots(keys.T.ravel()), k=len(keys))
        else:
            results = self.emit(op, keys.shape[1], *map(self.in_slots, keys))
        return np.asarray(results[which].reshape(tags.shape) | tags)

    def _after_a_sum(self, op: str, stacked: np.ndarray) -> np.ndarray:
        is_sum = self.is_from(stacked, *SUMS)
        linear = (0, 1) if op == "add" else (int(is_sum[1].any()),) if op == "mul" else LINEAR_IN.get(op, ())
        for i, operand in enumerate(stacked):
            is_fine = (is_sum[i] | (operand == ZERO)) if i in linear else (~is_sum[i] & (operand & TAG == 0))
            if not is_fine.all():
                return self.each(op, *map(self._with_totals, stacked))
        if op == "add":
            return self._grouped("join", stacked)
        terms = [self._terms(operand) if i in linear else operand for i, operand in enumerate(stacked)]
        return self._sum_later(self.each(op, *terms))

    def _with_totals(self, addresses: np.ndarray) -> np.ndarray:
        """The same numbers, with each deferred sum taken now."""
        if not (is_sum := self.is_from(addresses, *SUMS)).any():
            return addresses
        if not self._allows_totals:
            raise UntranslatableError("it goes on from a sum over rows, such as the batch's mean")
        sums, which = np.unique(addresses[is_sum], return_inverse=True)
        addresses = np.array(addresses)
        addresses[is_sum] = self.emit("total", len(sums), self.in_slots(self._terms(sums)))[which]
        return addresses

    def _sum_later(self, keys: np.ndarray) -> np.ndarray:
        return np.where(keys == ZERO, ZERO, self._grouped("row_sum", keys[None]))

    def _terms(self, sums: np.ndarray) -> np.ndarray:
        """What each row adds to these sums."""
        terms = np.zeros_like(sums)
        for number in np.unique(source(sums[sums != ZERO])).tolist():
            instruction = self.instructions[number]
            its = source(sums) == number
            parts = [operand[element(sums[its])] for operand in instruction.operands if instruction.op != "outer"]
            if not parts:
                raise UntranslatableError("it goes on from the gradient of a layer's weights")
            terms[its] = parts[0] if instruction.op == "row_sum" else self.each("add", *map(self._terms, parts))
        return terms

    def sum(self, x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        if self.is_from(x, *SUMS).any():
            if not (self.is_from(x, *SUMS) | (x == ZERO)).all():
                return self.sum(self._with_totals(x), axes)
            return self._sum_later(self.sum(self._terms(x), axes))
        for axis in axes:
            by_row = np.moveaxis(x, axis, 0)
            if (keys := self.one_row(by_row)) is not None and (by_row & TAG).any():
                if ((by_row[0] & TAG == 0) & (keys != ZERO)).any():
                    raise UntranslatableError("it counts the rows")
                return self._sum_later(self.sum(keys, tuple(each - (each > axis) for each in axes if each != axis)))
        terms = np.moveaxis(x, axes, range(len(axes)))
        terms = terms.reshape(-1, *terms.shape[len(axes) :])
        return np.asarray(terms[0]) if len(terms) == 1 else self._grouped("sum", terms)

    def product(self, left: np.ndarray, right: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
        """A matrix product: a layer, the gradient of a layer's weights, or else a small one number by number."""
        if (weights := self._in_memory(right)) and (keys := self.one_row(left)) is not None and (left & TAG).any():
            start = self._in_memory(bias[None]) if bias is not None and bias.shape == right.shape[1:] else None
            if start and start["stride_n"] != 1 and right.shape[1] > 1:
                start = None
            where = {"bias_buffer": start["buffer"], "bias_offset": start["offset"]} if start else {"bias_offset": -1}
            keys = self.emit("linear", right.shape[1], self.side_by_side(keys), k=len(right), **weights, **where)
            result = self.for_each_row(keys)
            bias = None if start else bias
        elif (pair := self._outer_operands(left.T, right)) is not None:
            result = self.emit("outer", len(left) * right.shape[1], *pair).reshape(len(left), -1)
        elif left.size * right.shape[1] <= 1024 * self.rows:
            result = self.sum(self.each("mul", left[:, :, None], right[None]), (1,))
        else:
            raise UntranslatableError("it has a large matrix product that is not of each row with plain weights")
        return result if bias is None else self.each("add", result, bias)

    def _outer_operands(self, x: np.ndarray, gradient: np.ndarray) -> list[np.ndarray] | None:
        """For both [rows, ...]. One of them must belong to the rows throughout, or the sum would count the rows."""
        first, second = self.one_row(x), self.one_row(gradient)
        has_rows = any((each & TAG).any() and ((each & TAG != 0) | (each == ZERO)).all() for each in (x, gradient))
        if first is None or second is None or not has_rows:
            return None
        return [self.side_by_side(first), self.side_by_side(second)]

    def _in_memory(self, matrix: np.ndarray) -> dict[str, int] | None:
        """Where a matrix lies, if it is a strided view of one buffer. Constants have no lasting place."""
        instruction = self.instructions[source(int(matrix[0, 0]))]
        if instruction.op != "buffer" or not instruction.fields["buffer"] or (strides := strides_of(matrix)) is None:
            return None
        place = {"offset": element(int(matrix[0, 0])), "stride_k": strides[0] >> 8, "stride_n": strides[1] >> 8}
        return instruction.fields | place if (source(matrix) == source(matrix[0, 0])).all() else None


def strides_of(matrix: np.ndarray) -> tuple[int, int] | None:
    """The step along each axis, if all its steps are alike."""
    height, width = matrix.shape
    down, across = int(matrix[min(1, height - 1), 0] - matrix[0, 0]), int(matrix[0, min(1, width - 1)] - matrix[0, 0])
    is_regular = np.array_equal(
        matrix, matrix[0, 0] + np.add.outer(down * np.arange(height), across * np.arange(width))
    )
    return (down, across) if is_regular else None
