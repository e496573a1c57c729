"""Quantized ONNX files: weights of under a byte, what ONNX Runtime's tools write, and misfits."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from compare import relative_error
from onnx_making import graph, model, node, port
from onnxruntime import quantization
from test_onnx_microsoft import case
from test_onnx_ops import floats, small

import tombac
from tombac.onnx import backend


def of_type(dtype, *shape):
    return small(np.uint8, *shape).view(dtype).astype(np.float32).astype(dtype)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "float4_e2m1fn"])
def test_small_weights_in_blocks(dtype, device):
    """A matmul and a table, of one tensor that is quantized along each of its axes in turn."""
    dtype = getattr(ml_dtypes, dtype)
    codes, x, rows = of_type(dtype, 96, 64), floats(3, 96), np.array([95, -96, 7])
    scales, table_scales = floats(6, 64), floats(96, 2)
    nodes = [
        node("DequantizeLinear", ["codes", "scales"], ["w"], axis=0, block_size=16),
        node("MatMul", ["x", "w"], ["y"]),
        node("GatherBlockQuantized", ["codes", "rows", "table_scales"], ["taken"], block_size=32),
    ]
    nodes[-1].domain = "com.microsoft"
    inputs = [port("x", [3, 96]), port("rows", [3], onnx.TensorProto.INT64)]
    body = graph(
        nodes, inputs, ["y", "taken"], codes=codes, scales=scales, table_scales=table_scales
    )
    compiled = tombac.compile(model(body, 25).SerializeToString(), device)
    y, taken = compiled(x, rows)
    values = codes.astype(np.float32)
    assert relative_error(y, x @ (values * scales.repeat(16, 0))) < 1e-5
    np.testing.assert_array_equal(taken, (values * table_scales.repeat(32, 1))[rows])
    assert compiled.stats()["weight_bytes"] < 1.5 * codes.size


def test_a_zero_point_keeps_its_type_through_moves():
    nodes = [node("Identity", ["zero"], ["z"]), node("QuantizeLinear", ["x", "scale", "z"], ["q"])]
    nodes.append(node("Cast", ["q"], ["y"], to=onnx.TensorProto.FLOAT))
    body = graph(nodes, [port("x", [3])], ["y"], scale=np.float32(1), zero=ml_dtypes.int4(1))
    assert backend.prepare(model(body, 21)).run([np.float32([-99, 2, 99])])[0].tolist() == [
        -8,
        3,
        7,
    ]


class OneFeed(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("op", ["DynamicQuantizeLSTM", "QLinearWhere"])
def test_what_the_quantizers_write(op, device, tmp_path):
    """It lies as near to the float model as it does in ONNX Runtime."""
    exact, path, feed = tmp_path / "float.onnx", tmp_path / "quantized.onnx", {"x": floats(5, 2, 8)}
    if op == "DynamicQuantizeLSTM":
        nodes = [node("LSTM", ["x", "w", "r"], ["y"], hidden_size=8)]
        weights = {"w": floats(1, 32, 8) / 3, "r": floats(1, 32, 8) / 3}
    else:
        nodes = [node("Where", ["mask", "x", "other"], ["y"])]
        weights = {"mask": floats(8) > 0, "other": floats(2, 8)}
    onnx.save(model(graph(nodes, [port("x", [5, 2, 8])], [port("y")], **weights)), exact)
    if op == "DynamicQuantizeLSTM":
        quantization.quantize_dynamic(exact, path, weight_type=quantization.QuantType.QUInt8)
    else:
        form, always = quantization.QuantFormat.QOperator, {"ForceQuantizeNoInputCheck": True}
        quantization.quantize_static(exact, path, OneFeed(feed), form, extra_options=always)
    assert op in [x.op_type for x in onnx.load(path).graph.node]
    right, theirs = (onnxruntime.InferenceSession(x).run(None, feed)[0] for x in (exact, path))
    (ours,) = tombac.compile(path, device).run(feed)
    assert relative_error(ours, right) <= 1.01 * relative_error(theirs, right)


def misfits():
    x, w, one, zero = small(np.uint8, 2, 32), small(np.uint8, 32, 4), np.float32(1), np.uint8(0)
    three, zeros, standard = floats(3), small(np.uint8, 3), {"domain": ""}
    yield case("DequantizeLinear", x, three, **standard), "the scale must have shape"
    yield case("DequantizeLinear", x, floats(32), zeros, **standard), "the zero point must have"
    yield case("DequantizeLinear", x, floats(2, 3), block_size=16, **standard), "block size of 16"
    yield (
        case("QuantizeLinear", floats(2, 32), floats(2, 2), block_size=-1, **standard),
        "block size is -1",
    )
    yield case("MatMulInteger", x, w, zero, zeros, **standard), "the zero point must have shape"
    yield case("MatMulInteger", x, w, zeros[:, None], **standard), "the zero point at input 2"
    yield (
        case("QLinearMatMul", x, one, zero, w, one, zero, three, zero, **standard),
        "the scale at input 6",
    )
    yield case("QLinearAdd", x, one, zeros, x, one, zero, one), "the zero point at input 2"
    yield case("DynamicQuantizeMatMul", floats(2, 32), w, three), "the scale at input 2"
    codes, sizes = small(np.uint8, 4, 2, 8), {"K": 32, "N": 4, "block_size": 16}
    yield case("MatMulNBits", floats(2, 32), codes, three, **sizes), "block size the scales must"
    yield (
        case("MatMulNBits", floats(2, 32), codes, floats(8), zeros, **sizes),
        "the zero points must",
    )


@pytest.mark.parametrize(("one_case", "message"), [*misfits()], ids=lambda x: x[0] * (len(x) == 3))
def test_what_does_not_fit_is_named(one_case, message):
    with pytest.raises(tombac.Error, match=message):
        backend.prepare(one_case[1]).run(one_case[2])
