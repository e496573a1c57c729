"""How long the command takes to refuse each hostile model of the tests, under a cap of 2 GB.

PYTHONPATH=tests/python python bench/refusals.py build/tombac
"""

import argparse
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import hostile_models
import numpy as np


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))


def report(name: str, command: list[str], words: str) -> None:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        result = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        if words not in result.stderr:
            raise SystemExit(f"{name}: {result.stderr or 'not refused'}")
    print(f"{name:28} median {statistics.median(times):.2f} s, most {max(times):.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--timeout", default="0.5", help="for those that no limit refuses soon")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, zeros = Path(folder, "m.onnx"), Path(folder, "x.npy")
        np.save(zeros, np.zeros(2, np.float32))
        for name, (make, words) in hostile_models.CASES.items():
            model.write_bytes(make())
            report(name, [arguments.program, "inspect", str(model)], words)
        print(f"With --timeout {arguments.timeout}:")
        run = [arguments.program, "run", str(model), "-d", "cpu", "-i", str(zeros)]
        for name, make in hostile_models.SLOW.items():
            model.write_bytes(make())
            report(name, [*run, "--timeout", arguments.timeout], "the timeout")


if __name__ == "__main__":
    main()
