"""Integers that are data, in the body of a loop or branch: an `i.item()`, or a carried `int`.

Elsewhere such a number is fetched, which a body cannot do. If it only counts, is compared, picks a
slice or meets tensors in arithmetic, then it can be *held* as a tensor of rank 0 instead.
"""

import operator
from collections.abc import Collection
from typing import Any

import torch

from tombac._torch import private

aten = torch.ops.aten
_ARITHMETIC = "add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge"
_OF_NUMBERS = {getattr(operator, name) for name in (*_ARITHMETIC, "and_", "or_")}
_OF_TENSORS = {getattr(aten, name) for name in (*_ARITHMETIC, "div")}
# The rules that take the place of the usual ones.
RULES = {
    aten._local_scalar_dense.default: "hold_number",
    aten.select.int: "select_by_held_number",
    aten._assert_scalar.default: "_assert_async",
}


def is_data(example: Any) -> bool:
    is_number = isinstance(example, torch.SymInt | torch.SymBool | torch.SymFloat)
    return is_number and bool(private.free_unbacked_symbols(example))


def touching(graph: Any) -> set[Any]:
    """The nodes that give or take a number which is data."""
    numbers = {node for node in graph.nodes if is_data(node.meta.get("val"))}
    return numbers.union(*(node.users for node in numbers))


def _can_hold(node: Any) -> bool:
    example = node.meta.get("val")
    if node.op != "call_function":
        return node.op == "output" or isinstance(example, torch.SymInt)
    if node.target is aten._local_scalar_dense.default:
        return isinstance(example, torch.SymInt)
    if getattr(node.target, "overloadpacket", None) in _OF_TENSORS:
        # To these tensors, one of rank 0 promotes as a number does.
        x = getattr(node.args[0], "meta", {}).get("val")
        return isinstance(x, torch.Tensor) and not node.kwargs and (x.ndim > 0 or x.itemsize == 8)
    is_whole = isinstance(example, torch.SymInt | torch.SymBool)
    return node.target in RULES or (node.target in _OF_NUMBERS and is_whole)


def can_hold(nodes: Collection[Any]) -> bool:
    return all(map(_can_hold, nodes))
