"""Ops that read pictures and volumes at places given by data."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import tombac
from tombac import Tensor
from tombac._call import constant
from tombac._ops.elementwise import cast
from tombac._ops.movement import take
from tombac._torch.rules.table import along, iota, rule, widened

# The pixels along one axis that a sample is made of, with their weights.
Taps: TypeAlias = Sequence[tuple[Tensor, Any]]
_NEAREST, _ZEROS, _REFLECTION = 1, 0, 2


def linear_taps(place: Tensor) -> Taps:
    low = tombac.floor(place)
    return (low, 1 - (place - low)), (low + 1, place - low)


def sample(x: Tensor, picture: Tensor, axes: Sequence[Taps]) -> Tensor:
    """[samples..., channels], each from its `picture` of the batch. Pixels outside are zero."""
    rows = widened(x).permute(0, *range(2, x.ndim), 1).flatten(0, -2)
    terms = []
    for choice in itertools.product(*axes):
        row = picture
        weight: Any = 1
        inside: Any = True
        for (at, share), size in zip(choice, x.shape[2:], strict=True):
            within = (at >= 0) & (at < size)
            row = row * size + cast(tombac.where(within, at, 0), "int64")
            weight, inside = weight * share, inside & within
        term = take(rows, row, 0) * cast(weight, rows.dtype)[..., None]
        terms.append(tombac.where(inside[..., None], term, 0))
    return sum(terms[1:], terms[0])


@rule("grid_sampler_3d")
def _grid_sample(x: Tensor, grid: Tensor, mode: int, border: int, corners: bool) -> Tensor:
    axes = []
    for axis, size in enumerate(x.shape[2:]):
        low, span = (0, size - 1) if corners else (-0.5, size)
        place = (widened(grid[..., -1 - axis]) + 1) * (span / 2)
        if border == _REFLECTION and span:
            place = span - abs(place % (2 * span) - span)
        place = place + low if border == _ZEROS else tombac.clamp(place + low, 0, size - 1)
        axes.append([(tombac.round(place), 1)] if mode == _NEAREST else linear_taps(place))
    return cast(sample(x, along(0, 4, range(len(x))), axes).permute(0, 4, 1, 2, 3), x.dtype)


@rule("torchvision.deform_conv2d.default")
def _deform_conv(
    x: Tensor, weight: Tensor, offsets: Tensor, mask: Tensor, bias: Tensor, *settings: int
) -> Tensor:
    """Each group of offsets is a picture of its own, sampled as [pictures, window..., result...]"""
    strides, pads, dilations = settings[0:2], settings[2:4], settings[4:6]
    groups, parts, has_mask = settings[6:]
    window, result, pictures = weight.shape[2:], offsets.shape[2:], len(x) * parts
    offsets = widened(offsets).reshape(pictures, *window, 2, *result)
    axes = []
    for i in 0, 1:
        tap = np.arange(window[i]).reshape(-1, *[1] * (3 - i)) * dilations[i]
        start = np.arange(result[i]).reshape(-1, *[1] * (1 - i)) * strides[i] - pads[i]
        axes.append(linear_taps(constant(tap + start) + offsets[:, :, :, i]))
    split = x.reshape(pictures, x.shape[1] // parts, *x.shape[2:])
    columns = sample(split, iota(pictures).reshape(pictures, 1, 1, 1, 1), axes)
    if has_mask:
        columns = columns * mask.reshape(pictures, *window, *result, 1)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    columns = cast(columns, x.dtype).permute(0, 5, 1, 2, 3, 4)
    products = filters @ columns.reshape(len(x), groups, filters.shape[2], result[0] * result[1])
    return products.reshape(len(x), len(weight), *result) + bias[:, None, None]
