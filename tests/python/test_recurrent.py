"""A recurrent layer's length is an open size."""

import numpy as np
import pytest

import tombac

RANDOM = np.random.default_rng(0)


def gru(units):
    graph = tombac.OpenGraph(length=5)
    weights = RANDOM.uniform(-1, 1, (2, 1, 3 * units, units)).astype(np.float32) / units**0.5
    x, first = graph.input("x", ("length", 1, units)), graph.input("first", (1, 1, units))
    y, last = tombac.recurrent("gru", x, *map(graph.constant, weights), first_hidden=first)
    graph.output("y", y)
    graph.output("last", last)
    return graph


@pytest.mark.many_kernels
def test_a_long_sequence_is_its_parts_with_the_same_kernel_and_weights(device):
    model, zeros = tombac.compile(gru(4), device), np.zeros((1, 1, 4), np.float32)
    x = RANDOM.standard_normal((100_000, 1, 4), np.float32)
    parts, state, seen = [], zeros, []
    for part in np.split(x, [49_999]):
        y, state = model(part, state)
        parts.append(y)
        seen.append((model.describe("source") * (device != "cpu"), model.stats()["weight_bytes"]))
    assert seen[0] == seen[1]
    y, last = model(x, zeros)
    np.testing.assert_allclose(y, np.concatenate(parts), atol=1e-6)
    np.testing.assert_array_equal(last, y[-1:])


@pytest.mark.cuda
def test_blocks_that_wait_for_each_other_can_be_profiled():
    model = tombac.compile(gru(1024), "cuda", tune=True)
    inputs = [RANDOM.standard_normal((length, 1, 1024), np.float32) for length in (50, 1)]
    before = model(*inputs)[0]
    assert all(row.seconds > 0 for row in model.profile(inputs, repeats=5))
    np.testing.assert_array_equal(model(*inputs)[0], before)


def test_an_unknown_cell_is_named():
    x = np.zeros((1, 1, 1), np.float32)
    with pytest.raises(ValueError, match="'mamba', not one of .*'lstm'"):
        tombac.recurrent("mamba", x, x, x)
