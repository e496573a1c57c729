"""A model that is prepared for ranges of sizes, and saved, serves all of them with no compiler."""

import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_files import write_model
from processes import output_of

import tombac

NO_NVRTC = {"TOMBAC_NVRTC": "/no/libnvrtc.so", "TOMBAC_CACHE_DIR": ""}
BLOCK = """(float[batch, length, 32] x, float[32, 32] w) => (float[batch, length, 32] y) {
    product = MatMul(x, w)
    y = Softmax<axis = 1>(product)
}"""
DECODER = """(float[1, new, 4] x, float[1, past, 4] old, float[1, total, 1] mask)
    => (float[1, total, 4] y) {
    all = Concat<axis = 1>(old, x)
    y = Mul(all, mask)
}"""
CACHE = """(float[capacity, 4] past_0, int64[1, 1] at, float[1, 4] row)
    => (float[capacity, 4] present_0, float[1, 1] y) {
    present_0 = ScatterND(past_0, at, row)
    y = ReduceSum(present_0)
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def without_compiler(device, script):
    start = f"""if True:
        import numpy as np, tombac
        model = tombac.compile("m.tombac", {device!r}, trust_saved_code=True)
    """
    package = str(Path(tombac.__file__).parents[1])
    return output_of(sys.executable, "-c", start + script, PYTHONPATH=package, **NO_NVRTC)


@pytest.mark.parametrize("arch", ["cuda:sm_80", "cuda:sm_90a"])
def test_the_kernels_serve_every_shape(cli, arch):
    ranges = "--range", "batch=2..3", "--range", "x.1=29..35"
    write_model("m.onnx", BLOCK)
    printed = cli("compile", "m.onnx", "-o", "m.tombac", "-d", arch, "--precision", "fp16", *ranges)
    assert "all shapes in the ranges" in printed
    script = """
        for batch in 2, 3:
            for length in range(29, 36):
                model.prepare((batch, length, 32), (32, 32))
        try:
            model.prepare((1, 5000, 32), (32, 32))
        except tombac.Error as error:
            print(error)
    """
    assert "kernels are for other shapes" in without_compiler(arch, script)


@pytest.mark.cuda
def test_a_gpu_runs_them_with_only_its_driver():
    model = tombac.compile(write_model("m.onnx", BLOCK), "cuda")
    model.prepare_ranges(batch=range(1, 4), length=range(1, 41))
    model.save("m.tombac")
    script = """
        random, plain = np.random.default_rng(0), tombac.compile("m.onnx")
        for batch, length in np.ndindex(3, 40):
            shapes = (batch + 1, length + 1, 32), (32, 32)
            inputs = [random.standard_normal(shape, np.float32) / 4 for shape in shapes]
            np.testing.assert_allclose(model(*inputs), plain(*inputs), atol=1e-5)
        print("right")
    """
    assert without_compiler("cuda", script).strip() == "right"


@pytest.mark.cuda
def test_they_serve_a_state_too():
    model = tombac.compile(write_model("m.onnx", CACHE), "cuda")
    model.prepare_ranges(capacity=range(8, 10))
    model.save("m.tombac")
    script = """
        state = model.state(capacity=9)
        print([state(np.int64([[at]]), np.ones((1, 4), np.float32))[0].item() for at in range(2)])
    """
    assert without_compiler("cuda", script).strip() == "[4.0, 8.0]"


def test_a_range_has_kernels_that_update_a_past_in_place():
    sizes = []
    for text in CACHE.replace("past_0", "table"), CACHE:
        model = tombac.compile(write_model("m.onnx", text), "cuda:sm_90a")
        model.prepare_ranges(capacity=range(8, 10))
        model.save("m.tombac")
        sizes.append(Path("m.tombac").stat().st_size)
    assert sizes[0] < sizes[1]


def test_a_prepared_shape_keeps_its_exact_kernels(device):
    model = tombac.compile(write_model("m.onnx", DECODER), device)
    shapes = {past: ((1, 2, 4), (1, past, 4), (1, past + 2, 1)) for past in (3, 5, 7)}
    model.prepare_ranges(new=2, past=range(3, 8, 2), total="new + past")
    for past in 3, 7:
        model.prepare(*shapes[past])
    model.save("m.tombac")
    loaded = tombac.compile("m.tombac", device, trust_saved_code=True)
    for past in 3, 5:
        loaded(*(np.ones(shape, np.float32) for shape in shapes[past]))
        assert ("TB_OPEN 1" in loaded.describe("source")) == (past == 5 and device != "cpu")


def test_a_dimension_may_follow_from_others():
    model = tombac.compile(write_model("m.onnx", DECODER), "cuda:sm_80")
    model.prepare_ranges({"x.1": 2}, past=range(3, 12, 4), total="2 * new + past - 2")
    model.save("m.tombac")
    script = """
        for past in 3, 7, 11:
            model.prepare((1, 2, 4), (1, past, 4), (1, past + 2, 1))
        print("served")
    """
    assert without_compiler("cuda:sm_80", script).strip() == "served"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"total": None}, 'axis 1 of input "mask": there is no range for "total"'),
        ({"total": "new + other"}, 'no range for "other"'),
        ({"total": "total + 1"}, "depends on itself"),
        ({"total": "new past"}, 'no range for "new past"'),
        ({"total": " "}, "its formula is empty"),
        ({"total": "new + past + 1"}, "takes no shape in the ranges"),
        ({"batch": 1}, 'no open dimension takes the range of "batch"'),
        ({"new": range(3, 3)}, "no sizes from 3 to 2"),
        ({"new": range(1, 1000), "past": range(1000)}, "more than 262144 sets of shapes"),
    ],
)
def test_bad_ranges_are_refused(changes, words):
    ranges = {"new": range(2, 4), "past": 5, "total": "new+past"} | changes
    model = tombac.compile(write_model("m.onnx", DECODER))
    with pytest.raises(tombac.Error, match=words):
        model.prepare_ranges({name: x for name, x in ranges.items() if x is not None})


def test_plans_that_depend_on_data_or_on_tuning_have_no_ranges():
    path = write_model("m.onnx", "(int64[n] x) => (float[] y) { y = ConstantOfShape(x) }")
    with pytest.raises(tombac.Error, match="depends on the elements of an input"):
        tombac.compile(path, "cuda:sm_80").prepare_ranges(n=range(1, 9))
    with pytest.raises(tombac.Error, match="a tuned model"):
        tombac.compile(path, "cuda:sm_80", tune=True).prepare_ranges(n=range(1, 9))
