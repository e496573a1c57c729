"""Converts SmolLM2-135M-Instruct to GGUF: `python smollm.py FILE`.

It uses llama.cpp's converter and quantizer, which scripts/setup.sh puts in $TOMBAC_DEV.
"""

import os
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEV = Path(os.environ.get("TOMBAC_DEV", Path.home() / ".cache/tombac-dev"))
SOURCE, PROGRAMS = DEV / "llama.cpp", DEV / "llama-tools/bin"


def run(*command: object) -> str:
    """Gives all that it prints, which is shown only if it fails."""
    words = list(map(str, command))
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    printed = result.stdout.decode(errors="replace")
    if result.returncode:
        raise RuntimeError(f"{words[0]} failed:\n{printed}")
    return printed


def download() -> str:
    return str(snapshot_download(SMOLLM, allow_patterns=["*.json", "model.safetensors"]))


def convert(path: Path, kind: str) -> Path:
    """Writes SmolLM2 as f32, f16, bf16 or q8_0, unless the file is there."""
    if not path.exists():
        print(f"Fetching {SMOLLM} from huggingface.co (270 MB), for {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        draft, script = path.with_suffix(".part"), SOURCE / "convert_hf_to_gguf.py"
        run(sys.executable, script, download(), "--outtype", kind, "--outfile", draft)
        draft.rename(path)
    return path


def quantize(source: Path, path: Path, kind: str, *options: str) -> Path:
    if not path.exists():
        run(PROGRAMS / "llama-quantize", *options, source, path.with_suffix(".part"), kind)
        path.with_suffix(".part").rename(path)
    return path


if __name__ == "__main__":
    convert(Path(sys.argv[1]), "q8_0")
