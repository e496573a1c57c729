"""Recurrent layers."""

import math
from contextlib import AbstractContextManager
from ctypes import byref
from typing import Any

from tombac import _api
from tombac._api import lib
from tombac._call import emit, operation, ref
from tombac._errors import ArgumentError
from tombac._graph import Value
from tombac._ops.movement import cat
from tombac._ops.views import narrow, reshape
from tombac._tensor import Tensor

# Each with its first activation, named as PyTorch's functions are.
CELLS = {
    "lstm": (_api.TB_LSTM, _api.TB_CELL_USUAL),
    "gru": (_api.TB_GRU, _api.TB_CELL_USUAL),
    "rnn_tanh": (_api.TB_RNN, _api.TB_CELL_TANH),
    "rnn_relu": (_api.TB_RNN, _api.TB_CELL_RELU),
}


def _results(cell: str, reverse: bool, *operands: Tensor, **optional: Tensor | None) -> Any:
    kind, activation = CELLS[cell]
    fields = {name: ref(x) for name, x in optional.items()}
    desc = _api.RecurrentDesc(cell=kind, reverse=reverse, activations=(activation, 0, 0), **fields)
    wanted = [_api.TB_ALL_HIDDEN, _api.TB_LAST_HIDDEN] + [_api.TB_LAST_CELL] * (cell == "lstm")
    return tuple(emit(lib.tb_recurrent, i, *map(ref, operands), byref(desc)) for i in wanted)


def _joined(*arguments: Any, **keywords: Any) -> Tensor:
    """A one-op call has one result, so this is a vector of them all."""
    return cat([reshape(x, [-1]) for x in _results(*arguments, **keywords)])


def recurrent(
    cell: str,
    input: Tensor,
    weights: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    recurrent_bias: Tensor | None = None,
    *,
    first_hidden: Tensor | None = None,
    first_cell: Tensor | None = None,
    lengths: Tensor | None = None,
    projection: Tensor | None = None,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    """One layer of "lstm", "gru", "rnn_tanh" or "rnn_relu" over [steps, batch, features].

    The weights and biases are PyTorch's, stacked for one direction or for two. It gives the hidden
    state of every step, the last hidden state, and for an LSTM the last cell state.
    """
    if cell not in CELLS:
        raise ArgumentError(f"recurrent: the cell is {cell!r}, not one of {list(CELLS)}")
    operands = input, weights, recurrence
    optional = {
        "bias": bias,
        "recurrent_bias": recurrent_bias,
        "first_hidden": first_hidden,
        "first_cell": first_cell,
        "lengths": lengths,
        "projection": projection,
    }
    if any(isinstance(x, Value) for x in (*operands, *optional.values())):
        return tuple(operation(_results)(cell, reverse, *operands, **optional))
    joined = operation(_joined)(cell, reverse, *operands, **optional)
    (steps, batch, _), (directions, gate_units, width) = input.shape, recurrence.shape
    shapes = [(steps, batch, directions * width), (directions, batch, width)]
    results, start = [], 0
    for shape in shapes + [(directions, batch, gate_units // 4)] * (cell == "lstm"):
        results.append(reshape(narrow(joined, 0, start, math.prod(shape)), shape))
        start += math.prod(shape)
    return tuple(results)


def open_lengths() -> AbstractContextManager[None]:
    """Within this, PyTorch traces nn.LSTM, nn.GRU and nn.RNN whole, for any length."""
    from tombac._torch.recurrent import keeping_whole

    return keeping_whole()
