"""Ctrl-C. Each job here would take minutes or more, so only being stopped lets it end in time."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from onnx_files import write_model

import tombac


def press_ctrl_c_soon():
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    return timer


@pytest.fixture(autouse=True)
def default_handler():
    """A shell ignores the signal for its background jobs."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def assert_stops(call, *arguments):
    timer = press_ctrl_c_soon()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            call(*arguments)
    finally:
        timer.cancel()
    return caught.type


@pytest.mark.parametrize("threads", [1, 2])
def test_a_run_stops_and_the_model_still_works(tmp_path, threads):
    nodes = " ".join(f"y{i + 1} = MatMul(y{i}, y0)" for i in range(1000))
    text = f"(float[N, N] y0) => (float[N, N] y1000) {{ {nodes} }}"
    model = tombac.compile(write_model(tmp_path / "m.onnx", text), threads=threads)
    model.prepare((4096, 4096))
    assert assert_stops(model, np.zeros((4096, 4096), np.float32)) is KeyboardInterrupt
    swap = np.float32([[0, 1], [1, 0]])
    np.testing.assert_array_equal(model(swap)[0], swap)


def test_a_loop_stops(tmp_path):
    text = """(int64 rounds, float[N, N] x) => (float[N, N] y) {
        y = Loop(rounds, "", x) <body = step (int64 i, bool go, float[N, N] a)
                                            => (bool more, float[N, N] b) {
            b = MatMul(a, x)
            least = ReduceMin<keepdims = 0>(b)
            more = Equal(least, least)
        }>
    }"""
    model = tombac.compile(write_model(tmp_path / "m.onnx", text))
    assert_stops(model, np.int64(10000), np.zeros((2048, 2048), np.float32))
    assert model(np.int64(2), np.float32([[2]]))[0] == 8


def test_an_endless_loop_stops():
    graph = tombac.Graph()
    x = graph.input("x", ())
    graph.output("y", *tombac.while_loop(lambda x: x > 0, tombac.abs, [x]))
    model = tombac.compile(graph)
    assert assert_stops(model, np.float32(1)) is KeyboardInterrupt
    assert model(np.float32(-1))[0] == -1


def test_a_function_stops():
    ones = tombac.asarray(np.broadcast_to(np.float32(1), (1 << 22, 1 << 22)))
    assert_stops(tombac.sum, ones)
    assert tombac.sum(ones[:3, :3]).tolist() == 9


def test_a_compile_of_many_kernels_stops():
    graph = tombac.Graph()
    x = graph.input("x", (8, 3000), "float32")
    # Each width makes another kernel, and the factor makes them new to the cache on disk.
    factor = float(np.random.default_rng().random())
    for width in range(1000, 3000):
        graph.output(f"y{width}", tombac.softmax(x[:, :width] * factor, 1))
    assert_stops(tombac.compile, graph, "cuda:sm_80")

    graph = tombac.Graph()
    graph.output("y", tombac.softmax(graph.input("x", (8, 1000), "float32") * factor, 1))
    assert tombac.compile(graph, "cuda:sm_80").stats()["kernels"] == 1


def test_a_handler_of_the_programs_own_runs_after_the_call():
    calls = []
    signal.signal(signal.SIGINT, lambda *_: calls.append("handler"))
    ones = tombac.asarray(np.broadcast_to(np.float64(1), (1 << 15, 1 << 16)))
    timer = press_ctrl_c_soon()
    assert tombac.sum(ones).tolist() == 1 << 31
    timer.join()
    assert calls == ["handler"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_leaves_no_draft(cli, number):
    write_model("m.onnx", "(float[1] x, int64[1] n) => (float[N] y) { y = Expand(x, n) }")
    np.savez("in.npz", x=[1], n=[1 << 25])
    Path("out").mkdir()
    command = [cli.program, "run", "m.onnx", "-i", "in.npz", "-o", "out", "-d", "cpu"]
    with subprocess.Popen(command, stderr=sys.stderr) as process:
        while not os.listdir("out") and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(number)
    assert set(os.listdir("out")) <= {"y.npy"}
    assert not os.listdir("out") or np.load("out/y.npy").size == 1 << 25
    assert process.returncode in (-number, 0)
