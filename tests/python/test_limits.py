"""The limits of docs/limits.md: what is past them is refused, and what is below them works."""

import resource
import struct
import subprocess
import sys
from pathlib import Path

import hostile_models
import numpy as np
import pytest
from onnx import TensorProto
from onnx_files import write_model
from onnx_making import field, function, graph, model, node, port

import tombac

X = np.float32([0.5, -2])


@pytest.fixture
def refusal(cli):
    """Under a cap of 2 GB, which leaves out the pages of mapped files."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))

    def refusal(*arguments):
        command = [cli.program, *arguments]
        result = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
        assert result.returncode == 1, result.stderr
        return result.stderr

    return refusal


@pytest.mark.parametrize("name", hostile_models.CASES)
def test_onnx_past_a_limit(refusal, name):
    make, words = hostile_models.CASES[name]
    Path("m.onnx").write_bytes(make())
    assert words in refusal("inspect", "m.onnx")


# Inside a .tombac file most limits are wider, but not past what the process's memory allows.
WHEN_SAVED = {
    "shape from a sum": "the limit is 2^35",
    "nodes in the file": "1 GiB to read",
    "loop of a wide node": "more than 268435456 operands",
    "doubling a wide node": "more than 976562 primitive ops in the memory",
    "loop of a large op": "more than 976562 primitive ops in the memory",
}


@pytest.mark.parametrize("name", hostile_models.CASES)
def test_saved_onnx_past_a_limit(refusal, name):
    make, words = hostile_models.CASES[name]
    Path("m.tombac").write_bytes(with_onnx(make()))
    assert WHEN_SAVED.get(name, words) in refusal("inspect", "m.tombac")


def test_a_saved_model_keeps_the_wider_limits():
    """Release 0.4.0 saved this ONNX model, whose length is open, without translating it, and then
    ran the saved file. Its loop negates x 10,001 times, and has an unused Sum of 101 operands."""
    path = Path(__file__).parents[1] / "data/0.4.0/slow/past-the-limits.tombac"
    np.testing.assert_array_equal(tombac.compile(path)(X)[0], -X)


def test_too_many_saved_nodes(cli):
    Path("m.tombac").write_bytes(tombac_file(field(1, field(1, b"") * (2**24 + 1))))
    assert "more than 16777216 nodes" in cli("inspect", "m.tombac", status=1)


def write_with_holes(path, start, size):
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(size)


@pytest.mark.parametrize(
    ("start", "size", "words"),
    [(b"\x08\x08", 2**31, "larger than 2 GiB"), (b"\x89TOMBAC\n", 2**40 + 1, "larger than 1 TiB")],
)
def test_a_file_that_is_too_large(refusal, start, size, words):
    write_with_holes("model", start, size)
    assert words in refusal("inspect", "model")
    Path("model").unlink()


def test_too_many_external_files(refusal):
    Path("w").write_bytes(bytes(4))
    proto = model(graph([], [], ["w0"]))
    for i in range(2**15 + 1):
        tensor = proto.graph.initializer.add(name=f"w{i}", data_type=1, data_location=1)
        spelling = "".join(".//" if i >> bit & 1 else "./" for bit in range(16))
        tensor.external_data.add(key="location", value=spelling + "w")
    Path("m.onnx").write_bytes(proto.SerializeToString())
    assert "more than 32768 of them" in refusal("inspect", "m.onnx")


def tombac_file(index, blob=b""):
    """As docs/file-format.md lays it out."""
    import xxhash  # Not at the top, since a machine for the GPU's tests may lack it.

    def hash_of(data):
        return xxhash.xxh3_128_digest(data)[::-1]

    blob += bytes(-len(blob) % 64)
    sizes = struct.pack("<3Q32x", 1, 64 + len(blob) + len(index) + 16, 64 + len(blob))
    body = b"\x89TOMBAC\n" + sizes + blob + index
    chunks = (body[at : at + 2**20] for at in range(0, len(body), 2**20))
    return body + hash_of(b"".join(map(hash_of, chunks)))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def one_node(op, *shape):
    content = field(1, op) + field(2, b"i64") + field(3, b"".join(map(varint, shape)))
    return field(1, field(1, content) + field(2, field(1, b"y") + b"\x10\0"))


def with_onnx(content):
    blob = b"\x08\x40\x10" + varint(len(content))
    return tombac_file(field(2, field(1, b"") + field(2, blob)), content)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tombac_file(field(1, field(1, b"") * 2**23)), "1 GiB to read"),
        (lambda: tombac_file(one_node(b"input", *[1] * 17)), "shape is out of range"),
        (lambda: tombac_file(one_node(b"input", *[1] * 9)), "too many axes"),
        (lambda: tombac_file(one_node(b"iota", 2**48 + 1)), "shape is out of range"),
        (lambda: tombac_file(field(1, b"") * 100), "over 64 parts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tombac_past_a_limit(refusal, make, words):
    Path("m.tombac").write_bytes(make())
    assert words in refusal("inspect", "m.tombac")


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((2**25, 2**24), "more than 2^48 elements"),
        ((2**40,), "needs 4398046511104 bytes"),
        ((1,) * 9, "more than 8 axes"),
    ],
)
def test_npy_past_a_limit(refusal, shape, words):
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
    write_model("m.onnx", "(float[N] x) => (float[N] y) { y = Neg(x) }")
    assert words in refusal("run", "m.onnx", "-i", "x.npy", "-d", "cpu")


def load(proto, device="cpu"):
    return tombac.compile(
        memoryview(proto if isinstance(proto, bytes) else proto.SerializeToString()), device
    )


def test_a_number_made_of_a_large_constant(device):
    nodes = [
        node("Range", ["zero", "n", "one"], ["r"]),
        node("ReduceMax", ["r"], ["top"], keepdims=0),
        node("Mul", ["x", "top"], ["y"]),
    ]
    ends = {"zero": np.float32(0), "one": np.float32(1), "n": np.float32(2**20 + 1)}
    (y,) = load(hostile_models.main(nodes, **ends), device)(X)
    np.testing.assert_array_equal(y, X * 2**20)


@pytest.mark.parametrize("size", [4, 5000])
def test_constants_that_build_on_each_other(size):
    rounds, start = 3000, np.arange(size)
    nodes = []
    for i in range(rounds):
        nodes += [
            node("Add", [f"c{i}", "one"], [f"c{i + 1}"]),
            node("Neg", [f"c{i + 1}"], [f"n{i}"]),
            node("Sub", [f"v{i}", f"n{i}"], [f"v{i + 1}"]),
        ]
    body = graph(nodes, [port("v0", [size], TensorProto.INT64)], [f"v{rounds}"], c0=start, one=1)
    (y,) = load(model(body))(start)
    np.testing.assert_array_equal(y, (rounds + 1) * start + rounds * (rounds + 1) // 2)


def test_a_loop_that_counts_far():
    step = [node("Add", ["v", "one"], ["w"]), node("Less", ["w", "n"], ["more"])]
    loop = node(
        "Loop", ["", "yes", "one"], ["y"], body=graph(step, ["i", "go", "v"], ["more", "w"])
    )
    assert load(model(graph([loop], [], ["y"], one=1, n=50000, yes=True)))() == (50000,)


def endless(result):
    return hostile_models.loop([hostile_models.NEG], result=result)


def untaken_branch():
    then = graph([node("Neg", ["x"], ["short"])], [], ["short"])
    other = graph([endless("long")], [], ["long"])
    return [node("If", ["yes"], ["y"], then_branch=then, else_branch=other)]


def bounded_loop(step, more, condition):
    body = graph(step, ["i", "go", "v"], [more, "w"])
    return node("Loop", ["huge", condition, "x"], ["z"], body=body)


@pytest.mark.parametrize(
    "nodes",
    [
        untaken_branch(),
        [bounded_loop([endless("w")], "go", "no"), node("Neg", ["z"], ["y"])],
        [bounded_loop([hostile_models.NEG], "no", "yes"), node("Identity", ["z"], ["y"])],
        [hostile_models.loop([endless("w")], "none", result="z"), node("Neg", ["z"], ["y"])],
    ],
    ids=["branch", "false at first", "stops early", "no rounds"],
)
def test_what_never_runs_is_not_counted(nodes):
    content = hostile_models.main(nodes, yes=True, no=False, huge=2**62, none=0)
    np.testing.assert_array_equal(load(content)(X)[0], -X)


def test_padding_that_is_far_larger_than_the_input():
    """Stored with the input, it would take 16 TiB."""
    far = 2**31 - 1
    conv = node("Conv", ["x", "w"], ["y"], pads=[far, far], strides=[far])
    x = np.arange(2048, dtype=np.float32).reshape(1024, 1, 2)
    (y,) = load(model(graph([conv], [port("x", x.shape)], ["y"], w=np.float32([[[1, 2]]]))))(x)
    np.testing.assert_array_equal(y, (x @ np.float32([[0, 1, 0], [0, 2, 0]])))


def test_many_inputs_and_outputs():
    count = 3000
    nodes = [node("Neg", [f"x{i}"], [f"y{i}"]) for i in range(count)]
    inputs = [port(f"x{i}", [f"n{i % (count - 1)}"]) for i in range(count)]
    wide = load(model(graph(nodes, inputs, [f"y{i}" for i in range(count)])))
    np.testing.assert_array_equal(
        wide(*(X + i for i in range(count))), [-X - i for i in range(count)]
    )


ON_A_SMALL_STACK = """
import sys, threading, numpy as np, tombac
def work():
    model = tombac.compile(sys.argv[1], sys.argv[2])
    model.save(sys.argv[1] + ".tombac")
    model = tombac.compile(sys.argv[1] + ".tombac", sys.argv[2])
    model.describe("graph")
    print(model(*[np.float32([0.5, -2])] * len(model.inputs))[0].tolist())
threading.stack_size(128 << 10)
thread = threading.Thread(target=work)
thread.start()
thread.join()
"""


def deep_chain():
    nodes = [node("Neg" if i % 2 else "Relu", [f"v{i}"], [f"v{i + 1}"]) for i in range(19999)]
    nodes.append(node("Add", ["v19999", "v0"], ["y"]))
    return model(graph(nodes, [port("v0", [2])], ["y"])).SerializeToString()


def deep_functions():
    def level(i):
        body = [
            node(f"F{i + 1}", ["i"], ["o"], domain="local") if i < 46 else node("Neg", ["i"], ["o"])
        ]
        return function(f"F{i}", ["i"], ["o"], body)

    return hostile_models.main([node("F0", ["x"], ["y"], domain="local")], map(level, range(47)))


@pytest.mark.parametrize(
    ("make", "printed"),
    [
        (deep_chain, "[0.5, -2.0]"),
        (deep_functions, "[-0.5, 2.0]"),
        (lambda: hostile_models.nested_ifs(47), "True"),
    ],
    ids=["chain", "functions", "subgraphs"],
)
def test_a_thread_with_a_small_stack(tmp_path, monkeypatch, make, printed):
    (tmp_path / "m.onnx").write_bytes(make())
    monkeypatch.setenv("PYTHONPATH", str(Path(tombac.__file__).parents[1]))
    command = [sys.executable, "-c", ON_A_SMALL_STACK, tmp_path / "m.onnx", "cpu"]
    assert subprocess.check_output(command, text=True).strip() == printed
