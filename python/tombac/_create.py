"""Making tensors."""

from collections.abc import Sequence

import numpy as np

from tombac._device import device as open_device
from tombac._dtypes import DTYPES, code_of
from tombac._errors import ArgumentError
from tombac._foreign import addressable, is_foreign
from tombac._ops.elementwise import cast
from tombac._stored import Stored
from tombac._tensor import Tensor


def _from_python(x: object, dtype: object) -> Stored:
    array = np.asarray(x, None if dtype is None else DTYPES[code_of(dtype)])
    # As in PyTorch, Python's own floats are single precision.
    if dtype is None and not hasattr(x, "__array__") and array.dtype.kind in "fc":
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.complex64)
    return Stored.borrow(addressable(array))


def asarray(x: object, dtype: object = None, device: object = None) -> Tensor:
    """A tensor from a NumPy array, any DLPack tensor, nested lists or a number.

    It shares the memory of `x` unless the dtype or the device differs. By default both are kept.
    """
    if isinstance(x, Tensor):
        tensor = x
    elif is_foreign(x):
        tensor = Stored.borrow(x)
    else:
        tensor = _from_python(x, dtype)
    if dtype is not None and DTYPES[code_of(dtype)] != tensor.dtype:
        tensor = cast(tensor, dtype)
    if device is None:
        return tensor
    if not isinstance(tensor, Stored):
        raise ArgumentError("a symbolic value cannot be moved to a device")
    target = open_device(device)
    return tensor if target is tensor.device else tensor.copy_to(target)


def empty(
    size: Sequence[int],
    dtype: object = "float32",
    device: object = "cpu",
    *,
    pin_memory: bool = False,
) -> Tensor:
    """A dense tensor with unset elements. With `pin_memory` the host can address it too."""
    return Stored.empty(size, dtype, open_device(device), pin_memory)
