"""ExecuTorch programs and MPS blobs against PyTorch. tests/executorch makes the fixtures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from compare import relative_error

import tombac

DATA = Path(__file__).parents[1] / "data" / "executorch"
OPS = ["activations.pte", "binary.pte", "conversions.pte", "fields.mps", "fills.pte", "moves.pte"]
OPS += ["indexing.pte", "norms.pte", "int4.mps", "numbers.pte", "several_indices.pte", "unary.pte"]
LAYERS = ["attention.pte", "cnn.pte", "cnn_inline.pte", "convolutions.pte", "pools.pte"]
LAYERS += ["signature.pte"]


def run(model, name):
    """Pairs of a result and PyTorch's."""
    arrays = np.load((DATA / name).with_suffix(".npz"))
    ports = [port.name for port in (*model.inputs, *model.outputs)]
    assert sorted([*ports, "ops"]) == sorted(arrays)
    results = model(*(arrays[port.name] for port in model.inputs))
    return [(y, arrays[port.name]) for y, port in zip(results, model.outputs, strict=True)]


def check(model, name):
    for index, (actual, expected) in enumerate(run(model, name)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), index
        if expected.dtype.kind == "f":
            bound = 1e-3 if expected.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(actual, expected, bound, 1e-6, err_msg=f"output {index}")
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=f"output {index}")


@pytest.mark.many_kernels
@pytest.mark.parametrize("name", OPS)
def test_ops(device, name):
    check(tombac.compile(DATA / name, device), name)


@pytest.mark.parametrize("name", LAYERS)
def test_layers(device, name):
    check(tombac.compile(DATA / name, device), name)


def test_the_fixtures_hold_every_op():
    lists = [np.load((DATA / name).with_suffix(".npz"))["ops"] for name in OPS + LAYERS]
    assert len(set(np.concatenate(lists))) == 87


@pytest.mark.parametrize("name", ["cnn_fp16.pte", "attention_fp16.pte"])
def test_use_fp16(device, name):
    ((actual, expected),) = run(tombac.compile(DATA / name, device), name)
    assert relative_error(actual, expected) < 2e-3


def test_use_fp16_sets_the_precision_unless_the_caller_does():
    def result(precision):
        return run(tombac.compile(DATA / "attention_fp16.pte", "cpu", precision), "attention.pte")

    assert np.array_equal(result(None)[0][0], result("fp16")[0][0])
    assert not np.array_equal(result(None)[0][0], result("fp32")[0][0])


def test_the_blob_of_a_program_alone():
    content = (DATA / "cnn.pte").read_bytes()
    memory = bytearray(content[content.index(b"\0\0\0\0MP00") :])
    model = tombac.compile(memory)
    memory[:] = bytes(len(memory))
    check(model, "cnn.pte")


@pytest.mark.parametrize("name", [*OPS, *LAYERS, "cnn_fp16.pte"])
def test_saving(tmp_path, name):
    model = tombac.compile(DATA / name)
    model.save(tmp_path / "m.tombac")
    again = tombac.compile(tmp_path / "m.tombac")
    for (saved, _), (direct, _) in zip(run(again, name), run(model, name), strict=True):
        np.testing.assert_array_equal(saved, direct, strict=True)


@pytest.mark.parametrize(
    ("name", "number", "op"), [("indexing", 1, "index_select"), ("attention", 0, "embedding")]
)
def test_a_negative_index_is_refused_as_in_pytorch(name, number, op):
    model, arrays = tombac.compile(DATA / f"{name}.pte"), np.load(DATA / f"{name}.npz")
    inputs = [arrays[port.name] for port in model.inputs]
    inputs[number].flat[0] = -1
    with pytest.raises(IndexError, match=f"{op}: index -1 is out of range"):
        model(*inputs)


def test_each_index_is_checked_against_its_own_axis():
    """Merged with the index before it, 5 would be in range."""
    arrays = np.load(DATA / "several_indices.npz")
    model = tombac.compile(DATA / "several_indices.pte")
    with pytest.raises(tombac.Error, match="out of range"):
        model(arrays["input0"], [0, 0], [[5], [0]], arrays["input3"])


def test_the_command(cli):
    arrays = np.load(DATA / "cnn.npz")
    shutil.copy(DATA / "cnn.pte", "mon modèle.PTE")
    np.save("x.npy", arrays["input0"])
    assert "input0: f32 [1, 3, 12, 12]" in cli("inspect", "mon modèle.PTE", "-d", "cpu")
    assert json.loads(cli("bench", "mon modèle.PTE", "-d", "cpu", "--runs", "1", "--json"))
    cli("compile", "mon modèle.PTE", "-d", "cpu", "-o", "m.tombac")
    for index, path in enumerate(["mon modèle.PTE", "m.tombac"]):
        cli("run", path, "-d", "cpu", "-i", "x.npy", "-o", f"{index}")
        assert relative_error(np.load(f"{index}/output0.npy"), arrays["output0"]) < 1e-6
    assert "aten::cumsum.out" in cli("run", DATA / "partly.pte", status=1)
