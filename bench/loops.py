"""Loops and branches of ONNX models at few and at many trips, beside ONNX Runtime.

    python bench/loops.py [--device cuda] [--trips 10 10000] [--models recurrence ...]

Each result is checked against ONNX Runtime's. The two engines are then timed in turns, on one
thread, from arrays on the host to arrays on the host. `compile` is loading and planning for the
inputs' shapes, with a GPU's kernels in the cache. Where the data counts the rows, the first run
plans instead. `plan` is the host memory of the plans.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

import tombac

Case = tuple[bytes, dict[str, Any]]
ROUNDS = 7
random = np.random.default_rng(0)


def floats(*shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def model(text: str, **weights: Any) -> bytes:
    proto: onnx.ModelProto = parser.parse_model('<ir_version: 9, opset_import: ["": 17]>' + text)
    proto.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    content: bytes = proto.SerializeToString()
    return content


def counted(trips: int) -> Case:
    """The least work that a trip can have, with the count as an input."""
    text = """counted (int64 n, float[16] x) => (float[16] y) {
        y = Loop(n, "", x) <body = step (int64 i, bool go, float[16] a) => (bool on, float[16] b) {
            on = Identity(go)  b = Add(a, one)
        }>
    }"""
    feed = {"n": np.array(trips), "x": np.zeros(16, np.float32)}
    return model(text, one=np.ones((), np.float32)), feed


def recurrence(trips: int) -> Case:
    """A Scan of h = tanh(h w + x), 128 wide, which keeps every h."""
    text = """recurrence (float[1, 128] first, float[T, 1, 128] x) => (float[T, 1, 128] y) {
        last, y = Scan(first, x) <num_scan_inputs = 1,
            body = step (float[1, 128] h, float[1, 128] row)
                => (float[1, 128] next, float[1, 128] kept) {
                p = MatMul(h, w)  s = Add(p, row)  next = Tanh(s)  kept = Identity(next)
            }>
    }"""
    return model(text, w=floats(128, 128) / 16), {
        "first": floats(1, 128),
        "x": floats(trips, 1, 128),
    }


def layers(trips: int) -> Case:
    """A body of eight normalised layers, 128 wide, that reads its row of an input."""
    steps = "".join(
        f"n{i} = LayerNormalization(h{i}, scale)  p{i} = MatMul(n{i}, w{i})\n"
        f"h{i + 1} = Tanh(p{i})\n"
        for i in range(8)
    )
    text = f"""layers (float[1, 128] first, float[T, 1, 128] x) => (float[1, 128] y) {{
        y = Scan(first, x) <num_scan_inputs = 1,
            body = step (float[1, 128] h, float[1, 128] row) => (float[1, 128] h8) {{
                h0 = Add(h, row)  {steps}
            }}>
    }}"""
    weights = {f"w{i}": floats(128, 128) / 16 for i in range(8)}
    feed = {"first": floats(1, 128), "x": 4 * floats(trips, 1, 128)}
    return model(text, scale=np.ones(128, np.float32), **weights), feed


def until(trips: int, keeps: bool = False) -> Case:
    """Adds one until the greatest element reaches a bound, so the data decides when it stops."""
    text = f"""until (float bound, float[16] x) => (float[{"T, " * keeps}16] y) {{
        {"last, " * keeps}y = Loop("", yes, x) <body = step (int64 i, bool go, float[16] a)
            => (bool on, float[16] b{", float[16] kept" * keeps}) {{
            b = Add(a, one)  top = ReduceMax<keepdims = 0>(b)  on = Less(top, bound)
            {"kept = Identity(b)" * keeps}
        }}>
    }}"""
    feed = {"bound": np.array(trips, np.float32), "x": np.zeros(16, np.float32)}
    return model(text, one=np.ones((), np.float32), yes=np.array(True)), feed


def branching(trips: int) -> Case:
    """An If in each trip, which goes by that trip's row."""
    text = """branching (float[16] first, float[T, 16] x) => (float[16] y) {
        y = Scan(first, x) <num_scan_inputs = 1,
            body = step (float[16] h, float[16] row) => (float[16] next) {
                top = ReduceMax<keepdims = 0>(row)  high = Greater(top, two)
                next = If(high) <then_branch = a () => (float[16] up) { up = Max(h, row) },
                                 else_branch = b () => (float[16] down) { down = Sin(h) }>
            }>
    }"""
    return model(text, two=np.array(2, np.float32)), {"first": floats(16), "x": floats(trips, 16)}


MODELS: dict[str, Callable[[int], Case]] = {
    "counted": counted,
    "recurrence": recurrence,
    "layers": layers,
    "until": until,
    "until, kept": partial(until, keeps=True),
    "branching": branching,
}


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peer_for(content: bytes, device: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    provider = "CUDAExecutionProvider" if device.startswith("cuda") else "CPUExecutionProvider"
    session = onnxruntime.InferenceSession(content, options, [(provider, {})])
    if provider not in session.get_providers():
        raise SystemExit(f"this ONNX Runtime lacks the {provider}")
    return session


def measure(name: str, trips: int, device: str, peer_device: str) -> str:
    content, feed = MODELS[name](trips)
    theirs = partial(peer_for(content, peer_device).run, None, feed)

    def load() -> tombac.Model:
        loaded = tombac.compile(content, device, threads=1)
        loaded.prepare(*(x.shape for x in feed.values()))
        return loaded

    compiled = load()
    ours = partial(compiled.run, feed)
    np.testing.assert_allclose(ours()[0], theirs()[0], rtol=1e-2, atol=1e-2)
    rounds = ROUNDS if trips >= 1000 else 15 * ROUNDS
    samples = [(seconds(ours), seconds(theirs)) for _ in range(rounds)]
    own, peer = map(statistics.median, zip(*samples, strict=True))
    loading = statistics.median(seconds(load) for _ in range(ROUNDS))
    stats = compiled.stats()
    return (
        f"{name:12} {trips:7} {1e3 * loading:11.2f} {stats['plan_bytes'] / 1024:8.0f}"
        f" {stats['scratch_bytes'] / 1024:10.1f} {1e6 * own / trips:10.2f}"
        f" {1e6 * peer / trips:10.2f} {peer / own:6.1f}x"
    )


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--device", default="cpu")
    options.add_argument("--peer-device", help="for ONNX Runtime, if not the same")
    options.add_argument("--trips", type=int, nargs="+", default=[10, 10000])
    options.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    given = options.parse_args()
    print("model          trips  compile ms  plan KB scratch KB  us a trip  ORT's us   speed")
    for name in given.models:
        for trips in given.trips:
            print(measure(name, trips, given.device, given.peer_device or given.device), flush=True)


if __name__ == "__main__":
    main()
