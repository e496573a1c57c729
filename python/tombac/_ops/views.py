"""Views, which move no data. On a stored tensor, a reshape copies if its strides demand it."""

import math
from collections.abc import Sequence

from tombac._api import lib, pack
from tombac._call import emit, ref, view
from tombac._errors import ArgumentError
from tombac._ops.common import Ints, as_list, axis_of
from tombac._tensor import Tensor


@view
def reshape(input: Tensor, shape: Sequence[int]) -> Tensor:
    return emit(lib.tb_reshape, ref(input), len(shape), pack(shape))


@view
def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    return emit(lib.tb_permute, ref(input), len(dims), pack(dims))


@view
def expand(input: Tensor, size: Sequence[int]) -> Tensor:
    return emit(lib.tb_expand, ref(input), len(size), pack(size))


@view
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int = 0
) -> Tensor:
    """The strides and the offset address the elements of `input` in row-major order."""
    if len(size) != len(stride):
        raise ArgumentError(f"as_strided has {len(size)} sizes and {len(stride)} strides")
    return emit(lib.tb_as_strided, ref(input), len(size), pack(size), pack(stride), storage_offset)


@view
def slice_axis(input: Tensor, dim: int, bounds: slice) -> Tensor:
    axis = axis_of(dim, input.ndim)
    size = input.shape[axis]
    start, stop, step = bounds.indices(size)
    # Going backwards, `indices` says -1 for "before the first", which would count from the end.
    start, stop = (bound if bound >= 0 else -size - 1 for bound in (start, stop))
    step = max(-size - 1, min(step, size + 1))
    return emit(lib.tb_slice, ref(input), axis, start, stop, step)


@view
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    size = input.shape[axis_of(dim, input.ndim)]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise ArgumentError(f"{length} elements from {start} do not fit an axis of size {size}")
    return slice_axis(input, dim, slice(first, first + length))


@view
def select(input: Tensor, dim: int, index: int) -> Tensor:
    size = input.shape[axis_of(dim, input.ndim)]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for axis {dim}, of size {size}")
    return squeeze(narrow(input, dim, index, 1), dim)


@view
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = axis_of(dim0, input.ndim), axis_of(dim1, input.ndim)
    swap = {first: second, second: first}
    return permute(input, [swap.get(axis, axis) for axis in range(input.ndim)])


@view
def squeeze(input: Tensor, dim: Ints | None = None) -> Tensor:
    axes = range(input.ndim) if dim is None else [axis_of(d, input.ndim) for d in as_list(dim)]
    return reshape(input, [n for axis, n in enumerate(input.shape) if n != 1 or axis not in axes])


@view
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    axis = axis_of(dim, input.ndim + 1)
    return reshape(input, (*input.shape[:axis], 1, *input.shape[axis:]))


@view
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    first, last = axis_of(start_dim, input.ndim), axis_of(end_dim, input.ndim) + 1
    if first >= last:
        raise ArgumentError(f"flatten's start_dim {start_dim} comes after its end_dim {end_dim}")
    shape = input.shape
    return reshape(input, (*shape[:first], math.prod(shape[first:last]), *shape[last:]))
