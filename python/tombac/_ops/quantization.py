"""Quantization, as in PyTorch's quantized_decomposed ops, and block weights."""

from ctypes import byref

from tombac import _api
from tombac._api import lib
from tombac._call import emit, operation, ref
from tombac._dtypes import code_of
from tombac._errors import ArgumentError
from tombac._ops.common import Operand
from tombac._tensor import Tensor

_CODINGS = _api.names("TB_CODES_", "integer e2m1 nf4 e4m3 e5m2")


@operation
def quantize_per_channel(
    input: Tensor,
    scales: Operand,
    zero_points: Operand | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: object,
    *,
    block_size: int = 0,
) -> Tensor:
    """An 8-bit float `dtype` always has its whole range."""
    desc = _api.QuantDesc(axis=axis, block_size=block_size)
    if code_of(dtype) not in (_api.TB_F8_E4M3, _api.TB_F8_E5M2):
        desc.low, desc.high = quant_min, quant_max
    operands = ref(input), ref(scales), ref(zero_points)
    return emit(lib.tb_quantize, *operands, code_of(dtype), byref(desc))


@operation
def dequantize_per_channel(
    input: Tensor,
    scales: Operand,
    zero_points: Operand | None,
    axis: int,
    *range_and_dtype: object,
    out_dtype: object = None,
    block_size: int = 0,
    bits: int = 0,
) -> Tensor:
    """As in PyTorch, the integers' range and dtype may follow the axis, and change nothing.

    `bits=4` promises that they and the zero points fit 4 bits, in which weights are then kept.
    """
    desc = _api.QuantDesc(axis=axis, block_size=block_size, bits=bits)
    operands = ref(input), ref(scales), ref(zero_points)
    dtype = "float32" if out_dtype is None else out_dtype
    return emit(lib.tb_dequantize, *operands, code_of(dtype), byref(desc))


def quantize_per_tensor(
    input: Tensor,
    scale: Operand,
    zero_point: Operand,
    quant_min: int,
    quant_max: int,
    dtype: object,
) -> Tensor:
    return quantize_per_channel(input, scale, zero_point, 0, quant_min, quant_max, dtype)


def dequantize_per_tensor(
    input: Tensor, scale: Operand, zero_point: Operand, *unused: object, out_dtype: object = None
) -> Tensor:
    return dequantize_per_channel(input, scale, zero_point, 0, out_dtype=out_dtype)


@operation
def pack_codes(codes: Tensor, bits: int) -> Tensor:
    """uint8 [rows, columns] of 4, 5, 6 or 8 bits each, as [rows, columns // 32, 4 * bits]."""
    return emit(lib.tb_pack_codes, ref(codes), bits)


@operation
def dequantize_blocks(
    codes: Tensor,
    scales: Tensor,
    block_size: int,
    *,
    dtype: object = "float32",
    coding: str = "integer",
    zero_points: Tensor | None = None,
    minimums: Tensor | None = None,
    super_scales: Tensor | None = None,
    coarse_data: bool = False,
) -> Tensor:
    """Weights [rows, columns] from packed codes and `scales` [rows, columns // block_size].

    In a graph, `x @ weights.T` and `take(weights, rows, 0)` read the codes as they are.
    """
    if coding not in _CODINGS:
        raise ArgumentError(f"the coding is {coding!r}, not one of {', '.join(_CODINGS)}")
    desc = _api.BlockDesc(
        block_size=block_size,
        coding=_CODINGS[coding],
        super_scales=ref(super_scales),
        coarse_data=coarse_data,
    )
    if zero_points is not None and minimums is not None:
        raise ArgumentError("blocks have either zero points or minimums")
    if zero_points is not None:
        desc.offset, desc.offsets = _api.TB_OFFSET_ZERO_POINT, ref(zero_points)
    if minimums is not None:
        desc.offset, desc.offsets = _api.TB_OFFSET_MINIMUM, ref(minimums)
    return emit(lib.tb_dequantize_blocks, ref(codes), ref(scales), code_of(dtype), byref(desc))
