"""Runs inside the caller's own CUDA graph."""

import sys

import numpy as np
import onnx.parser
import pytest
import torch
from processes import output_of

import tombac


@pytest.mark.cuda
def test_a_captured_run_outlives_its_model():
    weights = np.random.default_rng(0).standard_normal((256, 256), np.float32) / 16
    graph = tombac.Graph()
    y = graph.input("x", (64, 256), "float32")
    for _ in range(4):
        y = tombac.tanh(tombac.matmul(y, weights))
    graph.output("y", y)
    model = tombac.compile(graph, "cuda")
    x, other = torch.randn(2, 64, 256, device="cuda")
    (expected,) = model(other)
    (expected,) = model(expected)
    once, twice = torch.zeros_like(x), torch.zeros_like(x)

    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        model.run([x], out=[once])
        model.run([once], out=[twice])
    model(x)
    model.trim()
    del model
    # These would take the weights' and the scratch's place if the graph did not hold them.
    bystanders = [
        tombac.asarray(np.ones(size, np.float32), device="cuda")
        for size in [64 * 256, 2 * 64 * 256, 256 * 256] * 8
    ]
    x.copy_(other)
    captured.replay()
    assert torch.equal(twice, torch.from_dlpack(expected))
    assert all((tensor.numpy() == 1).all() for tensor in bystanders)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_run_that_would_repeat_its_random_numbers_is_not_captured():
    text = '<ir_version: 10, opset_import: ["" : 22]> g (float[8] x) => (float[8] y)'
    proto = onnx.parser.parse_model(text + " { y = RandomNormalLike(x) }")
    model = tombac.compile(proto.SerializeToString(), "cuda")
    x, y = torch.zeros(2, 8, device="cuda")
    model.run([x], out=[y])
    refusal = pytest.raises(NotImplementedError, match="draws random numbers")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refusal:
        model.run([x], out=[y])


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_loop_is_captured_if_its_count_is_constant():
    counted, decided = tombac.Graph(), tombac.Graph()
    counted.output("y", *tombac.for_loop(601, lambda i, x: x + i, [counted.input("x", (1,))]))
    decided.output(
        "y", *tombac.while_loop(lambda x: x < 9, lambda x: x + 1, [decided.input("x", (1,))])
    )
    first, second = (tombac.compile(graph, "cuda") for graph in (counted, decided))
    x, y = torch.zeros(1, device="cuda"), torch.zeros(1, device="cuda")
    for model in first, second:
        model.run([x], out=[y])
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        first.run([x], out=[y])
    x.fill_(2)
    captured.replay()
    assert y.item() == 2 + sum(range(601))
    refusal = pytest.raises(NotImplementedError, match="its data decides")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), refusal:
        second.run([x], out=[y])


REPLAYED = """
import os, torch, tombac
graph = tombac.Graph()
table, index = graph.input("table", [10]), graph.input("index", [1], "int64")
graph.output("y", tombac.index_select(table, 0, index))
model = tombac.compile(graph, "cuda")
table, index, y = torch.arange(10.0).cuda(), torch.tensor([3]).cuda(), torch.zeros(1).cuda()
model.run([table, index], out=[y])
with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
    model.run([table, index], out=[y])
for value in 4, 99:
    index.fill_(value)
    try:
        captured.replay()
        print(y.item(), flush=True)
    except RuntimeError:
        print("failed", flush=True)
os._exit(0)
"""


@pytest.mark.cuda
def test_a_bad_index_in_a_replay_gives_no_result():
    printed = output_of(sys.executable, "-c", REPLAYED, PYTHONPATH=":".join(sys.path))
    assert printed.split() == ["4.0", "failed"]
