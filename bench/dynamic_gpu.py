"""Detectors on a CUDA GPU, beside torchvision in eager. Each picture is new, and on the GPU."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import detectors
import torch
from dynamic_cpu import agreement, detector_parser

import tombac

WARM_PICTURES = 8


def on_host(results: Sequence[Any]) -> list[Any]:
    return [torch.from_dlpack(x).cpu().numpy() for x in results]


def mean_time(run: Callable[[Any], Any], images: Sequence[torch.Tensor]) -> float:
    """In milliseconds, until each picture's results are there."""
    start = time.perf_counter()
    for image in images:
        run(image)
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / len(images)


@torch.no_grad()  # type: ignore[untyped-decorator]
def prepare(name: str, side: int, pictures: int, precision: str | None) -> Callable[[], None]:
    """Compiles and checks the model, and gives the function that times it."""
    peer = detectors.build(name, side).cuda()
    model = tombac.compile(detectors.export(name, side), "cuda", precision=precision)
    images = [detectors.picture(100 + i, side).cuda() for i in range(WARM_PICTURES + pictures)]
    warm, timed = images[:WARM_PICTURES], images[WARM_PICTURES:]
    # PyTorch's convolutions are timed in tf32, as they come, but are checked against in f32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        pairs = [(on_host(model(x)), on_host(peer(x))) for x in warm]
    alike = min(agreement(*pair) for pair in pairs)
    if not precision and alike < 0.95:
        raise SystemExit(f"{name}: only {alike:.0%} of the boxes agree")
    mean_time(peer, warm)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def report() -> None:
        ours, theirs = mean_time(model, timed), mean_time(peer, timed)
        print(
            f"{name} at {side}: {ours:.2f} ms against torchvision's {theirs:.2f}, a speed of "
            f"{theirs / ours:.1f}x; {model.stats()['plans']} plan(s), {alike:.0%} of boxes agree"
        )

    return report  # type: ignore[no-any-return]


def main() -> None:
    parser = detector_parser(__doc__)
    parser.add_argument("--precision")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in options.models:
        for side in options.sides:
            prepare(name, side, options.pictures, options.precision)()


if __name__ == "__main__":
    main()
