"""Checks NMS, top-k, RoiAlign and the FFT on a CUDA GPU, then times them beside PyTorch's.

tombac runs the exported function. Both sides take four sets of inputs in turn, and their calls are
queued behind a pause, so that only NMS, which waits for its count, includes time on the host.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from algorithm_inputs import clustered_boxes, distinct_scores, scattered_boxes
from gpu import Run, microseconds
from models import Function
from torchvision import ops

import tombac

SETS = 4
Inputs = Callable[[np.random.Generator], list[Any]]


@dataclass
class Row:
    function: Callable[..., Any]
    inputs: Inputs


def normal(*shape: int) -> Inputs:
    return lambda random: [torch.randn(shape, device="cuda")]


def nms(make_boxes: Callable[..., Any], count: int) -> Row:
    return Row(
        lambda boxes, scores: ops.nms(boxes, scores, 0.5),
        lambda random: [make_boxes(random, count), distinct_scores(random, count)],
    )


def top_k(k: int, *shape: int) -> Row:
    return Row(lambda x: x.topk(k).values, normal(*shape))


def stft(points: int, hop: int, *shape: int) -> Row:
    window = torch.hann_window(points, device="cuda")
    return Row(
        lambda x: torch.view_as_real(x.stft(points, hop, window=window, return_complex=True)),
        normal(*shape),
    )


def rfft(*shape: int) -> Row:
    return Row(lambda x: torch.view_as_real(torch.fft.rfft(x)), normal(*shape))


def roi_align(count: int) -> Row:
    return Row(
        lambda x, boxes: ops.roi_align(x, boxes, 7, 0.25, 2),
        lambda random: [
            torch.randn(1, 256, 160, 160, device="cuda"),
            np.pad(scattered_boxes(random, count), [(0, 0), (1, 0)]),
        ],
    )


ROWS: dict[str, Callable[[], Row]] = {
    "NMS of 1,000 clustered boxes": lambda: nms(clustered_boxes, 1000),
    "NMS of 25,200 clustered boxes": lambda: nms(clustered_boxes, 25200),
    "NMS of 25,200 scattered boxes": lambda: nms(scattered_boxes, 25200),
    "NMS of 252,000 clustered boxes": lambda: nms(clustered_boxes, 252000),
    "Top 50 of 1×150,000": lambda: top_k(50, 1, 150000),
    "Top 50 of 32×150,000": lambda: top_k(50, 32, 150000),
    "Top 50 of 32×1,500,000": lambda: top_k(50, 32, 1500000),
    "Top 1,000 of 8×200,000": lambda: top_k(1000, 8, 200000),
    "Top 8 of 4,096×128": lambda: top_k(8, 4096, 128),
    "STFT of 400 points, 16 clips of 30 s": lambda: stft(400, 160, 16, 480000),
    "STFT of 4,096 points, 1 clip of 30 s": lambda: stft(4096, 1024, 1, 1323000),
    "STFT of 4,096 points, 10 clips of 30 s": lambda: stft(4096, 1024, 10, 1323000),
    "FFT of 64×16,000 reals": lambda: rfft(64, 16000),
    "FFT of 64×16,001 reals": lambda: rfft(64, 16001),
    "FFT of 4,194,304 reals": lambda: rfft(1, 1 << 22),
    "RoiAlign of 1,000 boxes": lambda: roi_align(1000),
}


def in_turn(function: Callable[..., Any], sets: list[list[Any]]) -> Run:
    turns = itertools.cycle(sets)
    return lambda: function(*next(turns))


def prepare(row: Row) -> list[Run]:
    """tombac's run and PyTorch's, once they have agreed on every set."""
    random = np.random.default_rng(0)
    sets = [[torch.as_tensor(x, device="cuda") for x in row.inputs(random)] for _ in range(SETS)]
    model = tombac.compile(torch.export.export(Function(row.function), tuple(sets[0])), "cuda")
    out = None
    for inputs in sets:
        expected = row.function(*inputs)
        # Results lie in memory as PyTorch's do. Only those of NMS are integers, and vary in size.
        out = [torch.empty_like(expected)] if expected.is_floating_point() else None
        result = torch.from_dlpack(model.run(inputs, out=out)[0])
        spread = 1e-4 * float(expected.std()) if out else 0
        torch.testing.assert_close(result, expected, rtol=0, atol=spread)
    return [in_turn(lambda *inputs: model.run(inputs, out=out), sets), in_turn(row.function, sets)]


def measure(runs: list[Run]) -> str:
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(3):
        for run, times in zip(runs, samples, strict=True):
            times += microseconds(run, 2 * SETS)
    ours, theirs = map(statistics.median, samples)
    return f"{ours:,.0f} | {theirs:,.0f} | {theirs / ours:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="only the rows whose names contain one of these")
    parts = parser.parse_args().rows or [""]
    print(f"{tombac.device('cuda').name}, PyTorch {torch.__version__}")
    print("| Work | tombac, µs | PyTorch, µs | Speed |\n|---|---|---|---|")
    for name, row in ROWS.items():
        if any(part in name for part in parts):
            print(f"| {name} | {measure(prepare(row()))} |", flush=True)


if __name__ == "__main__":
    main()
