"""Numbers that stand for sizes while a graph is recorded for all shapes.

A Size computes like the number that it is in the example at hand, and remembers how. It is no int,
so no code can use that number without telling the recorder: a branch on it becomes a guard, and
anything else that needs a plain number pins it. The functions here take plain numbers too.

A size that depends on data, such as the length of `x[mask]`, is *counted*. It stays on the device,
so its example shows only its type, and a branch on it has to wait for the number.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tombac._recording import Recorder


def _can_record(x: object) -> bool:
    return isinstance(x, Size | float) or isinstance(x, int) and -(2**63) <= x < 2**63


def example_of(x: Any) -> Any:
    """The number at hand, for a use that leaves no trace in the graph."""
    return x.example if isinstance(x, Size) else x


def value_of(x: Any) -> Any:
    """The same, but fetched if it is counted. An instruction that fetches it must be next."""
    return x.recorder.read(x) if isinstance(x, Size) and x.is_counted else example_of(x)


def _compute(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    sizes = [x for x in operands if isinstance(x, Size)]
    if not sizes:
        return function(*operands)
    has_floats = any(isinstance(example_of(x), float) for x in operands)
    fits = all(map(_can_record, operands))
    if not fits and not has_floats and name in ("<", "<=", ">", ">="):
        return function(*map(example_of, operands))  # any size is on one side of such a number
    if not fits or has_floats and name in ("//", "%"):
        return function(*(x.pin() if isinstance(x, Size) else x for x in operands))
    size = Size(sizes[0].recorder, None, name, operands, any(x.is_data for x in sizes))
    if any(x.is_counted for x in sizes):
        if not has_floats and name not in ("/", "**", "sqrt"):
            size.example = type(function(*map(example_of, operands)))(1)
            size.is_counted = True
            return size
        size.recorder.place_of(size)  # which fetches the operands
    size.example = function(*map(value_of, operands))
    return size


def _operators(name: str, function: Callable[[Any, Any], Any]) -> Any:
    """An operator and its reflection."""

    def apply(a: Any, b: Any) -> Any:
        numbers = isinstance(a, Size | int | float) and isinstance(b, Size | int | float)
        return _compute(name, function, a, b) if numbers else NotImplemented

    return apply, lambda a, b: apply(b, a)


class Size:
    def __init__(
        self, recorder: Recorder, example: Any, name: str, operands: tuple[Any, ...], is_data: bool
    ) -> None:
        self.recorder, self.example = recorder, example
        self.name, self.operands = name, operands  # of its instruction
        self.is_data = is_data  # it follows from an input's elements
        self.is_counted = False
        self.place = 0  # of that instruction, once something has needed it

    def pin(self) -> Any:
        """The plain number. What is recorded from here on serves only the sizes that give it."""
        self.recorder.is_pinned = True
        if self.is_counted:
            return self.recorder.guard(self)
        self.recorder.guard(self == self.example)
        return self.example

    def __bool__(self) -> bool:
        self.recorder.is_pinned |= self.is_data
        self.recorder.has_branched = True
        return bool(self.recorder.guard(self != 0))

    def __index__(self) -> int:
        return operator.index(self.pin())

    def __int__(self) -> int:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pin(), dtype)

    def __repr__(self) -> str:
        return "?" if self.is_counted else repr(self.example)

    __add__, __radd__ = _operators("+", operator.add)
    __sub__, __rsub__ = _operators("-", operator.sub)
    __mul__, __rmul__ = _operators("*", operator.mul)
    __truediv__, __rtruediv__ = _operators("/", operator.truediv)
    __floordiv__, __rfloordiv__ = _operators("//", operator.floordiv)
    __mod__, __rmod__ = _operators("%", operator.mod)
    __pow__, __rpow__ = _operators("**", operator.pow)
    __and__, __rand__ = _operators("&", operator.and_)
    __or__, __ror__ = _operators("|", operator.or_)
    __lt__, __gt__ = _operators("<", operator.lt)
    __le__, __ge__ = _operators("<=", operator.le)
    __eq__ = _operators("==", operator.eq)[0]

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal == 0

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return larger(self, -self)

    def __floor__(self) -> Any:
        return _compute("floor", math.floor, self)

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __trunc__(self) -> Any:
        return pick(self < 0, math.ceil(self), math.floor(self))

    def __round__(self, digits: int | None = None) -> Any:
        return _compute("round", round, self) if digits is None else round(self.pin(), digits)

    @property
    def real(self) -> Size:
        return self

    imag = 0


def pick(condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, with no branch."""
    if not isinstance(condition, Size):
        return a if condition else b
    return _compute("if", lambda holds, x, y: x if holds else y, condition, a, b)


def larger(*numbers: Any) -> Any:
    first, *rest = numbers
    other = larger(*rest) if rest else first
    return pick(first < other, other, first)


def smaller(*numbers: Any) -> Any:
    first, *rest = numbers
    other = smaller(*rest) if rest else first
    return pick(other < first, other, first)


def root(number: Any) -> Any:
    return _compute("sqrt", math.sqrt, number)


def expect(condition: Any) -> bool:
    """A branch that hardly any size takes, so that one path still counts as serving all."""
    return bool(condition.recorder.guard(condition) if isinstance(condition, Size) else condition)


class Text(bytes):
    """A message with a number in the place of each "%s"."""

    template: bytes
    numbers: tuple[Any, ...]

    def __new__(cls, template: str, *numbers: Any) -> Text:
        first, *rest = template.split("%s", len(numbers))
        filled = "".join(f"{number}{part}" for number, part in zip(numbers, rest, strict=True))
        text = super().__new__(cls, (first + filled).encode())
        text.template, text.numbers = template.encode(), numbers
        return text
