"""Models whose graph Python builds for their shapes, or records for all. Plans share weights."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from tombac import _api
from tombac._api import lib
from tombac._device import Device
from tombac._dtypes import code_of
from tombac._errors import Error, UnsupportedError, create
from tombac._foreign import Array
from tombac._graph import Builder, Graph, Value
from tombac._model import Model, Port
from tombac._recording import Recorder, Recording, compile_source
from tombac._tensor import Tensor

Build: TypeAlias = Callable[[Builder, list[Tensor]], Sequence[Tensor]]
Shapes: TypeAlias = Sequence[Sequence[int]]

_REFUSAL = (
    "the model was not saved for inputs of these shapes; prepare it for them before saving it"
)


@dataclass(frozen=True)
class Tie:
    """As tb_tie: an output that is the next value of an input."""

    output: int
    input: int
    initial: Array | None  # dense
    always_passed: bool


def _native_tie(tie: Tie) -> _api.Tie:
    initial = None if tie.initial is None else tie.initial.ctypes.data
    return _api.Tie(tie.output, tie.input, initial, tie.always_passed)


def _native_port(port: Port) -> _api.Port:
    shape = port.shape or ()
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    names = [size.encode() if isinstance(size, str) else None for size in shape]
    return _api.Port(
        name=port.name.encode(),
        dtype=code_of(port.dtype),
        rank=len(shape),
        shape=_api.dims(sizes),
        dim_names=(ctypes.c_char_p * len(shape))(*names),
    )


def add_nodes(
    graph: int,
    values: Sequence[int],
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    build: Build,
    recording: Recording | None,
) -> Sequence[Tensor]:
    """Builds on a graph whose inputs are `values`, and offers the path to the recording."""
    builder: Builder
    arguments: list[Tensor]
    if recording and (recording.is_complete or recording.reads_data):
        builder = Recorder(graph, _REFUSAL)
        arguments = [builder.take_input(i, port.shape or ()) for i, port in enumerate(inputs)]
    else:
        builder = Builder(graph)
        arguments = [Value(builder, value) for value in values]
    results = build(builder, arguments)
    for port, result in zip(outputs, results, strict=True):
        builder.output(port.name, result)
    if recording and isinstance(builder, Recorder):
        recording.offer(builder)
    return results


def graph_with(inputs: Sequence[Port], shapes: Shapes) -> tuple[Graph, list[int]]:
    """A new graph with these inputs, and their values."""
    graph = Graph()
    pairs = zip(inputs, shapes, strict=True)
    return graph, [graph._ref(graph.input(x.name, shape, x.dtype)) for x, shape in pairs]


def record(
    inputs: Sequence[Port], outputs: Sequence[Port], build: Build, example: Shapes
) -> Recording:
    """A recording with the path for inputs of the `example` shapes."""
    recording, (graph, values) = Recording(example), graph_with(inputs, example)
    # A graph that must fetch from its inputs is recorded by its first run.
    with contextlib.suppress(Error):
        add_nodes(graph._handle, values, inputs, outputs, build, recording)
    return recording


class SourceModel(Model):
    """`build` gets the inputs' values and returns the outputs'. It keeps what it borrows alive.

    With a `recording`, it is called only for the shapes that C has no path for. `is_exact` says
    that the open dimensions will not change.
    """

    def __init__(
        self,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        build: Build | None,
        device: Device,
        options: _api.Options,
        ties: Sequence[Tie] = (),
        recording: Recording | None = None,
        is_exact: bool = False,
    ) -> None:
        # An exception cannot pass through C, so it waits here for the thread that caused it.
        self._failure = failure = threading.local()

        def callback(user: object, graph: int, values: Any) -> int:
            try:
                assert build
                add_nodes(graph, values[: len(inputs)], inputs, outputs, build, recording)
            except BaseException as error:
                # The library reports the graph's own errors, and expects some: it stops a build
                # that asks for data before a run. One kept here would hide the next real failure.
                if isinstance(error, Error) and (status := int(lib.tb_graph_status(graph))):
                    return status
                failure.error = error
                # Preparing ranges passes over shapes that are refused, but must stop for Ctrl-C.
                is_refusal = isinstance(error, Exception) and not isinstance(error, MemoryError)
                return _api.TB_ERROR_ARGUMENT if is_refusal else _api.TB_ERROR_INTERRUPTED
            return 0

        source = _api.Source(
            input_count=len(inputs),
            output_count=len(outputs),
            inputs=(_api.Port * len(inputs))(*map(_native_port, inputs)),
            outputs=(_api.Port * len(outputs))(*map(_native_port, outputs)),
            build=_api.SourceBuild(callback) if build else _api.SourceBuild(),
            tie_count=len(ties),
            ties=(_api.Tie * len(ties))(*map(_native_tie, ties)),
        )
        is_pure = not build or bool(recording and recording.serves_all)
        traits = recording and recording._handle, is_pure, is_exact
        try:
            handle = create(compile_source, *traits, ctypes.byref(source), ctypes.byref(options))
        except Error as error:
            raise self._explain(error) from None
        super().__init__(handle, device, options, source)
        self._declared = tuple(inputs), tuple(outputs), build
        self._recording = recording
        self._declared_ties = tuple(ties)

    def _recipe(self) -> Callable[..., Model]:
        if not self._declared[2]:
            return super()._recipe()
        # A file brings compiled kernels along, but holds only the paths that have been built.
        if all(isinstance(size, int) for port in self.inputs for size in port.shape or ()):
            with contextlib.suppress(UnsupportedError):  # its graph depends on the data
                return super()._recipe()
        names = "precision", "threads", "tune", "timeout"
        settings = {name: getattr(self._options, name) for name in names}
        example = self._recording.example if self._recording else None
        return partial(
            _rebuild, *self._declared, settings, ties=self._declared_ties, example=example
        )

    def _explain(self, error: Error) -> BaseException:
        cause: BaseException = vars(self._failure).pop("error", error)
        context, failed, _ = str(error).partition("the source's build function failed")
        if not failed:
            return error  # the library has passed over any failure that waits here
        return type(error)(f"{context}{cause}") if context else cause


def _rebuild(
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    build: Build | None,
    settings: dict[str, float],
    device: Device,
    ties: Sequence[Tie] = (),
    example: Shapes | None = None,
) -> Model:
    options = _api.Options(device=device._handle, **settings)
    recording = record(inputs, outputs, build, example) if build and example else None
    return SourceModel(inputs, outputs, build, device, options, ties, recording)
