"""Times the portable kernels on an NVIDIA GPU beside CUDA's own for sm_80, in fp16.

They run spelled with mma.sync, and through OpenCL. Each way has a process of its own, since
TOMBAC_MAX_ARCH holds for a whole process. All compile at once, and are then timed in turns.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

TURNS = 3
TURN_SECONDS = 0.2
TOLERANCE = 1e-2  # the relative L2 distance from the first way's results


@dataclass
class Way:
    name: str
    device: str
    max_arch: str = ""
    package: Path | None = None  # the folder of another build's Python package


def serve(way: Way, cases: list[tuple[Path, int]], pipe: Connection) -> None:
    """Sends each case's results, and then the microseconds of each case that it is asked for."""
    os.environ["TOMBAC_MAX_ARCH"] = way.max_arch
    if way.package:
        sys.path.insert(0, str(way.package))
    import tombac

    device = tombac.device(way.device)
    runs = []
    for path, batch in cases:
        pictures = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
        model = tombac.compile(path, device, "fp16")
        model.prepare(pictures.shape)
        x = tombac.asarray(pictures, device=device)
        runs.append((model, x, model(x)))
    pipe.send([outputs[0].numpy() for _, _, outputs in runs])

    def microseconds(case: int, repeats: int) -> float:
        model, x, outputs = runs[case]
        with tombac.Stream(device):
            model.run([x], out=outputs)
            start = tombac.Event(device).record()
            for _ in range(repeats):
                model.run([x], out=outputs)
            return 1e3 * start.elapsed_time(tombac.Event(device).record()) / repeats

    for case in iter(pipe.recv, None):
        pipe.send(microseconds(case, 1 + int(1e6 * TURN_SECONDS / microseconds(case, 1))))


def start(ways: list[Way], cases: list[tuple[Path, int]]) -> list[Connection]:
    """Gives a pipe to each way's process, once all of them agree on the results."""
    context = multiprocessing.get_context("spawn")
    pipes: list[Connection] = []
    for way in ways:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(way, cases, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    results = [pipe.recv() for pipe in pipes]
    for way, own in zip(ways, results, strict=True):
        for (path, _), got, wanted in zip(cases, own, results[0], strict=True):
            error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
            if not error < TOLERANCE:
                sys.exit(f"{way.name} is off by {error:.3g} for {path.stem}")
    return pipes


def report(ways: list[Way], cases: list[tuple[Path, int]], pipes: list[Connection]) -> None:
    print(f"Median microseconds, and each over those of {ways[0].name}")
    for case, (path, batch) in enumerate(cases):
        samples: list[list[float]] = [[] for _ in ways]
        for _ in range(TURNS):
            for pipe, times in zip(pipes, samples, strict=True):
                pipe.send(case)
                times.append(pipe.recv())
        medians = [statistics.median(times) for times in samples]
        listed = "  ".join(
            f"{way.name} {time:.0f} ({time / medians[0]:.2f}x)"
            for way, time in zip(ways, medians, strict=True)
        )
        print(f"{path.stem} batch {batch}: {listed}")
    for pipe in pipes:
        pipe.send(None)


def main() -> None:
    import models  # here, so that the other processes need not load PyTorch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet50", "vit_b_16"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    parser.add_argument(
        "--baseline", type=Path, help="the python folder of another build, to time through OpenCL"
    )
    options = parser.parse_args()
    ways = [
        Way("sm_80", "cuda", "80"),
        Way("mma.sync", "cuda", "portable"),
        Way("OpenCL", "opencl"),
    ]
    if options.baseline:
        ways.append(Way("baseline OpenCL", "opencl", package=options.baseline))
    cases = [(models.export(name), batch) for name in options.models for batch in options.batches]
    report(ways, cases, start(ways, cases))


if __name__ == "__main__":
    main()
