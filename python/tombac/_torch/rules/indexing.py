"""Ops that are steered by tensors of indices or by masks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tombac
from tombac import Tensor
from tombac._api import TB_MAX, TB_MIN, TB_PROD, TB_REDUCE_NONE, TB_SUM, lib
from tombac._call import emit, ref, refs
from tombac._dtypes import is_floating
from tombac._ops.common import axis_of
from tombac._ops.elementwise import cast
from tombac._ops.movement import scatter_with, take
from tombac._sizes import Size
from tombac._torch.rules.table import (
    RULES,
    broadcast_shape,
    checked,
    filled,
    in_range,
    iota,
    rule,
    widened,
)

_NONE, _MEAN, _SUM = range(3)  # PyTorch's numbers for a loss's `reduction`
_BAG_MEAN, _BAG_MAX = 1, 2  # and for the `mode` of embedding_bag


@rule("embedding")
def _embedding(weight: Tensor, indices: Tensor, *for_training: object) -> Tensor:
    return take(weight, in_range("embedding", indices, weight.shape[0]), 0)


@rule("one_hot")
def _one_hot(x: Tensor, classes: int) -> Tensor:
    classes = tombac.amax(x).item() + 1 if classes == -1 else classes
    return cast(in_range("one_hot", x, classes, "class")[..., None] == iota(classes), "int64")


def _along_axis(
    op: str, function: Callable[..., Tensor], x: Tensor, dim: int, *rest: Any, **keywords: Any
) -> Tensor:
    """Checks the index. PyTorch lets a tensor of rank 0 stand for a vector of one element."""
    like = rest[0] if function is _gather else x
    x, index, *others = (y[None] if isinstance(y, Tensor) and not y.ndim else y for y in (x, *rest))
    index = in_range(op, index, x.shape[axis_of(dim, x.ndim)])
    result = function(x, dim, index, *others, **keywords)
    return result if like.ndim else result.reshape(())


def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    return tombac.gather(x, dim, index)


RULES["nonzero"] = tombac.nonzero


@rule("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shape(x, mask)
    return take(x.expand(shape).flatten(), tombac.nonzero(mask.expand(shape).flatten())[:, 0], 0)


def _subscripts(indices: Sequence[Tensor | None]) -> tuple[int, Any]:
    """As tb_index takes them. A mask stands for the coordinates of its true places."""
    spread: list[Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype in (np.bool_, np.uint8):
            places = tombac.nonzero(index)
            spread += (places[:, axis] for axis in range(index.ndim))
        else:
            spread.append(index)
    return refs(spread)


@rule("index.Tensor _unsafe_index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return emit(lib.tb_index, ref(x), *_subscripts(indices))


@rule("index_put _unsafe_index_put")
def _index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    values, mask = cast(values, x.dtype), indices[-1]
    lone_mask = mask is not None and mask.dtype == np.bool_ and all(i is None for i in indices[:-1])
    is_single = not isinstance(values.numel(), Size) and values.numel() == 1
    if mask is not None and lone_mask and is_single:  # needs no count of the mask
        mask = mask.reshape(*mask.shape, *[1] * (x.ndim - len(indices) + 1 - mask.ndim))
        return tombac.where(mask, x + values.reshape(()) if accumulate else values.reshape(()), x)
    subscripts = _subscripts(indices)
    # PyTorch lets the values have more axes than the selection, if those have size 1.
    rank = emit(lib.tb_index, ref(x), *subscripts).ndim
    values = values.reshape(values.shape[max(values.ndim - rank, 0) :])
    op = TB_SUM if accumulate else TB_REDUCE_NONE
    return emit(lib.tb_index_put, ref(x), *subscripts, ref(values), op)


@rule("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = broadcast_shape(x, mask)
    mask = mask.expand(shape)
    position = tombac.clamp(tombac.cumsum(mask.flatten(), 0) - 1, min=0).reshape(shape)
    return tombac.where(mask, take(source.flatten(), position, 0), x)


def _extreme(dtype: Any, greatest: bool) -> float:
    if is_floating(dtype):
        return math.inf if greatest else -math.inf
    if dtype == np.bool_:
        return greatest
    return int(np.iinfo(dtype).max if greatest else np.iinfo(dtype).min)


def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    op = {"sum": TB_SUM, "mean": TB_SUM, "prod": TB_PROD, "amax": TB_MAX, "amin": TB_MIN}[reduce]
    if not include_self:
        neutral = int(op == TB_PROD) if op in (TB_SUM, TB_PROD) else _extreme(x.dtype, op == TB_MIN)
        x = tombac.scatter(x, dim, index, neutral)
    result = scatter_with(op, x, dim, index, source)
    if reduce != "mean":
        return result
    counts = scatter_with(TB_SUM, filled(x.shape, int(include_self), "int32"), dim, index, 1)
    rounding = None if is_floating(x.dtype) else "floor"
    return cast(tombac.div(result, tombac.clamp(counts, min=1), rounding_mode=rounding), x.dtype)


def _scatter_by(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str) -> Tensor:
    return scatter_with({"add": TB_SUM, "multiply": TB_PROD}[reduce], x, dim, index, source)


def _by_slices(index: Tensor, source: Tensor, dim: int) -> Tensor:
    """An index for each slice along `dim`, as one for each element."""
    inner = source.ndim - 1 - axis_of(dim, source.ndim)
    return index.reshape(index.shape[0], *[1] * inner).expand(source.shape)


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float) -> Tensor:
    scaled = source if alpha == 1 else cast(source * alpha, x.dtype)
    return tombac.scatter_add(x, dim, _by_slices(index, source, dim), scaled)


def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return tombac.scatter(x, dim, _by_slices(index, source, dim), source)


@rule("index_fill")
def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """PyTorch would make this an index_copy, but only this op takes negative indices."""
    lifted, index = x if x.ndim else x[None], index.flatten()
    shape = list(lifted.shape)
    shape[dim] = index.shape[0]
    return _index_copy(lifted, dim, index, filled(shape, value, x.dtype)).reshape(x.shape)


def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool
) -> Tensor:
    return _scatter_reduce(x, dim, _by_slices(index, source, dim), source, reduce, include_self)


_ALONG_AXIS: dict[str, Callable[..., Tensor]] = {
    "gather": _gather,
    "index_select": tombac.index_select,
    "scatter.src": tombac.scatter,
    "scatter.value": tombac.scatter,
    "scatter.reduce": _scatter_by,
    "scatter.value_reduce": _scatter_by,
    "index_add": _index_add,
    "index_copy": _index_copy,
    "index_reduce": _index_reduce,
    "scatter_add": tombac.scatter_add,
    "scatter_reduce.two": _scatter_reduce,
}
for _name, _function in _ALONG_AXIS.items():
    RULES[_name] = functools.partial(_along_axis, _name.partition(".")[0], _function)


@rule("max_unpool2d max_unpool3d")
def _max_unpool(x: Tensor, indices: Tensor, size: Sequence[int], *window: object) -> Tensor:
    planes, count = x.shape[: -len(size)], math.prod(size)
    index = in_range("max_unpool", indices, count).flatten(len(planes))
    result = tombac.scatter(filled((*planes, count), 0, x.dtype), -1, index, x.flatten(len(planes)))
    return result.reshape(*planes, *size)


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> Sequence[Tensor | None]:
    bags = offsets.numel() - include_last_offset
    rows = take(weight, in_range("embedding_bag", indices, weight.shape[0]), 0)
    offsets = in_range("embedding_bag", offsets, indices.numel() + 1, "offset")
    starts_right = (offsets == 0) | (iota(offsets.numel()) > 0)
    offsets = checked(offsets, starts_right, "embedding_bag: the first offset is {}, not 0")
    if sample_weights is not None:
        rows = rows * sample_weights[:, None]
    starts = tombac.scatter_add(
        filled([indices.numel() + 1], 0, "int64"), 0, offsets, filled(offsets.shape, 1, "int64")
    )
    # Padding, and whatever follows the last offset, goes to a spare bag.
    bag = tombac.where(indices == padding_idx, bags, tombac.cumsum(starts, 0)[:-1] - 1)
    empty = filled((bags + 1, weight.shape[1]), 0, weight.dtype)
    index = _by_slices(bag, rows, 0)
    if mode == _BAG_MAX:
        result = _scatter_reduce(empty, 0, index, rows, "amax", False)
    else:
        result = tombac.scatter_add(empty, 0, index, rows)
    if mode == _BAG_MEAN:
        sizes = scatter_with(TB_SUM, filled([bags + 1], 0, "int64"), 0, bag, 1)
        result = cast(widened(result) / tombac.clamp(sizes, min=1)[:, None], weight.dtype)
    return result[:bags], None, None, None  # the rest only serves the backward pass


@rule("nll_loss_forward nll_loss2d_forward")
def _negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> Sequence[Tensor]:
    """The loss, and the total weight of the targets."""
    axis, target = min(x.ndim - 1, 1), cast(target, "int64")
    if x.ndim == 1:
        target = target.reshape(())
    counts = target != ignore_index
    target = in_range("nll_loss", tombac.where(counts, target, 0), x.shape[axis], "target")
    picked = widened(tombac.select(tombac.gather(x, axis, target.unsqueeze(axis)), axis, 0))
    weights = cast(counts, picked.dtype)
    if weight is not None:
        weights = tombac.where(counts, widened(take(weight, target, 0)), 0)
    losses = tombac.where(counts, -picked * weights, 0)
    if reduction == _NONE and x.ndim > 1:
        return cast(losses, x.dtype), filled((), 0, x.dtype)
    total = weights.sum()
    loss = losses.sum() / total if reduction == _MEAN else losses.sum()
    return cast(loss, x.dtype), cast(total, x.dtype)
