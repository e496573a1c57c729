"""Small files that ask for too much, each with the words of its refusal."""

import numpy as np
from onnx import TensorProto, helper
from onnx_making import field, function, graph, model, node, port

X = port("x", [2])
STEPS = "more than 524288 nodes"


def main(nodes, functions=(), opset=17, **weights):
    return model(graph(nodes, [X], ["y"], **weights), opset, functions).SerializeToString()


def nested_ifs(depth):
    """Written as bytes from the inside out, since protobuf's own parser stops at 100 levels."""
    body = graph([node("Identity", ["yes"], ["y"])], [], ["y"]).SerializeToString()
    for _ in range(depth):
        branch = field(5, field(1, b"then_branch") + field(6, body))
        outer = field(1, node("If", ["yes"], ["y"]).SerializeToString() + branch)
        body = outer + graph([], [], ["y"]).SerializeToString()
    return model(graph([], [], [], yes=True)).SerializeToString() + field(7, body)


def doubling(levels, last):
    """Each function calls the next twice."""

    def twice(level):
        pair = [node(f"F{level + 1}", [a], [b], domain="local") for a, b in ("im", "mo")]
        return function(f"F{level}", ["i"], ["o"], pair)

    functions = [*map(twice, range(levels)), function(f"F{levels}", ["i"], ["o"], [last])]
    return main([node("F0", ["x"], ["y"], domain="local")], functions)


def recursion():
    call = node("F", ["x"], ["y"], domain="local")
    return main([call], [function("F", ["x"], ["y"], [call])])


def loop(step, rounds="", source="x", result="y"):
    body = graph(step, ["i", "go", "v"], ["go", "w"])
    return node("Loop", [rounds, "", source], [result], body=body)


def unrolled(*step, **weights):
    """A loop with an axis that is computed from the number of the trip."""
    axis = [node("Sub", ["i", "i"], ["axis"]), node("CumSum", ["v", "axis"], ["unused"])]
    return main([loop([*axis, *step], "n" if "n" in weights else "")], **weights)


def counting():
    """An endless loop that tests a counter of its own in each round."""
    step = [node("Add", ["v", "one"], ["w"]), node("Greater", ["w", "one"], ["more"])]
    body = graph(step, ["i", "go", "v"], ["more", "w"])
    return main([node("Loop", ["", "yes", "one"], ["y"], body=body)], one=1, yes=True)


def sum_of(op, *inputs, result="y"):
    return [node(op, inputs, ["big"]), node("ReduceSum", ["big"], [result], keepdims=0)]


def shape_from_a_sum():
    nodes = [
        *sum_of("Expand", "one", "n", result="size"),
        node("Range", ["one", "size", "one"], ["y"]),
    ]
    return main(nodes, one=1, n=[2**38])


def ranges(count, length, step):
    """Outputs that are constants, each made by `step` of a range of its own."""
    nodes, weights = [], {"one": 1}
    for i in range(count):
        weights[f"n{i}"] = length + i
        nodes += [
            node("Range", ["one", f"n{i}", "one"], [f"r{i}"]),
            node(step, [f"r{i}"], [f"c{i}"]),
        ]
    outputs = [f"c{i}" for i in range(count)]
    return model(graph(nodes, [], outputs, **weights)).SerializeToString()


def more_of_the_graph(content):
    return main([node("Neg", ["x"], ["y"])]) + field(7, content)


def sparse(shape):
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("", TensorProto.INT64, [1], [0])
    value = helper.make_sparse_tensor(values, indices, shape)
    return main([node("Constant", [], ["y"], sparse_value=value)])


def tensor_of(shape):
    return main([], y=TensorProto(name="y", data_type=TensorProto.FLOAT, dims=shape))


NEG = node("Neg", ["v"], ["w"])
CASES = {
    "rank of an input": (
        lambda: model(graph([], [port("y", [1] * 9)], ["y"])).SerializeToString(),
        "9 axes, but tombac supports 8",
    ),
    "rank of a weight": (lambda: tensor_of([1] * 9), "rank 9 is not between 0 and 8"),
    "rank of a result": (
        lambda: main([node("Expand", ["x", "n"], ["y"])], n=[1] * 9),
        "more than 8 axes",
    ),
    "elements of a weight": (lambda: tensor_of([2**25, 2**24]), "more than 2^48 elements"),
    "elements of Expand": (
        lambda: main([node("Expand", ["x", "n"], ["y"])], n=[2**48, 2]),
        "more than 2^48 elements",
    ),
    "bytes of Range": (lambda: ranges(1, 2**39, "Abs"), "the constants take"),
    "bytes of many constants": (lambda: ranges(4096, 2**27, "Abs"), "the constants take"),
    "bytes of a sparse tensor": (lambda: sparse([2**20, 2**20]), "the constants take"),
    "sum of ConstantOfShape": (
        lambda: main(sum_of("ConstantOfShape", "n"), n=[2**21, 2**21]),
        "the limit is 2^40",
    ),
    "sums of many ranges": (lambda: ranges(256, 2**37, "ReduceSum"), "the limit is 2^44"),
    "shape from a sum": (shape_from_a_sum, "the limit is 2^30"),
    "shape from Range": (
        lambda: main(
            [node("Range", ["one", "n", "one"], ["r"]), node("Reshape", ["x", "r"], ["y"])],
            one=1,
            n=2**26,
        ),
        "a list of 67108863 sizes or axes",
    ),
    "a long window": (
        lambda: main([node("HannWindow", ["n"], ["y"])], n=2**27),
        "a table of 134217728 entries",
    ),
    "nodes in the file": (lambda: more_of_the_graph(field(1, b"") * 2**23), STEPS),
    "weights in the file": (lambda: more_of_the_graph(field(5, b"") * 2**23), "1 GiB to read"),
    "unknown fields": (lambda: more_of_the_graph(b"\x18\x00" * 2**25), "1 GiB to read"),
    "a graph in parts": (
        lambda: more_of_the_graph(b"") + field(7, field(1, b"")) * 500000,
        "over 64 parts",
    ),
    "nested subgraphs": (lambda: nested_ifs(2000), "nest more than 48 deep"),
    "recursion": (recursion, "nest more than 48 deep"),
    "doubling functions": (lambda: doubling(40, node("Identity", ["i"], ["o"])), STEPS),
    "doubling a wide node": (
        lambda: doubling(16, node("Sum", ["i"] * 50, ["o"])),
        "more than 524288 primitive ops",
    ),
    "endless unrolled loop": (lambda: unrolled(NEG), STEPS),
    "loop of a wide node": (
        lambda: unrolled(
            node("Concat", ["none"] * 50000 + ["v"], ["w"], axis=0),
            n=9999,
            none=np.zeros(0, np.float32),
        ),
        "more than 8388608 operands",
    ),
    "loop of a large op": (
        lambda: unrolled(node("Sum", ["v"] * 20, ["w"]), n=100000),
        "more than 524288 primitive ops",
    ),
}


def each_round(*step, **weights):
    """A loop whose nodes take `n`, which is `size` plus the number of the round."""
    body = [node("Add", ["size", "i"], ["n"]), *step, NEG]
    return main([loop(body, "rounds")], rounds=10000, **weights)


def shapes_from_sums():
    return each_round(
        node("Range", ["one", "n", "one"], ["r"]),
        node("ReduceMin", ["r"], ["least"]),
        node("Reshape", ["one", "least"], ["unused"]),
        size=2**20,
        one=1,
    )


def waiting_for_the_input(*step, **weights):
    """It goes on while the input is below 1."""
    test = [node("ReduceMax", ["w"], ["most"], keepdims=0), node("Less", ["most", "one"], ["more"])]
    body = graph([*step, *test], ["i", "go", "v"], ["more", "w"])
    nodes = [node("Loop", ["", "yes", "x"], ["y"], body=body)]
    return main(nodes, one=np.float32(1), yes=True, **weights)


def of_a_large_square(op, side, **attributes):
    operands = ["square"] * (2 if op == "MatMul" else 1)
    nodes = [
        node("ReduceSum", ["x"], ["one"]),
        node("Expand", ["one", "n"], ["square"]),
        node(op, operands, ["large"], **attributes),
        node("ReduceMax", ["large"], ["y"]),
    ]
    return main(nodes, n=[1, 1, side, side])


def resizing(mode):
    step = [node("Unsqueeze", ["n", "zero"], ["sizes"])]
    step += [node("Resize", ["v", "", "", "sizes"], ["unused"], mode=mode)]
    return each_round(*step, size=2**23, zero=[0])


# These take seconds to hours to come to a limit or to their end, so only a timeout refuses them
# soon. They are run on zeros.
SLOW = {
    "loop of shapes from sums": shapes_from_sums,
    "one shape from a long sum": lambda: main(
        [
            *sum_of("Expand", "one", "n", result="size"),
            node("Range", ["one", "size", "one"], ["y"]),
        ],
        one=1,
        n=[2**29],
    ),
    "loop of windows": lambda: each_round(node("HannWindow", ["n"], ["unused"]), size=2**23),
    "loop of nearest resizes": lambda: resizing("nearest"),
    "loop of cubic resizes": lambda: resizing("cubic"),
    "endless loop": lambda: main([loop([NEG])]),
    "endless loop on a counter": counting,
    "endless loop on the input": lambda: waiting_for_the_input(NEG),
    "endless loop of a large op": lambda: waiting_for_the_input(node("Sum", ["v"] * 200, ["w"])),
    "a long sum of constants": lambda: main(sum_of("Range", "one", "n", "one"), one=1, n=2**37),
    "a long sum of the input": lambda: of_a_large_square("Sin", 2**20),
    "a large product": lambda: of_a_large_square("MatMul", 12000),
    "a large window": lambda: of_a_large_square("MaxPool", 4000, kernel_shape=[1000, 1000]),
}
