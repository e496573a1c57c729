"""What ONNX's node tests leave out, such as older opsets and rare attributes, judged by ONNX
Runtime. Every case runs on the CPU, and a sample on the other devices."""

import itertools
import os

import numpy as np
import onnxruntime
import pytest
from onnx import AttributeProto, TensorProto, helper
from onnx_making import function, graph, model, node, port, port_like

from tombac.onnx import backend

DEVICES = os.environ.get("TOMBAC_TEST_DEVICES", "cpu").split(",")
random = np.random.default_rng(0)
onnxruntime.set_default_logger_severity(3)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def f32(*values):
    return np.array(values, np.float32)


def small(dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_agrees(proto, device, *feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    prepared = backend.prepare(proto, device)
    for feed in feeds:
        for got, expected in zip(prepared.run(feed), session.run(None, feed), strict=True):
            tolerance = 1e-4 if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(got, expected, tolerance, tolerance / 10, strict=True)
    return prepared.model


def case(op, opset, /, *inputs, outputs=1, **attributes):
    """The first input is the model's, the others are weights, and None is left out."""
    names = ["" if value is None else f"i{i}" for i, value in enumerate(inputs)]
    weights = {name: value for name, value in zip(names[1:], inputs[1:], strict=True) if name}
    results = [f"o{i}" for i in range(outputs)]
    nodes = [node(op, names, results, **attributes)]
    body = graph(nodes, [port_like("i0", inputs[0])], results, **weights)
    return f"{op}-{opset}", model(body, opset), {"i0": inputs[0]}


def grid(**choices):
    return [dict(zip(choices, c, strict=True)) for c in itertools.product(*choices.values())]


def older_opsets():
    x = floats(2, 3, 4, 5)
    for op in "Softmax", "LogSoftmax", "Hardmax":
        yield case(op, 11, x)
        yield case(op, 7, x, axis=2)
    yield case("Clip", 7, x, min=-0.5)
    yield case("Pad", 7, x, pads=[0, 0, 1, -1, 0, 1, 0, 2], value=1.5)
    yield case("Slice", 9, x, starts=[1, -3], ends=[99, -1], axes=[1, 3])
    yield case("Split", 11, x, outputs=2, split=[1, 4], axis=-1)
    yield case("Squeeze", 11, floats(1, 3, 1))
    yield case("Unsqueeze", 11, x, axes=[-1, 0])
    yield case("ReduceSum", 11, x, axes=[1, -1], keepdims=0)
    yield case("ReduceLogSumExp", 13, 100 * x, axes=[1])
    yield case("TopK", 9, x, outputs=2, k=2, axis=2)
    yield case("Upsample", 7, x, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")
    yield case("BatchNormalization", 7, x, *abs(floats(4, 3, 4, 5)), spatial=0)
    for mode, scales in itertools.product(["nearest", "linear"], [(2.5, 3), (0.6, 0.7)]):
        yield case("Resize", 10, floats(1, 2, 9, 10), f32(1, 1, *scales), mode=mode)


def shapes_and_indices():
    x = floats(3, 4, 5)
    ends = np.iinfo(np.int64)
    for start, end, step in (-9, -9, -1), (ends.max, ends.min, -2), (0, ends.max, ends.max):
        yield case("Slice", 13, x, [start], [end], [2], [step])
    yield case("Gather", 13, x, -1, axis=1)
    yield case("GatherND", 13, x, [[[-1, 2]], [[0, -5]], [[3, 4]]], batch_dims=1)
    yield case("ScatterND", 18, x, [[1, -1], [1, 3], [0, 0]], floats(3, 5), reduction="add")
    yield case("Expand", 13, floats(3, 1), [2, 1, 0])
    yield case("NonZero", 13, x > 1)
    yield case("NonZero", 13, x > 9)
    yield case("ReduceMean", 13, small(np.int8, 3, 4).astype(np.int32), axes=[1])
    yield case("CumSum", 14, small(np.int8, 3, 4).astype(np.int32), 1, exclusive=1, reverse=1)
    yield case("Det", 11, floats(3, 5, 5))
    for options in grid(sorted=[0, 1], axis=[None, 1]):
        yield case("Unique", 11, random.integers(0, 2, (2, 9)), outputs=4, **options)
    rows = np.tile(random.integers(0, 2, (12, 1, 11)), (2, 1, 1)).astype(np.float32)
    yield case("Unique", 11, rows, outputs=4, axis=0)
    for equation, *shapes in [
        ("i,j,ij,jk,k->i", (2,), (3,), (2, 3), (3, 4), (4,)),
        ("ab,bc,cd,de,ef,fg,gh,hi,ij,ja->e", *[(2, 2)] * 10),
        ("bhid,bhjd->bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("...ij, ...jk -> ...ik", (2, 1, 3, 4), (1, 5, 4, 2)),
        ("ab,bc,cd->da", (2, 3), (3, 4), (4, 5)),
        ("iji,k->kj", (3, 2, 3), (4,)),
        ("ba", (2, 3)),
    ]:
        yield case("Einsum", 12, *(floats(*shape) for shape in shapes), equation=equation)


def windows():
    x = floats(2, 4, 7, 6)
    pool = {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [1] * 4, "ceil_mode": 1}
    for count in 0, 1:
        yield case("AveragePool", 19, floats(1, 3, 2, 2), count_include_pad=count, **pool)
        yield case("AveragePool", 19, x, count_include_pad=count, **pool)
        yield case("MaxPool", 12, x, outputs=2, storage_order=count, dilations=[1, 2], **pool)
    yield case("GlobalLpPool", 7, x, p=3)
    yield case("LRN", 13, 30 * x, size=3)
    for padding in "SAME_UPPER", "SAME_LOWER", "VALID":
        yield case("Conv", 11, x, floats(6, 2, 2, 3), group=2, strides=[2, 2], auto_pad=padding)
        yield case("ConvTranspose", 11, x, floats(4, 3, 3, 4), strides=[2, 2], auto_pad=padding)
    for size in [14, 12], [16, 14]:
        weights = floats(4, 3, 3, 3), floats(6)
        yield case("ConvTranspose", 11, x, *weights, group=2, strides=[2, 2], output_shape=size)


def resampling():
    x = floats(2, 3, 7, 10)
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for options in grid(
        mode=["nearest", "linear", "cubic"], coordinate_transformation_mode=mappings
    ):
        yield case("Resize", 13, x, None, None, [2, 3, 21, 4], **options)
        yield case("Resize", 13, x, None, f32(1, 1, 2, 1.5), **options)
        yield case("Resize", 13, x, None, f32(1, 1, 1.5, 0.75), **options)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    region = f32(0, 0, 0.2, -0.3, 1, 1, 0.9, 0.8)
    yield case("Resize", 13, x, region, f32(1, 1, 1.5, 0.75), mode="linear", **crop)
    for mode in "linear", "cubic":
        yield case(
            "Resize", 18, x, None, None, [2, 3, 3, 4], mode=mode, antialias=1, exclude_outside=1
        )
    for options in grid(
        mode=["bilinear", "nearest", "bicubic"],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=[0, 1],
    ):
        yield case("GridSample", 16, x, floats(2, 4, 5, 2), **options)
    regions = f32([0, 0, 9, 6], [-4, 2, 5, 30], [3, 3, 3.5, 3.2], [2, 2, 2, 2])
    for options in grid(
        mode=["avg", "max"],
        sampling_ratio=[0, 2],
        coordinate_transformation_mode=["half_pixel", "output_half_pixel"],
    ):
        yield case(
            "RoiAlign", 16, x, regions, [1, 0, 1, 0], output_height=2, output_width=3, **options
        )
    pictures = np.column_stack([f32(1, 0, 1, 0), regions])
    for scale in 0.5, 1.0:
        yield case("MaxRoiPool", 16, x, pictures, pooled_shape=[2, 3], spatial_scale=scale)


def recurrence():
    x, some, none = floats(4, 3, 2), np.array([4, 1, 3], np.int32), np.array([3, 0, 2], np.int32)
    rare = ["HardSigmoid", "Elu", "ScaledTanh", "Sigmoid"]
    rare += ["Softsign", "LeakyRelu", "Affine", "ThresholdedRelu"]
    factors = {"activation_alpha": [0.25, 0.5, 0.75, 0.125], "activation_beta": [0.4, 0.6]}
    for op, gates, lengths, options in [
        ("RNN", 1, none, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, some, {"clip": 0.5}),
        ("GRU", 3, none, {"linear_before_reset": 1}),
        ("LSTM", 4, none, {"clip": 0.9}),
        ("LSTM", 4, some, {"input_forget": 1}),
        ("LSTM", 4, some, {"activations": rare[:6], **factors}),
        ("GRU", 3, some, {"activations": rare[4:], **factors}),
    ]:
        rest = [floats(2, gates * 5, 2), floats(2, gates * 5, 5), floats(2, gates * 10), lengths]
        rest += [floats(2, 3, 5), floats(2, 3, 5), floats(2, 15)][: 3 if op == "LSTM" else 1]
        options |= {"hidden_size": 5, "direction": "bidirectional", "outputs": 2 + (op == "LSTM")}
        yield case(op, 14, x, *rest, **options)
    weights = floats(2, 64, 8) / 4, floats(2, 64, 16) / 4
    yield case("LSTM", 14, floats(10000, 1, 8), *weights, hidden_size=16, direction="bidirectional")


def quantization():
    scale, zero = np.float32(0.02), np.uint8(120)
    yield case(
        "QuantizeLinear", 13, 5 * floats(3, 4), abs(floats(3)) / 20, small(np.int8, 3), axis=0
    )
    yield case("DynamicQuantizeLinear", 11, np.zeros(4, np.float32), outputs=3)
    full = np.full((2, 2001), 255, np.uint8)
    yield case("MatMulInteger", 10, full, full.T, np.uint8(0), np.array([0, 2], np.uint8))
    x, weights = small(np.uint8, 1, 2, 5, 5), small(np.uint8, 3, 2, 3, 3)
    filters = weights, abs(floats(3)) / 100, zero
    bias = np.array([1, -900, 70], np.int32)
    yield case("QLinearConv", 10, x, scale, zero, *filters, 2 * scale, zero, bias, pads=[1] * 4)


def suppression():
    boxes, scores = 10 * floats(2, 300, 4), floats(2, 3, 300)
    yield case("NonMaxSuppression", 11, boxes, scores, [20], f32(0.3), f32(0.5))
    yield case("NonMaxSuppression", 11, abs(boxes), scores, [999], f32(0.2), center_point_box=1)
    # Each box overlaps only the next, so every round settles just one.
    chain = f32([[0, i, 1, i + 2] for i in range(70)])
    yield case("NonMaxSuppression", 11, chain, f32([range(70)]), [99], f32(0.2))


def on_devices(cases):
    for (index, (name, proto, feed)), device in itertools.product(enumerate(cases), DEVICES):
        marks = () if device == "cpu" or index % 20 == 5 else pytest.mark.full
        yield pytest.param(proto, feed, device, id=f"{device}-{index}-{name}", marks=marks)


def cases():
    topics = older_opsets, shapes_and_indices, windows, resampling, recurrence, quantization
    return itertools.chain(*(topic() for topic in topics), suppression())


@pytest.mark.parametrize(("proto", "feed", "target"), list(on_devices(cases())))
def test_op(proto, feed, target):
    assert_agrees(proto, target, feed)


def nested_functions():
    def referring(call, name, to):
        call.attribute.append(
            AttributeProto(name=name, type=AttributeProto.FLOAT, ref_attr_name=to)
        )
        return call

    leak = referring(node("LeakyRelu", ["i"], ["o"]), "alpha", "slope")
    inner = function(
        "Inner", ["i"], ["o"], [leak], attribute_protos=[helper.make_attribute("slope", 0.25)]
    )
    passing = referring(node("Inner", ["i"], ["m"], domain="local"), "slope", "s")
    nodes = [passing, node("Inner", ["m"], ["o"], domain="local")]
    outer = function("Outer", ["i"], ["o"], nodes, attributes=["s"])
    body = graph([node("Outer", ["x"], ["y"], domain="local", s=0.5)], [port("x", [2])], ["y"])
    return model(body, functions=[inner, outer])


def test_functions_pass_attributes_on(device):
    (y,) = backend.run_model(nested_functions(), f32(-8, 3), device)
    assert y.tolist() == [-1, 3]


def test_a_branch_follows_the_data(device):
    branches = {
        "then_branch": graph([node("Neg", ["x"], ["a"])], [], ["a"]),
        "else_branch": graph([node("Concat", ["x", "x"], ["b"], axis=0)], [], ["b"]),
    }
    nodes = [
        node("ReduceSum", ["x"], ["sum"], keepdims=0),
        node("Less", ["sum", "zero"], ["negative"]),
        node("If", ["negative"], ["y"], **branches),
    ]
    proto = model(graph(nodes, [port("x", [2])], ["y"], zero=np.float32(0)))
    feeds = [{"x": f32(1, value)} for value in (2, -3, 4, -5)]
    assert assert_agrees(proto, device, *feeds).stats()["plans"] == 2


def test_a_loop_that_stops_by_its_data(device):
    step = [
        node("Add", ["v", "v"], ["doubled"]),
        node("Less", ["doubled", "limit"], ["more"]),
        node("Identity", ["i"], ["round"]),
    ]
    ports = [port("i", [], TensorProto.INT64), port("go", [], TensorProto.BOOL), port("v", [])]
    body = graph(step, ports, ["more", "doubled", "round"])
    nodes = [
        node("Less", ["x", "limit"], ["start"]),
        node("Loop", ["most", "start", "x"], ["y", "rounds"], body=body),
    ]
    proto = model(graph(nodes, [port("x", [])], ["y", "rounds"], limit=np.float32(9), most=5))
    assert_agrees(proto, device, *({"x": np.array(x, np.float32)} for x in (3, 0, 10, 4)))


def test_scan_axes_and_directions(device):
    step = [node("Add", ["s", "row"], ["sum"]), node("Neg", ["sum"], ["kept"])]
    body = graph(step, [port("s", [2]), port("row", [2])], ["sum", "kept"])
    ways = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1]}
    scan = node("Scan", ["first", "x"], ["last", "y"], body=body, num_scan_inputs=1, **ways)
    proto = model(graph([scan], [port("x", [2, "n"])], ["last", "y"], first=floats(2)))
    assert_agrees(proto, device, {"x": floats(2, 3)}, {"x": floats(2, 1)})


def sequences():
    negate = graph([node("Neg", ["item"], ["negated"])], [port("item")], [port("negated")])
    nodes = [
        node("SplitToSequence", ["x", "two"], ["parts"], axis=1),
        node("SequenceAt", ["parts", "back"], ["tail"]),
        node("SequenceErase", ["parts", "two"], ["fewer"]),
        node("SequenceInsert", ["fewer", "x", "back"], ["more"]),
        node("SequenceMap", ["more"], ["mapped"], body=negate),
        node("SequenceLength", ["mapped"], ["count"]),
        node("ConcatFromSequence", ["mapped"], ["y"], axis=-1),
    ]
    return model(graph(nodes, [port("x", [2, 7])], ["y", "tail", "count"], two=2, back=-1))


def test_sequences_inside_a_model(device):
    assert_agrees(sequences(), device, {"x": floats(2, 7)})


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_softmax_precision(device, dtype):
    """ONNX Runtime's CPU kernel passes over it. With v as the identity, y is the weights."""
    q = k = np.ones((1, 1, 2, 1), np.float32)
    mask, v = f32([0.25, 1.25], [2048, 2049]), np.eye(2, dtype=np.float32)[None, None]
    precision = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    attention = node("Attention", list("qkvm"), ["y"], softmax_precision=precision)
    (y,) = backend.run_node(attention, [q, k, v, mask - 1], device)
    powers = np.exp(mask.astype(dtype).astype(float) - mask.max(1, keepdims=True))
    expected = (powers / powers.sum(1, keepdims=True)).astype(dtype)
    np.testing.assert_allclose(y[0, 0], expected, 1e-6)


def test_a_norm_stashes_doubles_if_asked(device):
    """The squares are past the range of a float."""
    norm = node("RMSNormalization", ["x", "g"], ["y"], stash_type=TensorProto.DOUBLE)
    (y,) = backend.run_node(norm, [f32(3e30, -3e30), f32(1, 2)], device)
    np.testing.assert_allclose(y, f32(1, -2), 1e-6, strict=True)


def test_unpooling_puts_maxima_back_into_a_picture_of_odd_size(device):
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        node("MaxPool", ["x"], ["p", "i"], **window),
        node("MaxUnpool", ["p", "i", "size"], ["y"], **window),
    ]
    x = floats(1, 2, 5, 5)
    assert_agrees(model(graph(nodes, [port_like("x", x)], ["y"], size=x.shape)), device, {"x": x})


def swiglu():
    gate = node("SwiGLU", ["a", "b"], ["y"], alpha=1.5)
    return model(graph([gate], [port("a", [2, 3]), port("b", [2, 3])], ["y"]), 28)


def test_swiglu(device):
    """ONNX Runtime lacks it."""
    a, b = floats(2, 2, 3)
    (y,) = backend.prepare(swiglu(), device).run([a, b])
    np.testing.assert_allclose(y, a / (1 + np.exp(-1.5 * a)) * b, 1e-5)


@pytest.mark.many_kernels
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_integer_sums_do_not_overflow_a_lower_precision(device, precision):
    a = np.full((4, 600), 255, np.uint8)
    product = node("MatMulInteger", ["a", "b"], ["y"])
    (y,) = backend.run_node(product, [a, a.T], device, precision=precision)
    np.testing.assert_allclose(y, 600 * 255 * 255, rtol=2**-8)


def test_each_coordinate_is_checked_against_its_own_axis(device):
    with pytest.raises(IndexError, match="out of range"):
        backend.run_node(node("GatherND", ["x", "i"], ["y"]), [floats(3, 2), [[0, 2]]], device)


def test_the_backend_knows_its_devices():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:99")


def test_the_phase_of_an_empty_bin_is_zero():
    nodes = [
        node("DFT", ["x"], ["bins"], onesided=1),
        node("Gather", ["bins", "zero"], ["real"], axis=2),
        node("Gather", ["bins", "one"], ["imaginary"], axis=2),
        node("Div", ["imaginary", "real"], ["slope"]),
        node("Atan", ["slope"], ["phase"]),
    ]
    x = f32([1, 1, 1, 1], [2, 1, 1, 0], [np.nan, 0, 0, 0])[..., None]
    body = graph(nodes, [port_like("x", x)], ["phase"], zero=np.array(0), one=np.array(1))
    (phase,) = backend.prepare(model(body), "cpu").run({"x": x})
    np.testing.assert_allclose(phase, [[0, 0, 0], [0, -np.pi / 4, 0], [np.nan] * 3], atol=1e-7)
