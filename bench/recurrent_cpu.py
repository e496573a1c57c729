"""Recurrent networks on the CPU, beside ONNX Runtime. No two runs have the same input.

The LSTMs have random weights. The voice detector is Silero VAD, from its makers' package, and the
speech synthesiser Kokoro, from Hugging Face.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

import tombac

Feed = dict[str, Any]
Run = Callable[[Feed], list[Any]]
Work = Callable[[Run], Any]

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PHONEMES = [
    "həlˈoʊ.",
    "ɡʊd mˈɔːɹnɪŋ.",
    "ɪt ɹˈeɪnz tədˈeɪ.",
    "θˈæŋk juː vˈɛɹi mˈʌtʃ.",
    "sˈiː juː sˈuːn.",
]
random = np.random.default_rng(0)


def lstm(width: int, layers: int) -> bytes:
    """Bidirectional layers, joined as PyTorch's exporter joins them."""
    nodes, weights = [], [numpy_helper.from_array(np.array([0, 0, -1]), "flat")]
    for i in range(layers):
        gates, features = 4 * width, 2 * width if i else width
        for name, shape in ("W", (gates, features)), ("R", (gates, width)), ("B", (2 * gates,)):
            values = random.uniform(-1, 1, (2, *shape)) / width**0.5
            weights.append(numpy_helper.from_array(values.astype("f"), f"{name}{i}"))
        inputs = [f"{name}{i}" for name in "xWRB"]
        nodes += [
            helper.make_node(
                "LSTM", inputs, [f"y{i}"], hidden_size=width, direction="bidirectional"
            ),
            helper.make_node("Transpose", [f"y{i}"], [f"t{i}"], perm=[0, 2, 1, 3]),
            helper.make_node("Reshape", [f"t{i}", "flat"], [f"x{i + 1}"]),
        ]
    x = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["length", "batch", width])
    y = helper.make_tensor_value_info(f"x{layers}", onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "lstm", [x], [y], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def one_run(feed: Feed) -> Work:
    return lambda run: run(feed)[0]


def sequences(width: int, batch: int, least: int, most: int) -> Iterator[Work]:
    for length in random.permutation(range(least, most + 1)):
        yield one_run({"x0": random.standard_normal((length, batch, width), "f")})


def listen(sound: Any) -> Work:
    """A run for each 32 ms at 16 kHz, with the 64 samples before them and the last run's state."""

    def work(run: Run) -> Any:
        state, rate, chances = np.zeros((2, 1, 128), "f"), np.array(16000), []
        for start in range(0, sound.shape[1] - 575, 512):
            chance, state = run(
                {"input": sound[:, start : start + 576], "state": state, "sr": rate}
            )
            chances.append(chance)
        return np.array(chances)

    return work


def sounds() -> Iterator[Work]:
    """Three seconds of a hum that comes and goes, in noise."""
    seconds = np.arange(48000) / 16000
    while True:
        hum = sum(np.sin(2 * np.pi * random.uniform(100, 900) * seconds) for _ in range(5))
        sound = hum * np.sin(random.uniform(2, 9) * seconds) ** 8 / 9 + random.normal(
            0, 0.01, 48000
        )
        yield listen(sound.astype("f")[None])


def kokoro() -> bytes:
    """With zeros for the few weights that read the phases of its source's spectrum.

    Most bins of that spectrum hold only rounding errors, so their phases differ from engine to
    engine, and the results could not be compared. The work stays the same.
    """
    model = onnx.load(hf_hub_download(KOKORO, "onnx/model.onnx"))
    names = {
        x.input[1] for x in model.graph.node if "noise_convs" in x.name and x.op_type == "Conv"
    }
    for tensor in model.graph.initializer:
        if tensor.name in names:
            weights = numpy_helper.to_array(tensor).copy()
            weights[:, weights.shape[1] // 2 :] = 0
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    return bytes(model.SerializeToString())


def sentences() -> Iterator[Work]:
    letters = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_text())
    style = random.normal(0, 0.1, (1, 256)).astype("f")
    for text in PHONEMES:
        ids = np.array([[0, *(letters["model"]["vocab"][symbol] for symbol in text), 0]])
        yield one_run({"input_ids": ids, "style": style, "speed": np.ones(1, "f")})


def silero() -> Path:
    """Importing the package would need PyTorch."""
    package = importlib.metadata.distribution("silero-vad")
    return Path(str(package.locate_file("silero_vad/data/silero_vad.onnx")))


@dataclass
class Case:
    source: Callable[[], Path | bytes]
    works: Iterator[Work]
    tolerance: float = 1e-4


CASES = {
    "lstm-128": Case(lambda: lstm(128, 2), sequences(128, 1, 50, 500)),
    "lstm-256": Case(lambda: lstm(256, 2), sequences(256, 1, 50, 200)),
    "lstm-512": Case(lambda: lstm(512, 2), sequences(512, 1, 20, 80)),
    "lstm-256-batch-16": Case(lambda: lstm(256, 2), sequences(256, 16, 20, 60)),
    "lstm-long": Case(lambda: lstm(128, 1), sequences(128, 1, 1001, 5000)),
    "lstm-longest": Case(lambda: lstm(128, 1), sequences(128, 1, 100_000, 100_010)),
    "silero": Case(silero, sounds(), 1e-3),
    # Its pitch is summed into angles of thousands of radians, which magnifies rounding errors.
    "kokoro": Case(kokoro, sentences(), 0.2),
}


def engines(source: Path | bytes, threads: int) -> tuple[Run, Run]:
    model = tombac.compile(source, "cpu", threads=threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # It would take cores from tombac, whose turn comes next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return lambda feed: list(model(**feed)), lambda feed: session.run(None, feed)


def report(name: str, threads: int, seconds: float) -> None:
    """The engines take turns. The first input is not timed, since it packs the weights."""
    case = CASES[name]
    runs, rows = engines(case.source(), threads), []
    for work in case.works:
        times, results = [], []
        for run in runs:
            start = time.perf_counter()
            results.append(work(run))
            times.append(time.perf_counter() - start)
        error = np.linalg.norm(results[0] - results[1]) / np.linalg.norm(results[1])
        if not error < case.tolerance:
            raise SystemExit(f"{name}: the results differ by {error:.1e}")
        rows.append(times)
        if np.sum(rows[1:]) > seconds:
            break
    ours, theirs = 1e3 * np.mean(rows[1:], 0)
    print(
        f"| {name} | {len(rows) - 1} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10, help="for each model")
    options = parser.parse_args()
    processor = tombac.device("cpu").name
    print(f"{processor}, {options.threads} thread(s), ONNX Runtime {onnxruntime.__version__}")
    print("| model | inputs | tombac, ms | onnxruntime, ms | speed-up |\n|---|---|---|---|---|")
    for name in options.models:
        report(name, options.threads, options.seconds)


if __name__ == "__main__":
    main()
