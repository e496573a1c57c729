"""Graphs and their symbolic values."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

import tombac
from tombac._api import lib, pack
from tombac._dtypes import DTYPES, DType, code_of
from tombac._errors import ArgumentError, Owner, check
from tombac._foreign import Array
from tombac._sizes import Size
from tombac._tensor import Tensor


class Builder:
    """Adds nodes to a tb_graph that something else owns."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._borrowed: list[object] = []  # must outlive the graph and its models

    def _emit(self, function: Any, *arguments: object) -> Value:
        index = function(self._handle, *arguments)
        if not index:
            check(lib.tb_graph_status(self._handle))
        return Value(self, index)

    def label(self, label: str) -> None:
        """Names the nodes added from now on, for errors and profiles."""
        lib.tb_graph_label(self._handle, label.encode())

    def output(self, name: str, value: Tensor) -> None:
        lib.tb_output(self._handle, name.encode(), self._ref(value))
        check(lib.tb_graph_status(self._handle))

    def hold(self, values: Sequence[Value]) -> None:
        """Says that these will be read later, so that a fetch before then keeps them."""

    def release(self, values: Sequence[Value]) -> None:
        """Ends one hold of each."""

    def _constant(self, values: object, borrow: bool = False) -> Value:
        array = np.asarray(tombac.asarray(values).numpy(), order="C")
        if borrow:
            self._borrowed.append(array)
        return self._add_constant(lib.tb_constant_borrow if borrow else lib.tb_constant, array)

    def _add_constant(self, function: Any, array: Array) -> Value:
        shape = array.ndim, pack(array.shape)
        return self._emit(function, code_of(array.dtype), *shape, array.ctypes.data)

    def _fetch(self, value: Value) -> Array:
        address = lib.tb_value_fetch(self._handle, value._index)
        check(lib.tb_graph_status(self._handle))
        array = np.empty(value.shape, value.dtype)
        ctypes.memmove(array.ctypes.data, address, array.nbytes)
        return array

    def _adopt(self, tensor: Tensor) -> int:
        """The value for a tensor that has elements."""
        return self._constant(tensor)._index

    def _ref(self, x: object) -> int:
        """The tb_value for an operand; None is TB_NO_VALUE."""
        if isinstance(x, Value):
            if x._builder is not self:
                raise ArgumentError("the operands belong to different graphs")
            return x._index
        if isinstance(x, Tensor):
            return self._adopt(x)
        if x is None:
            return 0
        if isinstance(x, np.generic):
            x = x.item()
        if isinstance(x, Size):
            function = {bool: lib.tb_bool, int: lib.tb_int}.get(type(x.example), lib.tb_float)
            return self._emit(function, x)._index
        if isinstance(x, bool):
            return self._emit(lib.tb_bool, x)._index
        if isinstance(x, int):
            pack([x])
            return self._emit(lib.tb_int, x)._index
        if isinstance(x, float):
            return self._emit(lib.tb_float, x)._index
        raise TypeError(f"expected a tensor or a number, not {type(x).__name__}")


class Graph(Owner, Builder):
    """A computation to compile: declare inputs, apply tombac's functions, and name the outputs.

    One thread builds a graph at a time. After an error the graph is spoilt.
    """

    _free = lib.tb_graph_free

    def __init__(self) -> None:
        super().__init__(lib.tb_graph_create())

    def input(self, name: str, shape: Sequence[int], dtype: object = "float32") -> Tensor:
        return self._emit(lib.tb_input, name.encode(), code_of(dtype), len(shape), pack(shape))

    def constant(self, values: object) -> Tensor:
        """A copy of an array. An array passed to a function becomes a constant by itself."""
        return self._constant(values)

    def tied_output(self, name: str, value: Tensor, input: Tensor, initial: object = None) -> None:
        """An output that is the next value of `input`, which each run then updates in place.

        A state holds that input. It starts as `initial`, which broadcasts, or else as zeros.
        """
        elements = None if initial is None else np.full(input.shape, initial, input.dtype)
        address = None if elements is None else elements.ctypes.data
        lib.tb_tied_output(self._handle, name.encode(), self._ref(value), self._ref(input), address)
        check(lib.tb_graph_status(self._handle))


class Value(Tensor):
    _is_symbolic = True

    def __init__(self, builder: Builder, index: int) -> None:
        self._builder = builder
        self._index = index

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        graph = self._builder._handle
        rank = lib.tb_value_rank(graph, self._index)
        return tuple(lib.tb_value_shape(graph, self._index)[:rank]) if rank > 0 else ()

    @property
    def ndim(self) -> int:
        return int(lib.tb_value_rank(self._builder._handle, self._index))

    @property
    def dtype(self) -> DType:
        return DTYPES[lib.tb_value_dtype(self._builder._handle, self._index)]

    def _expect_fixed(self, axes: Collection[int]) -> None:
        """Says that these axes have one size for all inputs, which only a recorder cares about."""

    def numpy(self) -> Array:
        return self._builder._fetch(self)

    def clone(self) -> Tensor:
        return self

    contiguous = clone

    def __repr__(self) -> str:
        return f"Tensor(symbolic, shape={self.shape}, dtype={self.dtype})"
