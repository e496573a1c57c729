"""A language model from ONNX on the CPU, beside ONNX Runtime: its prompt, and then each token.

The model is SmolLM2-135M in fp32 or int4, as onnxruntime-genai's builder exports it. Both engines
update a cache of fixed capacity in place, ONNX Runtime through IO binding. They take turns, token
by token, and their logits must agree.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers

import tombac

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = Path(os.environ.get("TOMBAC_MODELS", "build")) / "smollm2-135m"
# The relative L2 distance between the engines' logits. In int4 each rounds activations to 8 bits.
MOST_ERROR = {"fp32": 1e-3, "int4": 0.2}
KEY_HEADS, HEAD_SIZE, VOCABULARY = 3, 64, 49152

# Takes the new tokens and the mask of all, and gives the logits.
Step = Callable[[Any, Any], Any]


def export(folder: Path, precision: str) -> None:
    # As a script, since its package loads a C++ library that is too old for conda's PyTorch.
    script = distribution("onnxruntime-genai").locate_file("onnxruntime_genai/models/builder.py")
    builder = [sys.executable, str(script), "-m", MODEL]
    options = ["-o", str(folder), "-c", str(folder / "cache"), "-p", precision, "-e", "cpu"]
    subprocess.run([*builder, *options, "--extra_options", "hf_token=false"], check=True)


def load_tombac(folder: Path, threads: int, cache: Any) -> Step:
    model = tombac.compile(folder / "model.onnx", "cpu", threads=threads)
    state = model.state(capacity=cache.shape[2])
    for past in state.held:
        state[past.name] = cache
    return lambda tokens, mask: state(tokens, mask)[0]


def load_onnxruntime(folder: Path, threads: int, cache: Any) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads spin during a run, but not after it, when tombac's turn comes.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for past, present in zip(session.get_inputs()[2:], session.get_outputs()[1:], strict=True):
        shared = onnxruntime.OrtValue.ortvalue_from_shape_and_type(cache.shape, np.float32)
        shared.update_inplace(cache)
        binding.bind_ortvalue_input(past.name, shared)
        binding.bind_ortvalue_output(present.name, shared)
    room = np.empty((1, cache.shape[2], VOCABULARY), np.float32)

    def step(tokens: Any, mask: Any) -> Any:
        logits = room[:, : tokens.size]
        binding.bind_cpu_input("input_ids", tokens)
        binding.bind_cpu_input("attention_mask", mask)
        binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        session.run_with_iobinding(binding)
        return logits

    return step


class Race:
    """Both engines, which get the same tokens."""

    def __init__(self, folder: Path, precision: str, threads: int, cache: Any) -> None:
        self.steps = [load(folder, threads, cache) for load in (load_tombac, load_onnxruntime)]
        self.most_error = MOST_ERROR[precision]
        self.logits: list[Any] = []
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        text = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
        self.text = list(tokenizer.encode(text).ids)

    def in_turns(self, tokens: list[int], total: int) -> list[float]:
        """Each engine's milliseconds."""
        inputs = np.array([tokens], np.int64), np.ones((1, total), np.int64)
        times, self.logits = [], []
        for step in self.steps:
            start = time.perf_counter()
            self.logits.append(step(*inputs)[0])
            times.append(1e3 * (time.perf_counter() - start))
        ours, theirs = (logits[-1] for logits in self.logits)
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        if not error < self.most_error:
            raise SystemExit(f"after {total} tokens the logits differ by {error:.1e}")
        return times

    def converse(self, context: int, prompts: int, tokens: int) -> None:
        prompt = self.text[:context]
        if prompts:
            report(
                f"a prompt of {context}", [self.in_turns(prompt, context) for _ in range(prompts)]
            )
            ours, theirs = (perplexity(logits, prompt) for logits in self.logits)
            print(f"its perplexity: {ours:.2f} against {theirs:.2f}")
        rounds = [self.in_turns([self.text[i]], i + 1) for i in range(context, context + tokens)]
        report(f"a token after {context}", rounds)


def perplexity(logits: Any, tokens: list[int]) -> float:
    losses = [
        row.max() + np.log(np.exp(row - row.max()).sum()) - row[token]
        for row, token in zip(logits[:-1], tokens[1:], strict=True)
    ]
    return float(np.exp(np.mean(losses)))


def report(what: str, rounds: list[list[float]]) -> None:
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"{what}: {ours:.1f} ms against {theirs:.1f}, a speed of {theirs / ours:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=MOST_ERROR, default="fp32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--contexts", type=int, nargs="+", default=[128, 2048])
    parser.add_argument("--tokens", type=int, default=30, help="to decode in each context")
    parser.add_argument(
        "--prompts", type=int, default=3, help="runs of each; with 0, the context is random numbers"
    )
    options = parser.parse_args()
    folder = FOLDER if options.precision == "fp32" else Path(f"{FOLDER}-{options.precision}")
    if not (folder / "model.onnx").exists():
        export(folder, options.precision)
    shape = 1, KEY_HEADS, max(options.contexts) + options.tokens, HEAD_SIZE
    cache = np.random.default_rng(0).standard_normal(shape, np.float32)
    race = Race(folder, options.precision, options.threads, cache)
    processor = tombac.device("cpu").name
    print(f"{processor}, {options.threads} thread(s), ONNX Runtime {onnxruntime.__version__}")
    race.in_turns([0], 1)  # tombac packs its weights in the first run
    for context in options.contexts:
        race.converse(context, options.prompts, options.tokens)


if __name__ == "__main__":
    main()
