"""Loops, branches, and sizes that depend on the data."""

import resource
import subprocess

import numpy as np
import pytest
from onnx import TensorProto, parser
from onnx_making import graph, model, node, port
from test_onnx_ops import assert_agrees, floats

import tombac

BOOL, INT64 = TensorProto.BOOL, TensorProto.INT64
NUMBERS = {"yes": True, "zero": np.float32(0), "one": np.float32(1), "two": np.float32(2)}


def countdown(step, count, first, last, tag=""):
    """Makes w of v, until a count that starts at `count` is down to zero. The condition reads w."""
    v, w, left, fewer, top, blank, level, more = (
        name + tag for name in ("v", "w", "left", "fewer", "top", "blank", "level", "more")
    )
    test = [
        node("Sub", [left, "one"], [fewer]),
        node("ReduceMax", [w], [top], keepdims=0),
        node("Mul", [top, "zero"], [blank]),
        node("Greater", [fewer, blank], [more]),
    ]
    inputs = [port("i" + tag, [], INT64), port("go" + tag, [], BOOL), port(left, []), port(v)]
    body = graph(step + test, inputs, [more, fewer, w])
    return node("Loop", ["", "yes", count, first], [level, last], body=body)


def looping(step, before=(), first="x", **weights):
    nodes = [*before, countdown(step, "n", first, "y")]
    return model(graph(nodes, [port("x", ["a", "b"]), port("n", [])], ["y"], **NUMBERS, **weights))


def views():
    """It carries a view, and reads a value from before the loop and a weight to be folded."""
    step = [
        node("Neg", ["m"], ["folded"]),
        node("MatMul", ["v", "folded"], ["product"]),
        node("Add", ["product", "outer"], ["sum"]),
        node("Transpose", ["sum"], ["w"]),
    ]
    return looping(step, [node("Sin", ["x"], ["outer"])], m=floats(3, 3) / 4)


def branches():
    sides = {
        f"{side}_branch": graph([node(op, ["v", "one"], [side])], [], [port(side)])
        for side, op in (("then", "Sub"), ("else", "Add"))
    }
    step = [
        node("ReduceMin", ["v"], ["least"], keepdims=0),
        node("Greater", ["least", "two"], ["high"]),
        node("If", ["high"], ["w"], **sides),
    ]
    return looping(step)


def nested():
    return looping([countdown([node("Add", ["v2", "x"], ["w2"])], "left", "v", "w", "2")])


def growing():
    """It starts with no elements."""
    before = [node("Slice", ["x", "start", "start"], ["none"])]
    step = [node("Concat", ["v", "x"], ["long"], axis=0), node("Neg", ["long"], ["w"])]
    return looping(step, before, "none", start=[0])


def constants():
    """What it carries depends on no input."""
    return looping([node("Cos", ["v"], ["w"])], first="m", m=floats(3, 3))


MODELS = [views, branches, nested, growing, constants]


def feeds(x, *rounds):
    return ({"x": x, "n": np.array(n, np.float32)} for n in rounds)


@pytest.mark.many_kernels
@pytest.mark.parametrize("make", MODELS)
def test_rounds_that_are_new_or_known(device, make):
    compiled = assert_agrees(make(), device, *feeds(floats(3, 3), 12, 12, 15, 10, 1, 15))
    assert (compiled.stats()["plans"] == 1) == (make is not growing)


def test_what_was_dropped_for_its_memory_is_computed_again():
    """Both loops are unrolled, since what they carry shrinks. The inner one keeps over 32 MB, and
    only the outer one reads `outer`."""
    shrink = [node("Add", ["v2", "one"], ["a2"]), node("Slice", ["a2", "second", "end"], ["w2"])]
    step = [countdown(shrink, "n", "v", "u", "2"), node("Sub", ["u", "outer"], ["w"])]
    before = [node("ReduceMax", ["x"], ["outer"], axes=[0])]
    proto = looping(step, before, second=[1], end=[2**20])
    assert_agrees(proto, "cpu", *feeds(np.round(floats(1024, 2048)), 6, 6))


def parsed(text):
    """In ONNX's own syntax, with some constants."""
    proto = parser.parse_model('<ir_version: 9, opset_import: ["": 17]> m ' + text)
    weights = {"first": [0], "second": [1], "uno": 1, "none": 0, "w": floats(4, 4) / 2, **NUMBERS}
    proto.graph.initializer.extend(graph([], [], [], **weights).initializer)
    return proto


ROWS = "(float[T, 4] x) => (float[] y) { shape = Shape(x)  n = Gather(shape, none)  "
IN_THE_PLAN = {
    "a slice by the trip, into a sequence": ROWS
    + """h0 = Gather(x, none)  empty = SequenceEmpty()
    last, all = Loop(n, yes, h0, empty) <body = step (int64 i, bool go, float[4] h, seq(float[4]) s)
        => (bool on, float[4] next, seq(float[4]) more) {
        from = Unsqueeze(i, first)  to = Add(from, uno)  rows = Slice(x, from, to, first)
        row = Squeeze(rows, first)  p = MatMul(h, w)  next = Add(p, row)
        more = SequenceInsert(s, next)  on = Identity(go) }>
    y = ConcatFromSequence<axis = 1, new_axis = 1>(all) }""",
    "a counter that is carried": ROWS
    + """h0 = Gather(x, none)
    k, last, y = Loop("", yes, none, h0) <body = step (int64 i, bool go, int64 j, float[4] h)
        => (bool on, int64 after, float[4] next, float[4] kept) {
        row = Gather(x, j)  next = Add(h, row)  kept = Neg(next)
        after = Add(j, uno)  on = Less(after, n) }> }""",
    "a shape that is passed on": ROWS
    + """h0 = Gather(x, none)  four = Shape(h0)
    same, y = Loop(n, "", four, h0) <body = step (int64 i, bool go, int64[1] s, float[4] h)
        => (bool on, int64[1] t, float[4] next) {
        t = Identity(s)  ones = Expand(one, s)  next = Add(h, ones)  on = Identity(go) }> }""",
    "a start that has yet to be broadcast": ROWS
    + """last, y = Loop(n, "", zero) <body = step (int64 i, bool go, float[] h)
        => (bool on, float[] next, float[] kept) {
        row = Gather(x, i)  next = Add(h, row)  kept = Sin(next)  on = Identity(go) }> }""",
    "scans within each other": """(float[T, 4] x) => (float[] y) {
    last, y = Scan(zero, x) <num_scan_inputs = 1, scan_input_directions = [1],
        body = outer (float a, float[4] row) => (float b, float[4] sums) {
        b, sums = Scan(a, row) <num_scan_inputs = 1, body = inner (float c, float e)
            => (float d, float kept) { d = Add(c, e)  kept = Sin(d) }> }> }""",
}


@pytest.mark.many_kernels
@pytest.mark.parametrize("name", IN_THE_PLAN)
def test_a_plan_does_not_grow_with_the_trips(device, name):
    proto, sizes = parsed(IN_THE_PLAN[name]), []
    for trips in 3, 300:
        compiled = assert_agrees(proto, device, {"x": np.round(4 * floats(trips, 4)) / 4})
        sizes.append((compiled.stats()["plans"], compiled.stats()["kernels"]))
        assert "trips" in compiled.describe("plan")
        assert "while" not in compiled.describe("plan")
    assert sizes[0] == sizes[1] and sizes[0][0] == 1


STACKS_UNTIL = """(float[N] x, float bound, int64 most) => (float[N] last, float[T, N] y) {
    start = Less(zero, bound)
    last, y = Loop(most, start, x) <body = step (int64 i, bool go, float[N] h)
        => (bool on, float[N] next, float[N] kept) {
        next = Add(h, one)  trip = Cast<to = 1>(i)  kept = Mul(next, trip)
        top = ReduceMax<keepdims = 0>(next)  on = Less(top, bound) }> }"""


def test_rows_that_only_the_data_counts(device):
    """With rows of 64 KB, the first loop has room for 16 and the second for 64."""
    x, ways = np.zeros(2**14, np.float32), [(5, 2**62), (16, 2**62), (17, 2**62), (90, 2**62)]
    runs = [
        {"x": x, "bound": np.array(bound, np.float32), "most": np.array(most)}
        for bound, most in [*ways, (90, 16), (90, 20)]
    ]
    compiled = assert_agrees(parsed(STACKS_UNTIL), device, *runs)
    assert "= loop" not in compiled.describe("graph"), "the last plan runs a loop again"
    plans = compiled.stats()["plans"]
    assert compiled(x, np.float32(7), np.int64(2**62))[1].shape == (7, 2**14)
    assert compiled.stats()["plans"] == plans
    assert compiled(x, np.float32(0), np.int64(9))[1].shape == (0, 2**14)


def either(then, otherwise):
    return parsed(f"""(float[T, 4] x, int64 at) => (float[] y) {{ fits = Less(at, uno)
        y = If(fits) <then_branch = a () => (float[] t) {{ {then} }},
                      else_branch = b () => (float[] e) {{ {otherwise} }}> }}""")


@pytest.mark.parametrize(
    ("then", "otherwise", "is_in_plan"),
    [
        ("t = Gather(x, at)", "e = Gather(w, none)", True),
        ("t = Gather(x, at)", "e = MatMul(x, w)", False),
        ("p = NonZero(x)  t = Cast<to = 1>(p)", "p = NonZero(w)  e = Cast<to = 1>(p)", True),
    ],
    ids=["alike", "of different shapes", "sized by data"],
)
def test_branches(device, then, otherwise, is_in_plan):
    """The first side would fault if it ran with the second index."""
    runs = ({"x": floats(4, 4), "at": np.array(at)} for at in (0, 9, -1))
    compiled = assert_agrees(either(then, otherwise), device, *runs)
    assert ("branch" in compiled.describe("plan")) == is_in_plan


@pytest.mark.parametrize(
    "bad", ["e = Reshape(x, second)", "nine = Constant<value_ints = [9]>()  e = Gather(w, nine)"]
)
def test_a_side_that_cannot_be_built_fails_only_if_it_is_taken(bad):
    compiled = tombac.compile(either("t = Neg(x)", bad).SerializeToString(), "cpu")
    x = floats(1, 4)
    np.testing.assert_array_equal(compiled(x, np.int64(0))[0], -x)
    with pytest.raises(tombac.Error, match="out of range|reshape"):
        compiled(x, np.int64(1))


@pytest.mark.parametrize("nodes", [3, 1001])
def test_a_flag_that_picks_a_whole_network_gets_a_plan_for_each(nodes):
    chain = [node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in range(nodes)]
    sides = {"then_branch": graph(chain, [], [f"v{nodes}"]), "else_branch": graph([], [], ["v0"])}
    ports = [port("flag", [], BOOL), port("v0", [])]
    content = model(graph([node("If", ["flag"], ["y"], **sides)], ports, ["y"]))
    compiled = tombac.compile(content.SerializeToString(), "cpu")
    assert [compiled(flag, np.float32(2))[0] for flag in (np.True_, np.False_)] == [-2, 2]
    assert compiled.stats()["plans"] == (1 if nodes == 3 else 2)


def test_a_loop_over_constants_can_give_a_size():
    text = """(float[1] x) => (float[] y) {
    size = Loop("", yes, second) <body = step (int64 i, bool go, int64[1] a)
        => (bool on, int64[1] b) {
        b = Add(a, a)  nine = Constant<value_int = 9>()  on = Less(b, nine) }>
    y = Expand(x, size) }"""
    compiled = tombac.compile(parsed(text).SerializeToString(), "cpu")
    assert "[16]" in compiled.describe("graph")


def test_a_sequence_that_a_loop_reads_is_unrolled(device):
    text = (
        ROWS
        + """h0 = Gather(x, none)  s0 = SequenceConstruct(h0)
    all = Loop(n, yes, s0) <body = step (int64 i, bool go, seq(float[4]) s)
        => (bool on, seq(float[4]) t) {
        h = SequenceAt(s, i)  next = MatMul(h, w)  t = SequenceInsert(s, next)  on = Identity(go) }>
    y = ConcatFromSequence<axis = 0>(all) }"""
    )
    assert_agrees(parsed(text), device, {"x": floats(3, 4)})


@pytest.mark.parametrize(("rounds", "size"), [(1000000, 3), (300, 2**20)], ids=["long", "large"])
def test_memory_for_many_rounds(cli, rounds, size):
    """The cap leaves no room to plan each round, or to keep all results."""
    with open("m.onnx", "wb") as file:
        file.write(looping([node("Add", ["v", "one"], ["w"])]).SerializeToString())
    np.save("x.npy", np.zeros((1, size), np.float32))
    np.save("n.npy", np.float32(rounds))
    subprocess.run(
        [cli.program, "run", "m.onnx", "-d", "cpu", "-i", "x=x.npy", "-i", "n=n.npy", "-o", "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9)),
        check=True,
    )
    np.testing.assert_array_equal(np.load("out/y.npy"), np.full((1, size), rounds))


def test_what_a_size_was_computed_from_is_not_computed_again(device):
    """A fetch depends on a product. The outputs read that too, one only from inside a branch."""
    branch = graph([node("Neg", ["h"], ["minus"])], [], ["minus"])
    nodes = [
        node("MatMul", ["x", "w"], ["h"]),
        node("ReduceMax", ["h"], ["tops"], axes=[1], keepdims=0),
        node("Greater", ["tops", "two"], ["high"]),
        node("Compress", ["h", "high"], ["rows"], axis=0),
        node("Pad", ["rows", "amounts"], ["longer"]),  # which needs the true number of rows
        node("Greater", ["longer", "one"], ["large"]),
        node("NonZero", ["large"], ["places"]),
        node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch),
    ]
    w = np.random.default_rng(0).integers(-1, 2, (256, 64)).astype(np.float32)
    outputs = [port("places", None, INT64), "rows", "y"]
    content = model(
        graph(nodes, [port("x", ["n", 256])], outputs, w=w, amounts=[0, 0, 1, 0], **NUMBERS)
    )
    compiled = tombac.compile(content.SerializeToString(), device)
    for n, seed in (40, 1), (40, 1), (40, 2), (33, 3), (40, 1):
        x = np.float32(np.random.default_rng(seed).random((n, 256)) < 0.01)
        h = x @ w
        rows = h[h.max(1) > 2]
        for result, expected in zip(compiled(x), (np.nonzero(rows > 1), rows, -h), strict=True):
            np.testing.assert_array_equal(result, expected)
    assert "matmul" not in compiled.describe("graph")
    assert not any(kernel.flops for kernel in compiled.profile([x], repeats=1))
