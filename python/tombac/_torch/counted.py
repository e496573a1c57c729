"""Graphs of torch.compile in which sizes depend on data, such as those with `x[mask]`."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

import tombac
from tombac._call import building
from tombac._model import Model, Port
from tombac._source import SourceModel, record
from tombac._torch import fx
from tombac._torch.program import Program
from tombac._torch.segment import Segment


def stays_on_device(graph: Any) -> bool:
    """Whether it has such sizes, and tombac can take all of it without fetching any of them.

    A fetched size would make a plan for each number, where PyTorch just runs the op.
    """
    calls = [node for node in graph.nodes if node.op == "call_function"]
    if not any(node.meta.get("unbacked_bindings") for node in calls) or any(
        fx.is_complex(node.meta.get("val")) or fx.refusal(node, can_fetch=True) for node in calls
    ):
        return False
    trial = tombac.OpenGraph()
    given = (node for node in graph.nodes if node.op in ("placeholder", "get_attr"))
    try:
        values = {x.name: fx.stand_in(trial, x.name, x.meta.get("val")) for x in given}
        with building(trial):
            for node in calls:
                if not fx.is_tracing_artifact(node):
                    values[node.name] = fx.to_step(node).apply(values)
    except tombac.Error:
        return False
    return True


class CountedSegment(Segment):
    """The sizes of its results are known only after a run, so tombac allocates them."""

    def __init__(self, nodes: Sequence[Any], *arguments: Any, **keywords: Any) -> None:
        kept = [node for node in nodes if not fx.is_tracing_artifact(node)]
        super().__init__(kept, *arguments, **keywords)

    def _compile(self, arguments: Sequence[Any]) -> Model:
        arrays = {self.ports[i].name: fx.to_array(arguments[i]) for i in self.frozen}
        given = *self.passed, *self.live
        inputs = [self.ports[i] for i in given]
        outputs = [Port(name, None, None) for name in self.results]
        program = Program(self.steps, inputs, self.results, self.scalars, reads_data=True)
        build = functools.partial(program.build, arrays)
        example = [getattr(arguments[i], "shape", ()) for i in given]
        recording = record(inputs, outputs, build, example)
        is_exact = not self.is_dynamic and not self.passes_numbers
        return SourceModel(
            inputs, outputs, build, self.device, self.options, (), recording, is_exact
        )

    def _as_in_eager(self, name: str, result: Any) -> Any:
        if name not in self.layouts:
            return result.item()
        order, _, device = self.layouts[name]
        shared = tombac.asarray(result, device=None if str(device) == self.device.id else "cpu")
        stored = torch.from_dlpack(shared).permute(order).to(device).contiguous()
        return stored.permute([order.index(axis) for axis in range(len(order))])

    def __call__(self, *arguments: Any) -> list[Any]:
        inputs = [arguments[i] for i in (*self.passed, *self.live)]
        if not self.is_direct:
            inputs = [x.cpu() if isinstance(x, torch.Tensor) else x for x in inputs]
        results = self._model_for(arguments).run(inputs)
        return list(map(self._as_in_eager, self.results, results))
