"""Lets one definition of a function both build graphs and compute at once.

A function's body only ever adds nodes. `operation` finds the graph among the arguments, or else
wraps the body in a one-op call, so that all its nodes are fused and cached together.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int32, c_void_p
from typing import Any, ParamSpec

import numpy as np

from tombac import _api, _stream
from tombac._api import lib
from tombac._device import Device
from tombac._errors import ArgumentError, check
from tombac._foreign import CPU, is_foreign
from tombac._graph import Builder, Value
from tombac._stored import Storage, Stored
from tombac._tensor import Tensor

P = ParamSpec("P")
_PLAIN = (int, float, bool, str, type(None))


class _Active(threading.local):
    builder: Any = None


_active = _Active()


def emit(function: Any, *arguments: object) -> Tensor:
    """Adds a node to the graph of the running operation."""
    value: Tensor = _active.builder._emit(function, *arguments)
    return value


def ref(x: object) -> int:
    index: int = _active.builder._ref(x)
    return index


def refs(operands: Sequence[object]) -> tuple[int, Any]:
    """A count and an array of tb_value."""
    return len(operands), (c_int32 * len(operands))(*map(ref, operands))


def constant(values: object) -> Tensor:
    value: Tensor = _active.builder._constant(values)
    return value


def active_builder() -> Builder | None:
    builder: Builder | None = _active.builder
    return builder


@contextmanager
def building(builder: Builder) -> Iterator[None]:
    """Sends every operation of this thread to one graph, whatever its arguments."""
    outer, _active.builder = _active.builder, builder
    try:
        yield
    finally:
        _active.builder = outer


class _Call(Builder):
    def __init__(self, device: Device) -> None:
        self.device = device
        self.stream = _stream.resolve(device)
        self.used: dict[int, tuple[Tensor, int]] = {}  # the tensors must live until the end
        super().__init__(lib.tb_call_begin(_stream.handle_of(self.stream)))

    def _adopt(self, tensor: Any) -> int:
        if id(tensor) not in self.used:
            # As in PyTorch, a number held on the CPU goes with tensors on any device.
            near = tensor.device is self.device or tensor.device is not CPU or tensor.shape
            operand = tensor if near else tensor.copy_to(self.device)
            index = self._emit(lib.tb_use, operand.read_on(self.stream))._index
            self.used[id(tensor)] = operand, index
        return self.used[id(tensor)][1]


class _Operands:
    """Turns the arrays among some arguments into tensors, and notes where they all are."""

    def __init__(self) -> None:
        self.builder: Builder | None = None
        self.device = CPU
        self.stored: list[Stored] = []
        self.from_numpy: set[int] = set()

    def take(self, x: Any) -> Any:
        if type(x) in _PLAIN:
            return x
        if type(x) in (list, tuple):
            return type(x)(map(self.take, x))
        if isinstance(x, Value):
            self.builder = x._builder
            return x
        if not isinstance(x, Stored):
            if not (isinstance(x, np.ndarray) or is_foreign(x)):
                return x
            is_numpy, x = isinstance(x, np.ndarray), Stored.borrow(x)
            if is_numpy:
                self.from_numpy.add(id(x))
        self.stored.append(x)
        if self.device is CPU:
            self.device = x.device
        return x

    def move(self, x: Any) -> Any:
        """NumPy's arrays follow the other operands to their device."""
        if type(x) in (list, tuple):
            return type(x)(map(self.move, x))
        return x.copy_to(self.device) if id(x) in self.from_numpy else x


def _compute(body: Callable[[], Tensor], operands: _Operands, out: Any, is_view: bool) -> Tensor:
    call = _active.builder = _Call(operands.device)
    index, result = 0, c_void_p()
    try:
        value = call._ref(body())
        if out is not None:
            result.value = out.write_on(call.stream)
        index = value
    finally:
        # A call must be ended also when its body raised.
        _active.builder = None
        status = lib.tb_call_end(call._handle, index, byref(result))
        _stream.release(call.stream)
    check(status)
    if isinstance(out, Stored):
        out.written_on(call.stream)
        return out
    if is_view:
        storage = operands.stored[0]._storage
        storage.writer = call.stream
    else:
        storage = Storage(call.device, call.stream)
    return Stored(result.value or 0, storage)


def _wrap(function: Callable[P, Tensor], is_view: bool) -> Callable[P, Tensor]:
    body: Callable[..., Tensor] = function

    @functools.wraps(function)
    def apply(*arguments: Any, out: Any = None, **keywords: Any) -> Tensor:
        if _active.builder is not None:
            return body(*arguments, **keywords)
        operands = _Operands()
        arguments = tuple(map(operands.take, arguments))
        keywords = {name: operands.take(x) for name, x in keywords.items()}
        out = operands.take(out)
        if operands.builder is not None:
            if out is not None:
                raise ArgumentError("out= cannot be used while building a graph")
            with building(operands.builder):
                return body(*arguments, **keywords)
        if not operands.stored:
            raise TypeError(f"{function.__name__} needs a tensor among its arguments")
        if out is not None and not isinstance(out, Stored):
            raise TypeError(f"out= must be a tensor, not {type(out).__name__}")
        if operands.from_numpy and operands.device is not CPU:
            arguments = operands.move(arguments)
            keywords = {name: operands.move(x) for name, x in keywords.items()}
        return _compute(lambda: body(*arguments, **keywords), operands, out, is_view)

    return apply


def operation(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """The wrapper serves `out`; a body names it only for the signature's sake."""
    return _wrap(function, is_view=False)


def named(function: Callable[P, Tensor], name: str) -> Callable[P, Tensor]:
    """An operation from a factory."""
    function.__name__ = function.__qualname__ = name
    return operation(function)


def view(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """An operation whose result may share the storage of its first tensor."""
    return _wrap(function, is_view=True)


def call_stats() -> dict[str, int]:
    """The "hits", "misses", "entries" and "capacity" of the cache of one-op calls."""
    stats = _api.CallStats()
    check(lib.tb_call_get_stats(byref(stats)))
    return _api.counters(stats)
