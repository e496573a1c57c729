"""One engine with one model, in a process of its own. `cpu.py` starts it and sends it commands."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

Feed = dict[str, Any]
Loader = Callable[[Path, int, Feed], Callable[[], Any]]


def tombac_loader() -> Loader:
    import tombac

    def load(path: Path, threads: int, feed: Feed) -> Callable[[], Any]:
        model = tombac.compile(path, device="cpu", threads=threads)
        return lambda: model(**feed)[0]

    return load


def onnxruntime_loader() -> Loader:
    import onnxruntime

    def load(path: Path, threads: int, feed: Feed) -> Callable[[], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # With its shapes known it folds and fuses more.
        options.add_free_dimension_override_by_name("batch", len(next(iter(feed.values()))))
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, feed)[0]

    return load


def openvino_loader() -> Loader:
    # Without this package OpenVINO reports no usage statistics.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    def load(path: Path, threads: int, feed: Feed) -> Callable[[], Any]:
        core = openvino.Core()
        model = core.read_model(path)
        model.reshape({name: list(array.shape) for name, array in feed.items()})
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": threads,
        }
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]

    return load


ENGINES = {"tombac": tombac_loader, "onnxruntime": onnxruntime_loader, "openvino": openvino_loader}


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def serve(pipe: Connection, engine: str, path: Path, threads: int, feed: Feed) -> None:
    """Reports its first result, and then the times of runs for as many seconds as it is sent."""
    load = ENGINES[engine]()
    before, start = peak_memory(), time.perf_counter()
    run = load(path, threads, feed)
    result = run()
    pipe.send((result, time.perf_counter() - start))
    while (seconds := pipe.recv()) is not None:
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        pipe.send(times)
    pipe.send(peak_memory() - before)
