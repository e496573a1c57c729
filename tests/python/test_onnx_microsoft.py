"""ONNX Runtime's own ops, judged by it. All run on the CPU, and a sample on other devices."""

import functools
import re

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import test_onnx_ops
from onnx import numpy_helper
from onnx_making import language_model, port_like
from test_onnx_ops import assert_agrees, floats, on_devices, small
from test_onnx_page import PAGE

import tombac
from tombac.onnx import backend


def case(op, *inputs, **keywords):
    return test_onnx_ops.case(op, 17, *inputs, **{"domain": "com.microsoft", **keywords})


def i32(*values):
    return np.array(values, np.int32)


def fused():
    x, vector = floats(2, 3, 8), floats(8)
    image, filters = floats(1, 2, 5, 5), floats(8, 2, 3, 3)
    activations = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2]}
    for name, given in (activations | {"Clip": [-1.0, 2.0], "HardSigmoid": [0.3, 0.4]}).items():
        extra = {"activation_params": given} if given else {}
        yield case("FusedConv", image, filters, vector, activation=name, pads=[1] * 4, **extra)
    yield case("FusedConv", image, filters, vector, floats(1, 8, 3, 3), activation="Relu")
    leak = {"activation": "LeakyRelu", "activation_alpha": 0.1}
    yield case("FusedGemm", x[0], floats(8, 8), vector, transB=1, alpha=2.0, **leak)
    yield case("FusedMatMul", x, floats(2, 5, 8), transB=1, alpha=0.5)
    yield case("FusedMatMul", x, floats(2, 3, 5), transA=1, transBatchA=1, transBatchB=1)
    yield case("Gelu", x)
    yield case("BiasGelu", x, vector)
    yield case("FastGelu", x, vector)
    yield case("QuickGelu", x)
    yield case("SimplifiedLayerNormalization", x, vector, domain="", epsilon=0.1)
    yield case("SkipLayerNormalization", x, floats(3, 8), *floats(3, 8))
    yield case("SkipSimplifiedLayerNormalization", x, floats(2, 3, 8), *floats(2, 8), epsilon=0.1)
    ids, mask = i32([3, 0, 2], [1, 1, 3]), i32([1, 1, 1], [1, 1, 0])
    words, places, segments, gain, shift = *floats(3, 4, 8), *floats(2, 8)
    embed = functools.partial(case, "EmbedLayerNormalization", ids, outputs=3)
    yield embed(ids // 2, words, places, segments, gain, shift, mask)
    yield embed(None, words, places, None, gain, shift, None, 3 - ids)


def attention():
    x, weights, bias = floats(2, 3, 8), floats(8, 24) / 3, floats(24)
    padding = i32([1, 1, 1], [0, 1, 1])
    for mask in None, i32(3, 2), i32(3, 2, 1, 0), padding, np.tril(np.ones((2, 3, 3), np.int32)):
        yield case("Attention", x, weights, bias, mask, num_heads=2)
    past, scores = floats(2, 2, 2, 4, 4), floats(1, 2, 3, 7)
    causal = {"num_heads": 2, "unidirectional": 1}
    yield case("Attention", x, weights, bias, None, past, outputs=2, **causal)
    uneven = {"qkv_hidden_sizes": [6, 6, 12], "scale": 0.3, "num_heads": 2}
    yield case("Attention", x, weights, bias, None, None, scores[..., :3], **uneven)
    multi = functools.partial(case, "MultiHeadAttention", x)
    yield multi(*floats(2, 2, 3, 8), bias, padding, num_heads=2)
    yield multi(*past, bias, num_heads=2)
    yield multi(*floats(2, 2, 3, 8), None, None, scores, *past, outputs=3, **causal)
    yield case("RotaryEmbedding", x, np.array([2]), *floats(2, 9, 2))
    partly = {"rotary_embedding_dim": 2, "num_heads": 2, "interleaved": 1}
    yield case("RotaryEmbedding", x, np.array([[0, 4, 2], [1, 1, 8]]), *floats(2, 9, 1), **partly)
    yield case("RotaryEmbedding", past[0], np.arange(8).reshape(2, 4), *floats(2, 9, 2))
    wide = {"rotary_embedding_dim": 8, "num_heads": 1}
    yield case("RotaryEmbedding", floats(1, 3, 16), np.array([[2, 8, 1]]), *floats(2, 9, 8), **wide)
    yield case("RotaryEmbedding", x, np.array([2]), *floats(2, 9, 2), scale=2.0)


def grouped(batch, length, past, lasts, *rest, packed=False, fresh=None, **keywords):
    q, k, v = np.split(floats(batch, length, 128), [64, 96], 2)
    qkv = [np.concatenate([q, k, v], 2), None, None] if packed else [q, k[:, :fresh], v[:, :fresh]]
    cache, total = floats(2, batch, 2, past, 16), np.int32(max(lasts) + 1)
    # ONNX Runtime clears the slots that are not in use, unless past and present are one buffer.
    for row, last in enumerate([] if "sliding_window_cache" in keywords else lasts):
        cache[:, row, :, last + 1 :] = 0
    inputs = *qkv, *cache, i32(*lasts), total, *rest
    heads = {"num_heads": 4, "kv_num_heads": 2}
    return case("GroupQueryAttention", *inputs, outputs=3, **heads, **keywords)


def grouped_queries():
    tables = floats(2, 9, 8)
    yield grouped(2, 3, 0, [2, 2])
    yield grouped(2, 1, 4, [4, 2], *tables, do_rotary=1)
    yield grouped(1, 3, 2, [4], *tables, do_rotary=1, rotary_interleaved=1, packed=True)
    yield grouped(1, 1, 7, [3], scale=0.1)
    yield grouped(1, 5, 0, [4], local_window_size=2)
    yield grouped(2, 3, 0, [2, 2], causal=0)
    yield grouped(1, 3, 8, [4], causal=0)
    yield grouped(2, 1, 4, [4, 2], causal=0)
    yield grouped(1, 3, 5, [4], *tables, do_rotary=1, fresh=0)
    yield grouped(1, 3, 0, [2], *tables, np.array([[2, 0, 7]]), do_rotary=1)
    yield grouped(1, 3, 2, [4], *tables, np.array([[2, 0, 7]]), do_rotary=1)
    yield grouped(1, 3, 2, [4], softcap=2.0)
    yield grouped(1, 3, 9, [4], None, None, None, floats(1, 4, 3, 5))
    yield grouped(2, 1, 9, [4, 2], None, None, None, floats(1, 1, 1, 5), softcap=2.0)
    yield grouped(2, 1, 9, [7, 2], smooth_softmax=1, local_window_size=4)
    yield grouped(1, 3, 2, [4], None, None, None, None, floats(4), softcap=2.0)
    sliding = {"sliding_window_cache": 1, "local_window_size": 3}
    yield grouped(1, 7, 3, [6], *tables, do_rotary=1, **sliding)
    yield grouped(1, 2, 3, [7], *tables, do_rotary=1, **sliding)
    yield grouped(3, 1, 3, [8, 2, 5], None, None, None, floats(1, 4, 1, 9), **sliding)


def quantized():
    def steps(*shape):
        return small(np.uint8, *shape), np.float32(0.0213), np.uint8(120)

    result = np.float32(0.0371), np.uint8(100)
    image, weights, scales = steps(1, 3, 4, 4), small(np.uint8, 8, 5), abs(floats(5)) / 100
    yield case("QLinearAdd", *image, *steps(4), *result)
    yield case("QLinearMul", *image, *steps(1, 3, 1, 1), *result)
    yield case("QLinearSigmoid", *image, *result)
    yield case("QLinearLeakyRelu", *image, *result, alpha=0.1)
    yield case("QLinearGlobalAveragePool", *image, *result)
    yield case("QLinearAveragePool", *image, *result, kernel_shape=[3, 3], pads=[1] * 4)
    yield case("QLinearSoftmax", *image, np.float32(1 / 256), np.uint8(0), opset=13, axis=1)
    yield case("QLinearConcat", np.array(result[0]), result[1], *image, *image, axis=1)
    yield case("QuantizeLinear", floats(9), np.float32(1e-3), np.int16(5))
    yield case("DequantizeLinear", *image)
    zeros, bias = small(np.uint8, 5), floats(5)
    yield case("QGemm", *steps(2, 8), weights.T, scales, zeros, i32(*range(5)), *result, transB=1)
    yield case("QGemm", *steps(2, 8), weights, scales, zeros, alpha=0.5)
    yield case("DynamicQuantizeMatMul", floats(2, 8), weights, scales, zeros, bias)
    a, scale, zero = steps(2, 8)
    yield case("MatMulIntegerToFloat", a, weights, scale, scales, zero, zeros, bias)
    yield case("QLinearWhere", floats(4) > 0, *image, *steps(3, 1, 1), *result)
    yield case("QLinearSoftmax", *image, np.float32(1 / 256), np.uint8(0), opset=11, axis=2)
    yield case("QLinearGlobalAveragePool", *image, *result, channels_last=1)
    yield case("NhwcMaxPool", image[0], kernel_shape=[2, 3], strides=[1, 2], pads=[0, 1, 1, 1])
    last = {"channels_last": 1, "pads": [1] * 4, "group": 2}
    yield case("QLinearConv", *image, *steps(2, 2, 3, 3), np.float32(0.2), zero, i32(5, -9), **last)
    x, past = steps(2, 3, 8)[0], floats(2, 2, 2, 4, 4)
    projection = x, small(np.uint8, 8, 24), floats(24), scale, abs(floats(24)) / 999
    yield case("QAttention", *projection, i32(3, 2), zero, small(np.uint8, 24), num_heads=2)
    causal = {"num_heads": 2, "unidirectional": 1, "outputs": 2}
    yield case("QAttention", *projection, None, zero, zero, past, **causal)
    ids, tables = i32([3, 0, 2]), [*small(np.uint8, 3, 4, 8), *small(np.uint8, 2, 8)]
    factors = *abs(floats(5)) / 99, *small(np.uint8, 5)
    yield case("QEmbedLayerNormalization", ids, ids // 2, *tables, ids // 2, *factors, outputs=2)


def block_weights():
    x, scales, bias = floats(2, 40), floats(5, 3) / 99, floats(5)
    sizes = {"K": 40, "N": 5, "block_size": 16}
    for bits, zeros in (
        (4, None),
        (4, small(np.uint8, 5, 2)),
        (4, floats(5, 3)),
        (8, None),
        (2, None),
    ):
        codes = small(np.uint8, 5, 3, 2 * bits)
        yield case("MatMulNBits", x, codes, scales, zeros, None, bias, bits=bits, **sizes)
    for zeros in None, small(np.uint8, 5, 1):
        inputs = x, small(np.uint8, 5, 2, 16), scales[:, :2], zeros
        yield case("MatMulNBits", *inputs, **sizes | {"block_size": 32})
    blocks = test_onnx_ops.random.permutation(48).astype(np.int32) // 16
    shuffled = floats(2, 48), small(np.uint8, 5, 3, 8), scales, None, blocks
    yield case("MatMulNBits", *shuffled, **sizes | {"K": 48})
    for kind, depth in (0, 64), (1, 64), (0, 40), (1, 40):
        inputs = floats(2, depth), small(np.uint8, 5 * depth // 2), floats(-(-5 * depth // 32))
        yield case("MatMulBnb4", *inputs, K=depth, N=5, block_size=32, quant_type=kind)
    rows, table = np.array([[4, -5, 2]]), small(np.uint8, 5, 16)
    for bits, zeros in (4, None), (4, small(np.uint8, 5, 1)), (8, None):
        inputs = table, rows, floats(5, 8 // bits), zeros
        yield case("GatherBlockQuantized", *inputs, block_size=16, bits=bits)


def quantized_caches():
    for dtype, bits, kind, scales in [
        (np.int8, 8, "PER_TENSOR", np.float32([[0.02], [0.03]])),
        (np.uint8, 4, "PER_CHANNEL", 0.2 + abs(floats(2, 32)) / 9),
    ]:
        q, k, v = np.split(floats(1, 1, 128), [64, 96], 2)
        inputs = q, k, v, *small(dtype, 2, 1, 2, 4, 2 * bits), i32(4), np.int32(5), *[None] * 5
        types = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
        yield case(
            "GroupQueryAttention", *inputs, *scales, outputs=3, num_heads=4, kv_num_heads=2, **types
        )


def beyond_onnx_runtime():
    """Cases, each with its right result: ONNX Runtime's CPU lacks these or rounds more."""
    x, bias = floats(3, 32).astype(np.float16), floats(5).astype(np.float16)
    wide, scales = x.astype(np.float32), 0.5 + abs(floats(5, 2))
    weights = floats(5, 32).astype(ml_dtypes.float8_e4m3fn)
    rounded = (wide * 8).astype(weights.dtype).astype(np.float32) / 8
    for data, scale in (wide, None), (rounded, np.float32(1 / 8)):
        right = data @ (weights.astype(np.float32) * scales.repeat(16, 1)).T + bias
        yield (
            case("MatMulBlockQuantizedFp8Weight", x, weights, scales, scale, bias, block_size=16),
            right,
        )
    codes, scales = small(np.uint8, 5, 32) % 16, scales.astype(weights.dtype)
    weights = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32) * scales.astype(
        np.float32
    ).repeat(16, 1)
    inputs = (
        x,
        codes[:, ::2] | codes[:, 1::2] << 4,
        scales.view(np.uint8),
        np.float32(0.25),
        None,
        bias,
    )
    yield case("MatMulBlockQuantizedFp4Weight", *inputs, block_size=16), wide @ weights.T / 4 + bias

    x, (w, r), zeros = floats(4, 2, 3), small(np.int8, 2, 2, 3, 12), small(np.int8, 2, 12) // 9
    scales, bias, options = (
        abs(floats(2, 12)) / 99,
        floats(2, 24),
        {"hidden_size": 3, "direction": "bidirectional"},
    )
    w_floats = (w.astype(np.float32) - zeros[:, None]) * scales[:, None]
    r_floats = (r.astype(np.float32) - zeros[:, :1, None]) * scales[:, :1, None]
    plain = case("LSTM", x, w_floats.mT, r_floats.mT, bias, domain="", **options)
    inputs = x, w, r, bias, *[None] * 4, scales, zeros, scales[:, 0], zeros[:, 0]
    yield case("DynamicQuantizeLSTM", *inputs, **options), onnx_runtime_result(plain)

    (q, k, v), gains = floats(3, 1, 3, 2, 16), floats(2, 16)
    normed = [
        a / np.sqrt((a * a).mean(-1, keepdims=True) + e) * g
        for a, g, e in zip((q, k), gains, (0.1, 0.5), strict=True)
    ]
    rest, heads = (
        (None, None, i32(2), np.int32(3)),
        {"num_heads": 2, "kv_num_heads": 2, "outputs": 3},
    )
    plain = case("GroupQueryAttention", *np.reshape([*normed, v], (3, 1, 3, 32)), *rest, **heads)
    inputs = *np.reshape([q, k, v], (3, 1, 3, 32)), *rest, *[None] * 7, *gains
    yield (
        case("GroupQueryAttention", *inputs, qk_norm_epsilon=0.1, k_norm_epsilon=0.5, **heads),
        onnx_runtime_result(plain),
    )


def onnx_runtime_result(one_case):
    return onnxruntime.InferenceSession(one_case[1].SerializeToString()).run(None, one_case[2])[0]


JUDGED = [
    *fused(),
    *attention(),
    *grouped_queries(),
    *quantized(),
    *block_weights(),
    *quantized_caches(),
]
UNJUDGED = list(beyond_onnx_runtime())
CASES = JUDGED + [one_case for one_case, _ in UNJUDGED]


@pytest.mark.parametrize(("proto", "feed", "target"), list(on_devices(JUDGED)))
def test_op(proto, feed, target):
    assert_agrees(proto, target, feed)


@pytest.mark.parametrize(("one_case", "right"), UNJUDGED, ids=[x[0][0] for x in UNJUDGED])
def test_op_beyond_onnx_runtime(one_case, right):
    got = backend.prepare(one_case[1]).run(one_case[2])[0]
    np.testing.assert_allclose(got, right, 0, 8 * np.finfo(got.dtype).eps * abs(right).max())


def opened(grouped_case):
    """The model with its weights as inputs and its caches as pasts and presents, and a feed."""
    _, proto, feed = grouped_case
    feed |= {w.name: numpy_helper.to_array(w) for w in proto.graph.initializer}
    proto.graph.input.extend(port_like(w.name, feed[w.name]) for w in proto.graph.initializer)
    del proto.graph.initializer[:]
    return proto, feed


def step(feed, count, total):
    tokens = {"i0": floats(1, count, 64), "i1": floats(1, count, 32), "i2": floats(1, count, 32)}
    return feed | tokens | {"i5": i32(total - 1), "i6": np.array(total, np.int32)}


def test_a_sliding_cache_keeps_one_plan_through_its_evictions():
    proto, feed = opened(grouped(1, 1, 5, [0], sliding_window_cache=1, local_window_size=3))
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    prepared = backend.prepare(proto)
    for total, held in enumerate([1, 2, 3, 4, 5, 3, 4, 5, 3, 4], 1):
        feed = step(feed, 1, total)
        (y, *caches), (right, *right_caches) = prepared.run(feed), session.run(None, feed)
        np.testing.assert_allclose(y, right, 1e-4, 1e-5)
        # The slots after those that it holds are unspecified.
        np.testing.assert_array_equal(*(np.array(c)[..., :held, :] for c in (caches, right_caches)))
        feed["i3"], feed["i4"] = caches
    assert prepared.model.stats()["plans"] == 1


def decoder(grouped_case, device, capacity, **options):
    """ONNX Runtime's session, our model, a state of that, and a feed."""
    proto, feed = opened(grouped_case)
    for port, axis in zip(proto.graph.input, [1, 1, 1, 2, 2], strict=False):
        port.type.tensor_type.shape.dim[axis].dim_param = "new" if axis == 1 else "past"
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    model = tombac.compile(proto.SerializeToString(), device, **options)
    return session, model, model.state({"o1": "i3", "o2": "i4"}, capacity=capacity), feed


def run(state, feed):
    return state(**{name: x for name, x in feed.items() if name not in ("i3", "i4")})


@pytest.mark.parametrize("capacity", [0, 140])
def test_a_state_decodes_as_onnx_runtime_does(device, capacity):
    rotary = grouped(1, 1, 0, [0], *floats(2, 200, 8), do_rotary=1)
    session, model, state, feed = decoder(rotary, device, capacity)
    for count, total in (137, 137), (1, 138), (1, 139), (1, 140):
        feed = step(feed, count, total)
        right, feed["i3"], feed["i4"] = session.run(None, feed)
        np.testing.assert_allclose(*run(state, feed), right, 1e-4, 1e-5)
    if capacity:
        assert model.stats()["plans"] == 2
        assert "copy into" not in model.describe()
        for count, total in (1, 141), (141, 141):
            with pytest.raises(tombac.Error, match="the cache is full: it has no room for 141"):
                run(state, step(feed, count, total))
    np.testing.assert_allclose(state["i3"].numpy(), feed["i3"], 1e-4, 1e-5)


def test_a_sliding_state_is_copied_only_when_it_evicts(device):
    sliding = grouped(1, 1, 6, [0], sliding_window_cache=1, local_window_size=3)
    session, model, state, feed = decoder(sliding, device, 6)
    total = 0
    for count, held in (2, 2), (2, 4), (1, 5), (1, 6), (1, 3), (2, 5), (2, 3), (1, 4):
        feed = step(feed, count, total := total + count)
        right, feed["i3"], feed["i4"] = session.run(None, feed)
        np.testing.assert_allclose(*run(state, feed), right, 1e-4, 1e-5)
        np.testing.assert_array_equal(state["i4"].numpy()[:, :, :held], feed["i4"][:, :, :held])
        assert ("gather" in model.describe()) == (held == 3)


def test_a_lower_precision_does_not_convert_the_cache_for_each_token(device):
    session, model, state, feed = decoder(grouped(1, 1, 0, [0]), device, 1000, precision="fp16")
    for count, total in (20, 20), (1, 21):
        feed = step(feed, count, total)
        right, feed["i3"], feed["i4"] = session.run(None, feed)
        np.testing.assert_allclose(*run(state, feed), right, 1e-2, 1e-2)
    assert " f16 " not in model.describe()


@pytest.mark.parametrize("capacity", [0, 8])
def test_a_language_model_decodes_with_a_mask_that_grows(device, capacity):
    content = language_model()
    session, model = onnxruntime.InferenceSession(content), tombac.compile(content, device)
    state = model.state(capacity=capacity)
    pasts = {held.name: np.zeros((2, 2, 0, 16), np.float32) for held in state.held}
    mask = np.array([[1] * 5, [1, 1, 1, 0, 0]])
    for count in 5, 1, 1, 1:
        ids = np.arange(2 * count).reshape(2, count)
        right, *presents = session.run(None, pasts | {"input_ids": ids, "attention_mask": mask})
        pasts = dict(zip(pasts, presents, strict=True))
        used = mask[:, -count:] == 1
        np.testing.assert_allclose(state(ids, mask)[0][used], right[used], 1e-4, 1e-4)
        mask = np.hstack([mask, [[1], [1]]])
        state = state.copy()
    if capacity:
        assert model.stats()["plans"] == 2
        with pytest.raises(tombac.Error, match="the cache is full: it has no room for 9 tokens"):
            state(ids, mask)


def test_a_saved_language_model_has_its_mask_padded_too(tmp_path):
    tombac.compile(language_model()).save(tmp_path / "m.tombac")
    models = tombac.compile(language_model()), tombac.compile(tmp_path / "m.tombac")
    states = [model.state(capacity=8) for model in models]
    for total in range(1, 6):
        original, saved = (state([[total]], [[1] * total])[0] for state in states)
        np.testing.assert_array_equal(saved, original)
    assert models[1].stats()["plans"] == models[0].stats()["plans"] < 5


def test_a_mask_is_not_padded_if_the_model_reads_its_width():
    state = tombac.compile(language_model("width")).state(capacity=8)
    assert state([[1, 2]], [[1, 1]])[1] == 2


def test_shared_buffers_keep_what_lies_past_the_length_out_of_the_result(device):
    proto, feed = opened(grouped(2, 1, 9, [4, 2]))
    right = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feed)
    for name in "i3", "i4":
        feed[name] = tombac.asarray(np.where(feed[name] == 0, np.nan, feed[name]), device=device)
    model = tombac.compile(proto.SerializeToString(), device)
    y, *caches = model.run(feed, out=[None, feed["i3"], feed["i4"]])
    np.testing.assert_allclose(y.numpy(), right[0], 1e-4, 1e-5)
    for cache, rows in zip(caches, right[1:], strict=True):
        np.testing.assert_array_equal(cache.numpy(), np.where(rows == 0, np.nan, rows))
    with pytest.raises(tombac.Error, match="seqlens_k is -1"):
        model.run(feed | {"i5": i32(3, -1)})


def test_the_manual_lists_these_ops():
    section = PAGE.read_text("utf-8").partition("## ONNX Runtime's ops")[2].partition("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("|")]
    listed = set(re.findall(r"`([A-Z]\w+)`", "".join(rows)))
    assert listed == {proto.graph.node[0].op_type for _, proto, _ in CASES}


def test_what_is_not_followed_is_refused():
    x, weights = floats(1, 3, 8), floats(8, 24)
    with pytest.raises(NotImplementedError, match="do_rotary"):
        backend.prepare(case("Attention", x, weights, num_heads=2, do_rotary=1)[1])
    with pytest.raises(NotImplementedError, match="qk_output"):
        backend.prepare(grouped(1, 1, 4, [4], qk_output=1)[1])
    for op, domain in ("Relu", "com.microsoft"), ("BiasGelu", "com"), ("BiasGelu", ""):
        with pytest.raises(NotImplementedError, match=f"op .*{op}"):
            backend.prepare(case(op, x, domain=domain)[1])
