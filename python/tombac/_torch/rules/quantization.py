"""Quantized tensors: the ops of quantized_decomposed and of torchao, and ATen's narrow products.

Each rule says what the bytes stand for, through tb_dequantize. The passes do the rest.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tombac
from tombac import Tensor, _api
from tombac._api import lib
from tombac._call import emit, ref
from tombac._dtypes import DTYPES, is_floating
from tombac._errors import UnsupportedError
from tombac._ops.elementwise import cast
from tombac._ops.movement import take
from tombac._torch.rules.table import RULES, filled, in_range, rule

_FP8 = DTYPES[_api.TB_F8_E4M3], DTYPES[_api.TB_F8_E5M2]
# A dtype that a schema supplies as a default comes as PyTorch's number for it.
_DEFAULTS = {6: DTYPES[_api.TB_F32], 24: DTYPES[_api.TB_F8_E4M3]}


def _decomposed(names: str) -> str:
    return " ".join(f"quantized_decomposed.{name}" for name in names.split())


def _bits(codes: Tensor, low: Any, high: Any) -> int:
    """The op's range promises what its integers are, so those of 4 bits can be kept in 4."""
    least = {"int8": -8, "uint8": 0}.get(codes.dtype.name)
    is_known = isinstance(low, int) and isinstance(high, int)
    return 4 if least is not None and is_known and least <= low and high < least + 16 else 0


def _single(x: Any) -> Any:
    """Scales come as doubles, which not every device has."""
    return cast(x, "float32") if isinstance(x, Tensor) and is_floating(x.dtype) else x


@rule("_to_copy prims.convert_element_type.default")
@rule(_decomposed("convert_element_type.no_fuse"))
def _convert(x: Tensor, dtype: Any) -> Tensor:
    """torchao's weight-only layers cast their weights, and scale them or the product."""
    if (
        isinstance(x, Tensor)
        and x.dtype in (np.int8, *_FP8)
        and is_floating(dtype)
        and dtype not in _FP8
    ):
        return tombac.dequantize_per_tensor(x, 1.0, 0, out_dtype=dtype)
    return cast(x, dtype)


# A scale for the tensor, or for each channel


RULES.update(
    dict.fromkeys(
        _decomposed("quantize_per_tensor.default quantize_per_tensor.tensor").split(),
        tombac.quantize_per_tensor,
    )
)
RULES["quantized_decomposed.quantize_per_channel.default"] = tombac.quantize_per_channel


@rule(_decomposed("quantize_per_tensor.tensor2"))
def _quantize_within(
    x: Tensor, scale: Tensor, zero: Tensor, low: Tensor, high: Tensor, dtype: Any
) -> Tensor:
    steps = tombac.quantize_per_tensor(x, scale, zero, 0, 0, dtype)
    return tombac.clamp(steps, cast(low, dtype), cast(high, dtype))


@rule(_decomposed("dequantize_per_channel.default"))
def _dequantize_channels(
    x: Tensor, scales: Any, zeros: Any, axis: int, low: Any, high: Any, dtype: Any, out_dtype: Any
) -> Tensor:
    return tombac.dequantize_per_channel(
        x, scales, zeros, axis, out_dtype=out_dtype, bits=_bits(x, low, high)
    )


@rule(_decomposed("dequantize_per_tensor.default dequantize_per_tensor.tensor"))
@rule(_decomposed("dequantize_per_tensor.tensor2"))
def _dequantize(x: Tensor, scale: Any, zero: Any, *range_and_dtype: Any, out_dtype: Any) -> Tensor:
    low, high, dtype = range_and_dtype
    return _dequantize_channels(x, scale, zero, 0, low, high, dtype, out_dtype)


# A scale for each block


def _in_blocks(
    function: Callable[..., Tensor],
    x: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    block: Sequence[int],
) -> Tensor:
    """Calls one of tombac's per-channel functions for a `block`, which has a size for each axis."""
    parameters = [_single(scales), zeros if zeros is not None and zeros.numel() else None]
    if isinstance(scales.numel(), int) and scales.numel() == 1:
        return function(x, *parameters, 0)
    # The last axes that the block covers whole, and one more, become rows.
    first = x.ndim - 1
    while first > 0 and block[first] == x.shape[first] and block[first - 1] != 1:
        first -= 1
    counts = [size // part for size, part in zip(x.shape, block, strict=True)]
    width, size = math.prod(x.shape[first:]), math.prod(block[first:])
    for i, parameter in enumerate(parameters):
        if parameter is not None:
            parameter = parameter.reshape(counts)
            for axis in range(first):
                if block[axis] != 1:
                    parameter = tombac.repeat_interleave(parameter, block[axis], axis)
            parameters[i] = parameter.reshape(-1, width // size)
    return function(x.reshape(-1, width), *parameters, 1, block_size=size).reshape(x.shape)


def _dequantize_blocks(
    x: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    block: Sequence[int],
    low: Any,
    high: Any,
    dtype: Any,
) -> Tensor:
    function = functools.partial(
        tombac.dequantize_per_channel, out_dtype=dtype, bits=_bits(x, low, high)
    )
    return _in_blocks(function, x, scales, zeros, block)


def _quantize_blocks(
    x: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    block: Sequence[int],
    low: Any,
    high: Any,
    dtype: Any,
) -> Tensor:
    function = functools.partial(
        tombac.quantize_per_channel, quant_min=low, quant_max=high, dtype=dtype
    )
    return _in_blocks(function, x, scales, zeros, block)


def _row_block(x: Tensor, size: int) -> list[int]:
    return [*[1] * (x.ndim - 1), min(size, x.shape[-1])]


def _range_of(dtype: Any, low: Any, high: Any) -> tuple[int, int]:
    whole = np.iinfo(dtype)
    return whole.min if low is None else low, whole.max if high is None else high


@rule(_decomposed("quantize_per_channel_group.default"))
def _quantize_groups(
    x: Tensor, scales: Tensor, zeros: Tensor, low: int, high: int, dtype: Any, size: int
) -> Tensor:
    """These two ops add the zero point before they round."""
    scales, zeros = (cast(y, "float32").reshape(-1, 1) for y in (scales, zeros))
    steps = x.reshape(-1, _row_block(x, size)[-1]) * (1 / scales) + zeros
    return tombac.quantize_per_tensor(steps, 1.0, 0, low, high, dtype).reshape(x.shape)


@rule(_decomposed("quantize_per_token.default"))
def _quantize_tokens(
    x: Tensor, scales: Tensor, zeros: Tensor, low: int, high: int, dtype: Any
) -> Tensor:
    return _quantize_groups(x, scales, zeros, low, high, dtype, x.shape[-1])


@rule(_decomposed("dequantize_per_channel_group.default"))
def _dequantize_groups(
    x: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    low: int,
    high: int,
    _: Any,
    size: int,
    dtype: Any,
) -> Tensor:
    return _dequantize_blocks(x, scales, zeros, _row_block(x, size), low, high, dtype)


@rule(_decomposed("dequantize_per_token.default"))
def _dequantize_tokens(
    x: Tensor, scales: Tensor, zeros: Tensor, low: int, high: int, _: Any, dtype: Any
) -> Tensor:
    return _dequantize_groups(x, scales, zeros, low, high, None, x.shape[-1], dtype)


@rule("torchao.quantize_affine.default")
def _quantize_affine(
    x: Tensor,
    block: Sequence[int],
    scales: Tensor,
    zeros: Tensor | None,
    dtype: Any,
    low: Any,
    high: Any,
) -> Tensor:
    return _quantize_blocks(x, scales, zeros, block, *_range_of(dtype, low, high), dtype)


@rule("torchao.dequantize_affine.default")
def _dequantize_affine(
    x: Tensor,
    block: Sequence[int],
    scales: Tensor,
    zeros: Tensor | None,
    _: Any,
    low: Any,
    high: Any,
    dtype: Any,
) -> Tensor:
    return _dequantize_blocks(x, scales, zeros, block, low, high, _DEFAULTS.get(dtype, dtype))


def _block_of(x: Tensor, scales: Tensor) -> list[int]:
    counts = [*[1] * (x.ndim - scales.ndim), *scales.shape]
    return [size // count for size, count in zip(x.shape, counts, strict=True)]


@rule("torchao.quantize_affine_float8_non_decomposed.default")
def _quantize_fp8(x: Tensor, scales: Tensor, dtype: Any) -> Tensor:
    return _quantize_blocks(
        x, scales, None, _block_of(x, scales), 0, 0, _DEFAULTS.get(dtype, dtype)
    )


@rule("torchao.dequantize_affine_float8_non_decomposed.default")
def _dequantize_fp8(x: Tensor, scales: Tensor, dtype: Any) -> Tensor:
    return _dequantize_blocks(
        x, scales, None, _block_of(x, scales), None, None, _DEFAULTS.get(dtype, dtype)
    )


# Choosing scales from the data


def _extremes(x: Tensor, axes: Sequence[int], keep: bool) -> tuple[Tensor, Tensor]:
    """A quantized range always has zero in it."""
    least, most = tombac.amin(x, axes, keep), tombac.amax(x, axes, keep)
    return tombac.clamp(least, None, 0), tombac.clamp(most, 0, None)


def _asymmetric(
    least: Tensor, most: Tensor, low: int, high: int, eps: float
) -> tuple[Tensor, Tensor]:
    scale = tombac.clamp((most - least) / float(high - low), eps, None)
    return scale, tombac.clamp(low - tombac.round(least / scale), low, high)


def _symmetric(least: Tensor, most: Tensor, low: int, high: int, eps: float) -> Tensor:
    return tombac.clamp(tombac.maximum(-least, most) / ((high - low) / 2), eps, None)


@rule(_decomposed("choose_qparams.tensor"))
def _choose(x: Tensor, low: int, high: int, eps: float, dtype: Any) -> tuple[Tensor, Tensor]:
    scale, zero = _asymmetric(*_extremes(x.reshape(-1), [0], True), low, high, eps)
    return cast(scale, "float64"), cast(zero, "int64")


@rule(_decomposed("choose_qparams_symmetric.tensor"))
def _choose_symmetric(
    x: Tensor, low: int, high: int, eps: float, dtype: Any
) -> tuple[Tensor, Tensor]:
    scale = _symmetric(*_extremes(x.reshape(-1), [0], True), low, high, eps)
    return cast(scale, "float64"), filled([1], 128 if dtype == np.uint8 else 0, "int64")


@rule(_decomposed("choose_qparams_per_token.default"))
def _choose_for_tokens(x: Tensor, dtype: Any) -> tuple[Tensor, Tensor]:
    scales = tombac.clamp(_single(tombac.amax(abs(x), [-1], True)), 1e-5, None) / 127
    return cast(scales, "float64"), filled(scales.shape, 0, "int64")


@rule(_decomposed("choose_qparams_per_token_asymmetric.default"))
@rule(_decomposed("_choose_qparams_per_token_asymmetric_impl.default"))
def _choose_asymmetric_for_tokens(x: Tensor, dtype: Any) -> tuple[Tensor, Tensor]:
    least, most = _extremes(x, [-1], True)
    scales = tombac.clamp((most - least) / 255.0, 2.0**-23, None)
    below, above = least / scales, most / scales
    zeros = tombac.where((below - 128) + (above + 127) > 0, -128 - below, 127 - above)
    return cast(scales, "float64"), cast(tombac.round(tombac.clamp(zeros, -128, 127)), "int64")


@rule("torchao.choose_qparams_affine.default")
def _choose_affine(
    x: Tensor,
    mapping: str,
    block: Sequence[int],
    dtype: Any,
    low: Any,
    high: Any,
    eps: float | None,
    scale_dtype: Any,
    zero_dtype: Any,
    keep: bool,
) -> tuple[Tensor, Tensor]:
    low, high = _range_of(dtype, low, high)
    eps = eps if eps is not None else 2.0 ** (-14 if x.dtype == np.float16 else -126)
    # An axis that the block covers in part is split in two, and one that it covers whole goes.
    split: list[int] = []
    axes = []
    for size, part in zip(x.shape, block, strict=True):
        split += [size] if part == 1 else [part] if part == size else [size // part, part]
        axes += [] if part == 1 else [len(split) - 1]
    least, most = _extremes(x.reshape(split), axes or range(x.ndim), False)
    if mapping == "ASYMMETRIC":
        scales, zeros = _asymmetric(least, most, low, high, eps)
    else:
        scales = _symmetric(least, most, low, high, eps)
        if mapping != "SYMMETRIC":
            scales = tombac.clamp(tombac.maximum(least / low, most / high), eps, None)
        zeros = filled(scales.shape, int((low + high + 1) / 2), x.dtype)
    shape = (
        [size // part for size, part in zip(x.shape, block, strict=True)] if keep else scales.shape
    )
    zero_dtype = zero_dtype or ("int32" if mapping == "ASYMMETRIC" else x.dtype)
    return cast(scales, scale_dtype or x.dtype).reshape(shape), cast(zeros, zero_dtype).reshape(
        shape
    )


# Tables and products


def _embedding(
    bits: int,
    table: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    low: int,
    high: int,
    indices: Tensor,
    dtype: Any = None,
) -> Tensor:
    """ExecuTorch's. Codes of 4 bits lie in a byte from its high end, and of 2 from its low end."""
    rows = in_range("embedding", indices, table.shape[0]).reshape(-1)
    codes, scales = take(table, rows, 0), take(scales.reshape(table.shape[0], -1), rows, 0)
    if bits < 8:
        shifts = [4, 0] if bits == 4 else [0, 2, 4, 6]
        fields = tombac.stack([(codes >> shift) & (2**bits - 1) for shift in shifts], -1)
        codes = cast(fields.flatten(1), "int8") - 2 ** (bits - 1)
    zeros = None if zeros is None else take(zeros, rows, 0)
    size = codes.shape[1] // scales.shape[1]
    floats = _dequantize_blocks(codes, scales, zeros, [1, size], None, None, dtype or scales.dtype)
    return floats.reshape(*indices.shape, codes.shape[1])


for _name, _width in {"byte": 8, "4bit": 4, "2bit": 2}.items():
    rule(_decomposed(f"embedding_{_name}.default embedding_{_name}.dtype"))(
        functools.partial(_embedding, _width)
    )


@rule("_int_mm")
def _int_mm(a: Tensor, b: Tensor) -> Tensor:
    left, right = (emit(lib.tb_dequantize, ref(x), 0, 0, _api.TB_I32, None) for x in (a, b))
    return left @ right


@rule("_weight_int8pack_mm")
def _weight_int8_mm(x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    return x @ tombac.dequantize_per_channel(weights, scales, None, 0, out_dtype=x.dtype).T


@rule("_scaled_mm")
def _scaled_mm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None,
    result_scale: Tensor | None,
    dtype: Any,
    fast: bool,
) -> Tensor:
    if result_scale is not None or a_scale.dtype != np.float32:
        raise UnsupportedError("it scales its result, or has scales that are not float32")
    y = (
        _dequantize_fp8(a, a_scale, "float32")
        @ _dequantize_fp8(b.T, b_scale.T if b_scale.ndim == 2 else b_scale, "float32").T
    )
    return cast(y if bias is None else y + bias, dtype or a.dtype)
