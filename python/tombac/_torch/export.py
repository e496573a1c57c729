"""Programs from torch.export, as models that need PyTorch no longer."""

import functools
import inspect
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from tombac import _api
from tombac._device import Device
from tombac._errors import UnsupportedError
from tombac._foreign import Array
from tombac._model import Model, Port
from tombac._source import SourceModel, Tie, record
from tombac._torch import fx, private
from tombac._torch.program import Program
from tombac._torch.recurrent import keeping_whole


def _port(name: str, example: Any) -> Port:
    if not isinstance(example, torch.Tensor):
        return Port(name, fx.scalar_dtype(example), ())
    return Port(name, fx.dtype_of(example), fx.declared_shape(example))


def _limits(exported: Any) -> dict[str, range]:
    """Export proved the graph right only for sizes in these ranges. It assumes 0 and 1 are, too."""
    return {
        str(size): range(
            0 if bounds.lower <= 2 else int(bounds.lower), int(min(bounds.upper, 2**62)) + 1
        )
        for size, bounds in exported.range_constraints.items()
        if bounds.is_int
    }


def _conditions(exported: Any) -> list[str]:
    """What tracing assumed about the sizes, such as a branch on one, in the inputs' names."""
    if not exported.range_constraints or not exported.example_inputs:
        return []
    # PyTorch offers these only as a function, which would need PyTorch and would not pickle.
    module = exported.module(check_guards=False)
    signature = inspect.signature(module.forward)
    paths = private.input_paths(exported.example_inputs, signature)
    # As in _limits, a size may be 1: tracing notes that one was not whenever it works out strides.
    traced = [g for g in private.traced_guards(exported) if "%" in g or not g.endswith(" != 1")]
    traced = private.match_program_signature(traced, paths)
    placeholders = module.graph.find_nodes(op="placeholder")
    conditions = [
        *private.input_guards(placeholders, exported.range_constraints, paths),
        *private.match_module_signature(traced, signature),
    ]
    specs = exported.graph_signature.input_specs
    arguments = [spec.arg for spec in specs if spec.kind == InputKind.USER_INPUT]
    for path, argument in zip(paths, arguments, strict=False):
        name = repr(argument.value) if isinstance(argument, ConstantArgument) else argument.name
        conditions = [c.replace(f"L{private.keystr(path)}", name) for c in conditions]
    # Any layout gives the same results here.
    return [c for c in conditions if ".stride()" not in c and ".storage_offset()" not in c]


def _results(exported: Any) -> tuple[list[Any], dict[str, Any]]:
    """The nodes that the program returns, and the new value of each buffer or input it changes."""
    results, updates = [], {}
    nodes = exported.graph.output_node().args[0]
    for spec, node in zip(exported.graph_signature.output_specs, nodes, strict=True):
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION):
            updates[spec.target] = node
        elif spec.kind != OutputKind.USER_OUTPUT:
            raise UnsupportedError(f"the program has a result of the kind {spec.kind.name}")
        elif isinstance(node, torch.fx.Node):
            results.append(node)
    return results, updates


def _initial(buffer: Any) -> Array | None:
    """A copy of the elements; None if all are zeros, as in a cache, which then takes no room."""
    array = fx.to_array(buffer)
    return array.copy() if array.reshape(-1).view("uint8").any() else None


def compile_program(exported: Any, device: Device, options: _api.Options) -> Model:
    with warnings.catch_warnings(), keeping_whole():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code
        conditions = _conditions(exported)
        exported = exported.run_decompositions(dict(fx.decompositions()))
    return compile_decomposed(exported, device, options, conditions)


def compile_decomposed(
    exported: Any, device: Device, options: _api.Options, conditions: Sequence[str] = ()
) -> SourceModel:
    """For a program whose ops are functional and need no further decomposing."""
    signature, nodes = exported.graph_signature, {node.name: node for node in exported.graph.nodes}
    calls = [node for node in nodes.values() if node.op == "call_function"]
    refused = dict.fromkeys(filter(None, (fx.refusal(node, can_fetch=True) for node in calls)))
    if refused:
        raise UnsupportedError(f"the program has unsupported ops: {', '.join(refused)}")

    stored = exported.state_dict | exported.constants
    results, updates = _results(exported)
    # A model's own complex inputs and outputs are whole elements, which can only be moved.
    ports = [
        *results,
        *updates.values(),
        *(nodes[name] for name in signature.user_inputs if name in nodes),
    ]
    computes = not any(fx.is_complex(node.meta.get("val")) for node in ports)
    inputs, buffers, weights, scalars, pairs = [], {}, {}, set(), set()
    for spec in signature.input_specs:
        node = nodes[spec.arg.name]
        if spec.kind != InputKind.USER_INPUT and spec.target in updates:
            buffers[spec.target] = _port(node.name, node.meta["val"])
        elif spec.kind != InputKind.USER_INPUT:
            if node.users:  # copied, since the module's owner may change it
                weight = stored[spec.target]
                if computes and fx.is_complex(weight):
                    weight = fx.as_pairs(weight)
                    pairs.add(node.name)
                weights[node.name] = fx.to_array(weight).copy()
        elif not isinstance(spec.arg, ConstantArgument):
            inputs.append(_port(node.name, node.meta["val"]))
            if not isinstance(node.meta["val"], torch.Tensor):
                scalars.add(node.name)
    outputs = [_port(f"output{i}", node.meta["val"]) for i, node in enumerate(results)]
    # A buffer that changes is one more input, under the name that it has in its module.
    named = [*inputs, *(replace(port, name=name) for name, port in buffers.items())]
    positions = {port.name: i for i, port in enumerate(named)}
    if len(positions) < len(named):
        raise UnsupportedError("a buffer that the program changes has the name of an input")
    ties = []
    for name in updates:
        initial = _initial(stored[name]) if name in buffers else None
        ties.append(Tie(len(outputs), positions[name], initial, always_passed=name not in buffers))
        outputs.append(replace(named[positions[name]], name=f"{name}.next"))
    program = Program(
        steps=[fx.to_step(node) for node in calls if not fx.is_tracing_artifact(node)],
        inputs=[*inputs, *buffers.values()],
        results=[node.name for node in (*results, *updates.values())],
        scalars=scalars,
        limits=_limits(exported),
        pairs=pairs,
        conditions=conditions,
        updates=len(updates),
        reads_data=any(map(fx.reads_data, calls)),
    )
    build = functools.partial(program.build, weights)
    recording = None
    if any(fx.is_open(node.meta.get("val")) for node in nodes.values()):
        examples = (getattr(nodes[x.name].meta["val"], "shape", ()) for x in program.inputs)
        recording = record(named, outputs, build, [[*map(fx.hint, shape)] for shape in examples])
    return SourceModel(named, outputs, build, device, options, ties, recording)
