"""These tests hold tombac against Hugging Face's libraries, on files that llama.cpp has made."""

import sys
from pathlib import Path

import pytest
from smollm import SOURCE, convert

sys.path[:0] = [str(SOURCE / "gguf-py"), str(SOURCE), str(Path(__file__).parents[1] / "python")]


@pytest.fixture(scope="session")
def smollm(models):
    return convert(models / "smollm2-135m-F32.gguf", "f32")
