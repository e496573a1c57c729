"""Decides which nodes of a program go to tombac, and in which delegate calls."""

import operator
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import tag_constant_data
from executorch.exir.delegate import executorch_call_delegate
from executorch.exir.graph_module import get_control_flow_submodules

from tombac._errors import UnsupportedError
from tombac._torch import fx, private
from tombac.executorch import _stages
from tombac.executorch._dynamic import MOST_BUILT_SHAPES, count_of, has_one_path, ranges_of
from tombac.executorch._edge import anchor_strided_ops, to_aten
from tombac.executorch._options import as_text
from tombac.executorch._preprocess import TombacBackend


def _modules(root: Any) -> Iterator[Any]:
    """A graph, and the bodies of its branches and loops, but for those that are delegated whole."""
    waiting = [root]
    while waiting:
        module = waiting.pop()
        yield module
        bodies = (x for x in module.graph.nodes if "delegation_tag" not in x.meta)
        waiting += [body.owning_module for body in map(fx.subgraph, bodies) if body is not None]


def _calls(graph: Any) -> list[Any]:
    return [node for node in graph.nodes if node.op == "call_function"]


def _refusal(node: Any, shapes: int) -> str | None:
    """Why a node of an ATen graph cannot be in a file for so many input shapes, or None."""
    if node.target is operator.getitem:
        return None
    if why := fx.refusal(node, can_fetch=False):
        return why
    examples = [x.meta.get("val") for x in (node, *fx.sources_of(node))]
    if private.free_unbacked_symbols(examples):
        return f"{node.target} (a size of it depends on data)"
    if not all(isinstance(x, torch.Tensor | torch.SymInt) for x in examples[1:]):
        return f"{node.target} (it takes a number that is not a size)"
    if shapes > MOST_BUILT_SHAPES and not has_one_path(node):
        return f"{node.target} (it differs from size to size, and there are too many shapes)"
    return None


def _split(module: Any, weights: Collection[Any], shapes: int) -> tuple[dict[Any, int], list[str]]:
    """The number of the call for each delegated node, and why ops are left to ExecuTorch."""
    calls, (_, aten) = _calls(module.graph), to_aten(module.graph)
    # Sizes, checks and other delegates' calls are the interpreter's own work. So is a branch or
    # loop that cannot be delegated whole, and its bodies then say why.
    left = {x for _, _, x in get_control_flow_submodules(module) if _refusal(aten[x], shapes)}
    left |= {x for x in calls if x.target is executorch_call_delegate}
    left |= {x for x in calls if not _stages.gives_tensors(x)}
    reasons = {x: why for x in calls if x not in left and (why := _refusal(aten[x], shapes))}
    numbers = _stages.assign(calls, left | set(reasons), weights)
    if _stages.passes_complex(numbers, weights):
        for node in filter(_stages.touches_complex, numbers):
            reasons[node] = f"{aten[node].target} (complex numbers would pass between calls)"
        numbers = _stages.assign(calls, left | set(reasons), weights)
    return numbers, list(reasons.values())


def _tag_mutable_buffers(program: Any) -> None:
    """Gives a buffer to the call that computes its new value, if nothing else uses either."""
    signature, nodes = program.graph_signature, {node.name: node for node in program.graph.nodes}
    buffers = {target: nodes[name] for name, target in signature.inputs_to_buffers.items()}
    results = program.graph.output_node().args[0]
    for name, target in signature.buffers_to_mutate.items():
        buffer, new = buffers[target], nodes[name]
        users = new, *buffer.users, *(x for x in new.users if x.op != "output")
        tag, *others = {node.meta.get("delegation_tag") for node in users}
        if tag and not others and buffer.users and results.count(new) == 1:
            buffer.meta["delegation_tag"] = tag


class TombacPartitioner(Partitioner):  # type: ignore[misc]
    """Delegates all that tombac can run, in as few calls as the other ops allow.

    `device`, `precision` and `threads` are stored as the program's defaults; the device need not
    exist here. With `strict`, an op that is left to ExecuTorch is an error, not a warning.

    With `hold_buffers`, a call that alone uses a mutable buffer keeps it on its device and updates
    it in place. Other methods then cannot share that buffer.
    """

    def __init__(
        self,
        *,
        device: object = None,
        precision: str | None = None,
        threads: int | None = None,
        strict: bool = False,
        hold_buffers: bool = False,
    ) -> None:
        super().__init__()
        options = as_text(device, precision, threads)
        if options["device"].startswith(b"cuda:sm_"):
            options |= {"device": b"cuda", "kernels_for": options["device"]}
        specs = [CompileSpec(key, value) for key, value in options.items() if value]
        self._delegation = DelegationSpec(TombacBackend.__name__, specs)
        self._strict = strict
        self._hold_buffers = hold_buffers

    def transform_for_pre_decomposition(self, exported_program: Any) -> Any:
        """The importer relies on decomposing some ops that ExecuTorch keeps whole."""
        table = {op: f for op, f in fx.decompositions().items() if op.namespace == "aten"}
        program = exported_program.run_decompositions(table)
        for module in _modules(program.graph_module):
            anchor_strided_ops(module)
        return program

    def ops_to_not_decompose(self, ep: Any) -> tuple[Sequence[Any], None]:
        """The ops, such as attention, that tombac takes whole wherever this program has them.

        ExecuTorch may have no kernel for these, so one that is kept must be delegated.
        """
        composites, shapes = torch.export.default_decompositions(), count_of(ranges_of(ep))
        taken: dict[Any, bool] = {}
        for module in _modules(ep.graph_module):
            for node in filter(_stages.gives_tensors, _calls(module.graph)):
                op = node.target
                if isinstance(op, private.OpOverload) and op in composites and not op.is_view:
                    doubtful = _stages.touches_complex(node) or _refusal(node, shapes)
                    taken[op] = taken.get(op, True) and not doubtful
        return [op for op, everywhere in taken.items() if everywhere], None

    def partition(self, exported_program: Any) -> Any:
        weights, shapes = (
            _stages.weights_of(exported_program),
            count_of(ranges_of(exported_program)),
        )
        tags, reasons = {}, []
        for index, module in enumerate(_modules(exported_program.graph_module)):
            numbers, more_reasons = _split(module, weights, shapes)
            reasons += more_reasons
            for node, number in numbers.items():
                tag = node.meta["delegation_tag"] = f"tombac_{index}_{number}"
                tags[tag] = self._delegation
                for body in filter(fx.subgraph, node.all_input_nodes):
                    body.meta["delegation_tag"] = tag
        if names := ", ".join(dict.fromkeys(reasons)):
            if self._strict:
                raise UnsupportedError(f"tombac does not support: {names}")
            warnings.warn(f"tombac leaves these ops to ExecuTorch: {names}", stacklevel=1)
        tag_constant_data(exported_program)
        if self._hold_buffers:
            _tag_mutable_buffers(exported_program)
        return PartitionResult(exported_program, tags)
