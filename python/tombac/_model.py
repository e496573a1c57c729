"""Compiled models."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard

import numpy as np

import tombac
from tombac import _api, _pickling
from tombac._api import lib, text
from tombac._create import asarray
from tombac._device import Device, chosen_by_auto
from tombac._device import device as open_device
from tombac._dtypes import DTYPES
from tombac._errors import ArgumentError, check, choose, create
from tombac._graph import Graph
from tombac._runner import LEFT_OUT, Runner
from tombac._runner import Port as Port
from tombac._state import State

_PRECISIONS = _api.names("TB_PRECISION_", "fp32 tf32 fp16 bf16") | {None: _api.TB_PRECISION_DEFAULT}
_DESCRIPTIONS = _api.names("TB_DESCRIBE_", "graph plan source")


@dataclass(frozen=True)
class KernelTime:
    """A kernel's median time, with the least arithmetic and traffic that its work needs."""

    kernel: str
    nodes: str
    start: float
    seconds: float
    flops: float
    bytes: float
    calls: int  # in one run, as in a loop; the figures above count them all


def _read_ports(model: int, count: int, function: Any) -> tuple[Port, ...]:
    ports = []
    for index in range(count):
        port = _api.Port()
        check(function(model, index, byref(port)))
        shape = tuple(
            size if (size := port.shape[axis]) >= 0 else text(port.dim_names[axis]) or None
            for axis in range(port.rank)
        )
        ports.append(
            Port(text(port.name), DTYPES.get(port.dtype), shape if port.rank >= 0 else None)
        )
    return tuple(ports)


def _native_range(dimension: str, sizes: range | int | str) -> _api.Range:
    if isinstance(sizes, str):
        return _api.Range(dimension.encode(), formula=sizes.encode())
    if not isinstance(sizes, range):
        sizes = range(sizes, sizes + 1)
    return _api.Range(dimension.encode(), *_api.dims([sizes.start, sizes.stop - 1, sizes.step]))


class Model(Runner):
    """What `tombac.compile` returns. Any number of threads may run it at once."""

    _free = lib.tb_model_free

    def __init__(
        self, handle: int, device: Device, options: _api.Options, borrowed: object = None
    ) -> None:
        self._handle = handle
        self._options = options
        self._borrowed = borrowed
        self.device = device
        required = lib.tb_model_input_count(handle)
        count = required + lib.tb_model_optional_input_count(handle)
        self._all_inputs = _read_ports(handle, count, lib.tb_model_input)
        self.inputs, self.optional_inputs = self._all_inputs[:required], self._all_inputs[required:]
        self.outputs = _read_ports(handle, lib.tb_model_output_count(handle), lib.tb_model_output)
        tied = ((i, lib.tb_model_tied_input(handle, i)) for i in range(len(self.outputs)))
        self._ties = {output: input for output, input in tied if input >= 0}

    def _recipe(self) -> Callable[..., Model]:
        """A function that can be pickled, and makes the model again when given `device=`."""
        settings = {name: getattr(self._options, name) for name in ("threads", "tune", "timeout")}
        if self._options.seed:
            settings["seed"] = self._options.seed[0]
        # Unpickling runs the pickle's code anyway, so its kernels need no further trust.
        return partial(compile, _pickling.content_of(self.save), trust_saved_code=True, **settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.restore, (self._recipe(), self.device.id)

    def state(self, feeds: Mapping[str, str] | None = None, *, capacity: int = 0) -> State:
        """A new state, which is called like the model but supplies the inputs that it holds.

        Those are the tied inputs, each past that has an output named present, and the inputs to
        which `feeds` maps the names of outputs. An open dimension of theirs takes its size from
        another input that has one of its name, and else starts at `capacity`.
        """
        outputs, inputs = (
            (ctypes.c_char_p * len(names))(*(name.encode() for name in names))
            for names in (list(feeds or ()), list((feeds or {}).values()))
        )
        desc = _api.StateDesc(
            pair_count=len(outputs), outputs=outputs, inputs=inputs, capacity=capacity
        )
        return State(create(lib.tb_state_create, self._handle, byref(desc)), self)

    def prepare(self, /, *shapes: Sequence[int], **named: Sequence[int]) -> None:
        """Compiles ahead of time for inputs of these shapes."""
        ports = [
            _api.Port(rank=-1)
            if shape is LEFT_OUT
            else _api.Port(rank=len(shape), shape=_api.dims(shape))
            for shape in self._bind(shapes, named)
        ]
        self._check(
            lib.tb_model_prepare(self._handle, len(ports), (_api.Port * len(ports))(*ports))
        )

    def prepare_ranges(
        self, ranges: Mapping[str, range | int | str] | None = None, /, **named: range | int | str
    ) -> None:
        """Compiles ahead of time for every set of shapes within these sizes of open dimensions.

        A key is a dimension's name, or an input's name and an axis, as in "image.2". Its value is
        a range, one size, or a formula of other dimensions, such as "past + length".
        """
        given = [_native_range(*item) for item in {**(ranges or {}), **named}.items()]
        array = (_api.Range * len(given))(*given)
        self._check(lib.tb_model_prepare_ranges(self._handle, len(given), array))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file with the graph, the weights and the kernels compiled so far."""
        self._check(lib.tb_model_save(self._handle, os.fsencode(path)))

    def trim(self) -> None:
        """Releases scratch memory, and all plans but the latest and the prepared ones."""
        check(lib.tb_model_trim(self._handle))

    def stats(self) -> dict[str, int]:
        """The counts of "kernels", "plans", "plan_bytes", "weight_bytes" and "scratch_bytes"."""
        stats = _api.ModelStats()
        check(lib.tb_model_get_stats(self._handle, byref(stats)))
        return _api.counters(stats)

    def describe(self, what: str = "plan") -> str:
        """The last plan's "graph", "plan" or generated "source", as text for people."""
        address = create(lib.tb_model_describe, self._handle, choose("what", what, _DESCRIPTIONS))
        description = text(ctypes.string_at(address))
        lib.tb_text_free(ctypes.c_char_p(address))
        return description

    def profile(
        self, inputs: Sequence[Any] | Mapping[str, Any], *, repeats: int = 20
    ) -> list[KernelTime]:
        """Times each kernel over `repeats` runs."""
        values = self._listed(inputs)
        tensors: list[Any] = [None if x is LEFT_OUT else asarray(x) for x in values]
        handles = (ctypes.c_void_p * len(tensors))(
            *(None if x is None else x.read_on(None) for x in tensors)
        )
        rows = []

        def report(user: object, pointer: Any) -> None:
            row = pointer.contents
            names = text(row.kernel), text(row.nodes)
            rows.append(KernelTime(*names, row.start, row.seconds, row.flops, row.bytes, row.calls))

        callback = _api.ModelProfileReport(report)
        self._check(
            lib.tb_model_profile(self._handle, len(tensors), handles, repeats, callback, None)
        )
        return rows


def make_options(
    device: Device | None, precision: str | None, threads: int | None, tune: bool
) -> _api.Options:
    return _api.Options(
        device=device._handle if device else None,
        precision=choose("precision", precision, _PRECISIONS),
        threads=threads or 0,
        tune=tune,
    )


def seed_pointer(seed: int | None) -> Any:
    if seed is None:
        return None
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 2**64):
        raise ArgumentError(f"the seed is {seed!r}, but must be an integer from 0 to 2**64 - 1")
    return ctypes.pointer(ctypes.c_uint64(seed))


def _is_content(source: object) -> TypeGuard[bytes | bytearray | memoryview]:
    """Bytes may also spell a path, but no path holds a zero or starts with ONNX's first tag.

    Lines that name no file are a download gone wrong, which the library can name.
    """
    if isinstance(source, bytes):
        is_text = b"\n" in source and not os.path.lexists(source)
        return b"\0" in source or source[:1] in (b"", b"\x08") or is_text
    return isinstance(source, bytearray | memoryview)


def _load(source: Any, options: _api.Options) -> int:
    if not _is_content(source):
        return create(lib.tb_load, os.fsencode(source), byref(options))
    data = np.frombuffer(source, np.uint8)
    return create(lib.tb_load_memory, data.ctypes.data, data.size, byref(options))


def compile(
    source: object,
    device: object = "cpu",
    precision: str | None = None,
    threads: int | None = None,
    *,
    tune: bool = False,
    trust_saved_code: bool = False,
    timeout: float | None = None,
    seed: int | None = None,
) -> Model:
    """Compiles a model file's path or bytes, a Graph or a `torch.export` program for a device.

    `precision` is "fp32", "tf32", "fp16" or "bf16"; by default the model's own types are kept.
    With `tune`, the best candidates for each kernel are timed. With `trust_saved_code`, the
    compiled kernels in a .tombac file are run; they are programs, with all your rights. With
    `timeout`, this call and each run raise a TimeoutError after that many seconds. With `seed`,
    the runs draw the same sequence of random numbers each time that the model is compiled.
    """
    is_file = isinstance(source, str | bytes | bytearray | memoryview | os.PathLike)
    # A file has a say in "auto", since its kernels may serve a GPU that has no compiler.
    named = None if is_file and device == "auto" else open_device(device)
    options = make_options(named, precision, threads, tune)
    options.trust_saved_code = trust_saved_code
    options.timeout = timeout or 0
    options.seed = seed_pointer(seed)
    if is_file:
        handle = _load(source, options)
        return Model(handle, named or chosen_by_auto(lib.tb_model_device(handle)), options)
    target = open_device(device)
    if isinstance(source, Graph):
        handle = create(lib.tb_compile, source._handle, byref(options))
        return Model(handle, target, options, source._borrowed)
    if isinstance(source, tombac.OpenGraph):
        return source._compile(target, options)
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.export.ExportedProgram):
        from tombac._torch.export import compile_program

        return compile_program(source, target, options)
    raise TypeError(
        f"cannot compile a {type(source).__name__}: pass a model file's path or bytes, a"
        " tombac.Graph or the result of torch.export.export"
    )
