"""Draws the model rows of gpu.py's JSON file as bars: each engine's speed over the best peer's."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

BARS = (
    ("tombac", "tombac", "#b5651d"),
    ("compile", "torch.compile", "#5b7083"),
    ("eager", "PyTorch eager", "#b8c2cc"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    rows = [r for r in json.loads(options.results.read_text()) if r["row"].startswith("model ")]
    figure = Figure(figsize=(8, 1 + 0.5 * len(rows)), layout="constrained")
    axes = figure.subplots()
    peers = [{who: t for who, t in r["times"].items() if "tombac" not in who} for r in rows]
    best = [min(times.values()) for times in peers]
    for place, (key, label, colour) in enumerate(bar for bar in BARS if bar[0] in rows[0]["times"]):
        speeds = [peer / row["times"][key] for row, peer in zip(rows, best, strict=True)]
        places = [i + 0.27 * (place - 1) for i in range(len(rows))]
        bars = axes.barh(places, speeds, 0.27, label=label, color=colour)
        if key == "tombac":
            axes.bar_label(bars, fmt="%.2f\N{MULTIPLICATION SIGN}", padding=3)
    axes.set_yticks(range(len(rows)), [row["row"].removeprefix("model ") for row in rows])
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.set_xlabel("Speed relative to the faster PyTorch, fp16, all replayed as CUDA graphs")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(options.picture)


if __name__ == "__main__":
    main()
