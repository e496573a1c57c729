"""Times whole networks on the CPU in fp32: tombac beside ONNX Runtime and OpenVINO.

Each engine has its own process. They take turns, and those that wait are stopped, so that nobody's
spinning threads slow another. Results are checked against ONNX Runtime's.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from cpu_engines import ENGINES, Feed, serve

MODELS = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "vit_b_16", "minilm")
OTHERS = (
    "resnext50_32x4d",
    "regnet_y_800mf",
    "shufflenet_v2_x1_0",
    "mobilenet_v3_large",
    "densenet121",
    "vgg11_bn",
    "swin_t",
)
FETCH_MINILM = """import huggingface_hub
print(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))"""
TOKENS = 128
MOST_ERROR = 1e-4


class Engine:
    """The process of one engine, which runs only while it is being asked something."""

    def __init__(self, name: str, path: Path, threads: int, feed: Feed) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, name, path, threads, feed))
        self.process.start()
        theirs.close()
        self.result, self.load_time = self.answer()
        self.times: list[float] = []
        self.memory = 0

    def signal(self, number: int) -> None:
        assert self.process.pid
        os.kill(self.process.pid, number)

    def answer(self) -> Any:
        reply = self.pipe.recv()
        self.signal(signal.SIGSTOP)
        return reply

    def ask(self, seconds: float | None) -> Any:
        self.signal(signal.SIGCONT)
        self.pipe.send(seconds)
        return self.answer()


def model_file(name: str, exporter: str) -> Path:
    """An ONNX file of the user's, or a known network, which is exported or fetched on first use."""
    if name not in MODELS + OTHERS:
        return Path(name)
    known = Path(os.environ.get("TOMBAC_MODELS", "")) / f"{name}.onnx"
    if known.exists():
        return known
    script = Path(__file__).with_name("models.py")
    arguments = ["-c", FETCH_MINILM] if name == "minilm" else [str(script), name]
    return Path(subprocess.check_output([exporter, *arguments], text=True).splitlines()[-1])


def feed_for(name: str, batch: int) -> Feed:
    random = np.random.default_rng(0)
    if name != "minilm":
        return {"input": random.standard_normal((batch, 3, 224, 224), dtype=np.float32)}
    tokens = random.integers(1000, 20000, (batch, TOKENS))
    ones = np.ones_like(tokens)
    return {"input_ids": tokens, "attention_mask": ones, "token_type_ids": 0 * ones}


def engines_in_turns(
    path: Path, feed: Feed, threads: int, options: argparse.Namespace
) -> list[Engine]:
    """Times each of ENGINES on one file. Their processes have ended by then."""
    engines: list[Engine] = []
    try:
        engines.extend(Engine(name, path, threads, feed) for name in ENGINES)
        for _ in range(options.rounds):
            for engine in engines:
                engine.times += engine.ask(options.seconds)
        for engine in engines:
            engine.memory = engine.ask(None)
    finally:
        for engine in engines:
            engine.process.kill()
    return engines


def measure(path: Path, feed: Feed, threads: int, options: argparse.Namespace) -> float:
    """Prints the rest of one row, and returns tombac's speed-up over the faster peer."""
    engines = engines_in_turns(path, feed, threads, options)
    wanted = engines[1].result
    errors = [np.linalg.norm(e.result - wanted) / np.linalg.norm(wanted) for e in engines]
    for name, error in zip(ENGINES, errors, strict=True):
        if not error < MOST_ERROR:
            sys.exit(f"\n{name} is off by {error:.1e} of ONNX Runtime's result")
    medians = [statistics.median(engine.times) for engine in engines]
    ratio = min(medians[1:]) / medians[0]
    cells = [f"{1e3 * median:.1f}" for median in medians]
    cells += [f"{ratio:.2f}", f"{errors[0]:.0e}"]
    cells += [" / ".join(f"{engine.load_time:.2f}" for engine in engines)]
    cells += [" / ".join(f"{engine.memory / 2**20:.0f}" for engine in engines)]
    print(" | ".join(cells), "|", flush=True)
    return ratio


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models",
        nargs="+",
        help=f"of {', '.join(MODELS + OTHERS)}; "
        "or ONNX files whose 'input' is [batch, 3, 224, 224]",
    )
    parser.add_argument("--batches", nargs="+", type=int)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--all", action="store_true", help="the first six, at batch 1 and 8")
    parser.add_argument(
        "--others", action="store_const", const=OTHERS, dest="models", help="the rest"
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each engine gets")
    parser.add_argument("--seconds", type=float, default=0.25, help="the least length of a turn")
    parser.add_argument("--exporter", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--busy", action="store_true", help="beside a process that never rests")
    options = parser.parse_args()
    options.models = options.models or (MODELS if options.all else MODELS[:2])
    options.batches = options.batches or ([1, 8] if options.all else [1])
    return options


def keep_a_core_busy() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    while True:
        pass


def main() -> None:
    options = parse_options()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own threads would spin beside the engines
    paths = {name: model_file(name, options.exporter) for name in options.models}
    if options.busy:
        multiprocessing.Process(target=keep_a_core_busy, daemon=True).start()
    heads = ["model", "batch", "threads", *(f"{name}, ms" for name in ENGINES)]
    heads += ["speed-up", "error", "to first result, s", "peak memory, MiB"]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    ratios = []
    for name, path in paths.items():
        for batch in options.batches:
            for threads in options.threads:
                print(f"| {path.stem} | {batch} | {threads} |", end=" ", flush=True)
                ratios.append(measure(path, feed_for(name, batch), threads, options))
    mean = statistics.geometric_mean(ratios)
    print(f"\nOver the faster peer: {mean:.2f}x as a geometric mean, {min(ratios):.2f}x at least.")


if __name__ == "__main__":
    main()
