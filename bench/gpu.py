"""Checks tombac's results on a CUDA GPU, then times it beside PyTorch at its best.

Every row compiles in a process of its own, side by side; then they are timed one at a time.
"""

from __future__ import annotations

import argparse
import json
import math
import multiprocessing
import statistics
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import models
import torch
import torch.fx.experimental.optimization
import torch.nn.functional as functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import tombac

Run = Callable[[], Any]

DEFAULT_PRECISION_MODELS = ("resnet50", "vit_b_16", "bert_base")
# Kernel size, stride, dilation, groups, input channels, filters, input side; all at batch 64.
CONVOLUTIONS = (
    (7, 2, 1, 1, 3, 64, 224),
    (3, 1, 1, 1, 64, 64, 56),
    (3, 1, 1, 1, 256, 256, 14),
    (1, 1, 1, 1, 256, 1024, 14),
    (3, 1, 2, 1, 256, 256, 28),
    (3, 1, 1, 32, 256, 256, 28),
    (3, 1, 1, 144, 144, 144, 56),
    (7, 1, 1, 96, 96, 96, 56),
)
# m, n, k: a large square, ViT-B/16's four products at batch 64, and GPT-2's vocabulary.
MATMULS = (
    (8192, 8192, 8192),
    (12608, 2304, 768),
    (12608, 768, 768),
    (12608, 3072, 768),
    (12608, 768, 3072),
    (4096, 50257, 768),
)
# Batch, heads, tokens, depth, and which keys a query sees. The first is ViT-B/16's at batch 64.
# Exporters write causal attention with a mask.
ATTENTIONS = (
    (64, 12, 197, 64, ""),
    (4, 6, 1500, 64, ""),
    (2, 16, 2048, 128, ""),
    (2, 16, 2048, 128, "causal"),
    (2, 16, 2048, 128, "masked"),
    (16, 12, 256, 64, "masked"),
    (2, 8, 4096, 40, ""),
    (2, 8, 2048, 256, ""),
    (2, 8, 2048, 256, "causal"),
)
# Batch, heads, heads of the keys, keys and depth for one query. The layers' caches overflow the L2.
DECODINGS = (
    (1, 12, 12, 1024, 64),
    (1, 32, 8, 4096, 128),
    (1, 32, 8, 32768, 128),
    (16, 32, 8, 2048, 128),
)
DECODED_LAYERS = 32
# Queries, keys in use and precision, for 32 heads of depth 128 that share 8 in a cache of CAPACITY.
CACHES = (
    (1, 128, "fp16"),
    (1, 1024, "fp16"),
    (1, 4096, "fp16"),
    (1, 16384, "fp16"),
    (1, 1024, "fp32"),
    (1, 16384, "fp32"),
    (512, 1000, "fp16"),
    (512, 16384, "fp16"),
)
CAPACITY = 16384
# The relative L2 error that a row may have, by its precision.
TOLERANCES = {"fp16": 1e-2, "fp32": 1e-5}
# Networks run this long on end, since the GPU lowers its clock to stay within its power limit.
SUSTAINED_SECONDS = 0.4


@dataclass
class Case:
    """One row: how to get tombac's model, what it must give, and the peers' ways to do the same."""

    source: object
    argument: torch.Tensor
    expected: torch.Tensor
    peers: dict[str, Run] = field(default_factory=dict)
    precision: str = "fp16"
    sustained: bool = False
    other_arguments: tuple[torch.Tensor, ...] = ()
    tolerance: float | None = None  # if not that of its precision
    repeats: int = 1  # a run does the row's work so many times


Rows = dict[str, Callable[[], Case]]


def compiled(function: Callable[..., Any], argument: torch.Tensor) -> Run:
    return partial(
        torch.compile(function, options={"freezing": True, "compile_threads": 1}), argument
    )


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.half().contiguous(memory_format=torch.channels_last)


def network(name: str, batch: int, precision: str) -> Case:
    """tombac takes the ONNX file's own input. In fp16 the peers get theirs cast and reordered."""
    path = models.export(name)
    module = models.build(name).cuda()
    x = models.sample(name, batch).cuda()
    case = Case(path, x, module(x), precision=precision, sustained=True)
    if precision == "fp32":
        # As a new user runs it: PyTorch's convolutions then round their operands to tf32.
        torch.backends.cudnn.allow_tf32 = True
        case.peers = {"eager": partial(module, x), "compile": compiled(module, x)}
        return case
    if any(isinstance(m, torch.nn.BatchNorm2d) for m in module.modules()):
        module = torch.fx.experimental.optimization.fuse(module)
    module = module.half().to(memory_format=torch.channels_last)
    half = channels_last(x) if x.is_floating_point() else x
    case.peers = {"eager": partial(module, half), "compile": compiled(module, half)}
    return case


def convolution(sizes: tuple[int, ...]) -> Case:
    size, stride, dilation, groups, channels, filters, side = sizes
    padding = dilation * (size // 2)
    layer = torch.nn.Conv2d(channels, filters, size, stride, padding, dilation, groups).cuda()
    x = channels_last(torch.randn(64, channels, side, side, device="cuda"))
    expected = layer(x.float()).relu()
    layer = layer.half().to(memory_format=torch.channels_last)
    weight, bias = layer.weight.detach(), layer.bias.detach()
    graph = tombac.Graph()
    y = tombac.conv2d(
        graph.input("x", x.shape, "float16"),
        *(t.cpu().contiguous().numpy() for t in (weight, bias)),
        stride,
        padding,
        dilation,
        groups,
    )
    graph.output("y", tombac.relu(y))
    geometry = ([stride] * 2, [padding] * 2, [dilation] * 2, groups)
    peers: dict[str, Run] = {
        "cudnn": partial(torch.cudnn_convolution_relu, x, weight, bias, *geometry),
        "compile": compiled(torch.nn.Sequential(layer, torch.nn.ReLU()), x),
    }
    return Case(graph, x, expected, peers)


def matmul(m: int, n: int, k: int) -> Case:
    x = torch.randn(m, k, device="cuda").half()
    weight = (torch.randn(n, k, device="cuda") / math.sqrt(k)).half()
    graph = tombac.Graph()
    graph.output("y", tombac.linear(graph.input("x", x.shape, "float16"), weight.cpu().numpy()))
    expected = functional.linear(x.float(), weight.float())
    return Case(graph, x, expected, {"cublas": partial(functional.linear, x, weight)})


def attention(shape: list[int], seen: str) -> Case:
    """The argument is the queries, keys and values, stacked."""
    x = torch.randn(3, *shape, device="cuda").half()
    graph = tombac.Graph()
    stacked = graph.input("x", x.shape, "float16")
    mask = torch.full((shape[2], shape[2]), -math.inf).triu(1).half() if seen == "masked" else None
    y = tombac.scaled_dot_product_attention(
        stacked[0],
        stacked[1],
        stacked[2],
        attn_mask=None if mask is None else mask.numpy(),
        is_causal=seen == "causal",
    )
    graph.output("y", y)
    attend = partial(
        functional.scaled_dot_product_attention,
        attn_mask=None if mask is None else mask.cuda(),
        is_causal=seen == "causal",
    )

    def peer(backend: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(backend):
            return attend(*x)

    backends = {"cudnn": SDPBackend.CUDNN_ATTENTION}
    if mask is None:
        backends["flash"] = SDPBackend.FLASH_ATTENTION
    else:
        backends["efficient"] = SDPBackend.EFFICIENT_ATTENTION
    peers: dict[str, Run] = {name: partial(peer, backend) for name, backend in backends.items()}
    return Case(
        graph, x, functional.scaled_dot_product_attention(*x.float(), is_causal=bool(seen)), peers
    )


def decoding(batch: int, heads: int, key_heads: int, keys: int, depth: int) -> Case:
    """The argument is each layer's keys and values. One layer's result is the next one's query."""

    def layers(attend: Callable[..., Any], caches: Any) -> Any:
        y = caches[0, :, :, : heads // key_heads].reshape(batch, heads, 1, depth)
        for i in range(DECODED_LAYERS):
            y = attend(y, caches[2 * i], caches[2 * i + 1], enable_gqa=True)
        return y

    def peer(backend: SDPBackend) -> Any:
        with sdpa_kernel(backend):
            return layers(functional.scaled_dot_product_attention, x)

    def exact(*operands: torch.Tensor, enable_gqa: bool) -> torch.Tensor:
        wide = (operand.float() for operand in operands)
        return functional.scaled_dot_product_attention(*wide, enable_gqa=enable_gqa)

    shape = (2 * DECODED_LAYERS, batch, key_heads, keys, depth)
    x = torch.randn(shape, device="cuda", dtype=torch.half)
    graph = tombac.Graph()
    caches = graph.input("x", shape, "float16")
    graph.output("y", layers(tombac.scaled_dot_product_attention, caches))
    peers: dict[str, Run] = {
        "cudnn": partial(peer, SDPBackend.CUDNN_ATTENTION),
        "flash": partial(peer, SDPBackend.FLASH_ATTENTION),
    }
    return Case(graph, x, layers(exact, x), peers)


def cached(queries: int, length: int, precision: str) -> Case:
    """tombac gets the whole caches, with NaN past the length, and the length as an input. The peers
    get only the keys in use, so they need a CUDA graph for each length."""
    heads, key_heads, depth = 32, 8, 128
    dtype = torch.half if precision == "fp16" else torch.float
    x = torch.randn(2 * DECODED_LAYERS, 1, key_heads, CAPACITY, depth, device="cuda", dtype=dtype)
    x[..., length:, :] = math.nan
    first = torch.randn(1, heads, queries, depth, device="cuda", dtype=dtype)
    lengths = torch.tensor([length], device="cuda", dtype=torch.int32)

    def layers(attend: Callable[..., Any], y: Any, caches: Any) -> Any:
        for i in range(DECODED_LAYERS):
            y = attend(y, caches[2 * i], caches[2 * i + 1], enable_gqa=True)
        return y

    def torch_layers(y: torch.Tensor, caches: torch.Tensor) -> Any:
        mask = causal_lower_right(queries, length) if queries > 1 else None
        return layers(partial(functional.scaled_dot_product_attention, attn_mask=mask), y, caches)

    def peer(backend: SDPBackend) -> Any:
        with sdpa_kernel(backend):
            return torch_layers(first, x[..., :length, :])

    graph = tombac.Graph()
    name = str(dtype).removeprefix("torch.")
    caches, y = graph.input("x", x.shape, name), graph.input("first", first.shape, name)
    used = graph.input("lengths", (1,), "int32")
    attend = partial(tombac.scaled_dot_product_attention, is_causal=True, lengths=used)
    graph.output("y", layers(attend, y, caches))
    backends = {"flash": SDPBackend.FLASH_ATTENTION, "cudnn": SDPBackend.CUDNN_ATTENTION}
    if precision == "fp32":
        backends = {"math": SDPBackend.MATH}  # the only one for grouped heads in f32
    elif queries > 1:
        del backends["cudnn"]  # PyTorch does not give it causal queries that follow a past
    peers: dict[str, Run] = {name: partial(peer, backend) for name, backend in backends.items()}
    expected = torch_layers(first.float(), x[..., :length, :].float())
    return Case(graph, x, expected, peers, precision, other_arguments=(first, lengths))


def all_rows(options: argparse.Namespace) -> Rows:
    rows: Rows = {}
    for name in options.models:
        for batch in options.batches:
            rows[f"model {name} batch {batch}"] = partial(network, name, batch, "fp16")
    for name in DEFAULT_PRECISION_MODELS:
        for batch in options.batches:
            rows[f"fp32 {name} batch {batch}"] = partial(network, name, batch, "fp32")
    for sizes in CONVOLUTIONS:
        label = "conv {0}x{0} stride {1} dilation {2} groups {3} {4}>{5} side {6}".format(*sizes)
        rows[label] = partial(convolution, sizes)
    for m, n, k in MATMULS:
        rows[f"matmul {m}x{n}x{k}"] = partial(matmul, m, n, k)
    for *sides, seen in ATTENTIONS:
        label = f"attention {'x'.join(map(str, sides))} {seen}".strip()
        rows[label] = partial(attention, sides, seen)
    for cache in DECODINGS:
        label = "decoding batch {} heads {}/{} keys {} depth {}".format(*cache)
        rows[label] = partial(decoding, *cache)
    for use in CACHES:
        rows["cached {} queries {} keys {}".format(*use)] = partial(cached, *use)
    return rows


def captured(run: Run) -> Run:
    """Warms a peer up, which compiles and tunes it, and records it as one CUDA graph."""
    for _ in range(3):
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    replay: Callable[[], Any] = graph.replay
    return replay


def microseconds(run: Run, repeats: int = 20) -> list[float]:
    """Times runs that were all queued behind a pause, so that the host is never waited for."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    torch.cuda._sleep(20_000_000)
    for event in events:
        run()
        event.record()
    torch.cuda.synchronize()
    return [1000 * a.elapsed_time(b) for a, b in zip(events, events[1:], strict=False)]


def sustained_microseconds(run: Run) -> list[float]:
    """Times the second half of a long row of runs with no pause."""
    repeats = math.ceil(5e5 * SUSTAINED_SECONDS / min(microseconds(run, 2)))
    events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for event in events:
        for _ in range(repeats):
            run()
        event.record()
    torch.cuda.synchronize()
    return [1000 * events[0].elapsed_time(events[1]) / repeats]


def distance(result: torch.Tensor, expected: torch.Tensor) -> float:
    return float((result.float() - expected.float()).norm() / expected.float().norm())


def ours(case: Case, tune: bool) -> tuple[Run, float, int]:
    """tombac's run, once it has given the right result; its error; its number of kernels."""
    model = tombac.compile(case.source, "cuda", case.precision, tune=tune)
    if isinstance(case.source, Path):  # its batch is open
        model.prepare(case.argument.shape)
    is_wide_float = case.argument.is_floating_point() and case.argument.itemsize > 1
    dtype = case.argument.dtype if is_wide_float else case.expected.dtype
    result = torch.full_like(case.expected, math.nan, dtype=dtype)
    run = partial(model.run, [case.argument, *case.other_arguments], out=[result])
    run()
    error = distance(result, case.expected)
    if not error < (case.tolerance or TOLERANCES[case.precision]):
        raise RuntimeError(f"tombac's relative L2 error is {error:.3g}")
    return run, error, model.stats()["kernels"]


def measure(
    name: str,
    make: Callable[[], Case],
    options: argparse.Namespace,
    ready: Any,
    turn: Any,
    results: Any,
) -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    torch.backends.cudnn.allow_tf32 = False
    row: dict[str, Any] = {"row": name}
    try:
        try:
            case = make()
            runs = {}
            runs["tombac"], row["error"], row["kernels"] = ours(case, tune=False)
            wanted = {peer: run for peer, run in case.peers.items() if peer not in options.without}
            # cuDNN picks its algorithms by timing them, which needs the GPU to itself. What it
            # picks meanwhile is cached under this flag, and so is not used later.
            torch.backends.cudnn.deterministic = True
            if "compile" in wanted:
                wanted["compile"]()
        finally:
            ready.wait()
        with turn:
            torch.backends.cudnn.deterministic = False
            torch.backends.cudnn.benchmark = True
            runs |= {peer: captured(run) for peer, run in wanted.items()}
            if options.tune:
                runs["tombac tuned"] = ours(case, tune=True)[0]
            samples: dict[str, list[float]] = {who: [] for who in runs}
            timed = sustained_microseconds if case.sustained else microseconds
            for _ in range(3):
                for who, run in runs.items():
                    samples[who] += timed(run)
        row["times"] = {
            who: statistics.median(times) / case.repeats for who, times in samples.items()
        }
    except Exception:
        row["failure"] = traceback.format_exc()
    results.put(row)


def describe(row: dict[str, Any]) -> str:
    if "failure" in row:
        return f"{row['row']}: FAILED\n{row['failure']}"
    times = row["times"]
    peers = [time for who, time in times.items() if not who.startswith("tombac")]
    ratio = f"{min(peers) / times['tombac']:.2f}x" if peers else ""
    listed = "  ".join(f"{who} {time:.1f}" for who, time in times.items())
    checked = f"{row['kernels']} kernels, error {row['error']:.1e}"
    return f"{row['row']:<62}{ratio:>6}  {listed}  ({checked})"


def main(parser: argparse.ArgumentParser, rows_of: Callable[[argparse.Namespace], Rows]) -> int:
    parser.add_argument("rows", nargs="*", help="only the rows whose names contain one of these")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="e.g. compile")
    parser.add_argument("--tune", action="store_true", help="also time tombac with tuning")
    parser.add_argument("--json", type=Path, help="write the rows to this file")
    options = parser.parse_args()
    cases = rows_of(options)
    names = [name for name in cases if any(part in name for part in options.rows or [""])]
    if not names:
        parser.error(f"no row matches; the rows are: {', '.join(cases)}")
    device = tombac.device("cuda")

    context = multiprocessing.get_context("spawn")
    ready, turn, results = context.Barrier(len(names)), context.Lock(), context.Queue()
    workers = [
        context.Process(target=measure, args=(name, cases[name], options, ready, turn, results))
        for name in names
    ]
    for worker in workers:
        worker.start()
    rows = sorted((results.get() for _ in workers), key=lambda row: names.index(row["row"]))
    for worker in workers:
        worker.join()
    print(f"{device.name}, PyTorch {torch.__version__}; median microseconds, in fp16 unless said")
    print("\n".join(map(describe, rows)))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return any("failure" in row for row in rows)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument(
        "--models", nargs="+", default=models.NAMES, help="torchvision's names, or bert_base"
    )
    arguments.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    sys.exit(main(arguments, all_rows))
