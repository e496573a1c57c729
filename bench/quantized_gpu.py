"""Checks tombac's int8, fp8 and block weights on a CUDA GPU, then times them beside their peers.

Networks are timed beside tombac's own fp16. Block weights are timed in a chain of layers that
overflow the L2 many times, beside a plain copy that moves as many bytes.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import models
import onnx
import onnxruntime
import qdq
import torch
from gpu import Case, Rows, Run

import tombac

BATCH = 64
# ONNX Runtime checks so many samples on the CPU, and the batch repeats them.
SAMPLES = 2
NETWORKS = (
    ("resnet50", "int8"),
    ("mobilenet_v2", "int8"),
    ("vit_b_16", "int8"),
    ("vit_b_16", "fp8"),
    ("bert_base", "int8"),
    ("bert_base", "fp8"),
)
SIDE = 8192
# Bits of a code, the codes of a block, and whether there are super-scales and minimums. The names
# are GGUF's.
FORMATS = {
    "Q4_0": (4, 32, False, False),
    "Q4_K": (4, 32, True, True),
    "Q6_K": (6, 16, True, False),
    "Q8_0": (8, 32, False, False),
}
# Rows, filters and depth: layers of Llama 3.1 8B, and a small one of Llama 3.2 1B.
LAYERS = (
    *((name, 1, 14336, 4096) for name in FORMATS),
    ("Q4_0", 1, 2048, 2048),
    ("Q4_K", 1, 4096, 14336),
    ("Q4_K", 16, 14336, 4096),
    ("Q4_K", 16, 4096, 14336),
    ("Q4_K", 512, 14336, 4096),
    ("Q4_K", 512, 4096, 14336),
    ("Q4_K", 4096, 14336, 4096),
)
CHAIN_BYTES = 200 << 20


def quantized_file(name: str, kind: str) -> Path:
    source = models.export(name)
    path = source.with_name(f"{name}-made-up-{kind}.onnx")
    if not path.exists():
        model = onnx.load(source)
        if name in ("vit_b_16", "bert_base"):
            qdq.quantize_linear_layers(model, fp8=kind == "fp8")
        else:
            qdq.quantize_layers(model)
        draft = path.with_suffix(f".{os.getpid()}.part")
        onnx.save(model, draft, format="protobuf")
        draft.rename(path)
    return path


def on_cpu(path: Path, x: torch.Tensor) -> torch.Tensor:
    """By ONNX Runtime, node by node as the file has them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 2
    return torch.from_numpy(
        onnxruntime.InferenceSession(path, options).run(None, {"input": x.numpy()})[0]
    )


def network(name: str, kind: str) -> Case:
    """Once one rounding falls the other way, the later ones are new noise. So two right results
    may be as far apart as two of them are from the float model's."""
    path, samples = quantized_file(name, kind), models.sample(name, SAMPLES)
    expected = on_cpu(path, samples)
    noise = gpu.distance(expected, on_cpu(models.export(name), samples))
    x, expected = (torch.cat([t] * (BATCH // SAMPLES)).cuda() for t in (samples, expected))
    halves = tombac.compile(models.export(name), "cuda", "fp16")
    halves.prepare(x.shape)
    peer = partial(halves.run, [x], out=[torch.empty_like(expected)])
    return Case(path, x, expected, {"our fp16": peer}, sustained=True, tolerance=2 * noise)


def square(kind: str) -> Case:
    """Both sides have a scale for each tensor. The result is fp32, or int32 from cuBLAS's int8."""
    dtype = torch.float8_e4m3fn if kind == "fp8" else torch.int8
    x, weights = (
        (30 * torch.randn(SIDE, SIDE, device="cuda")).clamp(-127, 127).to(dtype) for _ in range(2)
    )
    scale = 1 / 256
    graph = tombac.Graph()
    name = str(dtype).removeprefix("torch.")
    operands = graph.input("x", x.shape, name), graph.constant(weights.cpu())
    y = tombac.linear(*(tombac.dequantize_per_channel(t, scale, None, 0) for t in operands))
    graph.output("y", y.to("float16"))
    expected = (x.float() @ weights.float().T * scale**2).half()
    factor = torch.tensor(scale, device="cuda")
    scaled = partial(torch._scaled_mm, x, weights.T, factor, factor, out_dtype=torch.half)
    peers: dict[str, Run] = {"cublas": partial(torch._int_mm, x, weights.T)}
    if kind == "fp8":
        peers = {"cublas": scaled, "cublas fast": partial(scaled, use_fast_accum=True)}
    return Case(graph, x, expected, peers)


def block_weights(name: str, n: int, k: int) -> tuple[dict[str, Any], torch.Tensor]:
    """Random operands for dequantize_blocks, and the weights that they stand for, which keep the
    size of what they multiply."""
    bits, block, has_supers, has_minimums = FORMATS[name]
    middle = 1 << (bits - 1)
    draw = partial(torch.randint, device="cuda")
    codes = draw(1, 2 * middle, (n, k // block, block), dtype=torch.uint8)
    scales = draw(4, 9, (n, k // block, 1), dtype=torch.int8)
    unit = torch.tensor(0.3 / middle / math.sqrt(k)).half()
    operands: dict[str, Any] = {"codes": codes.view(n, k), "scales": scales[..., 0]}
    if has_supers:
        supers = torch.stack([unit, -middle * unit][: 1 + has_minimums])
        operands["super_scales"] = supers.expand(n, k // 256, -1).contiguous()
    else:
        operands["scales"] = (scales[..., 0] * unit.float()).half()
    if has_minimums:
        operands["minimums"] = scales[..., 0]
    weights = (codes.float() - middle) * scales * unit.float()
    return {role: t.cpu().numpy() for role, t in operands.items()}, weights.view(n, k)


def chain(name: str, m: int, n: int, k: int) -> Case:
    """Each layer reads the start of the result before it, or repeats of that."""
    bits, block, _, _ = FORMATS[name]
    count = math.ceil(CHAIN_BYTES / (n * k * bits / 8)) if m <= 64 else 2
    x = torch.randn(m, k, device="cuda").half()
    graph = tombac.Graph()
    y, expected, stored = graph.input("x", x.shape, "float16"), x.float(), 0
    for _ in range(count):
        operands, weights = block_weights(name, n, k)
        codes = graph.constant(operands.pop("codes"))
        stored += n * k * bits // 8 + sum(t.nbytes for t in operands.values())
        blocks = tombac.dequantize_blocks(
            tombac.pack_codes(codes, bits), block_size=block, dtype="float16", **operands
        )
        if y.shape[1] < k:
            y, expected = tombac.cat([y, *[y] * (k // n)], 1), expected.repeat(1, k // n + 1)
        y, expected = tombac.linear(y[:, :k], blocks), expected[:, :k] @ weights.T
    graph.output("y", y)
    source = torch.empty(stored // 2, dtype=torch.uint8, device="cuda").random_()
    halves = weights.half()
    peers: dict[str, Run] = {"copy": partial(torch.empty_like(source).copy_, source)}
    if m > 64:
        peers = {"cublas fp16": lambda: [x @ halves.T for _ in range(count)]}
    return Case(graph, x, expected, peers, repeats=count)


def all_rows(options: argparse.Namespace) -> Rows:
    rows: Rows = {f"{name} in {kind}": partial(network, name, kind) for name, kind in NETWORKS}
    rows |= {f"square in {kind}": partial(square, kind) for kind in ("fp8", "int8")}
    rows |= {"{} {}x{}x{}".format(*layer): partial(chain, *layer) for layer in LAYERS}
    return rows


if __name__ == "__main__":
    sys.exit(gpu.main(argparse.ArgumentParser(description=__doc__), all_rows))
