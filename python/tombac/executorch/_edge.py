"""Between ExecuTorch's Edge dialect and ATen, which the PyTorch importer reads."""

from typing import Any

import torch
from executorch.exir.dialects.edge._ops import EdgeOpOverload

from tombac._errors import UnsupportedError
from tombac._torch import fx

aten = torch.ops.aten
# The order in memory is the runtime's business: it passes strides with each tensor.
_WITHOUT_DIM_ORDER = {
    "dim_order_ops::_to_dim_order_copy": aten._to_copy.default,
    "dim_order_ops::_clone_dim_order": aten.clone.default,
    "dim_order_ops::_empty_dim_order": aten.empty.memory_format,
}


def _aten_op(target: Any) -> Any:
    if not isinstance(target, EdgeOpOverload):
        return target
    op = target._op
    if torch.Tag.view_copy in op.tags:
        view = getattr(aten, op.overloadpacket.__name__.removesuffix("_copy"))
        return getattr(view, op.__name__.partition(".")[2], op)
    return _WITHOUT_DIM_ORDER.get(op.name(), op)


def _attribute_in_aten(node: Any) -> Any:
    if (body := fx.subgraph(node)) is None:
        return fx.attribute(node)
    graph = to_aten(body)[0]
    return torch.fx.GraphModule(graph.owning_module, graph)


def to_aten(graph: Any) -> tuple[Any, dict[Any, Any]]:
    """A new graph whose nodes keep their names, and the new node for each old one.

    Its owning module holds the bodies of its branches and loops, which are in ATen too.
    """
    result = torch.fx.Graph(torch.nn.Module())
    copies: dict[Any, Any] = {}
    for node in graph.nodes:
        if node.op == "get_attr":
            setattr(result.owning_module, node.target, _attribute_in_aten(node))
        copy = copies[node] = result.node_copy(node, copies.__getitem__)
        copy.target = _aten_op(node.target)
        if copy.target is not node.target:
            copy.kwargs = {name: x for name, x in copy.kwargs.items() if name != "dim_order"}
    # In Edge a view is a copy, so as_strided must not look through one to the tensor before it.
    for copy in copies.values():
        if copy.target is aten.as_strided.default:
            with result.inserting_before(copy):
                clone = result.call_function(aten.clone.default, (copy.args[0],))
            clone.meta["val"] = copy.args[0].meta["val"]
            copy.update_arg(0, clone)
    return result, copies


def anchor_strided_ops(module: Any) -> None:
    """Rewrites an ATen graph's ops on storage so that they mean the same once views are copies.

    Each is given that storage as a tensor whose axes are in the order that they lie in.
    """
    graph = module.graph
    for node in list(graph.nodes):
        if node.target not in (aten.as_strided.default, aten.as_strided_scatter.default):
            continue
        try:
            base, *rest, order = fx.operands(node)[0]
        except UnsupportedError as error:
            raise UnsupportedError(f"{node.name} cannot be lowered: {error}") from None
        with graph.inserting_before(node):
            ordered = graph.call_function(aten.permute.default, (base, order))
            ordered.meta["val"] = base.meta["val"].permute(order)
            node.args, node.kwargs = (ordered, *rest), {}
            if node.target is aten.as_strided_scatter.default:
                scattered = graph.call_function(node.target, node.args)
                scattered.meta["val"] = node.meta["val"].permute(order)
                inverse = [order.index(axis) for axis in range(len(order))]
                node.target, node.args = aten.permute.default, (scattered, inverse)
    graph.eliminate_dead_code()
    module.recompile()
