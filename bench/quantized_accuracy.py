"""How far quantized models lie from their float originals, in tombac and in ONNX Runtime.

Both engines run the same files. It fails if tombac is much the further off.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from quantized_models import float_file, photo, quantized_file
from tokenizers import Tokenizer

import tombac

Feed = dict[str, Any]
MOST_RATIO = 1.1
# The quantizer has seen none of these.
PHOTOS = "coffee.png camera.png horse.png coins.png brick.png grass.png clock_motion.png ihc.png"
# Fixed English that every checkout has.
TEXT = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())


def in_tombac(path: Path, feeds: Sequence[Feed], device: str) -> list[Any]:
    model = tombac.compile(path, device)
    return [model.run(feed)[0] for feed in feeds]


def in_onnx_runtime(path: Path, feeds: Sequence[Feed], exact: bool = False) -> list[Any]:
    """By default its int8 sums saturate on x86 without VNNI, and `exact` is its cure for that."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    session = onnxruntime.InferenceSession(path, options)
    return [session.run([session.get_outputs()[0].name], feed)[0] for feed in feeds]


def distances(results: Sequence[Any], wanted: Sequence[Any]) -> Any:
    pairs = zip(results, wanted, strict=True)
    return np.array([np.linalg.norm(y - right) / np.linalg.norm(right) for y, right in pairs])


def compare(
    name: str, feeds: Sequence[Feed], finish: Callable[[Any], Any], options: argparse.Namespace
) -> None:
    path = quantized_file(name, options.exporter)
    wanted, ours, theirs, exact = (
        [finish(y) for y in results]
        for results in (
            in_onnx_runtime(float_file(name, options.exporter), feeds),
            in_tombac(path, feeds, options.device),
            in_onnx_runtime(path, feeds),
            in_onnx_runtime(path, feeds, exact=True),
        )
    )
    rows = [distances(y, wanted) for y in (ours, theirs, exact)] + [distances(ours, theirs)]
    print(f"| {name} |", " | ".join(f"{x.mean():.3f} ({x.max():.3f})" for x in rows), "|")
    if rows[0].mean() > MOST_RATIO * min(rows[1].mean(), rows[2].mean()):
        sys.exit(f"{name}: tombac is the further from the float model")


def sentences(count: int) -> Iterator[Feed]:
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    clauses = [x for x in re.split(r"[.,;:] ", TEXT) if len(x.split()) > 1]
    for clause in clauses[:count]:
        ids = np.trim_zeros(np.array(tokenizer.encode(clause).ids))[None]  # without its padding
        yield {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def perplexity(logits: Sequence[Any], feeds: Sequence[Feed]) -> float:
    losses = []
    for scores, feed in zip(logits, feeds, strict=True):
        shifted = scores[0, :-1] - scores[0, :-1].max(1, keepdims=True)
        chosen = np.take_along_axis(shifted, feed["input_ids"][0, 1:, None], 1)[:, 0]
        losses.append(np.log(np.exp(shifted).sum(1)) - chosen)
    return float(np.exp(np.mean(losses)))


def language_model(floats: Path, quantized: Path, device: str) -> None:
    """Each is a folder from onnxruntime-genai's builder."""
    ids = Tokenizer.from_file(str(floats / "tokenizer.json")).encode(TEXT).ids
    inputs = tombac.compile(quantized / "model.onnx").inputs
    pasts = {x.name: np.zeros((1, 3, 0, 64), np.float32) for x in inputs if "past" in x.name}
    feeds = [
        pasts | {"input_ids": row[None], "attention_mask": np.ones((1, 256), np.int64)}
        for row in np.reshape(ids[:1024], (4, 256))
    ]
    wanted = in_onnx_runtime(floats / "model.onnx", feeds)
    ours = in_tombac(quantized / "model.onnx", feeds, device)
    theirs = in_onnx_runtime(quantized / "model.onnx", feeds)
    right, own, other = (perplexity(logits, feeds) for logits in (wanted, ours, theirs))
    print(f"\nSmolLM2's perplexity: float {right:.2f}, tombac {own:.2f}, ONNX Runtime {other:.2f}")
    if abs(own - right) > MOST_RATIO * abs(other - right):
        sys.exit("SmolLM2: tombac is the further from the float model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--exporter", default=sys.executable, help="a Python that has timm")
    parser.add_argument("--smollm2", nargs=2, type=Path, metavar=("FLOAT", "INT4"), help="folders")
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print("| model | tombac | ONNX Runtime | with exact sums | tombac from ONNX Runtime |")
    print("|---" * 5 + "|")
    pictures = [{"image": photo(name)} for name in PHOTOS.split()]
    compare("resnet50-int8", pictures, lambda logits: logits, options)
    compare("minilm-int8", [*sentences(200)], lambda states: states[0].mean(0), options)
    if options.smollm2:
        floats, quantized = options.smollm2
        language_model(floats, quantized, options.device)


if __name__ == "__main__":
    main()
