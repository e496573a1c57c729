"""The back end of `torch.compile(model, backend="tombac")`."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

import tombac
from tombac._errors import ArgumentError, UnsupportedError
from tombac._model import make_options
from tombac._torch import fx, private
from tombac._torch.aliases import remove_idle_dropouts, split_off_views
from tombac._torch.counted import CountedSegment, stays_on_device
from tombac._torch.partition import partition
from tombac._torch.recurrent import keeping_whole
from tombac._torch.rules import RULES
from tombac._torch.segment import Segment

_DEFAULTS = {
    "strict": False,
    "freeze": False,
    "device": None,
    "precision": None,
    "threads": None,
    "tune": False,
}


def _weights(module: Any) -> set[Any]:
    """The parameters, buffers and constants that the graph only reads, and whose shape is fixed."""
    context, inputs = private.tracing_context(), module.graph.find_nodes(op="placeholder")
    facts = private.input_facts(context)
    nodes = [inputs[i] for i in private.static_inputs(context) if not facts[i].mutates_data]
    return {
        node
        for node in (*nodes, *module.graph.find_nodes(op="get_attr"))
        if isinstance(example := node.meta.get("val"), torch.Tensor)
        and all(isinstance(size, int) for size in example.shape)
    }


def _updates(module: Any) -> dict[Any, Any]:
    """For each result that PyTorch will copy into an input that the code changes: that input."""
    context, inputs = private.tracing_context(), module.graph.find_nodes(op="placeholder")
    facts, results = private.input_facts(context), module.graph.output_node().args[0]
    return {
        result: inputs[i]
        for i, result in zip(private.changed_inputs(context), results, strict=False)
        if not facts[i].mutates_metadata and results.count(result) == 1
    }


def _is_literal(node: Any) -> bool:
    """Whether a node is the data of a `torch.tensor([...])` in the code, which never changes."""
    copy = torch.ops.aten.lift_fresh_copy.default
    return node.op == "get_attr" and all(user.target is copy for user in node.users)


def _home(module: Any) -> str:
    """The first GPU that the graph uses, or else the CPU."""
    examples = (node.meta.get("val") for node in module.graph.nodes)
    return next((str(x.device) for x in examples if getattr(x, "is_cuda", False)), "cpu")


def _compile_aten(settings: Mapping[str, Any], module: Any, examples: Sequence[Any]) -> Any:
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    has_counts = stays_on_device(module.graph)
    reasons = {node: why for node in calls if (why := fx.refusal(node, can_fetch=has_counts))}
    if reasons:
        names = ", ".join(dict.fromkeys(reasons.values()))
        if settings["strict"]:
            raise UnsupportedError(f"tombac does not support: {names}")
        warnings.warn(f"tombac leaves these ops to PyTorch: {names}", stacklevel=1)
    # An op that reads strides must see PyTorch's own tensors, views and all.
    if any("strid" in str(node.target) for node in reasons):
        return private.make_boxed_func(module.forward)
    device = tombac.device(settings["device"] or _home(module))
    options = make_options(device, settings["precision"], settings["threads"], settings["tune"])
    weights = _weights(module)
    frozen = weights if settings["freeze"] else set(filter(_is_literal, weights))
    left = {*reasons, *split_off_views(module.graph)}
    segment = functools.partial(
        CountedSegment if has_counts else Segment,
        weights=weights,
        frozen=frozen,
        updates=_updates(module),
        device=device,
        options=options,
    )
    return private.make_boxed_func(partition(module, left, segment).forward)


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Makes a backward pass fail, where it would else miss this graph's part without a word."""

    @staticmethod
    def forward(context: Any, anchor: Any, result: Any) -> Any:
        return result.detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        raise UnsupportedError("tombac is for inference only, and has no backward pass")


def _strip_grad_modes(module: Any) -> bool | None:
    """Removes the switches of gradient mode, and returns the mode that the last one sets."""
    mode = None
    for node in module.graph.find_nodes(op="call_function", target=private.set_grad_enabled):
        mode = node.args[0]
        module.graph.erase_node(node)
    return mode


def backend(
    module: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """`mode` is taken so that calls written for Inductor work; "max-autotune" turns tuning on."""
    unknown = set(options or ()) - set(_DEFAULTS)
    if unknown:
        raise ArgumentError(f"unknown options {sorted(unknown)}; there are {list(_DEFAULTS)}")
    settings = {**_DEFAULTS, "tune": str(mode).startswith("max-autotune"), **(options or {})}
    results = [
        getattr(x, "meta", {}).get("example_value") for x in module.graph.output_node().args[0]
    ]
    tracked = [getattr(x, "requires_grad", False) for x in results]
    remove_idle_dropouts(module.graph)
    final_mode = _strip_grad_modes(module)
    module.recompile()
    # The dispatcher would split ops like linear and attention before any table is asked.
    composites = private.composite_ops()
    whole = [op for op in composites if fx.rule_name(op) in RULES]
    table = {op: f for op, f in fx.decompositions().items() if op not in composites}
    compiler = functools.partial(_compile_aten, settings)
    kept = dict.fromkeys(whole, private.keep_whole)
    with torch.no_grad(), keeping_whole(), private.override_composites(kept):
        compiled = private.aot_autograd(fw_compiler=compiler, decompositions=table)(
            module, examples
        )
    if final_mode is None and not any(tracked):
        return compiled  # type: ignore[no-any-return]
    anchor = torch.zeros((), requires_grad=True)

    def run(*arguments: Any) -> Any:
        outputs = compiled(*arguments)
        with torch.enable_grad():
            outputs = [
                _NoBackward.apply(anchor, x) if wanted else x
                for x, wanted in zip(outputs, tracked, strict=True)
            ]
        if final_mode is not None:
            torch.set_grad_enabled(final_mode)
        return outputs

    return run
