"""Gives model files to tests/c/test_failures.c, which fails each allocation of theirs in turn."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_making import function, graph, model, node, port


def survives(build, device, path):
    program = build / "tests/c/test_failures"
    settings = os.environ | {"TOMBAC_TEST_DEVICES": device}
    result = subprocess.run([program, path], env=settings, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " errors\n" in result.stdout


def layers():
    nodes = [node("Conv", ["x", "w"], ["c"]), node("Relu", ["c"], ["y"])]
    weights = np.linspace(-1, 1, 288, dtype=np.float32).reshape(8, 4, 3, 3)
    return model(graph(nodes, [port("x", [1, 4, 5, 5])], ["y"], w=weights))


def control_flow():
    """With an open size, a function, subgraphs, and a size that depends on the data."""
    twice = function("Twice", ["a"], ["b"], [node("Add", ["a", "a"], ["b"])])
    branches = {
        "then_branch": graph([node("Twice", ["x"], ["t"], domain="local")], [], ["t"]),
        "else_branch": graph([node("Neg", ["x"], ["e"])], [], ["e"]),
    }
    step = [
        node("If", ["flag"], ["z"], **branches),
        node("ReduceMax", ["h"], ["top"]),
        node("Add", ["top", "z"], ["next"]),
    ]
    body = graph(step, ["i", "go", "h"], ["go", "next", "top"])
    nodes = [
        node("Loop", ["three", "", "x"], ["last", "tops"], body=body),
        node("NonZero", ["tops"], ["y"]),
    ]
    inputs = [port("x", ["n", 3]), port("flag", [], onnx.TensorProto.BOOL)]
    return model(graph(nodes, inputs, ["y"], three=3), functions=[twice])


@pytest.mark.many_kernels
@pytest.mark.parametrize("make", [layers, control_flow])
def test_an_onnx_file(build, device, tmp_path, make):
    path = tmp_path / "model.onnx"
    onnx.save(make(), path, save_as_external_data=True, location="weights", size_threshold=0)
    survives(build, device, path)


@pytest.mark.many_kernels
def test_an_executorch_file(build, device):
    survives(build, device, Path(__file__).parents[1] / "data/executorch/cnn.pte")
