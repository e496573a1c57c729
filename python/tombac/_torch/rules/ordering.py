"""Ops that sort, search or count."""

import functools
from collections.abc import Sequence

import tombac
from tombac import Tensor
from tombac._api import TB_MAX, TB_MIN, lib
from tombac._call import emit, ref
from tombac._errors import UnsupportedError
from tombac._ops.common import axis_of
from tombac._ops.elementwise import cast
from tombac._ops.movement import take
from tombac._ops.views import drop_axis
from tombac._sizes import expect, larger
from tombac._torch.rules.indexing import masked_select
from tombac._torch.rules.table import RULES, filled, in_range, iota, rule, widened


@rule("sort")
def _sort(x: Tensor, dim: int, descending: bool, stable: bool = True) -> Sequence[Tensor]:
    if not x.ndim:
        return x, filled((), 0, "int64")
    order = tombac.argsort(x, dim, descending)
    return tombac.gather(x, dim, order), order


@rule("topk")
def _topk(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> Sequence[Tensor]:
    if not x.ndim:
        return _sort(x, dim, largest)
    order = emit(lib.tb_topk, ref(x), k, dim, largest)
    return tombac.gather(x, dim, order), order


def _ranked(x: Tensor, rank: Tensor, dim: int, keepdim: bool) -> Sequence[Tensor]:
    """The element that sorting would put at `rank`, and its index."""
    if not x.ndim:
        return _sort(x, dim, False)
    results = [tombac.gather(y, dim, rank) for y in _sort(x, dim, False)]
    return results if keepdim else [drop_axis(y, dim) for y in results]


@rule("kthvalue")
def _kth_value(x: Tensor, k: int, dim: int, keepdim: bool) -> Sequence[Tensor]:
    if not x.ndim:
        return _sort(x, dim, False)
    least = _topk(x, k, dim, False, True)
    results = [tombac.narrow(y, axis_of(dim, x.ndim), k - 1, 1) for y in least]
    return results if keepdim else [drop_axis(y, dim) for y in results]


@rule("median.dim")
def _median(x: Tensor, dim: int, keepdim: bool) -> Sequence[Tensor]:
    size, nans = x.shape[dim] if x.ndim else 1, tombac.sum(x != x, dim, True)
    return _ranked(x, tombac.where(nans > 0, size - nans, (size - 1) // 2), dim, keepdim)


RULES["median.default"] = lambda x: _median(x.flatten(), 0, False)[0]


@rule("mode")
def _mode(x: Tensor, dim: int, keepdim: bool) -> Sequence[Tensor]:
    """The least of the most frequent values, and its last index."""
    if not x.ndim:
        return _sort(x, dim, False)
    values, place = _sort(x, dim, False)[0], _places(x, dim)
    fresh = values != take(values, iota(x.shape[dim]) - 1, dim)
    starts = emit(lib.tb_scan, TB_MAX, ref(tombac.where(fresh, place, 0)), dim)
    return _ranked(x, tombac.argmax(place - starts, dim, True), dim, keepdim)


def _places(x: Tensor, dim: int) -> Tensor:
    return iota(x.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - axis_of(dim, x.ndim)))


def _running_extreme(op: int, x: Tensor, dim: int) -> Sequence[Tensor]:
    if not x.ndim:
        return _sort(x, dim, False)
    values = emit(lib.tb_scan, op, ref(x), dim)
    place = _places(x, dim)
    return values, emit(
        lib.tb_scan, TB_MAX, ref(tombac.where((x == values) | (x != x), place, 0)), dim
    )


RULES["cummax"] = functools.partial(_running_extreme, TB_MAX)
RULES["cummin"] = functools.partial(_running_extreme, TB_MIN)


@rule("searchsorted.Tensor")
def _search(
    steps: Tensor, x: Tensor, out_int32: bool, right: bool, side: str | None, sorter: Tensor | None
) -> Tensor:
    if sorter is not None:
        steps = tombac.gather(steps, -1, in_range("searchsorted", sorter, steps.shape[-1]))
    places = emit(lib.tb_searchsorted, ref(steps), ref(x), right or side == "right")
    return cast(places, "int32" if out_int32 else "int64")


@rule("bucketize.Tensor")
def _bucketize(x: Tensor, steps: Tensor, out_int32: bool, right: bool) -> Tensor:
    return _search(steps, x, out_int32, right, None, None)


def _tally(bins: int, index: Tensor, weights: Tensor) -> Tensor:
    return tombac.scatter_add(filled([bins], 0, weights.dtype), 0, index, weights)


@rule("histc")
def _histogram(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if low == high:
        raise UnsupportedError("bounds that come from the data")
    values = widened(x.flatten())
    inside = (values >= low) & (values <= high)
    index = cast((tombac.where(inside, values, low) - low) * bins / (high - low), "int64")
    index = tombac.where(inside, tombac.clamp(index, max=bins - 1), bins)  # or a spare bin
    return cast(_tally(bins + 1, index, filled(index.shape, 1, "int64"))[:bins], x.dtype)


@rule("bincount")
def _bincount(x: Tensor, weights: Tensor | None, least: int) -> Tensor:
    bins = larger(tombac.amax(x).item() + 1 if expect(x.numel() > 0) else 0, least)
    if weights is None:
        weights = filled(x.shape, 1, "int64")
    elif weights.dtype != "float32":
        weights = cast(weights, "float64")
    return _tally(bins, in_range("bincount", x, bins, "value"), weights)


def _runs(values: Tensor) -> Sequence[Tensor]:
    """The value of each run of equal ones, each element's run, and the lengths."""
    place = iota(values.shape[0])
    fresh = (values != take(values, place - 1, 0)) | (place == 0)
    groups, distinct = tombac.cumsum(fresh, 0) - 1, masked_select(values, fresh)
    return distinct, groups, _tally(distinct.shape[0], groups, filled(place.shape, 1, "int64"))


@rule("_unique2")
def _unique(x: Tensor, *flags: bool) -> Sequence[Tensor]:
    values, order = _sort(x.flatten(), 0, False)
    distinct, groups, counts = _runs(values)
    return distinct, take(groups, tombac.argsort(order), 0).reshape(x.shape), counts


@rule("unique_consecutive")
def _unique_consecutive(x: Tensor, *settings: int | None) -> Sequence[Tensor]:
    if settings[2] is not None and x.ndim > 1:
        raise UnsupportedError("unique_consecutive along an axis")
    distinct, groups, counts = _runs(x.flatten())
    return distinct, groups.reshape(x.shape), counts
