import os
import re
import subprocess
import sys
from pathlib import Path


def run_examples(build, folder, with_torch):
    """Runs the examples of docs/python.md as one script, on the installed package."""
    page = (Path(__file__).parents[1] / "docs/python.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.S)
    script = "\n".join(code for code in examples if with_torch or "torch" not in code)
    assert "assert" in script
    environment = os.environ | {"PYTHONPATH": str(build / "site")}
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)
