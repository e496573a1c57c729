"""The code in docs/c-api.md is that of the examples, and those run."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def words(code):
    return " ".join(code.split())


def test_the_manual_quotes_the_examples():
    examples = [words(path.read_text("utf-8")) for path in (ROOT / "examples").glob("*.c")]
    quotes = re.findall(r"```c\n(.*?)```", (ROOT / "docs/c-api.md").read_text("utf-8"), re.S)
    assert len(quotes) >= 4
    assert [quote for quote in quotes if not any(words(quote) in code for code in examples)] == []


@pytest.mark.parametrize(
    ("name", "printed"), [("one_op", "11 0 23\n"), ("open_shapes", "25\n169\n")]
)
def test_an_example_prints_its_results(build, device, name, printed):
    assert subprocess.check_output([build / "examples" / name, device], text=True) == printed
