"""ONNX's ops that are algorithms, at sizes that dense imitations of them could not take."""

import numpy as np
import onnxruntime
import pytest
from algorithm_inputs import clustered_boxes, distinct_scores, scattered_boxes
from onnx_making import graph, model, node, port_like

import tombac

pytestmark = pytest.mark.many_kernels
random = np.random.default_rng(0)


def run(device, op, feed, *constants, opset=17, outputs=("y",), **attributes):
    """tombac's first output and ONNX Runtime's session, once the plan has proved to be small."""
    weights = {f"c{i}": value for i, value in enumerate(constants)}
    nodes = [node(op, [*feed, *weights], outputs, **attributes)]
    ports = [port_like(name, x) for name, x in feed.items()]
    file = model(graph(nodes, ports, ["y"], **weights), opset).SerializeToString()
    compiled = tombac.compile(file, device)
    y = compiled(**feed)[0]
    stats, given = compiled.stats(), sum(x.nbytes for x in feed.values())
    assert stats["scratch_bytes"] + stats["weight_bytes"] < 12 * (given + y.nbytes) + 2**22
    assert stats["kernels"] < 150
    return y, lambda: onnxruntime.InferenceSession(file).run(None, feed)[0]


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def assert_spectrum(y, expected):
    np.testing.assert_allclose(y @ [1, 1j], expected, rtol=0, atol=1e-5 * expected.std())


def test_nms_of_8400_boxes_in_80_classes(device):
    feed = {"b": clustered_boxes(random, 8400)[None], "s": distinct_scores(random, 1, 80, 8400)}
    y, theirs = run(device, "NonMaxSuppression", feed, np.int64([100]), np.float32([0.5]))
    assert y.shape == (8000, 3)
    np.testing.assert_array_equal(y, theirs())


def test_stft_of_8192_points(device):
    x, window = floats(2, 30000, 1), np.hanning(8192).astype(np.float32)
    y, _ = run(device, "STFT", {"x": x}, np.int64(2048), window)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 8192, 1)[:, ::2048]
    assert_spectrum(y, np.fft.rfft(frames.astype(float) * window))


@pytest.mark.parametrize("points", [16000, 16001])
def test_dft(device, points):
    x = floats(1, points, 1)
    assert_spectrum(run(device, "DFT", {"x": x})[0], np.fft.fft(x[..., 0].astype(float)))


def test_one_large_region_costs_the_others_nothing(device):
    boxes = scattered_boxes(random, 100) / 4
    boxes[0] = 0, 0, 160, 160
    feed = {"x": floats(1, 8, 160, 160), "boxes": boxes}
    y, theirs = run(device, "RoiAlign", feed, np.zeros(100, np.int64), output_height=2)
    np.testing.assert_allclose(y, theirs(), rtol=0, atol=1e-4)


def test_unique_rows_of_1000_columns(device):
    x = np.zeros((40, 1000), np.int64)
    x[:, [3, 500, 999]] = random.integers(-1, 2, (40, 3))
    np.testing.assert_array_equal(run(device, "Unique", {"x": x}, axis=0)[0], np.unique(x, axis=0))


def test_einsum_makes_no_needless_outer_product(device):
    feed = {"a": floats(3000, 2), "b": floats(2, 3000), "c": floats(3000)}
    y, _ = run(device, "Einsum", feed, equation="ij,jk,k->i")
    np.testing.assert_allclose(y, feed["a"] @ (feed["b"] @ feed["c"]), rtol=0, atol=1e-3)


def test_determinant_of_300_rows(device):
    x = np.eye(300, dtype=np.float32)[::-1] + floats(300, 300) / 300
    y, _ = run(device, "Det", {"x": x})
    np.testing.assert_allclose(y, np.linalg.det(x.astype(float)), rtol=1e-4)


def test_linear_attention_over_2000_tokens(device):
    q, k, v = floats(3, 1, 2000, 4)
    options = {"update_rule": "linear", "q_num_heads": 1, "kv_num_heads": 1, "scale": 1.0}
    y, _ = run(
        device, "LinearAttention", {"q": q, "k": k, "v": v}, opset=27, outputs="ys", **options
    )
    states = np.cumsum(k[..., None] * v[..., None, :], 1, float)
    np.testing.assert_allclose(y, np.einsum("bti,btij->btj", q, states), rtol=0, atol=2e-3)
