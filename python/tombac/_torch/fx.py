"""From FX graphs to steps: which ops stay whole, how a node is recorded, and which nodes work."""

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import tombac
from tombac._call import building
from tombac._dtypes import DTYPES, code_of
from tombac._errors import UnsupportedError
from tombac._foreign import Array
from tombac._torch import numbers, private
from tombac._torch.program import Ref, Step, Subprogram
from tombac._torch.rules import RULES
from tombac._torch.rules.complex_numbers import from_pairs

aten = torch.ops.aten
SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_PLACEMENT = {"device", "layout", "pin_memory", "non_blocking", "memory_format"}
# Of the example's matrix. PyTorch's blocked routines are faster past this, where they can step in.
_MOST_ROWS = 256
# PyTorch's own decompositions stand in for rules here, beyond those that lead to Core ATen.
_ALSO_DECOMPOSED = (
    "affine_grid_generator col2im im2col unfold arange"
    " linalg_vector_norm _native_batch_norm_legit"
    " _native_batch_norm_legit_functional native_batch_norm pixel_shuffle pixel_unshuffle"
    " channel_shuffle bucketize addmv dot"
    " tril_indices triu_indices dist"
)


def rule_name(target: Any) -> str:
    """The key of the rule for an op, or its full name if there is none."""
    if isinstance(target, private.OpOverload):
        if target.namespace != "aten" or private.schema(target).is_mutable:
            return str(target)
        name: str = target.__name__
        if name in RULES:
            return name
        family = name.partition(".")[0]
        return family if family in RULES else str(target)
    is_plain = getattr(target, "__module__", None) in ("_operator", "math", "builtins", "torch")
    name = getattr(target, "__name__", str(target))
    return f"python.{name}" if is_plain else name


@functools.cache
def decompositions() -> dict[Any, Any]:
    """Leads to Core ATen, but leaves whole each op that has a rule."""
    table = dict(torch.export.default_decompositions().materialize())
    table |= private.get_decompositions([getattr(aten, name) for name in _ALSO_DECOMPOSED.split()])
    return {op: function for op, function in table.items() if rule_name(op) not in RULES}


def dtype_of(tensor: Any) -> Any:
    return DTYPES[code_of(tensor.dtype)]


def scalar_dtype(number: Any) -> Any:
    return np.dtype(type(hint(number)))


def hint(size: Any) -> Any:
    """The value that a symbolic size had in the example; 2 if that came from data."""
    if not isinstance(size, SYMBOLIC):
        return size
    if (value := private.example_value(size)) is not None:
        return value
    unbacked = dict.fromkeys(private.free_unbacked_symbols(size), 2)
    expression = private.expression(size).xreplace(unbacked)
    known = dict.fromkeys(getattr(expression, "free_symbols", ()), 2)
    return private.python_type(size)(expression.xreplace(known) if known else expression)


def storage_order(tensor: Any) -> list[int]:
    """The axes from the greatest stride to the least."""
    return sorted(range(tensor.ndim), key=lambda axis: -hint(tensor.stride(axis)))


def is_complex(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and bool(example.is_complex())


def as_pairs(x: Any) -> Any:
    """A complex tensor as reals with a last axis of two; anything else as it is."""
    return torch.view_as_real(x.resolve_conj()) if is_complex(x) else x


def to_array(weight: Any) -> Array:
    """A dense host array, which shares the tensor's memory if it can."""
    return tombac.asarray(weight.detach().cpu().contiguous()).numpy()


def attribute(node: Any) -> Any:
    """What a get_attr node stands for."""
    return operator.attrgetter(node.target)(node.graph.owning_module)


def subgraph(x: Any) -> Any:
    """The graph of a branch or a loop's part, if the operand is one."""
    if not isinstance(x, torch.fx.Node) or x.op != "get_attr":
        return None
    return getattr(attribute(x), "graph", None)


def _calls(graph: Any) -> list[Any]:
    return [node for node in graph.nodes if node.op == "call_function"]


def _bodies(node: Any) -> list[Any]:
    return [graph for graph in map(subgraph, node.args) if graph is not None]


def _literals(graph: Any) -> list[Any]:
    """The tensors that a body holds itself, such as ExecuTorch makes of its numbers."""
    return [node for node in graph.find_nodes(op="get_attr") if subgraph(node) is None]


def _subprogram(graph: Any, in_plan: bool) -> Subprogram:
    inputs = [node.name for node in graph.find_nodes(op="placeholder")]
    held = numbers.touching(graph) if in_plan else ()
    steps = [
        Step(x.name, x.name, "literal", [to_array(attribute(x))], {}) for x in _literals(graph)
    ]
    steps += [
        replace(step, rule=numbers.RULES.get(node.target, step.rule)) if node in held else step
        for node in _calls(graph)
        for step in [to_step(node)]
    ]
    return Subprogram(inputs, steps, _plain(graph.output_node().args[0]))


def _plain(x: Any, in_plan: bool = False) -> Any:
    if (graph := subgraph(x)) is not None:
        return _subprogram(graph, in_plan)
    if isinstance(x, torch.fx.Node):
        return Ref(x.name)
    if isinstance(x, list | tuple):
        return [_plain(item, in_plan) for item in x]
    if isinstance(x, torch.dtype):
        return DTYPES[code_of(x)]
    return x if isinstance(x, bool | int | float | complex | str | None) else str(x)


def _dense_order(owner: Any) -> list[int]:
    """The storage order of a tensor that must fill its storage."""
    order, size = storage_order(owner), 1
    for axis in reversed(order):
        if hint(owner.shape[axis]) > 1 and hint(owner.stride(axis)) != size:
            raise UnsupportedError("its input is not dense")
        size *= hint(owner.shape[axis])
    if hint(owner.storage_offset()):
        raise UnsupportedError("its input lies within a larger tensor")
    return order


def _rebase(arguments: list[Any]) -> None:
    """as_strided addresses storage, so it must start from the tensor that owns that."""
    base, view = arguments[0], arguments[0].meta["val"]
    while base.op == "call_function" and (
        base.target is operator.getitem or getattr(base.target, "is_view", False)
    ):
        if base.target is operator.getitem and not getattr(base.args[0].target, "is_view", False):
            break
        base = base.args[0]
    order = _dense_order(base.meta["val"])
    offset = view.storage_offset() if arguments[3] is None else arguments[3]
    if isinstance(offset, torch.SymInt):
        raise UnsupportedError("its input lies within a larger tensor")
    arguments[:] = base, arguments[1], arguments[2], offset, order


def operands(node: Any) -> tuple[list[Any], dict[str, Any]]:
    """A node's arguments as its rule takes them, but for being FX's objects still."""
    if not isinstance(node.target, private.OpOverload):
        return list(node.args), dict(node.kwargs)
    arguments, keywords = [], {}
    for index, parameter in enumerate(private.schema(node.target).arguments):
        name, default = parameter.name, parameter.default_value
        value = node.args[index] if index < len(node.args) else node.kwargs.get(name, default)
        if name == "dtype" and isinstance(node.meta.get("val"), torch.Tensor):
            value = node.meta["val"].dtype
        if not parameter.kwarg_only:
            arguments.append(value)
        elif name not in _PLACEMENT:
            keywords[name] = value
    if node.target is aten.as_strided.default:
        _rebase(arguments)
    if node.target is aten.as_strided_scatter.default:
        arguments.append(_dense_order(arguments[0].meta["val"]))
    return arguments, keywords


def sources_of(node: Any) -> list[Any]:
    """The distinct nodes among its operands, but for bodies."""
    sources: list[Any] = []
    torch.fx.node.map_arg(operands(node), sources.append)
    return [x for x in dict.fromkeys(sources) if subgraph(x) is None]


def declared_shape(example: Any) -> tuple[int | str, ...]:
    """With the expression of each size that is open."""
    sizes = (size if isinstance(size, int) else private.expression(size) for size in example.shape)
    return tuple(int(s) if isinstance(s, int) or s.is_number else str(s) for s in sizes)


def _fixed_axes(example: Any) -> Any:
    if isinstance(example, list | tuple):
        return [_fixed_axes(item) for item in example]
    shape = example.shape if isinstance(example, torch.Tensor) else ()
    return tuple(i for i, size in enumerate(shape) if not is_open(size))


def is_open(example: Any) -> bool:
    """Whether a number, or a size or stride of a tensor, may differ from call to call."""
    return isinstance(example, (torch.Tensor, *SYMBOLIC)) and bool(private.free_symbols(example))


def reads_data(node: Any) -> bool:
    """Whether the size of the node's result, or the path that it takes, depends on data."""
    is_control = isinstance(node.target, private.HigherOrderOperator)
    return is_control or bool(node.meta.get("unbacked_bindings"))


def is_tracing_artifact(node: Any) -> bool:
    """torchvision tells tracing that NMS keeps at least two boxes, and export then asserts that."""
    if rule_name(node.target) != "_assert_scalar" or not isinstance(node.args[0], torch.fx.Node):
        return False
    condition = node.args[0]
    if condition.target is not operator.ge or condition.args[1] != 2:
        return False
    size = condition.args[0]
    return size.target is aten.sym_size.int and "nms" in str(size.args[0].target)


def to_step(node: Any) -> Step:
    arguments, keywords = operands(node)
    if in_plan := isinstance(node.target, private.HigherOrderOperator) and _fits_plan(node):
        keywords["in_plan"] = True
        if read := _numbers_read(node):
            keywords["numbers"] = read
    modules = list(node.meta.get("nn_module_stack", {}).values())
    module = modules[-1][0].removeprefix("L['self'].") if modules else ""
    return Step(
        node.name,
        f"{module}.{node.name}" if module else node.name,
        rule_name(node.target),
        _plain(arguments, in_plan),
        {name: _plain(x) for name, x in keywords.items()},
        _fixed_axes(node.meta.get("val")),
    )


def _numbers_read(node: Any) -> list[int]:
    """The results of a loop that are Python's numbers, and that some node reads."""
    read = (user.args[1] for user in node.users if user.users)
    return [i for i in read if not isinstance(node.meta["val"][i], torch.Tensor)]


def _has_known_shape(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and not private.free_unbacked_symbols(example.shape)


def _is_static(graph: Any) -> bool:
    """Whether a body can be built with no look at its data."""
    held = numbers.touching(graph)
    is_closed = all(_has_known_shape(attribute(x)) for x in _literals(graph))
    others = (x for x in _calls(graph) if x not in held)
    # A view of a slice that a held number picks has an offset that is data, and nothing else.
    views = {x for x in _calls(graph) if getattr(x.target, "is_view", False)}
    return (
        is_closed
        and numbers.can_hold(held)
        and all(
            (x in views and _has_known_shape(x.meta["val"])) or not refusal(x, can_fetch=False)
            for x in others
        )
    )


def _fits_plan(node: Any) -> bool:
    """Whether a branch or loop can be one of the graph's own."""
    carried = node.args[2] if rule_name(node.target) == "while_loop" else ()
    counters = [i for i, x in enumerate(carried) if _is_integer(x)]
    results = (x for i, x in enumerate(node.meta["val"]) if i not in counters)
    takes_data = any(numbers.is_data(x.meta.get("val")) for x in node.all_input_nodes)
    return (
        not takes_data
        and all(_has_known_shape(x) and not is_complex(x) for x in results)
        and all(map(_is_static, _bodies(node)))
    )


def _is_integer(x: Any) -> bool:
    example = x.meta["val"] if isinstance(x, torch.fx.Node) else x
    return type(example) in (int, torch.SymInt)


def _control_refusal(node: Any, can_fetch: bool) -> str | None:
    inner = [x for graph in _bodies(node) for x in _calls(graph)]
    if any(rule_name(x.target) == "_assert_async" for x in inner):
        return f"{node.target} (it holds an assertion on a tensor)"
    if refused := ", ".join(dict.fromkeys(filter(None, (refusal(x, True) for x in inner)))):
        return refused
    if can_fetch or (_fits_plan(node) and not _numbers_read(node)):
        return None
    return f"{rule_name(node.target)} (a size or a number in it depends on data)"


def stand_in(graph: tombac.Graph | tombac.OpenGraph, name: str, example: Any) -> Any:
    if isinstance(example, list | tuple):
        return [None] * len(example)
    if not isinstance(example, torch.Tensor):
        return hint(example)
    if example.layout != torch.strided or example.device.type not in ("cpu", "cuda"):
        raise UnsupportedError(f"a {example.layout} tensor on {example.device}")
    shape = [hint(size) for size in example.shape]
    if dtype_of(example).kind == "c":
        return from_pairs(graph.input(name, [*shape, 2]))
    return graph.input(name, shape, example.dtype)


def _compare(result: Any, example: Any) -> None:
    if not isinstance(example, torch.Tensor):
        return
    if result is None:
        raise UnsupportedError("one of its results is only for training")
    wanted = tuple(hint(size) for size in example.shape), dtype_of(example)
    if (result.shape, result.dtype) != wanted:
        raise UnsupportedError(f"it would give {result.dtype}{list(result.shape)}")


def refusal(node: Any, can_fetch: bool) -> str | None:
    """Why tombac cannot take a node, or None. The rule is tried on the example's shapes.

    `can_fetch` allows ops whose results' sizes depend on data, and others that must look at it.
    """
    name, example = rule_name(node.target), node.meta.get("val")
    if name not in RULES:
        return name
    if node.target is operator.getitem or name == "_assert_scalar":
        return None
    if isinstance(node.target, private.HigherOrderOperator):
        return _control_refusal(node, can_fetch)
    is_matrix_op = getattr(RULES[name], "__module__", None) == tombac.linalg.__name__
    if is_matrix_op and not can_fetch and hint(node.args[0].meta["val"].shape[-1]) > _MOST_ROWS:
        return f"{node.target} (a matrix of more than {_MOST_ROWS} rows)"
    needs_data = name in ("nonzero", "_local_scalar_dense") or node.meta.get("unbacked_bindings")
    if (
        needs_data
        or example is not None
        and not can_fetch
        and private.free_unbacked_symbols(example)
    ):
        return None if can_fetch else f"{node.target} (its result's size depends on data)"
    graph = tombac.Graph()
    try:
        values = {x.name: stand_in(graph, x.name, x.meta.get("val")) for x in sources_of(node)}
        with building(graph):
            result = to_step(node).apply(values)
        if isinstance(example, list | tuple):
            for user in node.users:
                _compare(result[user.args[1]], example[user.args[1]])
        else:
            _compare(result, example)
    except (tombac.Error, TypeError, ValueError, IndexError, OverflowError) as error:
        if "it is not known while building" in str(error):  # a plain graph has no data to fetch
            return None if can_fetch else f"{node.target} (a size within it depends on data)"
        return f"{node.target} ({error})"
    return None
