"""Runs each example in the README and in docs/, or fails for one that nothing runs."""

import os
import re
import shutil

import gguf_files
import numpy as np
import pytest
from manual import (
    FENCE,
    PAGES,
    ROOT,
    before_torch,
    blocks,
    pages_with,
    python_script,
    run_python,
    text_of,
)
from onnx_files import write_model
from onnx_making import language_model
from PIL import Image
from processes import output_of

# Commands that install or build for minutes, and what runs them instead.
ELSEWHERE = {
    "make demo": ("tests/python/test_classifiers.py", "def test_demo("),
    "make demo-detect": ("tests/python/test_detector.py", "def test_demo_detect("),
    "make test": (".ci/run", " test "),
    "pip install .": ("Makefile", "--target $(BUILD)/site ."),
    "pip wheel --no-deps .": ("tests/install/test_pip.py", '"pip", "wheel", "--no-deps"'),
}
PRINTED = {
    "conv_relu": "0 1 5 7\n",
    "one_op": "11 0 23\n",
    "open_shapes": "25\n169\n",
    "prepared_conv": "3 6 5\n",
    "state": "101\n103\n121\n",
}


@pytest.fixture
def folder(build, tmp_path):
    """A checkout as the manual imagines it, with the user's own files."""
    graph = "(float[N, 3, 224, 224] input) => (float[N, 3, 1, 1] y) { y = GlobalMaxPool(input) }"
    write_model(tmp_path / "model.onnx", graph)
    (tmp_path / "decoder.onnx").write_bytes(language_model())
    gguf_files.write(tmp_path / "model.gguf")
    Image.new("RGB", (300, 200)).save(tmp_path / "photo.jpg")
    np.save(tmp_path / "x.npy", np.zeros((2, 3, 224, 224), np.float32))
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n", "utf-8")
    program = ROOT / "tests/data/executorch/cnn"
    shutil.copy(program.with_suffix(".pte"), tmp_path / "model.pte")
    np.save(tmp_path / "image.npy", np.load(program.with_suffix(".npz"))["input0"])
    (tmp_path / "build").symlink_to(build.resolve())
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_each_block_is_of_a_kind_that_is_run(page):
    """A block of `text` is a diagram."""
    text = text_of(page)
    assert {kind for kind, _ in FENCE.findall(text)} <= {"python", "sh", "c", "text"}
    assert not re.search(r"```|~~~|\n\n {4}", FENCE.sub("", text))


@pytest.mark.parametrize("page", [p for p in PAGES if before_torch(python_script(p))])
def test_python(page, build, folder):
    """From `import torch` on, a page is left to tests/frameworks/test_torch_manual.py."""
    script = before_torch(python_script(page))
    assert run_python(script + "print('done')", build, folder) == "done\n"


@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands(page, build, folder):
    lines = re.sub(r"\\\n *", "", "".join(blocks(page, "sh"))).split("\n")
    commands = [line.partition("#")[0].strip() for line in lines]
    script = []
    for command in commands:
        if command in ELSEWHERE:
            file, use = ELSEWHERE[command]
            assert use in text_of(file)
        elif packages := re.fullmatch("sudo apt-get install (.*)", command):
            assert f"for_build=({packages[1]})" in " ".join(text_of("scripts/setup.sh").split())
        else:
            assert not re.match(r"make|pip|sudo", command), "no test runs this command"
            script.append(command)
    path = f"{build.resolve()}{os.pathsep}{os.environ['PATH']}"
    output_of("bash", "-exc", "\n".join(script), cwd=folder, PATH=path, HOME=str(folder))


@pytest.mark.parametrize("page", pages_with("c"))
def test_c_is_quoted_from_an_example_that_runs(page):
    def words(code):
        return " ".join(code.split())

    names = [*PRINTED, "run_onnx", "generate"]  # docs/install.md and test_generate.py run those
    assert sorted(names) == sorted(path.stem for path in ROOT.glob("examples/*.c"))
    examples = words("".join(text_of(f"examples/{name}.c") for name in names))
    assert [quote for quote in blocks(page, "c") if words(quote) not in examples] == []


@pytest.mark.parametrize("name", PRINTED)
def test_a_c_example_prints_its_results(build, device, name):
    assert output_of(build / "examples" / name, device) == PRINTED[name]


def test_each_option_of_the_command_is_described(cli):
    pages = text_of("docs/cli.md") + text_of("docs/language-models.md")
    options = set(re.findall(r"--[a-z-]+", cli("--help")))
    assert options - set(re.findall(r"--[a-z-]+", pages)) == set()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!https:)([^#)]*)#?([^)]*)\)", FENCE.sub("", text_of(page))
    ):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
