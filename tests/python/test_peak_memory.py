"""Loading a model takes less than 2.2 times its file, and all its plans share its weights."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_making import graph, model, node, port
from processes import output_of

import tombac

PEAK = """
import re, sys, tombac
def resident(kind):
    return 1024 * int(re.search(kind + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before = resident("VmRSS")
model = tombac.compile(sys.argv[1])
for shape in sys.argv[2:]:
    model.prepare([int(size) for size in shape.split("x")])
print(resident("VmHWM") - before)
"""


def peak_over_files(path, *shapes):
    """How much a fresh process grows as it loads the model, over the size of its folder."""
    package = str(Path(tombac.__file__).parents[1])
    peak = output_of(sys.executable, "-c", PEAK, path, *shapes, PYTHONPATH=package)
    return int(peak) / sum(file.stat().st_size for file in path.parent.iterdir())


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize("widths", [[1024] * 13, [1024, *[256] * 10, 1024, 4096]])
def test_linear_layers(tmp_path, outside, widths):
    shapes = [(widths[i], widths[i + 1])[:: -1 if i % 2 else 1] for i in range(12)]
    weights = {f"w{i}": np.full(shape, i, np.float32) for i, shape in enumerate(shapes)}
    nodes = [node("Gemm", [f"v{i}", f"w{i}"], [f"v{i + 1}"], transB=i % 2) for i in range(12)]
    proto = model(graph(nodes, [port("v0", [16, 1024])], ["v12"], **weights))
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=outside)
    assert 1 < peak_over_files(tmp_path / "model.onnx") < 2.2


def convolutions(dtype, widths):
    """3x3 layers with weights in `dtype`. Integers are dequantized for each filter."""
    nodes, weights = [], {}
    for i, (channels, filters) in enumerate(zip(widths, widths[1:], strict=False)):
        name = f"w{i}"
        weights[name] = np.full((filters, channels, 3, 3), i, dtype)
        if dtype == np.int8:
            weights[f"s{i}"] = np.linspace(1, 2, filters, dtype=np.float32)
            weights[f"z{i}"] = np.ones(filters, dtype)
            nodes.append(node("DequantizeLinear", [name, f"s{i}", f"z{i}"], [f"d{i}"], axis=0))
            name = f"d{i}"
        nodes.append(node("Conv", [f"v{i}", name], [f"v{i + 1}"], pads=[1] * 4))
    element = TensorProto.FLOAT16 if dtype == np.float16 else TensorProto.FLOAT
    image = port("v0", ["n", widths[0], "h", "w"], element)
    return model(graph(nodes, [image], [f"v{len(widths) - 1}"], **weights))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_winograd_layers_at_any_size(tmp_path, dtype):
    onnx.save(convolutions(dtype, [256] * 9), tmp_path / "model.onnx")
    compiled = tombac.compile(tmp_path / "model.onnx")
    compiled.prepare([1, 256, 56, 56])
    assert compiled.describe().count(": winograd") == 8
    # Tiles of side 4, tiles of side 2, and the direct kernel.
    shapes = ["1x256x56x56", "8x256x2x2", "1x256x1x1"]
    assert 1 < peak_over_files(tmp_path / "model.onnx", *shapes) < 2.2


def test_one_large_layer_whose_last_panel_is_padded(tmp_path):
    onnx.save(convolutions(np.float32, [512, 2050]), tmp_path / "model.onnx")
    assert 1 < peak_over_files(tmp_path / "model.onnx", "1x512x14x14") < 2.2


def test_block_weights(tmp_path):
    nodes, weights = [], {}
    for i in range(12):
        weights |= {
            f"w{i}": np.full((2048, 64, 16), i, np.uint8),
            f"s{i}": np.ones((2048, 64), np.float32),
        }
        sizes = {"K": 2048, "N": 2048, "block_size": 32, "domain": "com.microsoft"}
        nodes.append(node("MatMulNBits", [f"v{i}", f"w{i}", f"s{i}"], [f"v{i + 1}"], **sizes))
    proto = model(graph(nodes, [port("v0", ["rows", 2048])], ["v12"], **weights))
    onnx.save(proto, tmp_path / "model.onnx")
    assert 1 < peak_over_files(tmp_path / "model.onnx", "1x2048", "99x2048") < 1.3
