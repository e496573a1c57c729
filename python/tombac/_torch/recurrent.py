"""Lets PyTorch trace nn.LSTM, nn.GRU and nn.RNN without fixing the length of their input.

PyTorch finds the shapes of these ops by unrolling them, also where it then keeps them whole. That
takes time for each step, and holds for one length alone.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from tombac._ops.recurrent import CELLS
from tombac._torch import private


def _shapes(mode: Any, op: Any, x: Any, states: Any, *options: Any) -> tuple[Any, ...]:
    """Results with no elements, laid out as PyTorch's are: the steps are the slowest axis."""
    bidirectional, batch_first = options[-2:]
    states = states if isinstance(states, list | tuple) else [states]
    with mode:
        x = x.transpose(0, 1) if batch_first else x
        y = x.new_empty((*x.shape[:2], (1 + bidirectional) * states[0].shape[2]))
        return y.transpose(0, 1) if batch_first else y, *(x.new_empty(s.shape) for s in states)


@contextlib.contextmanager
def keeping_whole() -> Iterator[None]:
    ops = [getattr(torch.ops.aten, cell).input for cell in CELLS]
    if ops[0] in private.shape_functions:  # within another use of this
        yield
        return
    # An op that is listed here is not unrolled, and PyTorch goes on to its rules for fake tensors.
    private.shape_functions.update(dict.fromkeys(ops, _shapes))
    rule = ops.__contains__, _shapes
    private.fake_rules.insert(0, rule)
    try:
        with private.override_composites(dict.fromkeys(ops, private.keep_whole)):
            yield
    finally:
        private.fake_rules.remove(rule)
        for op in ops:
            del private.shape_functions[op]
