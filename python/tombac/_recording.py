"""Records the calls that build a graph, so that C can build it for other shapes and save it.

src/graph/recording/recording.h describes recordings. Each call is played by C as it is recorded, so
a replay does just what the first run did.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import struct
from collections.abc import Collection, Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from tombac import _api
from tombac._api import lib
from tombac._dtypes import DType, code_of
from tombac._errors import ArgumentError, OutOfMemoryError, Owner, check
from tombac._foreign import Array
from tombac._graph import Builder, Value
from tombac._sizes import Size, Text, value_of
from tombac._tensor import Tensor

_INTEGER, _REAL, _RESULT = range(3)
_MOST_PATHS = 64

_create_path = lib.declare("bridge_recorder_create", c_void_p, c_void_p)
_play = lib.declare(
    "bridge_recorder_play", c_int, c_void_p, c_char_p, c_size_t, c_void_p, c_size_t, c_void_p
)
_is_counted = lib.declare("bridge_recorder_is_counted", c_bool, c_void_p, c_int)
_read = lib.declare("bridge_recorder_read", c_int64, c_void_p, c_int)
_fixed_size = lib.declare("bridge_fixed_size", c_int64, c_void_p, c_int, c_int)
_create = lib.declare("bridge_recording_create", c_void_p)
_add = lib.declare("bridge_recording_add", c_int, c_void_p, c_void_p)
_replay = lib.declare("bridge_recording_replay", c_int, c_void_p, c_void_p, c_void_p)
compile_source = lib.declare(
    "bridge_compile_source", c_int, c_void_p, c_bool, c_bool, c_void_p, c_void_p, c_void_p
)


def _allocated(handle: int | None) -> int:
    if not handle:
        raise OutOfMemoryError("out of host memory")
    return handle


class _Path(Owner):
    _free = lib.declare("bridge_recorder_free", None, c_void_p)

    def __init__(self, graph: int) -> None:
        self._handle = _allocated(_create_path(graph))


def _numbers_of(argument: Any) -> Sequence[Any]:
    """What ctypes would pass to the builder, as a list."""
    if isinstance(argument, int | float | Size):
        return (argument,)
    if isinstance(argument, Text):
        return argument.numbers
    if isinstance(argument, bytes):
        return memoryview(argument).cast("q")
    if isinstance(argument, tuple | ctypes.Array):
        return tuple(argument)
    if not hasattr(argument, "_obj"):  # which is what byref gives
        return (argument.item(),)
    desc, numbers = argument._obj, []
    for name, _ in desc._fields_[1:]:
        own = [*_numbers_of(getattr(desc, name))]
        given = _numbers_of(vars(desc).get("sizes", {}).get(name, ()))
        numbers += [*given, *own[len(given) :]]
    return numbers


class Recorder(Builder):
    """Its values' shapes are made of Sizes. `refusal` is the error for sizes that miss a guard."""

    def __init__(self, handle: int, refusal: str) -> None:
        super().__init__(handle)
        self._path, self._count, self._refusal = _Path(handle), 0, Text(refusal)
        self.has_branched = False
        self.is_pinned = False  # the path serves only some sizes' exact values
        self.has_holds = False

    def _words_of(self, number: Any) -> tuple[int, int]:
        if isinstance(number, float):
            return _REAL, struct.unpack("q", struct.pack("d", number))[0]
        if not isinstance(number, Size):
            return _INTEGER, operator.index(number)
        return _RESULT, self.place_of(number)

    def place_of(self, number: Size) -> int:
        """Plays the instructions that compute it, if that has not been done yet."""
        if number.recorder is not self:
            raise ArgumentError("a size belongs to another graph")
        # Without recursion, since a sum of sizes may have thousands of terms.
        waiting = [number]
        while not number.place:
            last = waiting[-1]
            if needed := [x for x in last.operands if isinstance(x, Size) and not x.place]:
                waiting += needed
            elif not waiting.pop().place:
                last.place = self.play(last.name, *last.operands)[0]
        return number.place

    def read(self, number: Size) -> Any:
        """Fetches a counted size."""
        value = _read(self._path._handle, self.place_of(number))
        check(lib.tb_graph_status(self._handle))
        return type(number.example)(value)

    def play(self, name: str, *arguments: Any, data: Any = b"", size: int = 0) -> tuple[int, int]:
        """Gives the place of the instruction's result, and any value that it made."""
        words: list[int] = []
        for argument in arguments:
            numbers = () if argument is None else _numbers_of(argument)
            words.append(-1 if argument is None else len(numbers))
            for number in numbers:
                words += self._words_of(number)
            if isinstance(argument, Text):
                data, size = argument.template, len(argument.template)
        value = _play(self._path._handle, name.encode(), len(words), _api.pack(words), size, data)
        if value < 0:
            check(lib.tb_graph_status(self._handle))
        self._count += 1
        return self._count, value

    def guard(self, number: Any) -> Any:
        """The example of an integer or a bool. A replay goes on here only if it gets the same."""
        value = value_of(number)
        if isinstance(number, Size):
            self.play("guard", number, value, self._refusal)
        return value

    def hold(self, values: Sequence[Value]) -> None:
        self.has_holds = True
        if values:
            self.play("hold", tuple(x._index for x in values))

    def release(self, values: Sequence[Value]) -> None:
        if values:
            self.play("release", tuple(x._index for x in values))

    def _emit(self, function: Any, *arguments: object) -> Value:
        return _Recorded(self, *self.play(function.__name__.removeprefix("tb_"), *arguments))

    def _add_constant(self, function: Any, array: Array) -> Value:
        name = function.__name__.removeprefix("tb_")
        arguments = code_of(array.dtype), array.ndim, array.shape
        played = self.play(name, *arguments, data=array.ctypes.data, size=array.nbytes)
        value = _Recorded(self, *played)
        vars(value)["shape"] = array.shape
        return value

    def take_input(self, index: int, shape: Sequence[object]) -> Value:
        """The graph's input of this number. `shape` is that of its port."""
        value = _Recorded(self, *self.play("input", index))
        sizes = enumerate(shape)
        vars(value)["shape"] = tuple(n if isinstance(n, int) else value.size(i) for i, n in sizes)
        return value

    def label(self, label: str) -> None:
        self.play("graph_label", Text(label))

    def output(self, name: str, value: Tensor) -> None:
        self.play("output", Text(name), self._ref(value))


class _Recorded(Value):
    """Its `_index` is the place of its instruction."""

    _builder: Recorder
    _fixed_axes: Collection[int] = ()

    def __init__(self, recorder: Recorder, place: int, value: int) -> None:
        super().__init__(recorder, place)
        self._example = Value(recorder, value)

    def _expect_fixed(self, axes: Collection[int]) -> None:
        known = enumerate(vars(self).get("shape", ()))
        if "shape" not in vars(self) or any(isinstance(n, Size) and i in axes for i, n in known):
            vars(self).pop("shape", None)
            self._fixed_axes = axes

    def size(self, axis: int) -> Any:
        example = _fixed_size(self._builder._handle, self._example._index, axis)
        size = Size(self._builder, abs(example), "size", (self._index, axis), False)
        size.is_counted = example < 0
        return size

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        """A size that is expected to be fixed is a plain number, behind a guard."""
        sizes = enumerate(map(self.size, range(self.ndim)))
        return tuple(self._builder.guard(n) if i in self._fixed_axes else n for i, n in sizes)

    @property
    def ndim(self) -> int:
        return self._example.ndim

    @property
    def dtype(self) -> DType:
        return self._example.dtype

    def numpy(self) -> Array:
        self._builder.is_pinned = True
        return self._example.numpy()

    def item(self) -> Any:
        number = Size(self._builder, 1, "item", (self._index,), True)
        # At once, since a run expects the values to be fetched in the same order.
        number.is_counted = _is_counted(self._builder._path._handle, self._builder.place_of(number))
        if not number.is_counted:
            number.example = self._example.item()
        return number


class Recording(Owner):
    """Paths for one model. It must outlive the model."""

    _free = lib.declare("bridge_recording_free", None, c_void_p)

    def __init__(self, example: Sequence[Sequence[int]] = ()) -> None:
        self._handle = _allocated(_create())
        self.example = example  # the input shapes that it was first made for
        self._borrowed: list[object] = []
        self.paths = 0
        self.is_complete = True  # it holds every graph that was built
        self.has_branches = False
        # Plain values would fetch other things than a replay does, so Python always records.
        self.reads_data = False

    @property
    def serves_all(self) -> bool:
        """Whether any shapes that the model takes can be expected to find their path."""
        return self.paths > 0 and self.is_complete and not self.has_branches

    def add(self, recorder: Recorder) -> None:
        check(_add(self._handle, recorder._path._handle))
        self._borrowed += recorder._borrowed
        self.paths += 1
        self.has_branches |= recorder.has_branched

    def offer(self, recorder: Recorder) -> None:
        """Adds a path that serves many sizes. After any other, the model is saved as variants."""
        self.reads_data |= recorder.has_holds
        if not self.is_complete or recorder.is_pinned or self.paths == _MOST_PATHS:
            self.is_complete = False
            check(_add(self._handle, None))
        else:
            self.add(recorder)

    def replay(self, builder: Builder, count: int) -> list[Value] | None:
        """Builds on a graph that holds the inputs, and gives its outputs; None if no path fits."""
        outputs = (ctypes.c_int32 * count)()
        check(_replay(self._handle, builder._handle, outputs))
        return [Value(builder, index) for index in outputs] if all(outputs) else None
