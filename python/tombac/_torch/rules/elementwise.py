"""Maths on each element, casts and fills."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import tombac
from tombac import Tensor
from tombac._call import constant
from tombac._dtypes import is_floating
from tombac._errors import UnsupportedError
from tombac._ops.elementwise import cast
from tombac._sizes import example_of, larger
from tombac._torch.rules.table import RULES, filled, iota, rule, same_as, widened

same_as(
    "neg abs sign floor ceil trunc reciprocal sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan"
    " asin acos atan sinh cosh tanh asinh acosh atanh erf isnan isinf relu sigmoid silu gelu"
    " hardsigmoid hardswish mul div fmod remainder pow atan2 minimum maximum eq ne lt le gt ge"
    " bitwise_not bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    " logical_not logical_and logical_or logical_xor clamp"
)
RULES.update(
    {
        "add": lambda a, b, alpha: tombac.add(a, b, alpha=None if alpha == 1 else alpha),
        "sub": lambda a, b, alpha: tombac.sub(a, b, alpha=None if alpha == 1 else alpha),
        "round.default": tombac.round,
        "where.self": tombac.where,
        "__lshift__": tombac.bitwise_left_shift,
        "__rshift__": tombac.bitwise_right_shift,
        "fmax": lambda a, b: tombac.where((a > b) | (b != b), a, b),
        "fmin": lambda a, b: tombac.where((a < b) | (b != b), a, b),
        "_neg_view": tombac.neg,
        "exp2": lambda x: tombac.pow(2.0, x),
        "hardtanh": lambda x, low, high: cast(tombac.clamp(x, low, high), x.dtype),
        "leaky_relu": lambda x, slope: tombac.where(x > 0, x, x * slope),
        "copy": lambda x, source, non_blocking=False: filled(x.shape, source, x.dtype),
        "fill": lambda x, value: filled(x.shape, value, x.dtype),
        "full": filled,
        "full_like": lambda x, value, dtype: filled(x.shape, value, dtype),
        "scalar_tensor": cast,
        "empty": lambda size, dtype: filled(size, 0, dtype),
        "empty_strided": lambda size, stride, dtype: filled(size, 0, dtype),
        "empty_permuted": lambda size, order, dtype: filled(size, 0, dtype),
    }
)


@rule("alias clone detach lift_fresh_copy")
def _identity(x: Tensor) -> Tensor:
    return x


@rule("elu")
def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    wide = widened(x)
    below = tombac.expm1(wide * input_scale) * (alpha * scale)
    return cast(tombac.where(wide > 0, wide * scale, below), x.dtype)


@rule("hypot")
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    """Scaled, so that no square overflows or vanishes."""
    great, small = (widened(pick(abs(a), abs(b))) for pick in (tombac.maximum, tombac.minimum))
    ratio = tombac.where(great == small, 1, small / great)
    size = tombac.where(tombac.isinf(a) | tombac.isinf(b), math.inf, great * (1 + ratio**2) ** 0.5)
    return cast(size, (a + b).dtype)


@rule("round.decimals")
def _round(x: Tensor, decimals: int) -> Tensor:
    wide, power = widened(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return cast(tombac.round(wide / power) * power, x.dtype)
    return cast(tombac.round(wide * power) / power, x.dtype)


@rule("native_dropout")
def _dropout(x: Tensor, p: float, train: bool | None) -> Sequence[Tensor]:
    if p and train is not False:
        raise UnsupportedError("the model is in training mode")
    return x, filled(x.shape, True, bool)


def _is_float(number: Any) -> bool:
    return isinstance(example_of(number), float)


@rule("arange.start_step")
def _arange(start: Any, end: Any, step: Any, dtype: Any) -> Tensor:
    if not is_floating(dtype):
        if any(_is_float(number) and number % 1 for number in (start, end, step)):
            raise UnsupportedError("a range of integers has a fractional bound or step")
        start, end, step = map(math.trunc, (start, end, step))
    if not any(map(_is_float, (start, end, step))):
        return cast(iota(larger(-((start - end) // step), 0)) * step + start, dtype)
    # In double precision, as PyTorch does it, which a device may lack.
    count = math.ceil((end - start) / step)
    return constant((start + np.arange(count) * step).astype(dtype))
