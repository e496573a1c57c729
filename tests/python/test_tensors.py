import gc
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tombac

DTYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


class Plain:
    """A producer from before DLPack 1."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


class Versioned(Plain):
    def __dlpack__(self, **options):
        return self.source.__dlpack__(max_version=(1, 0))


@pytest.mark.parametrize("dtype", [*DTYPES, ml_dtypes.bfloat16])
def test_round_trip(device, dtype):
    array = CUBE.astype(dtype)
    tensor = tombac.asarray(array, device=device)
    assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype)
    assert tensor.device is tombac.device(device)
    assert_array_equal(tensor.numpy(), array, strict=True)


def misaligned():
    return np.frombuffer(b"x" + CUBE.tobytes(), np.float32, offset=1)


def record_field():
    records = np.zeros(5, [("value", "f4"), ("flag", "u1")])
    records["value"] = range(5)
    return records["value"]


@pytest.mark.parametrize(
    "array",
    [
        CUBE.T,
        CUBE[::-1, 1:, ::-2],
        CUBE.astype(">f4"),
        np.broadcast_to(CUBE[0, 0], (3, 4)),
        np.array(2.5, np.float32),
        np.zeros((0, 3), np.float32),
        misaligned(),
        record_field(),
    ],
)
def test_any_numpy_layout(device, array):
    assert_array_equal((tombac.asarray(array, device=device) + 1).numpy(), array + 1, strict=True)


def test_python_values():
    assert tombac.asarray([1.5]).dtype == np.float32
    assert tombac.asarray([[1, 2]]).dtype == np.int64
    assert tombac.asarray(np.float64(0.1)).item() == 0.1
    assert tombac.asarray([0.1], dtype="float64").tolist() == [0.1]


@pytest.mark.parametrize("wrap", [lambda x: x, Plain, Versioned, np.ndarray.__dlpack__])
def test_memory_is_borrowed_and_given_back(wrap):
    array = CUBE.copy()
    alive = weakref.ref(array)
    column = tombac.asarray(wrap(array[1:]))[0, :, 1]
    array[1, 2, 1] = -1
    del array
    gc.collect()
    assert column.tolist() == [13, 17, -1]
    del column
    assert alive() is None


@pytest.mark.parametrize("wrap", [lambda x: x, Plain, Versioned])
def test_exports_share_memory_and_outlive_the_tensor(wrap):
    before = tombac.device("cpu").memory_stats()["current"]
    tensor = tombac.asarray(CUBE).clone().T[1:]
    producer = wrap(tensor)
    array = np.from_dlpack(producer)
    assert array.ctypes.data == tensor.data_ptr()
    tensor.__dlpack__()  # a capsule that nobody takes
    del tensor, producer
    assert_array_equal(array, CUBE.T[1:])
    del array
    assert tombac.device("cpu").memory_stats()["current"] == before


def test_export_to_the_cpu_copies(device):
    tensor = tombac.asarray(CUBE, device=device)
    array = np.from_dlpack(tensor, device="cpu", copy=True)
    assert array.ctypes.data != tensor.data_ptr()
    assert_array_equal(array, CUBE)


def test_read_only_memory_is_never_written():
    array = CUBE.copy()
    array.flags.writeable = False
    for tensor in tombac.asarray(array), tombac.asarray(Versioned(array))[0]:
        with pytest.raises(ValueError, match="read-only"):
            tensor += 1
        assert not tensor.numpy().flags.writeable
        assert not np.from_dlpack(tensor).flags.writeable
    assert_array_equal(array, CUBE)


@pytest.mark.parametrize(
    "index",
    [1, (-1, 2), np.s_[:, 1:], np.s_[..., ::-1], np.s_[None, 0, ..., None, 1:-1], np.s_[:, -9::-1]]
    + [np.s_[:, 5:], np.s_[..., 2::-2], np.s_[:, :: 2**70], (1, 2, 3)],
)
def test_subscripts(device, index):
    tensor = tombac.asarray(CUBE, device=device)
    assert_array_equal(tensor[index].numpy(), CUBE[index], strict=True)


def test_writes_go_through_views(device):
    tensor, expected = tombac.asarray(CUBE.copy(), device=device), CUBE.copy()
    for x in tensor, expected:
        x[0, :, 1] += x[1, :, 0]
        x[1, 1] = 7
        x.T[3] = np.array([1, 2])
    assert_array_equal(tensor.numpy(), expected)
    assert tensor.reshape(6, 4).permute(1, 0).data_ptr() == tensor.data_ptr()
    assert tensor.T.contiguous().stride() == (6, 2, 1)


def test_moves_and_pickles(device):
    tensor = tombac.asarray(CUBE).to(device, "int16")
    copy = pickle.loads(pickle.dumps(tensor))
    assert copy.device is tensor.device
    assert_array_equal(np.asarray(copy.to("cpu")), CUBE.astype(np.int16), strict=True)


def test_bad_tensors():
    with pytest.raises(NotImplementedError, match="complex128"):
        tombac.asarray(np.zeros(2, np.complex128))
    with pytest.raises(ValueError, match="9 axes"):
        tombac.asarray(np.zeros((1,) * 9))
    with pytest.raises(IndexError, match="index 2 .* size 2"):
        tombac.asarray(CUBE)[2]
    with pytest.raises(OverflowError):
        tombac.asarray([1]) + 2**64
