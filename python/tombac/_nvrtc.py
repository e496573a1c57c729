"""Tells the library where pip put NVRTC, which is on no search path of the system's."""

import importlib.util
import os
from pathlib import Path


def announce() -> None:
    spec = importlib.util.find_spec("nvidia")
    folders = spec.submodule_search_locations if spec else None
    found = [path for folder in folders or () for path in Path(folder).glob("*/lib/libnvrtc.so.*")]
    if found:
        os.environ.setdefault("TOMBAC_NVRTC", str(max(found, key=lambda path: path.name)))
