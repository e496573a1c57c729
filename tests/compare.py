import numpy as np


def relative_error(actual, expected):
    """The L2 norm of the difference, over that of `expected`. Shapes and dtypes must agree."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
