"""Checks NMS, top-k, RoiAlign and the FFT on one core, and times them beside ONNX Runtime.

Each row is an ONNX file of one op, at its usual size and at ten times that. The engines have a
process each, and take turns on inputs that are new in every call, so a figure includes any planning
for new sizes. The time is processor time, summed over all calls but the first. The memory is what
the process's peak grew by, inputs included.
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from algorithm_inputs import SIDE, clustered_boxes, distinct_scores, scattered_boxes
from cpu_engines import peak_memory

Random = np.random.Generator
ENGINES = "tombac", "onnxruntime"


@dataclass
class Row:
    graph: str  # in ONNX's text form, with the inputs a, b and c
    inputs: Callable[[Random, int], list[Any]]  # given 1 or 10
    calls: int = 20
    truth: Callable[..., Any] | None = None  # where ONNX Runtime's result is too rough to check by


def nms(
    make_boxes: Callable[[Random, int], Any], count: int, classes: int, limit: int, above: int = 0
) -> Row:
    """With `above`, about so many scores pass a threshold."""

    def inputs(random: Random, scale: int) -> list[Any]:
        scores = distinct_scores(random, 1, classes, scale * count)
        return [make_boxes(random, scale * count)[None], scores]

    threshold = f", float[1] least = {{{1 - above / count / classes:f}}}" if above else ""
    return Row(
        f"""(float[1, N, 4] a, float[1, C, N] b) => (int64[K, 3] y)
        <int64[1] limit = {{{limit}}}, float[1] iou = {{0.5}}{threshold}>
        {{ y = NonMaxSuppression(a, b, limit, iou{", least" if above else ""}) }}""",
        inputs,
    )


def normal(random: Random, *shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def regions(random: Random, scale: int) -> list[Any]:
    boxes = scattered_boxes(random, 100 * scale)
    boxes[0] = 0, 0, SIDE, SIDE
    return [normal(random, 1, 256, SIDE // 8, SIDE // 8), boxes, np.zeros(len(boxes), np.int64)]


def clip(random: Random, scale: int) -> list[Any]:
    samples = scale * int(random.integers(44100, 5 * 44100))
    return [normal(random, 1, samples, 1), np.hanning(4096).astype(np.float32)]


ROWS = {
    "NMS of 8,400 boxes in 80 classes, 300 above the threshold": nms(
        clustered_boxes, 8400, 80, 100, above=300
    ),
    "NMS of 8,400 boxes in 80 classes, 100 for each": nms(clustered_boxes, 8400, 80, 100),
    "NMS of 25,200 boxes, the best 300": nms(scattered_boxes, 25200, 1, 300),
    "NMS of 25,200 boxes, all that stay": nms(clustered_boxes, 25200, 1, 2**62),
    "Top 50 of 32×150,000": Row(
        "(float[32, N] a) => (float[32, 50] y) <int64[1] k = {50}> { y, places = TopK(a, k) }",
        lambda random, scale: [normal(random, 32, 150000 * scale)],
        calls=10,
    ),
    "RoiAlign of 100 boxes with `sampling_ratio` 0, one covering the picture": Row(
        """(float[1, 256, H, W] a, float[K, 4] b, int64[K] c) => (float[K, 256, 7, 7] y) {
            y = RoiAlign<output_height = 7, output_width = 7, spatial_scale = 0.125>(a, b, c) }""",
        regions,
        calls=10,
    ),
    "STFT with 4,096 points on 70 clips of different lengths": Row(
        """(float[1, N, 1] a, float[4096] b) => (float[1, F, 2049, 2] y)
        <int64 hop = {1024}> { y = STFT(a, hop, b) }""",
        clip,
        calls=70,
    ),
    "DFT of 16,000 points": Row(
        "(float[1, N, 1] a) => (float[1, N, 2] y) { y = DFT(a) }",
        lambda random, scale: [normal(random, 1, 16000 * scale, 1)],
        calls=5,
        truth=lambda a: np.fft.fft(a.astype(float), axis=1).view(float),
    ),
}


def serve(pipe: Connection, engine: str, model: bytes) -> None:
    """Runs the model on each list of files that it is sent, and at the end reports its memory."""
    run: Callable[[dict[str, Any]], Any]
    if engine == "tombac":
        import tombac

        before, run = peak_memory(), tombac.compile(model, threads=1).run
    else:
        import onnxruntime

        before, options = peak_memory(), onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

        def run(feed: dict[str, Any]) -> Any:
            return session.run(None, feed)

    while files := pipe.recv():
        feed = {file.stem: np.load(file) for file in files}
        start = time.process_time()
        (result,) = run(feed)
        seconds = time.process_time() - start
        np.save(files[0].with_stem(engine), result)
        del feed, result
        pipe.send(seconds)
    pipe.send(peak_memory() - before)


def measure(row: Row, scale: int, folder: Path) -> str:
    import onnx.parser

    text = f'<ir_version: 8, opset_import: ["" : 17]> row {row.graph}'
    model = onnx.parser.parse_model(text).SerializeToString()
    context, pipes = multiprocessing.get_context("spawn"), []
    for engine in ENGINES:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, engine, model), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    random, times = np.random.default_rng(0), []
    for _ in range(1 + max(row.calls // scale, 2)):
        arrays = dict(zip("abc", row.inputs(random, scale), strict=False))
        for name, array in arrays.items():
            np.save(folder / name, array)
        for pipe in pipes:
            pipe.send([folder / f"{name}.npy" for name in arrays])
            times.append(pipe.recv())
        result, expected = (np.load(folder / f"{engine}.npy") for engine in ENGINES)
        expected = row.truth(**arrays) if row.truth else expected
        spread = 2e-3 * expected.std() if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, expected, rtol=0, atol=spread)
    for pipe in pipes:
        pipe.send(None)
    means = 1e3 * np.reshape(times, (-1, 2))[1:].mean(0)
    memory = " / ".join(f"{pipe.recv() / 1e6:.0f}" for pipe in pipes)
    return f"{means[0]:.2f} / {means[1]:.2f} | {means[1] / means[0]:.1f} | {memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="only the rows whose names contain one of these")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    options = parser.parse_args()
    print("Each pair is tombac / ONNX Runtime.")
    print("| Work | Size | ms a call | Speed | MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, row in ROWS.items():
            for scale in options.scales if any(p in name for p in options.rows or [""]) else ():
                print(f"| {name} | {scale}× | {measure(row, scale, Path(folder))} |", flush=True)


if __name__ == "__main__":
    main()
