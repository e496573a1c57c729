"""The code blocks of the README and of docs/. Each test_*manual.py runs its share of them."""

import re
import sys
from pathlib import Path

from processes import output_of

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, language):
    return [code for kind, code in FENCE.findall(text_of(page)) if kind == language]


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


def python_script(page):
    """A page's blocks build on each other, so they run as one script."""
    return "\n".join(blocks(page, "python"))


def before_torch(script):
    return re.split(r"^import torch$", script, maxsplit=1, flags=re.M)[0]


def run_python(script, build, folder, **variables):
    """On the package as pip installs it."""
    site = str(build / "site")
    return output_of(sys.executable, "-c", script, cwd=folder, PYTHONPATH=site, **variables)
