"""The ops that torchvision adds for detectors."""

from collections.abc import Sequence

import tombac
from tombac import Tensor
from tombac._ops.elementwise import cast
from tombac._ops.movement import take
from tombac._torch.rules.indexing import masked_select
from tombac._torch.rules.sampling import linear_taps, sample
from tombac._torch.rules.table import iota, rule, widened


@rule("torchvision.nms.default")
def _nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    order, place = tombac.argsort(scores, 0, True), iota(len(scores))
    boxes = widened(take(boxes, order, 0))
    low, high = boxes[:, :2], boxes[:, 2:]
    shared = tombac.minimum(high[:, None], high) - tombac.maximum(low[:, None], low)
    common, area = tombac.prod(tombac.relu(shared), 2), tombac.prod(high - low, 1)
    beaten_by = (common / (area[:, None] + area - common) > threshold) & (place[:, None] > place)
    # A box stays unless an earlier one that stays beats it. Each round settles at least one more
    # box, and looking whether all are settled costs a wait, so the looks get rarer.
    kept = place >= 0
    for done in range(1, len(scores)):
        before, kept = kept, ~tombac.any(beaten_by & kept, 1)
        if done >= 16 and done.bit_count() == 1 and tombac.all(kept == before):
            break
    return masked_select(order, kept)


def _most(counts: Tensor) -> int:
    return max(int(tombac.amax(counts)), 1) if counts.numel() else 1


def _spread(axis: int, bins: int, points: int) -> tuple[Tensor, Tensor]:
    """The number of each bin along the first or second axis, and of each point within one.

    Samples have the axes [regions, bins down, bins across, points down, points across].
    """
    return iota(bins).reshape(-1, *[1] * (3 - axis)), iota(points).reshape(-1, *[1] * (1 - axis))


@rule("torchvision.roi_align.default")
def _roi_align(
    x: Tensor, regions: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Tensor:
    picture, *corners = widened(regions).T[..., None, None, None, None]
    axes = []
    for axis, (bins, size) in enumerate(zip((rows, columns), x.shape[2:], strict=True)):
        start, end = (corner * scale - 0.5 * aligned for corner in corners[1 - axis :: 2])
        step = (end - start if aligned else tombac.clamp(end - start, min=1)) / bins
        count = cast(ratio, step.dtype) if ratio > 0 else tombac.ceil(step)
        cell, point = _spread(axis, bins, ratio if ratio > 0 else _most(count))
        place = start + cell * step + (point + 0.5) * step / count
        # Up to a pixel outside, a point moves to the edge; further out it reads zeros.
        used = (place >= -1) & (place <= size) & (point < count)
        taps = linear_taps(tombac.where(used, tombac.clamp(place, 0, size - 1), -2))
        axes.append([(at, weight / count) for at, weight in taps])
    points = sample(x, cast(picture, "int64"), axes)
    return cast(points.sum((3, 4)).permute(0, 3, 1, 2), x.dtype)


@rule("torchvision.roi_pool.default")
def _roi_pool(
    x: Tensor, regions: Tensor, scale: float, rows: int, columns: int
) -> Sequence[Tensor | None]:
    picture, *corners = widened(regions).T[..., None, None, None, None]
    corners = [tombac.trunc(corner * scale + tombac.sign(corner) / 2) for corner in corners]
    axes = []
    for axis, (bins, size) in enumerate(zip((rows, columns), x.shape[2:], strict=True)):
        start, end = corners[1 - axis :: 2]
        step, cell = tombac.clamp(end - start + 1, min=1) / bins, _spread(axis, bins, 1)[0]
        low = tombac.clamp(start + tombac.floor(cell * step), 0, size)
        high = tombac.clamp(start + tombac.ceil((cell + 1) * step), 0, size)
        # A smaller bin repeats its last pixel, and an empty one reads zeros from outside.
        at = tombac.minimum(low + _spread(axis, bins, _most(high - low))[1], high - 1)
        axes.append([(tombac.where(high > low, at, -1), 1)])
    points = sample(x, cast(picture, "int64"), axes)
    return cast(tombac.amax(points, (3, 4)).permute(0, 3, 1, 2), x.dtype), None
