"""Random inputs for the benchmarks of NMS and RoiAlign, shaped like those of real detectors."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
SIDE = 640  # of the picture


def scattered_boxes(random: np.random.Generator, count: int) -> Floats:
    """Boxes of any size, anywhere, so that many of them stay."""
    centres = random.uniform(0, SIDE, (count, 2))
    halves = np.exp(random.uniform(np.log(4), np.log(100), (count, 2)))
    return np.concatenate([centres - halves, centres + halves], 1).astype(np.float32)


def clustered_boxes(random: np.random.Generator, count: int) -> Floats:
    """Many guesses at each of 200 objects, so that few of them stay."""
    objects = scattered_boxes(random, 200)[random.integers(200, size=count)]
    sizes = np.tile(objects[:, 2:] - objects[:, :2], 2)
    return np.asarray(objects + 0.06 * sizes * random.standard_normal((count, 4)), np.float32)


def distinct_scores(random: np.random.Generator, *shape: int) -> Floats:
    """Between 0 and 1. Engines order equal scores in their own ways, so there are none."""
    count = int(np.prod(shape))
    return (random.permutation(count) / count).reshape(shape).astype(np.float32)
