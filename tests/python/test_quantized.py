"""Block weights and 8-bit floats, from Python."""

import ml_dtypes
import numpy as np
import pytest

import tombac

RANDOM = np.random.default_rng(0)


def k_quants(rows, columns):
    """The operands of GGUF's Q4_K, and the weights that they stand for."""
    codes = RANDOM.integers(0, 16, (rows, columns), np.uint8)
    scales, minimums = RANDOM.integers(0, 64, (2, rows, columns // 32), np.int8)
    supers = RANDOM.uniform(-0.01, 0.01, (rows, columns // 256, 2)).astype(np.float16)
    factors = supers.astype(np.float32).repeat(8, 1)
    weights = codes * (scales * factors[..., 0]).repeat(32, 1)
    return (codes, scales, minimums, supers), weights + (minimums * factors[..., 1]).repeat(32, 1)


def test_block_weights_stay_small_in_a_model_and_its_file(tmp_path):
    (codes, *rest), weights = k_quants(256, 512)
    packed = tombac.pack_codes(codes, 4).numpy()
    graph = tombac.Graph()
    stored, scales, minimums, supers = map(graph.constant, (packed, *rest))
    w = tombac.dequantize_blocks(stored, scales, 32, minimums=minimums, super_scales=supers)
    graph.output("y", graph.input("x", [3, 512], "float32") @ w.T)
    tombac.compile(graph, "cpu").save(path := tmp_path / "blocks.tombac")
    assert path.stat().st_size < 0.65 * weights.size
    x = RANDOM.standard_normal((3, 512), np.float32)
    np.testing.assert_allclose(tombac.compile(path, "cpu").run([x])[0], x @ weights.T, atol=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"block_size": 24}, "the block size must be 16 or a multiple of 32"),
        ({"block_size": 64}, r"the scales must be \[rows, columns / block size\]"),
        ({"zero_points": np.zeros((2, 2), np.int8)}, "the zero points must be u8"),
        ({"minimums": np.zeros((2, 1), np.float32)}, "the minimums must have the dtype and"),
        ({"coding": "e4m3"}, "the coding does not fit the bits"),
        ({"super_scales": np.ones((2, 3, 1), np.float16)}, "equal runs of blocks"),
    ],
)
def test_block_weights_that_do_not_fit(changes, message):
    codes, scales = np.zeros((2, 2, 16), np.uint8), np.ones((2, 2), np.float32)
    with pytest.raises(ValueError, match=message):
        tombac.dequantize_blocks(codes, scales, **{"block_size": 32} | changes)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_every_half_rounds_to_fp8_as_ml_dtypes_has_it(dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    got = tombac.asarray(halves).to(dtype).numpy()
    assert got.dtype == dtype
    with np.errstate(invalid="ignore"):
        wanted = halves.astype(np.float32).astype(dtype)
    np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))
    with pytest.raises(NotImplementedError, match="moved and cast, but not computed with"):
        tombac.add(got, got)
