"""Times int8 networks on the CPU: tombac beside ONNX Runtime and OpenVINO, in turns as in cpu.py.

Each engine's error is its relative L2 distance from the float model's result, on a photo that the
quantizer has not seen. tombac's may not be much greater than ONNX Runtime's.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
from pathlib import Path

import numpy as np
from cpu import engines_in_turns, feed_for
from cpu_engines import ENGINES, Feed
from quantized_models import NAMES, float_file, photo, quantized_file

MOST_ERROR_RATIO = 1.25


def measure(name: str, feed: Feed, threads: int, options: argparse.Namespace) -> list[str]:
    """The cells of one row."""
    path: Path = quantized_file(name, options.exporter)
    wanted = ENGINES["onnxruntime"]()(float_file(name, options.exporter), 1, feed)()
    engines = engines_in_turns(path, feed, threads, options)
    errors = [np.linalg.norm(e.result - wanted) / np.linalg.norm(wanted) for e in engines]
    if not errors[0] < MOST_ERROR_RATIO * errors[1]:
        sys.exit(f"{name}: tombac is off by {errors[0]:.3f}, and ONNX Runtime by {errors[1]:.3f}")
    medians = [statistics.median(engine.times) for engine in engines]
    return [
        *(f"{1e3 * median:.1f}" for median in medians),
        f"{min(medians[1:]) / medians[0]:.2f}",
        " / ".join(f"{error:.3f}" for error in errors),
        f"{path.stat().st_size / 2**20:.1f}",
        " / ".join(f"{engine.memory / 2**20:.0f}" for engine in engines),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.25, help="the least length of a turn")
    parser.add_argument("--exporter", default=sys.executable, help="a Python that has timm")
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own threads would spin beside the engines
    heads = ["model", "threads", *(f"{name}, ms" for name in ENGINES)]
    heads += ["speed-up", "error", "file, MiB", "peak memory, MiB"]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for name in options.models:
        feed = feed_for("minilm", 1) if name == "minilm-int8" else {"image": photo("coffee.png")}
        for threads in options.threads:
            cells = [name, str(threads), *measure(name, feed, threads, options)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
