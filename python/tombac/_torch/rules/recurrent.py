"""nn.LSTM, nn.GRU and nn.RNN, each of whose layers is one op."""

import functools
from collections.abc import Sequence
from typing import Any

import tombac
from tombac import Tensor
from tombac._errors import UnsupportedError
from tombac._ops.recurrent import CELLS
from tombac._torch.rules.table import RULES


def _layers(
    cell: str,
    x: Tensor,
    states: Any,
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """Each layer and direction has two weights in `parameters`, its biases and its projection."""
    if train and dropout and layers > 1:
        raise UnsupportedError("dropout is for training")
    directions = 1 + bidirectional
    each = len(parameters) // (layers * directions)
    names = ["weights", "recurrence", *["bias", "recurrent_bias"] * has_biases, "projection"][:each]
    firsts = [
        *zip(["first_hidden", "first_cell"], states if cell == "lstm" else [states], strict=False)
    ]
    x = x.transpose(0, 1) if batch_first else x
    lasts = []
    for first in range(0, layers * directions, directions):
        own = parameters[first * each : (first + directions) * each]
        operands: dict[str, Any] = {
            name: tombac.stack(own[i::each]) for i, name in enumerate(names)
        }
        operands |= {name: tombac.narrow(state, 0, first, directions) for name, state in firsts}
        x, *last = tombac.recurrent(cell, x, **operands)
        lasts.append(last)
    return x.transpose(0, 1) if batch_first else x, *map(tombac.cat, zip(*lasts, strict=True))


for _cell in CELLS:
    RULES[f"{_cell}.input"] = functools.partial(_layers, _cell)
