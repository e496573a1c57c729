"""GGUF models' rates, in tokens a second, and with --peer those of llama.cpp's llama-bench.

Tokens are random, so a file may have random weights and no vocabulary. Each figure is a median.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

import tombac

PROMPT, NEW, DEPTH, CONVERSATIONS = 512, 128, 4096, 16


def rates(generator: tombac.Generator, prompt: int, new: int) -> tuple[float, float]:
    """Of reading a prompt in each conversation, and of making tokens in all together."""
    count, rng = generator.conversations, np.random.default_rng()
    prompts = rng.integers(0, 30000, (count, prompt)).tolist()
    start = time.perf_counter()
    for index, ids in enumerate(prompts):
        generator.start(index, ids, tokens=new + 1, temperature=0, stop_tokens=[])
    generator.step()  # which reads each prompt's last token
    read = time.perf_counter()
    while generator.step():
        pass
    return count * prompt / (read - start), count * new / (time.perf_counter() - read)


def median_rates(generator: tombac.Generator, prompt: int, new: int, runs: int) -> list[float]:
    rates(generator, prompt, 1)
    samples = [rates(generator, prompt, new) for _ in range(runs)]
    return list(map(statistics.median, zip(*samples, strict=True)))


def ours(model: tombac.Model, options: argparse.Namespace) -> dict[str, float]:
    alone = tombac.Generator(model, context=PROMPT + NEW + 2)
    found = {
        "prompt": median_rates(alone, PROMPT, 1, options.runs)[0],
        "decode": median_rates(alone, 1, NEW, options.runs)[1],
    }
    if options.all:
        deep = tombac.Generator(model, context=DEPTH + NEW + 2)
        found["deep"] = median_rates(deep, DEPTH, NEW, 1)[1]
        many = tombac.Generator(model, CONVERSATIONS, NEW + 2)
        found["batch"] = median_rates(many, 1, NEW, options.runs)[1]
    return found


def theirs(path: Path, options: argparse.Namespace) -> dict[str, float]:
    command = [options.peer, "-m", path, "-fa", 1, "-o", "json", "-r", options.runs]
    command += ["-ngl", 0 if options.device == "cpu" else 99]
    command += ["-t", options.threads] if options.threads else []

    def bench(*sizes: object) -> list[float]:
        printed = subprocess.check_output(list(map(str, [*command, *sizes])))
        return [statistics.median(row["samples_ts"]) for row in json.loads(printed)]

    found = dict(zip(("prompt", "decode"), bench("-p", PROMPT, "-n", NEW), strict=True))
    if options.all:
        (found["deep"],) = bench("-p", 0, "-n", NEW, "-d", DEPTH)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer", type=Path, metavar="LLAMA_BENCH")
    parser.add_argument(
        "--all", action="store_true", help=f"also after {DEPTH} tokens, and {CONVERSATIONS} at once"
    )
    options = parser.parse_args()
    print(tombac.device(options.device).name)
    for path in options.files:
        own = ours(tombac.compile(path, options.device, threads=options.threads), options)
        peer = theirs(path, options) if options.peer else {}
        for name, rate in own.items():
            beside = f" against {peer[name]:.1f}, {rate / peer[name]:.2f}x" if name in peer else ""
            print(f"{path.name} {name}: {rate:.1f}{beside}")


if __name__ == "__main__":
    main()
