"""nn.LSTM on a GPU, exported with an open length, beside cuDNN through PyTorch.

Every run has a length that neither has seen, so tombac's time includes making a plan. Both wait for
the result. cuDNN is then also timed at its best: one length, replayed as a CUDA graph.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

import tombac

USUAL_LENGTH = 100


@dataclass(frozen=True)
class Case:
    width: int
    batch: int
    dtype: str
    layers: int = 1  # more are also bidirectional

    def input(self, length: int, device: str = "cuda") -> Any:
        shape = length, self.batch, self.width
        return torch.randn(shape, dtype=getattr(torch, self.dtype), device=device)


def prepare(case: Case, lengths: list[int]) -> tuple[Any, tombac.Model]:
    """Compiles the kernels, by running lengths between those that will be timed."""
    peer = nn.LSTM(case.width, case.width, case.layers, bidirectional=case.layers > 1)
    peer = peer.to(getattr(torch, case.dtype)).eval().requires_grad_(False)
    with tombac.open_lengths():
        sizes = [{0: torch.export.Dim("length")}]
        exported = torch.export.export(peer, (case.input(5, "cpu"),), dynamic_shapes=sizes)
    model, peer = tombac.compile(exported, "cuda"), peer.cuda()
    for length in [length + 1 for length in lengths] + [USUAL_LENGTH]:
        x = case.input(length)
        error = (torch.from_dlpack(model(x)[0]) - peer(x)[0]).abs().max()
        if not error < 3e-3:
            raise SystemExit(f"{case}: the results differ by {error:.1e} at length {length}")
    return peer, model


def microseconds(run: Callable[..., Any], *inputs: Any) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    run(*inputs)
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start)


def replayed(peer: Any, x: Any) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        peer(x)
    return statistics.median(microseconds(graph.replay) for _ in range(9))


def report(case: Case, lengths: list[int], peer: Any, model: tombac.Model) -> None:
    rows = [[microseconds(run, x) for run in (model, peer)] for x in map(case.input, lengths)]
    x = case.input(USUAL_LENGTH)
    fixed = statistics.median(microseconds(model, x) for _ in range(9)), replayed(peer, x)
    pairs = map(statistics.mean, zip(*rows, strict=True)), fixed
    times = [f"{ours:.0f} | {theirs:.0f} | {theirs / ours:.2f}" for ours, theirs in pairs]
    print("|", " | ".join([*map(str, vars(case).values()), *times]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--widths", type=int, nargs="+", default=[128, 256, 512, 1024])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--dtypes", nargs="+", default=["float16", "float32"])
    parser.add_argument("--layers", type=int, nargs="+", default=[1])
    parser.add_argument("--lengths", type=int, nargs="+", default=list(range(50, 300, 12)))
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}")
    print("| width | batch | dtype | layers |" + " tombac, µs | cuDNN, µs | speed-up |" * 2)
    for fields in itertools.product(
        options.widths, options.batches, options.dtypes, options.layers
    ):
        case = Case(*fields)
        report(case, options.lengths, *prepare(case, options.lengths))


if __name__ == "__main__":
    main()
