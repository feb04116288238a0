"""Laying instructions out for the machine: drop those that nothing needs, and give the rest slots."""

from dataclasses import dataclass

import numpy as np

from rlexp.nn.rows.fusion import fuse_layers
from rlexp.nn.rows.instructions import SUMS, ZERO, Builder, Instruction, Order, element, source, strides_of
from rlexp.nn.rows.library import FIELDS, OPERATIONS
from rlexp.nn.rows.trace import UntranslatableError

NOT_IN_PLACE = ("load", "splat", "linear", "sum")


@dataclass
class Code:
    instructions: np.ndarray  # [length, FIELDS]
    table: np.ndarray
    constants: np.ndarray
    slot_count: int
    sums_size: int
    output_sizes: list[int]
    products: int
    """Multiplications in matrix products, for each row."""
    has_totals: bool
    """Whether its rows wait for each other. Then each block of them needs slots of its own."""

    def equals(self, other: "Code") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in pairs)


def assemble(builder: Builder, sums: np.ndarray, outputs: list[np.ndarray], first_output_buffer: int) -> Code:
    ends = _adding_up(builder, sums, np.arange(len(sums)))
    for i, addresses in enumerate(outputs):
        if (keys := builder.one_row(addresses)) is None or builder.is_from(keys, *SUMS).any():
            raise UntranslatableError("a row's result depends on other rows")
        ends.append(
            Instruction("store", keys.size, [builder.in_slots(keys.ravel())], {"buffer": first_output_buffer + i})
        )
    order = fuse_layers(_needed(builder.instructions, ends))
    firsts, slot_count = _allocate(order, len(builder.instructions))
    rows = []
    table = [np.zeros(1, np.int64)]
    constants = {0: 0}
    for number, instruction in order:
        fields = {"op": OPERATIONS.index(instruction.op), "n": instruction.n, **instruction.fields}
        fields["out"] = 0 if number is None else firsts[number]
        for name, operand in zip("abc", instruction.operands, strict=False):
            fields[name] = sum(map(len, table))
            if name in instruction.slot_operands:
                operand = firsts[source(operand)] + element(operand)
            elif instruction.op == "splat" and not fields["buffer"]:  # keep only the constants that are used
                operand = np.array([constants.setdefault(each, len(constants)) for each in operand.tolist()])
            table.append(operand)
        rows.append([fields.get(name, 0) for name in FIELDS])
    values = np.frombuffer(b"".join(builder.constants), np.float32)[list(constants)]
    products = sum(each.n * each.fields["k"] for _, each in order if each.op in ("linear", "outer"))
    sizes = [addresses[0].size for addresses in outputs]
    table_array = np.concatenate(table).astype(np.int32)
    has_totals = any(each.op == "total" for _, each in order)
    return Code(np.array(rows, np.int64), table_array, values, slot_count, len(sums), sizes, products, has_totals)


def _adding_up(builder: Builder, sums: np.ndarray, places: np.ndarray) -> list[Instruction]:
    """Instructions that add these deferred sums into those places of the result."""
    ends: list[Instruction] = []
    for number in np.unique(source(sums[sums != ZERO])).tolist():
        instruction = builder.instructions[number]
        its = (source(sums) == number) & (sums != ZERO)
        which = element(sums[its])
        if instruction.op == "join":
            ends += [end for part in instruction.operands for end in _adding_up(builder, part[which], places[its])]
        elif instruction.op == "row_sum":
            terms = builder.in_slots(instruction.operands[0][which])
            ends.append(Instruction("accumulate", len(which), [terms, places[its]]))
        elif instruction.op == "outer":
            ends.append(_outer(instruction, which, places[its]))
        else:
            raise UntranslatableError("its gradient is not a sum over the rows")
    return ends


def _outer(instruction: Instruction, which: np.ndarray, places: np.ndarray) -> Instruction:
    x, gradient = instruction.operands
    if np.array_equal(np.sort(which), np.arange(instruction.n)):
        matrix = places[which.argsort()].reshape(len(x), len(gradient))
        forms = [(matrix, x, gradient), (matrix.T, gradient, x)]
        for grid, left, right in sorted(forms, key=lambda form: -len(form[2])):  # the longer one goes along the lanes
            if (strides := strides_of(grid)) and (strides[1] == 1 or len(right) == 1):
                fields = {"k": len(left), "offset": int(grid[0, 0]), "stride_k": strides[0]}
                return Instruction("outer", len(right), [left, right], fields)
    raise UntranslatableError("a layer's weights are put together from several parameters")


def _needed(instructions: list[Instruction], ends: list[Instruction]) -> Order:
    """The instructions to run, with their numbers. Each of `ends` comes as early as it can, which frees slots."""
    needed = set().union(*(end.inputs() for end in ends))
    for number in reversed(range(len(instructions))):
        if number in needed:
            needed |= instructions[number].inputs()
    order: list[tuple[float, int | None, Instruction]] = [(number, number, instructions[number]) for number in needed]
    order += [(max(end.inputs()) + 0.5, None, end) for end in ends if end.n]
    return [(number, each) for _, number, each in sorted(order, key=lambda entry: entry[0])]


def _allocate(order: Order, count: int) -> tuple[np.ndarray, int]:
    """The first slot of each instruction's results, and how many slots there are. They are reused, to stay cached."""
    last_use = {number: time for time, (_, instruction) in enumerate(order) for number in instruction.inputs()}
    firsts = np.zeros(count, np.int64)
    slot_count = 0
    held: dict[int, int] = {}  # the size of each result that is still needed
    for time, (number, instruction) in enumerate(order):
        ending = [each for each in held if last_use[each] == time]
        if number is not None:
            replaced = [each for each in ending if _can_overwrite(instruction, each, held[each])]
            first = int(firsts[replaced[0]]) if replaced else 0
            for other in [] if replaced else sorted(held, key=lambda each: firsts[each]):
                if first + instruction.n <= firsts[other]:
                    break
                first = firsts[other] + held[other]
            firsts[number] = first
            held[number] = instruction.n
            slot_count = max(slot_count, int(first) + instruction.n)
        for each in ending:
            del held[each]
    return firsts, slot_count


def _can_overwrite(instruction: Instruction, number: int, size: int) -> bool:
    """Whether each result is computed from the slot that it would take, and from no other of that input's."""
    if instruction.op in NOT_IN_PLACE or size != instruction.n:
        return False
    return all(((source(each) != number) | (element(each) == np.arange(size))).all() for each in instruction.operands)
