"""The examples that need PyTorch, on the installed package."""

import functools
import re
import sys

import pytest
from manual import PAGES, ROOT, before_torch, python_script, run_python
from processes import output_of


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("a cache"))


@pytest.fixture(scope="module")
def run_page(build, cache, tmp_path_factory):
    @functools.cache
    def run_page(page):
        script, folder = python_script(page) + "print('done')", tmp_path_factory.mktemp("page")
        return run_python(script, build, folder, TOMBAC_CACHE_DIR=cache)

    return run_page


@pytest.mark.parametrize("page", [p for p in PAGES if before_torch(s := python_script(p)) != s])
def test_python(page, run_page):
    assert run_page(page).endswith("done\n")


def test_mobilenet_needs_no_compiler_once_the_back_end_is_built(run_page, cache, build, tmp_path):
    run_page("docs/executorch.md")
    setting = {"PYTHONPATH": str(build / "site"), "TOMBAC_CACHE_DIR": cache, "CXX": "false"}
    example = sys.executable, ROOT / "examples/executorch/mobilenet.py", "m.pte", "--device=cpu"
    report = output_of(*example, cwd=tmp_path, **setting)
    ours, theirs, error = re.search(r"class (\d+), .* (\d+)\nrelative error (.*)", report).groups()
    assert ours == theirs and float(error) < 1e-4
