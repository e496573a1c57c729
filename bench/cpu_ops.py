"""Checks tombac's memory-bound ops on the CPU, then times them beside eager PyTorch.

Each engine is timed as it returns a new result. tombac's rate is taken as it fills a result that
already exists, and so is that of the plain copy to which it is compared, with the same threads.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from op_cases import ROWS, Case

import tombac

ROUNDS = 5
SETTLE = 0.25  # seconds; OpenMP keeps the threads of PyTorch spinning for 0.2


def medians(*runs: Callable[[], Any]) -> list[float]:
    samples: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, times in zip(runs, samples, strict=True):
            time.sleep(SETTLE)
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for times in samples]


def measure(case: Case, threads: int, copy: Callable[[], torch.Tensor]) -> str:
    graph = tombac.Graph()
    values = [graph.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(case.inputs)]
    graph.output("y", case.function(tombac, *values))
    model = tombac.compile(graph, "cpu", threads=threads)
    ours = partial(model, *case.inputs)
    eager = partial(case.function, torch, *case.inputs)
    expected = eager()
    torch.testing.assert_close(
        torch.from_dlpack(ours()[0]),
        expected,
        rtol=case.tolerance,
        atol=case.tolerance,
        equal_nan=True,
    )
    refill = partial(model.run, case.inputs, out=[expected])
    our_time, eager_time, refill_time, copy_time = medians(ours, eager, refill, copy)
    rate = sum(x.nbytes for x in [*case.inputs, expected]) / refill_time
    copy_rate = 2 * copy().nbytes / copy_time
    times = f"{1e3 * our_time:.1f} | {1e3 * eager_time:.1f}"
    return f"{times} | {rate / 1e9:.1f} | {rate / copy_rate:.0%} of {copy_rate / 1e9:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=2)
    threads = parser.parse_args().threads
    torch.set_num_threads(threads)
    source = torch.randn(2**26)
    copy = partial(torch.zeros_like(source).copy_, source)
    print("| op | tombac, ms | PyTorch, ms | GB/s | share of a copy |\n" + "|---" * 5 + "|")
    for name, case in ROWS.items():
        print(f"| {name} | {measure(case(), threads, copy)} |", flush=True)


if __name__ == "__main__":
    main()
