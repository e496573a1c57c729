"""Detectors on the CPU, beside ONNX Runtime. Each picture is new, and so are its counts."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any

import detectors
import numpy as np
import onnxruntime

import tombac


def timed(run: Callable[[Any], Any], image: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run(image)
    return 1e3 * (time.perf_counter() - start), result


def agreement(found: Sequence[Any], expected: Sequence[Any]) -> float:
    """The share of boxes that both have, with one label and nearly one place and score.

    Rounding may swap two scores, or move one across a threshold, so the lists need not be equal.
    """
    ours, theirs = (np.column_stack([b, 1e3 * s, c]) for b, s, c in (found, expected))
    near = np.abs(ours[:, None] - theirs[None]).max(2, initial=0) < 0.5
    return float((near.any(0).sum() + 1) / (max(len(ours), len(theirs)) + 1))


def report(name: str, side: int, pictures: int, threads: int) -> None:
    """The engines take turns. All pictures but the first count, with any plans that they make."""
    path = detectors.export(name, side)
    model = tombac.compile(path, "cpu", threads=threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # It would take cores from tombac, whose turn comes next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    rows = []
    for seed in range(pictures + 1):
        image = detectors.picture(100 + seed, side).numpy()
        theirs, expected = timed(lambda x: session.run(None, {"image": x}), image)
        ours, found = timed(model, image)
        if agreement(found, expected) < 0.95:
            raise SystemExit(f"{name}: the boxes differ for picture {seed}")
        rows.append((ours, theirs, len(expected[0])))
    times, peers, boxes = np.array(rows[1:]).T
    stats = model.stats()
    print(
        f"{name} at {side}: {times.mean():.1f} ms against ONNX Runtime's {peers.mean():.1f}, a "
        f"speed of {peers.mean() / times.mean():.2f}x; {boxes.min():.0f} to {boxes.max():.0f} "
        f"boxes, {stats['plans']} plan(s), {stats['scratch_bytes'] / 1e6:.1f} MB of scratch"
    )


def detector_parser(description: str | None) -> argparse.ArgumentParser:
    """With the options that the CPU's and the GPU's benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    names = list(detectors.DETECTORS)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--sides", nargs="+", type=int, default=[detectors.SIDE])
    parser.add_argument("--pictures", type=int, default=40)
    return parser


def main() -> None:
    parser = detector_parser(__doc__)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    processor = tombac.device("cpu").name
    print(f"{processor}, {options.threads} thread(s), ONNX Runtime {onnxruntime.__version__}")
    for name in options.models:
        for side in options.sides:
            report(name, side, options.pictures, options.threads)


if __name__ == "__main__":
    main()
