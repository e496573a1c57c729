"""The driver on each version of macOS and each GPU that the stand-in can pass for."""

import os
import subprocess
import sys

import pytest

# With fast maths the result is NaN.
PROGRAM = """import tombac
print(tombac.device().id, tombac.tanh(tombac.asarray([100.0], device="metal")).numpy())
"""


def run_on(version, tmp_path, family=9):
    variables = {"TOMBAC_METAL_MACOS": str(version), "TOMBAC_CACHE_DIR": str(tmp_path)}
    variables["TOMBAC_METAL_FAMILY"] = str(family)
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-c", PROGRAM]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize(("version", "family"), [(14, 7), (15, 9)])
def test_auto_takes_metal_and_maths_is_exact(version, family, tmp_path):
    result = run_on(version, tmp_path, family)
    assert (result.returncode, result.stdout) == (0, "metal:0 [1.]\n"), result.stderr


def test_an_older_system_is_refused(tmp_path):
    assert "needs macOS 14" in run_on(13, tmp_path).stderr
