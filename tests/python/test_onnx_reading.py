"""The forms that ONNX's specification gives to models, tensors and attributes."""

import copy

import numpy as np
import onnx
import pytest
import test_onnx_nodes
from onnx import TensorProto, helper, numpy_helper
from onnx_making import field, graph, model, node, port

import tombac

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
SPARSE_INDICES = {"flat": [1, 3, 5], "coordinates": [[0, 1], [1, 0], [1, 2]]}


def load(proto):
    return tombac.compile(memoryview(proto.SerializeToString()))


def run(*nodes, opset=17, **weights):
    return load(model(graph(nodes, [port("x", [2, 3])], ["y"], **weights), opset))(X)[0]


def sparse(values, indices):
    values = numpy_helper.from_array(np.asarray(values), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


def sparse_model(form, dtype=np.float32):
    tensor = sparse(np.array([7, 8, 9], dtype), SPARSE_INDICES[form])
    body = graph([node("Constant", [], ["c"], sparse_value=tensor)], [], ["w", "c"])
    body.sparse_initializer.append(tensor)
    return model(body)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "bool"])
@pytest.mark.parametrize("form", SPARSE_INDICES)
def test_sparse_weights_and_constants(form, dtype):
    expected = np.array([[0, 7, 0], [8, 0, 9]], dtype)
    weight, constant = load(sparse_model(form, dtype))()
    np.testing.assert_array_equal(weight, expected, strict=True)
    np.testing.assert_array_equal(constant, expected, strict=True)


def test_a_sparse_tensor_of_zeros():
    zeros = node("Constant", [], ["w"], sparse_value=sparse(np.float32([]), []))
    np.testing.assert_array_equal(run(zeros, node("Add", ["x", "w"], ["y"])), X)


@pytest.mark.parametrize(
    ("indices", "words"),
    [
        ([1, 6], "index 1 is out of range"),
        ([-1, 2], "index 0 is out of range"),
        ([[0, 0], [0, 3]], "index 1 is out of range"),
        ([2, 2], "index 1 is out of order"),
        ([1], r"indices of i64 \[1\] do not fit 2 values"),
        ([[0], [1]], "do not fit"),
    ],
)
def test_bad_sparse_indices(indices, words):
    with pytest.raises(tombac.Error, match=f'sparse tensor "w": .*{words}'):
        run(node("Constant", [], ["y"], sparse_value=sparse(np.float32([1, 2]), indices)))


@pytest.mark.parametrize("cut", [0, 1, 5000, 9999])
def test_a_large_list_of_floats_may_come_in_pieces(cut):
    values = np.arange(10000, dtype=np.float32)
    tensor = TensorProto(name="y", data_type=TensorProto.FLOAT, dims=[10000]).SerializeToString()
    tensor += field(4, values[:cut].tobytes()) + field(4, values[cut:].tobytes())
    content = model(graph([], [], ["y"])).SerializeToString() + field(7, field(5, tensor))
    np.testing.assert_array_equal(tombac.compile(memoryview(content))()[0], values)


def test_a_tensor_in_segments_is_refused():
    half = TensorProto(name="y", data_type=TensorProto.FLOAT, dims=[4], float_data=[1, 2])
    half.segment.end = 2
    with pytest.raises(NotImplementedError, match=r'tensor "y": .* in segments'):
        run(y=half)


def test_an_opaque_port_is_refused():
    """As bytes, since only some builds of the onnx package know the type."""
    opaque = field(11, field(1, b"y") + field(2, field(7, b"")))
    content = model(graph([], [], ["y"])).SerializeToString() + field(7, opaque)
    with pytest.raises(NotImplementedError, match="opaque inputs and outputs"):
        tombac.compile(memoryview(content))


def test_whole_numbers_serve_as_floats_and_the_reverse():
    np.testing.assert_array_equal(
        run(node("Gemm", ["x", "x"], ["y"], alpha=2, transB=1.0)), 2 * X @ X.T
    )
    assert run(node("Constant", [], ["y"], value_float=3)) == 3


@pytest.mark.parametrize(
    ("op", "attributes", "words"),
    [
        ("Softmax", {"axis": 0.5}, "axis must be an integer"),
        ("Softmax", {"axis": [1]}, "axis must be an integer"),
        ("Softmax", {"axis": [numpy_helper.from_array(np.int64([1]))]}, "axis must be an integer"),
        ("Softmax", {"axis": helper.make_tensor_type_proto(1, [])}, "axis must be an integer"),
        ("LeakyRelu", {"alpha": "0.1"}, "alpha must be a float"),
        ("ReduceMax", {"axes": 1}, "axes must be a list of integers"),
        ("Transpose", {"perm": [0.0, 1.0]}, "perm must be a list of integers"),
        ("ConstantOfShape", {"value": 1.0}, "value must be a tensor"),
        ("Constant", {"value_floats": [1, 2]}, "value_floats must be a list of floats"),
        ("Pad", {"mode": 1}, "mode must be a string"),
    ],
)
def test_an_attribute_of_another_form_is_refused(op, attributes, words):
    inputs = {"ConstantOfShape": ["n"], "Constant": [], "Pad": ["x", "n"]}.get(op, ["x"])
    with pytest.raises(tombac.Error, match=f"{op}: the attribute {words}"):
        run(node(op, inputs, ["y"], **attributes), n=[1, 1, 1, 1])


def test_a_zero_that_the_writer_left_out():
    softmax = node("Softmax", ["x"], ["y"])
    softmax.attribute.add(name="axis", type=onnx.AttributeProto.INT)
    np.testing.assert_allclose(run(softmax), np.exp(X) / np.exp(X).sum(0), 1e-6)


@pytest.mark.parametrize("opset", [11, 18])
def test_axes_count_as_an_attribute_or_an_input_at_any_opset(opset):
    for reduce in node("ReduceSum", ["x"], ["y"], axes=[1]), node("ReduceSum", ["x", "one"], ["y"]):
        np.testing.assert_array_equal(
            run(reduce, opset=opset, one=[1]), X.sum(1, keepdims=True), strict=True
        )


def test_the_defaults_are_those_of_the_schemas():
    """Each node test gives the same with its op's defaults written out, and with them left out."""
    checked = 0
    for name, case in sorted(test_onnx_nodes.CASES.items()):
        if "expanded" in name:
            continue
        given = test_onnx_nodes.model_of(case)
        op = given.graph.node[0]
        opset = max(o.version for o in given.opset_import if o.domain == op.domain)
        schema = onnx.defs.get_schema(op.op_type, opset, op.domain)
        defaults = {
            n: a.default_value for n, a in schema.attributes.items() if a.default_value.name
        }
        kept = [a for a in op.attribute if a != defaults.get(a.name)]
        added = [a for n, a in defaults.items() if all(n != own.name for own in kept)]
        if not added or not test_onnx_nodes.passes(name, "cpu"):
            continue
        inputs = [test_onnx_nodes.as_array(x) for x in test_onnx_nodes.data_sets(case)[0][0]]
        results = []
        for attributes in kept, kept + added:
            changed = copy.deepcopy(given)
            del changed.graph.node[0].attribute[:]
            changed.graph.node[0].attribute.extend(attributes)
            results.append(test_onnx_nodes.backend.run_model(changed, inputs))
        for without, written in zip(*results, strict=True):
            assert without.tobytes() == written.tobytes(), name
        checked += 1
    assert checked > 500


def test_before_ir_version_3_the_opset_is_1():
    proto = model(graph([node("Transpose", ["x"], ["y"])], [port("x", [2, 3])], ["y"]))
    proto.ir_version = 2
    del proto.opset_import[:]
    np.testing.assert_array_equal(load(proto)(X)[0], X.T)
    proto.graph.node[0].op_type = "Add"
    with pytest.raises(NotImplementedError, match="op Add at opset 1"):
        load(proto)


def test_before_ir_version_4_a_subgraph_lists_its_weights_as_inputs():
    branch = graph([node("Add", ["x", "w"], ["sum"])], [port("w", [2, 3])], ["sum"], w=X)
    choice = node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch)
    ports = [port("x", [2, 3]), port("yes", [], TensorProto.BOOL)]
    proto = model(graph([choice], ports, ["y"], yes=True), 8)
    proto.ir_version = 3
    np.testing.assert_array_equal(load(proto)(X)[0], 2 * X)


def test_the_highest_import_of_the_standard_domain_counts():
    proto = model(graph([node("Softmax", ["x"], ["y"])], [port("x", [1, 2, 3])], ["y"]), 11)
    np.testing.assert_allclose(load(proto)(X[None])[0].sum(), 1, 1e-6)
    proto.opset_import.add(domain="ai.onnx", version=13)
    np.testing.assert_allclose(load(proto)(X[None])[0].sum(), 2, 1e-6)


def test_an_output_may_be_listed_twice():
    proto = model(graph([node("Neg", ["x"], ["y"])], [port("x", [2, 3])], ["y", "x", "y"]))
    np.testing.assert_array_equal(load(proto)(X), [-X, X, -X])
