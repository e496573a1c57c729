"""Splits an ATen graph between tombac and PyTorch."""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tombac._torch import fx


def _sources(node: Any, ours: bool) -> list[Any]:
    return fx.sources_of(node) if ours else list(node.all_input_nodes)


def _is_assertion(node: Any) -> bool:
    return fx.rule_name(node.target) == "_assert_async"


def _as_result(assertion: Any) -> Any:
    """A segment runs only if it has a tensor to compute, so an assertion's verdict becomes one."""
    assertion.meta["val"] = assertion.args[0].meta["val"].new_empty((), dtype=torch.bool)
    return assertion


def stages_of(calls: Sequence[Any], refused: Collection[Any]) -> dict[Any, int]:
    """Puts each node in the earliest stage it can have: even for tombac, odd for PyTorch."""
    stages: dict[Any, int] = {}
    latest = 1  # PyTorch's nodes keep their order, which random ops depend on
    for node in calls:
        stage = max((stages.get(source, 0) for source in node.all_input_nodes), default=0)
        if node in refused:
            stage = latest = max(stage | 1, latest)
        elif node.target is not operator.getitem:
            stage += stage % 2
        stages[node] = stage
    return stages


def partition(
    module: Any,
    refused: Collection[Any],
    make_segment: Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Callable[..., Any]],
) -> Any:
    """A module that calls `make_segment(nodes, inputs, outputs)` in place of the other nodes."""
    nodes = list(module.graph.nodes)
    stages = stages_of([node for node in nodes if node.op == "call_function"], refused)
    sources = {node: _sources(node, stages.get(node, 1) % 2 == 0) for node in nodes}
    shared = {x for node in nodes for x in sources[node] if stages.get(x) != stages.get(node)}
    graph = torch.fx.Graph()
    copies: dict[Any, Any] = {}

    def copy(node: Any) -> None:
        copies[node] = graph.node_copy(node, copies.__getitem__)

    for node in nodes:
        if node.op in ("placeholder", "get_attr"):
            copy(node)
    for stage in sorted(set(stages.values())):
        members = [node for node in stages if stages[node] == stage]
        if stage % 2:
            for node in members:
                copy(node)
            continue
        used = dict.fromkeys(x for node in members for x in sources[node])
        inputs = [x for x in used if stages.get(x) != stage]
        outputs = [node for node in members if node in shared]
        if not any(isinstance(node.meta["val"], torch.Tensor) for node in outputs):
            outputs += map(_as_result, filter(_is_assertion, members))
        segment = make_segment(members, inputs, outputs)
        call = graph.call_function(_opaque(segment), tuple(copies[x] for x in inputs))
        for index, node in enumerate(outputs):
            copies[node] = graph.call_function(operator.getitem, (call, index))
    copy(nodes[-1])
    return torch.fx.GraphModule(module, graph)


def _opaque(segment: Callable[..., Any]) -> Callable[..., Any]:
    """FX writes calls out as code, and for that it needs a named function."""

    def tombac_segment(*arguments: Any) -> Any:
        return segment(*arguments)

    return tombac_segment
