"""Products with block weights on the CPU, in the formats of GGUF files, beside tombac's own in f32.

For one row the weights are far larger than the caches, and the figure is the rate at which they are
read. For many rows it is the rate of arithmetic. Each is the best of several runs.
"""

from __future__ import annotations

import argparse
import timeit
from typing import Any

import numpy as np

import tombac

DEPTH, ROWS = 2048, 240
# Bits, block size, whether there are minimums, and whether there are super-scales
FORMATS = {
    "Q4_0": (4, 32, False, False),
    "Q4_K": (4, 32, True, True),
    "Q5_K": (5, 32, True, True),
    "Q6_K": (6, 16, False, True),
    "Q8_0": (8, 32, False, False),
}


def block_weights(graph: tombac.Graph, name: str, columns: int, coarse: bool) -> tuple[Any, int]:
    """Random weights [columns, DEPTH], and their bytes."""
    bits, block, has_minimums, has_supers = FORMATS[name]
    random = np.random.default_rng(0)
    scales = np.ones((columns, DEPTH // block), np.int8 if has_supers else np.float16)
    arrays = {
        "codes": random.integers(0, 256, (columns, DEPTH // 32, 4 * bits), np.uint8),
        "scales": scales,
    }
    if has_minimums:
        arrays["minimums"] = -scales
    if has_supers:
        arrays["super_scales"] = np.ones((columns, DEPTH // 256, 1 + has_minimums), np.float16)
    constants: dict[str, Any] = {key: graph.constant(array) for key, array in arrays.items()}
    weights = tombac.dequantize_blocks(block_size=block, coarse_data=coarse, **constants)
    return weights, sum(array.nbytes for array in arrays.values())


def measure(name: str, rows: int, columns: int, coarse: bool, threads: int) -> tuple[float, int]:
    """The seconds of one product, and the bytes of its weights."""
    graph = tombac.Graph()
    if name in FORMATS:
        weights, size = block_weights(graph, name, columns, coarse)
    else:
        weights, size = graph.constant(np.ones((columns, DEPTH), np.float32)), 4 * columns * DEPTH
    graph.output("y", graph.input("x", (rows, DEPTH), "float32") @ weights.T)
    model = tombac.compile(graph, "cpu", threads=threads)
    x = np.random.default_rng(0).standard_normal((rows, DEPTH), np.float32)
    return min(timeit.repeat(lambda: model(x), repeat=6, number=1)), size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--columns", type=int, default=32768, help="for one row")
    options = parser.parse_args()
    print(f"| weights | data | 1 row, GB/s | {ROWS} rows, GFLOP/s |\n|---|---|---|---|")
    cases = [(name, coarse) for name in options.formats for coarse in (True, False)]
    for name, coarse in [("f32", False), *cases]:
        columns = options.columns // (1 if name in FORMATS else 4)
        seconds, size = measure(name, 1, columns, coarse, options.threads)
        many = measure(name, ROWS, 1024, coarse, options.threads)[0]
        rates = f"{size / seconds / 1e9:.1f} | {2 * ROWS * 1024 * DEPTH / many / 1e9:.0f}"
        print(f"| {name} | {'8 bits' if coarse else 'f32'} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
