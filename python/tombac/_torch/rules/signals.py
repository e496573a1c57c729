"""Windows and frequencies for Fourier transforms, as constant tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tombac import Tensor
from tombac._call import constant
from tombac._torch.rules.table import RULES, rule


def _window(terms: Sequence[float], size: int, periodic: bool, dtype: Any) -> Tensor:
    angles = 2 * np.pi * np.arange(size) / max(size - (not periodic), 1)
    values = np.cos(np.outer(angles, range(len(terms)))) @ terms if size != 1 else np.ones(1)
    return constant(values.astype(dtype))


@rule("hann_window")
def _hann(size: int, periodic: bool = True, *, dtype: Any) -> Tensor:
    return _window([0.5, -0.5], size, periodic, dtype)


@rule("hamming_window")
def _hamming(
    size: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, *, dtype: Any
) -> Tensor:
    return _window([alpha, -beta], size, periodic, dtype)


@rule("blackman_window")
def _blackman(size: int, periodic: bool = True, *, dtype: Any) -> Tensor:
    return _window([0.42, -0.5, 0.08], size, periodic, dtype)


@rule("bartlett_window")
def _bartlett(size: int, periodic: bool = True, *, dtype: Any) -> Tensor:
    return constant(np.bartlett(size + (periodic and size > 1))[:size].astype(dtype))


@rule("kaiser_window")
def _kaiser(size: int, periodic: bool = True, beta: float = 12, *, dtype: Any) -> Tensor:
    return constant(np.kaiser(size + (periodic and size > 1), beta)[:size].astype(dtype))


RULES["fft_fftfreq"] = lambda n, step, dtype: constant(np.fft.fftfreq(n, step).astype(dtype))
RULES["fft_rfftfreq"] = lambda n, step, dtype: constant(np.fft.rfftfreq(n, step).astype(dtype))
