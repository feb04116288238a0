"""Letting a layer apply the ReLU that follows it, or a ReLU's gradient, while its results are still in registers."""

from collections import Counter

import numpy as np

from rlexp.nn.rows.instructions import Instruction, Order, are_neighbours, element, source
from rlexp.nn.rows.library import ENDINGS


def fuse_layers(order: Order) -> Order:
    """A fused layer takes the place and the number of its ending."""
    by_number = dict(order)
    readers = Counter(number for _, each in order for number in each.inputs())
    fused: dict[int | None, Instruction] = {}
    for number, ending in order:
        if ending.op not in ENDINGS:
            continue
        results, *gate, threshold = ending.operands
        layer = by_number[layer_number := int(source(results[0]))]
        takes_whole_layer = layer.op == "linear" and layer.n == ending.n
        is_only_use = readers[layer_number] == 1 and all(source(each[0]) != layer_number for each in gate)
        is_plain_relu = all(map(are_neighbours, (results, *gate))) and _is_zero(threshold, by_number)
        if takes_whole_layer and is_only_use and is_plain_relu:
            fields = layer.fields | {"ending": ENDINGS[ending.op]}
            fused[number] = Instruction("linear", layer.n, [*layer.operands, *gate], fields)
    order = [(number, fused.get(number, each)) for number, each in order]
    read = set().union(*(each.inputs() for _, each in order))
    return [(number, each) for number, each in order if number is None or number in read]


def _is_zero(keys: np.ndarray, by_number: dict[int | None, Instruction]) -> bool:
    """Whether all are the constant 0, which is the first number of the first buffer."""
    made_by = by_number[int(source(keys[0]))]
    is_one_constant = made_by.op == "splat" and not made_by.fields["buffer"] and (keys == keys[0]).all()
    return bool(is_one_constant and made_by.operands[0][element(keys[0])] == 0)
