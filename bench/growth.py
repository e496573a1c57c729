"""How the time and the memory of PyTorch's less regular ops grow, in tombac on one core.

Each is exported at a usual size and with ten times the elements, checked, and timed beside eager
PyTorch. The memory is the plan's scratch and constants.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as functional
from algorithm_inputs import scattered_boxes
from models import Function
from numpy.random import default_rng
from torch import rand, randint, randn
from torchvision import ops

import tombac

Case = tuple[Any, ...]  # a function, and its inputs


def experts(rows: int, count: int) -> Case:
    weights = randn(count, 256, 512).bfloat16().transpose(1, 2)
    ends = randint(count, [rows]).bincount(minlength=count).cumsum(0).int()
    return lambda x, ends: torch._grouped_mm(x, weights, ends), randn(rows, 512).bfloat16(), ends


def inverse_stft(frames: int) -> Case:
    window = torch.hann_window(1024)
    return lambda z: torch.view_as_complex(z).istft(1024, window=window), randn(513, frames, 2)


def regions(count: int) -> Any:
    return functional.pad(torch.from_numpy(scattered_boxes(default_rng(0), count)), (1, 0))


def matrix(elements: int) -> Any:
    rows = round(elements**0.5)
    return torch.eye(rows) + randn(rows, rows) / rows


N = 100_000
ROWS: dict[str, Callable[[int], Case]] = {
    "sort": lambda s: (lambda x: x.sort().values, randn(s * N)),
    "median": lambda s: (torch.median, randn(s * N)),
    "kthvalue": lambda s: (lambda x: x.kthvalue(100).values, randn(s * N)),
    "mode": lambda s: (lambda x: x.mode().values, randint(999, [s * N])),
    "unique": lambda s: (torch.unique, randint(s * N, [s * N])),
    "cummax": lambda s: (lambda x: x.cummax(0).indices, randn(s * N)),
    "searchsorted": lambda s: (torch.searchsorted, rand(s * N // 10).sort()[0], rand(s * N // 10)),
    "isin": lambda s: (torch.isin, randint(N, [s * N // 10]), randint(N, [s * N // 100])),
    "histc": lambda s: (lambda x: x.histc(100 * s, -2, 2), randn(s * N)),
    "bincount": lambda s: (torch.bincount, randint(100 * s, [s * N])),
    "embedding_bag": lambda s: (
        functional.embedding_bag,
        randint(999, [100 * s, 20]),
        randn(999, 64),
    ),
    "index_add": lambda s: (
        lambda x, i: torch.zeros(100 * s, 64).index_add(0, i, x),
        randn(2000 * s, 64),
        randint(100 * s, [2000 * s]),
    ),
    "cdist": lambda s: (torch.cdist, randn(100 * s, 64), randn(300, 64)),
    "max_pool2d with indices": lambda s: (
        lambda x: functional.max_pool2d(x, 5, 1, return_indices=True)[1],
        randn(1, 16, 40 * s, 80),
    ),
    "roi_pool": lambda s: (
        lambda x, b: ops.roi_pool(x, b, 7, 0.125),
        randn(1, 64, 80, 80),
        regions(30 * s),
    ),
    "istft": lambda s: inverse_stft(100 * s),
    "det of many": lambda s: (torch.det, randn(1000 * s, 4, 4)),
    "inverse of one": lambda s: (torch.inverse, matrix(10_000 * s)),
    "solve_triangular": lambda s: (
        partial(torch.linalg.solve_triangular, upper=False),
        matrix(N * s),
        randn(len(matrix(N * s)), 1),
    ),
    "experts, by rows": lambda s: experts(128 * s, 16),
    "experts, by experts": lambda s: experts(8, 8 * s),
}


def milliseconds(run: Callable[[], Any]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return 1e3 * min(times)


def measure(function: Callable[..., Any], *inputs: Any) -> tuple[float, float, float]:
    model = tombac.compile(torch.export.export(Function(function), inputs), threads=1)
    result = torch.from_dlpack(model(*inputs)[0])
    torch.testing.assert_close(result, function(*inputs), rtol=1e-2, atol=1e-3)
    stats = model.stats()
    megabytes = (stats["scratch_bytes"] + stats["weight_bytes"]) / 1e6
    return (
        milliseconds(partial(model, *inputs)),
        megabytes,
        milliseconds(partial(function, *inputs)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="only the rows whose names contain one of these")
    parts = parser.parse_args().rows or [""]
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("Each pair is the usual size / ten times that.")
    print("| Op | tombac, ms | tombac, MB | PyTorch, ms |\n|---|---|---|---|")
    for name, case in ROWS.items():
        if any(part in name for part in parts):
            pairs = zip(measure(*case(1)), measure(*case(10)), strict=True)
            print(f"| {name} |", *(f"{a:.2f} / {b:.2f} |" for a, b in pairs), flush=True)


if __name__ == "__main__":
    main()
