"""Graphs with open dimensions, which are recorded once and then built by C for every shape."""

import math
import operator
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import tombac
from tombac import _sizes

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((8, 3, 3, 3), np.float32)
TABLE = RANDOM.standard_normal((8, 64), np.float32)


def network(x):
    """Takes tensors too, and then computes at once."""
    batch, _, height, width = x.shape
    y = tombac.relu(tombac.conv2d(x, WEIGHT, stride=2, padding=1))
    y = tombac.interpolate(y, size=(height, width + 1), mode="bilinear")
    y = tombac.avg_pool2d(tombac.pad(y, (0, width % 3)), (height, 1))
    tokens = y.reshape(batch, 8, -1).transpose(1, 2)[:, -(width // 2) - 1 :] @ TABLE
    return tombac.scaled_dot_product_attention(tokens, tokens, tokens[:, ::-1]) / (height * width)


def test_one_recording_serves_all_shapes(device, tmp_path):
    graph = tombac.OpenGraph(batch=2, height=9, width=9)
    graph.output("y", network(graph.input("x", ("batch", 3, "height", "width"))))
    model = tombac.compile(graph, device)
    del graph
    model.save(tmp_path / "m.tombac")
    copies = tombac.compile(tmp_path / "m.tombac", device), pickle.loads(pickle.dumps(model))
    assert model.inputs[0].shape == ("batch", 3, "height", "width")
    for shape in (1, 3, 1, 1), (3, 3, 4, 11):
        x = RANDOM.standard_normal(shape, np.float32) / 8
        (y,) = model(x)
        np.testing.assert_allclose(y, network(tombac.asarray(x)), atol=1e-5)
        for copy in copies:
            assert (copy.inputs, copy.outputs) == (model.inputs, model.outputs)
            assert np.array_equal(copy(x)[0], y)


FORMULAS = [
    *(getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod")),
    *(getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")),
    lambda a, b: (3 - a) // -b + (3 - a) % -b + -7 // b + -7 % b,
    lambda a, b: a**b + 2**a + abs(a - b),
    lambda a, b: a**-0.5 + _sizes.root(b) + 1 / b,
    lambda a, b: math.floor(-a / b) + 10 * math.ceil(a / b) + 100 * math.trunc((2 - a) / b),
    lambda a, b: round(a / 2) + _sizes.larger(a, b, 3) * _sizes.smaller(a, b),
]


def test_sizes_compute_as_pythons_numbers_do():
    graph = tombac.OpenGraph(a=4, b=3)
    sizes = graph.input("x", ("a", "b")).shape
    for i, formula in enumerate(FORMULAS):
        graph.output(str(i), graph.constant(np.zeros(1)) + formula(*sizes))
    model = tombac.compile(graph)
    for a, b in np.ndindex(6, 4):
        results = [y.item() for y in model(np.zeros((a + 1, b + 1), np.float32))]
        assert results == [formula(a + 1, b + 1) for formula in FORMULAS]
    with pytest.raises(ValueError, match="divides by zero"):
        model(np.zeros((1, 0), np.float32))
    with pytest.raises(ValueError, match="overflows"):
        model(np.zeros((64, 1), np.float32))


@pytest.mark.parametrize(
    ("factor", "fits"),
    [
        (lambda x: 2 if x.shape[0] > 3 else 3, 9),
        (lambda x: len(x) // 2, 4),
        (lambda x: np.full(x.shape[0], 2, np.float32), 4),
        (lambda x: {4: 2}[x.shape[0]], 4),
        (lambda x: math.sqrt(x.shape[0]), 4),
    ],
)
def test_sizes_that_the_code_would_treat_otherwise_are_refused(factor, fits):
    graph = tombac.OpenGraph(n=4)
    x = graph.input("x", ("n",))
    graph.output("y", x * factor(x))
    model = pickle.loads(pickle.dumps(tombac.compile(graph)))
    assert model(np.ones(fits, np.float32))[0].tolist() == [2] * fits
    with pytest.raises(ValueError, match="branched on an open size, or used one as a plain"):
        model(np.ones(3, np.float32))


def test_checks_on_sizes_are_made_again():
    graph = tombac.OpenGraph(n=4)
    graph.output("y", graph.input("x", ("n",))[2])
    with pytest.raises(ValueError, match="index 2 is out of range for axis 0, of size 1"):
        tombac.compile(graph)(np.ones(1, np.float32))
    with pytest.raises(ValueError, match="no open dimension 'm'"):
        graph.input("z", ("m",))
    with pytest.raises(ValueError, match="not known while"):
        graph.constant([1]).numpy()


def test_a_tied_output(device):
    graph = tombac.OpenGraph(n=4)
    total, x = graph.input("total", (1,)), graph.input("x", ("n",))
    graph.tied_output("next", total + x.sum(), total, initial=100)
    graph.output("y", total + 0)
    state = pickle.loads(pickle.dumps(tombac.compile(graph, device))).state()
    assert [state(np.ones(n, np.float32))[0].item() for n in (2, 5, 1)] == [100, 102, 107]


def test_every_op_of_the_builder_can_be_recorded():
    root = Path(__file__).parents[2]
    declared = re.findall(r"TB_API tb_value tb_(\w+)", (root / "include/tombac/ops.h").read_text())
    played = re.findall(r"(?:X|ROW)\((\w+),", (root / "src/graph/recording/calls.c").read_text())
    assert set(declared) - set(played) == {"attention"}  # which is short for tb_attend


def test_loops_and_branches_serve_every_size(device, tmp_path):
    graph = tombac.OpenGraph(length=4)
    x = graph.input("x", ("length",))

    def step(trip, best):
        element = tombac.index_select(x, 0, trip.reshape(1))
        best = tombac.cond(element > best, lambda: element, lambda: best)
        return best, best

    graph.output("y", tombac.for_loop(x.shape[0], step, [x[:1]])[1].flatten())
    tombac.compile(graph, device).save(tmp_path / "m.tombac")
    model = tombac.compile(tmp_path / "m.tombac", device)
    for length in 1, 3, 50:
        numbers = np.sin(np.arange(length, dtype=np.float32))
        np.testing.assert_array_equal(model(numbers)[0], np.maximum.accumulate(numbers))
