"""Resampling and detection, as in torch.nn.functional and torchvision.ops."""

import math
from collections.abc import Sequence
from ctypes import byref
from typing import Any

from tombac import _api
from tombac._api import lib
from tombac._call import emit, operation, ref
from tombac._errors import ArgumentError, choose
from tombac._ops.common import Ints, Out
from tombac._ops.movement import cat, pad
from tombac._ops.windows import conv_desc, each, positive
from tombac._tensor import Tensor

_MODES = dict.fromkeys(("linear", "bilinear", "trilinear"), _api.TB_LINEAR)
_MODES |= {"bicubic": _api.TB_CUBIC, "nearest": _api.TB_NEAREST}
_PADDINGS = {"zeros": _api.TB_PAD_CONSTANT, "border": _api.TB_PAD_EDGE}
_PADDINGS["reflection"] = _api.TB_PAD_REFLECT
_ALL = 2**62  # as a limit on boxes


def resize(x: Tensor, mode: str, sizes: Any, scales: Any, **flags: bool) -> Tensor:
    """Where both sizes and scales are given, the scales say where the samples lie."""
    desc = _api.described(
        _api.ResizeDesc,
        mode=choose("mode", mode, _MODES | {"nearest-exact": _api.TB_NEAREST_EXACT}),
        output=tuple(sizes or ())[:3],
        scale=tuple(scale or 0 for scale in scales or ())[:3],
        **flags,
    )
    return emit(lib.tb_resize, ref(x), byref(desc))


@operation
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Out = None,
) -> Tensor:
    if (size is None) == (scale_factor is None):
        raise ArgumentError("interpolate takes either a size or a scale_factor")
    rank, scales = max(input.ndim - 2, 1), None
    if size is not None:
        size = positive("size", size, rank)
    else:
        given = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor]
        scales = each("scale_factor", given, rank)
        if recompute_scale_factor:
            size, scales = (
                [math.floor(n * s) for n, s in zip(input.shape[2:], scales, strict=True)],
                None,
            )
    return resize(input, mode, size, scales, align_corners=bool(align_corners), antialias=antialias)


@operation
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    choices = choose("mode", mode, _MODES), choose("padding_mode", padding_mode, _PADDINGS)
    return emit(lib.tb_grid_sample, ref(input), ref(grid), *choices, bool(align_corners))


@operation
def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    mask: Tensor | None = None,
) -> Tensor:
    if (input.ndim, weight.ndim) != (4, 4) or not weight.shape[1]:
        raise ArgumentError(f"weights of shape {weight.shape} do not fit shape {input.shape}")
    desc = conv_desc(2, stride, padding, dilation, max(input.shape[1] // weight.shape[1], 1))
    return emit(lib.tb_deform_conv, *map(ref, (input, offset, mask, weight, bias)), byref(desc))


def _regions(input: Tensor, boxes: Tensor | Sequence[Tensor], size: Ints) -> tuple[int, ...]:
    """`boxes` has rows of a picture's index and a box, or is a list of each picture's boxes."""
    if not isinstance(boxes, Tensor):
        boxes = cat([pad(part, (1, 0), value=index) for index, part in enumerate(boxes)])
    return ref(input), ref(boxes[:, 1:]), ref(boxes[:, 0]), *positive("output_size", size, 2)


@operation
def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: Ints,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    regions = _regions(input, boxes, output_size)
    return emit(lib.tb_roi_align, _api.TB_MEAN, *regions, spatial_scale, sampling_ratio, aligned)


@operation
def roi_pool(
    input: Tensor, boxes: Tensor | Sequence[Tensor], output_size: Ints, spatial_scale: float = 1.0
) -> Tensor:
    return emit(lib.tb_roi_pool, *_regions(input, boxes, output_size), spatial_scale)


@operation
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    if scores.ndim != 1:
        raise ArgumentError(f"nms takes a vector of scores, not the shape {scores.shape}")
    kept = emit(lib.tb_nms, ref(boxes), ref(scores), ref(iou_threshold), 0, _ALL, None)
    return emit(lib.tb_truncate, ref(kept), ref((kept >= 0).sum()), 0)
