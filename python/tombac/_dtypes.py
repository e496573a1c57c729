"""Element types. Python sees them as NumPy dtypes, with bfloat16 and fp8 from ml_dtypes."""

import functools
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from tombac import _api
from tombac._errors import UnsupportedError

DType: TypeAlias = np.dtype[Any]

# The tb_dtype, the NumPy type and DLPack's kind of number.
_ROWS: list[tuple[int, Any, int]] = [
    (_api.TB_BOOL, np.bool_, 6),
    (_api.TB_U8, np.uint8, 1),
    (_api.TB_I8, np.int8, 0),
    (_api.TB_U16, np.uint16, 1),
    (_api.TB_I16, np.int16, 0),
    (_api.TB_U32, np.uint32, 1),
    (_api.TB_I32, np.int32, 0),
    (_api.TB_U64, np.uint64, 1),
    (_api.TB_I64, np.int64, 0),
    (_api.TB_F16, np.float16, 2),
    (_api.TB_BF16, ml_dtypes.bfloat16, 4),
    (_api.TB_F32, np.float32, 2),
    (_api.TB_F64, np.float64, 2),
    (_api.TB_C64, np.complex64, 5),
    (_api.TB_F8_E4M3, ml_dtypes.float8_e4m3fn, 10),
    (_api.TB_F8_E5M2, ml_dtypes.float8_e5m2, 12),
]
DTYPES: dict[int, DType] = {code: np.dtype(scalar) for code, scalar, _ in _ROWS}
TO_DLPACK = {code: (kind, DTYPES[code].itemsize * 8, 1) for code, _, kind in _ROWS}
FROM_DLPACK = {triple: code for code, triple in TO_DLPACK.items()}
_CODES = {dtype: code for code, dtype in DTYPES.items()}


@functools.cache
def code_of(dtype: Any) -> int:
    """The tb_dtype for a PyTorch dtype, or for anything that numpy.dtype takes."""
    spelling = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    try:
        return _CODES[np.dtype(spelling)]
    except (KeyError, TypeError):
        raise UnsupportedError(f"the element type {dtype} is not supported") from None


def is_floating(dtype: DType) -> bool:
    return dtype.kind not in "biuc"
