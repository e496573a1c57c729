"""Types and argument handling that the functions share."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from tombac import _api
from tombac._errors import ArgumentError
from tombac._sizes import Size, Text, value_of
from tombac._tensor import Tensor

Operand: TypeAlias = Tensor | bool | int | float
Out: TypeAlias = Tensor | None
Ints: TypeAlias = int | Sequence[int]

LAYOUTS = _api.names("TB_", "channels_first channels_last image")


def require(
    condition: Any, message: str, *numbers: Any, error: type[Exception] = ArgumentError
) -> None:
    """Checks sizes, also in each replay of a recording. A "%s" stands for each of the numbers."""
    if not value_of(condition):
        raise error(Text(message, *map(value_of, numbers)).decode())
    if isinstance(condition, Size):
        condition.recorder.play("require", condition, Text(message, *numbers))


def shape_text(rank: int) -> str:
    """The place of a shape in the message of `require`."""
    return str(("%s",) * rank).replace("'", "")


def _integer(number: Any) -> Any:
    return number if isinstance(number, Size) else operator.index(number)


def as_list(numbers: Ints) -> list[int]:
    return list(numbers) if isinstance(numbers, Sequence) else [_integer(numbers)]


def axis_of(dim: int, rank: int) -> int:
    """`dim` counted from the front. As in PyTorch, rank 0 takes 0 and -1."""
    count = max(rank, 1)
    if not -count <= dim < count:
        raise ArgumentError(f"axis {dim} is out of range for a tensor of rank {rank}")
    return dim % count
