"""The package as `pip install` leaves it, which `make site` puts in the build folder."""

import os
import subprocess
import sys

import pytest
from manual import run_examples


@pytest.fixture
def run(build, tmp_path):
    def run(*arguments, **variables):
        environment = os.environ | {"PYTHONPATH": str(build / "site")} | variables
        environment.pop("TOMBAC_NVRTC", None)
        result = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True
        )
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode()

    return run


def test_package(run, build):
    printed = run("-c", "import tombac; print(tombac.__file__, (tombac.asarray([20]) + 1).item())")
    assert printed.split() == [str(build / "site/tombac/__init__.py"), "21"]


def test_command(run, build):
    assert "cpu" in run(build / "site/bin/tombac", "devices")


def test_nvrtc_comes_from_pip(run, tmp_path):
    script = """if True:
        import tombac
        graph = tombac.Graph()
        graph.output("y", graph.input("x", [8]) + 1)
        tombac.compile(graph, "cuda:sm_80")
        print(open("/proc/self/maps").read())
    """
    cache = str(tmp_path / "cache")
    loaded = [
        line for line in run("-c", script, XDG_CACHE_HOME=cache).splitlines() if "nvrtc" in line
    ]
    assert loaded and all("site-packages/nvidia" in line for line in loaded)


def test_manual(build, tmp_path):
    run_examples(build, tmp_path, with_torch=False)
