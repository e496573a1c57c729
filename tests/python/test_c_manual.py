"""The code in docs/c-api.md and the README is that of the examples, and those run."""

import re
import subprocess
from pathlib import Path

import pytest
from onnx_files import write_model

ROOT = Path(__file__).parents[2]


def words(code):
    return " ".join(code.split())


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def test_the_readme_runs_a_model_from_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(
        "model.onnx",
        "(float[1, 3, 224, 224] x) => (float[1, 3, 1, 1] y) { y = GlobalAveragePool(x) }",
    )
    names = {}
    exec(*blocks("README.md", "python"), names)
    assert names["scores"].ravel().tolist() == [1, 1, 1]


def test_the_manual_quotes_the_examples():
    examples = [words(path.read_text("utf-8")) for path in (ROOT / "examples").glob("*.c")]
    quotes = blocks("docs/c-api.md", "c") + blocks("README.md", "c")
    assert len(quotes) >= 5
    assert [quote for quote in quotes if not any(words(quote) in code for code in examples)] == []


@pytest.mark.parametrize(
    ("name", "printed"), [("one_op", "11 0 23\n"), ("open_shapes", "25\n169\n")]
)
def test_an_example_prints_its_results(build, device, name, printed):
    assert subprocess.check_output([build / "examples" / name, device], text=True) == printed
