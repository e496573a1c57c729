"""Functions that move elements about."""

from collections.abc import Sequence

from tombac import _api
from tombac._api import lib, pack
from tombac._call import constant, emit, operation, ref, refs
from tombac._errors import ArgumentError, choose
from tombac._ops import views
from tombac._ops.common import Operand, Out, require
from tombac._ops.elementwise import cast
from tombac._tensor import Tensor

_PAD_MODES = {"replicate": _api.TB_PAD_EDGE, "circular": _api.TB_PAD_WRAP}
_PAD_MODES |= _api.names("TB_PAD_", "constant reflect")


@operation
def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Out = None) -> Tensor:
    return emit(lib.tb_concat, *refs(tensors), dim)


@operation
def stack(tensors: Sequence[Tensor], dim: int = 0, *, out: Out = None) -> Tensor:
    return cat([views.unsqueeze(tensor, dim) for tensor in tensors], dim)


@operation
def pad(
    input: Tensor,
    pad: Sequence[int],
    mode: str = "constant",
    value: float | None = None,
    *,
    out: Out = None,
) -> Tensor:
    """`pad` holds the amounts before and after each axis, from the last axis backwards."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ArgumentError(f"{len(pad)} pad amounts do not suit a tensor of rank {input.ndim}")
    amounts = [*pad, *[0] * (2 * input.ndim - len(pad))]
    before, after = pack(amounts[0::2][::-1]), pack(amounts[1::2][::-1])
    return emit(lib.tb_pad, ref(input), before, after, choose("mode", mode, _PAD_MODES), ref(value))


@operation
def repeat(input: Tensor, repeats: Sequence[int], *, out: Out = None) -> Tensor:
    return emit(lib.tb_repeat, ref(input), len(repeats), pack(repeats))


@operation
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
    out: Out = None,
) -> Tensor:
    """Without `repeats`, `input` holds the counts and the result is the indices, in its dtype."""
    if output_size is not None:
        require(output_size >= 0, "output_size is %s; it cannot be negative", output_size)
    size = -1 if output_size is None else output_size
    if repeats is None:
        return cast(emit(lib.tb_repeat_interleave, 0, ref(input), 0, size), input.dtype)
    data = views.flatten(input) if dim is None else input
    # The result's size depends on the count, so it cannot be a launch argument.
    counts = repeats if isinstance(repeats, Tensor) else constant(repeats)
    return emit(lib.tb_repeat_interleave, ref(data), ref(counts), dim or 0, size)


@operation
def take(input: Tensor, index: Tensor, dim: int) -> Tensor:
    """Replaces an axis by the axes of `index`, as numpy.take does."""
    return emit(lib.tb_take, ref(input), ref(index), dim)


@operation
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Out = None) -> Tensor:
    if index.ndim > 1:
        raise ArgumentError(f"index_select takes a vector of indices, not the shape {index.shape}")
    return take(input, views.reshape(index, [-1]), dim)


@operation
def gather(input: Tensor, dim: int, index: Tensor, *, out: Out = None) -> Tensor:
    return emit(lib.tb_gather, ref(input), ref(index), dim)


@operation
def scatter_with(op: int, input: Tensor, dim: int, index: Tensor, src: Operand) -> Tensor:
    if not isinstance(src, Tensor):
        src = views.expand(cast(src, input.dtype), index.shape)
    for axis, size in enumerate(index.shape):  # the source may be the larger
        src = views.narrow(src, axis, 0, size)
    return emit(lib.tb_scatter, ref(input), ref(index), ref(src), dim, op)


@operation
def scatter(input: Tensor, dim: int, index: Tensor, src: Operand, *, out: Out = None) -> Tensor:
    return scatter_with(_api.TB_REDUCE_NONE, input, dim, index, src)


@operation
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Out = None) -> Tensor:
    return scatter_with(_api.TB_SUM, input, dim, index, src)


@operation
def nonzero(input: Tensor) -> Tensor:
    """A row of coordinates for each element that is not zero."""
    return emit(lib.tb_nonzero, ref(input))


@operation
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, out: Out = None) -> Tensor:
    """Always stable."""
    return emit(lib.tb_argsort, ref(input), dim, descending)
