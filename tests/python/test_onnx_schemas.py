"""Audits each supported op against the schemas of onnx and ONNX Runtime: every attribute and input
is followed or refused, or is listed here as unable to change a result. All else is refused by name.

To tell whether the importer looks at an operand, a working node gets one that is of no use to any
op. If the model still gives the same, the operand was passed over."""

import collections
import copy
import functools
import re

import numpy as np
import onnx
import pytest
import test_onnx_microsoft
import test_onnx_nodes
import test_onnx_ops
from onnx_making import graph, model, node, port
from onnxruntime.capi import _pybind_state

import tombac
from tombac.onnx import backend

# Patterns of "op attribute", by reason.
NO_EFFECT = {
    "it serves training": r"MatMulBnb4 training_mode",
    "it serves newer GPUs alone": r"MatMulBlockQuantizedFp4Weight 4",
    "it repeats a shape": r"\w*Conv\w* kernel_shape|\w+ hidden_size|Split num_outputs",
    "it serves type inference": r"Optional type|SequenceEmpty dtype|Embed\w+ mask_index_type",
    "it allows a short cut": r"TopK sorted|LinearAttention chunk_size",
    "a constant has one value, and strings are refused": r"Constant value_strings?",
    "it is a hint on reusing memory": r"\w+ consumed_inputs",
    "its opsets have no training mode": r"Dropout ratio",
    "ONNX Runtime passes over it too, as a case shows": r"RotaryEmbedding scale",
    "what it goes with is refused": r"FusedGemm activation_gamma|Attention rotary_embedding_dim",
}


def refusals(nodes, opset):
    try:
        tombac.compile(model(graph(nodes, [port("x", ["n"])], ["x"]), opset).SerializeToString())
    except NotImplementedError as error:
        return str(error).partition("does not support ")[2].split(", ")
    return []


def is_supported(domain, op, opset):
    return not refusals([node(op, [], [], domain=domain)], opset)


@functools.cache
def schemas():
    """For each (domain, op), the versions that are in force at an opset where tombac takes it."""
    versions = collections.defaultdict(list)
    for s in [*onnx.defs.get_all_schemas_with_history(), *_pybind_state.get_all_operator_schema()]:
        versions[s.domain, s.name].append(s)
    found = {}
    for key, group in versions.items():
        if key[0] in ("", "com.microsoft") and is_supported(*key, 28):
            first = next(opset for opset in range(7, 29) if is_supported(*key, opset))
            oldest = max((s.since_version for s in group if s.since_version <= first), default=0)
            found[key] = [s for s in group if s.since_version >= oldest]
    assert len(found) > 220
    return found


def test_each_op_takes_its_schemas_operands_and_refuses_others_by_name():
    for (domain, op), versions in schemas().items():
        attributes = {name: 1 for s in versions for name in [*s.attributes, "novel"]}
        most = max(s.max_input for s in versions)
        is_variadic = most > 99
        crowded = node(
            op, ["x"] * (99 if is_variadic else most + 1), [], domain=domain, **attributes
        )
        name = f"{domain}.{op}".lstrip(".")
        extra_input = [] if is_variadic else [f"input {most} of {name}"]
        assert refusals([crowded], 28) == [f"attribute novel of {name}", *extra_input]


def rare_models():
    """What the other tests leave out. Each has an input x of shape [2, 7]."""
    branch = graph([node("Neg", ["x"], ["negated"])], [], ["negated"])
    reductions = "L1", "L2", "LogSum", "SumSquare"
    for nodes in [
        [node("Constant", [], ["y"], value_ints=[1])],
        [node("If", ["no"], ["y"], then_branch=branch, else_branch=branch)],
        [node("Optional", ["x"], ["o"]), node("OptionalGetElement", ["o"], ["y"])],
        [node("OptionalHasElement", [""], ["y"])],
        [node("SequenceConstruct", ["x"], ["s"]), node("SequenceAt", ["s", "zero"], ["y"])],
        [node("SplitToSequence", ["x"], ["s"]), node("SequenceAt", ["s", "zero"], ["y"])],
        *([node(op, [], ["y"], shape=[2])] for op in ("RandomNormal", "RandomUniform")),
        *(
            [node(op, ["x"], ["y"])]
            for op in ("RandomNormalLike", "RandomUniformLike", "Multinomial")
        ),
        [node("SwiGLU", ["x", "x"], ["y"])],
        [
            node("Cast", ["x"], ["e"], to=onnx.TensorProto.FLOAT8E8M0),
            node("CastLike", ["x", "e"], ["y"]),
        ],
        [
            node("QuantizeLinear", ["x", "scales"], ["q"], domain="com.microsoft", axis=0),
            node("DequantizeLinear", ["q", "scales"], ["y"], domain="com.microsoft", axis=0),
        ],
        *([node(f"Reduce{kind}", ["x"], ["y"])] for kind in reductions),
    ]:
        weights = {"no": False, "zero": 0, "scales": np.float32([1, 2])}
        yield model(graph(nodes, [port("x", [2, 7])], ["y"], **weights), 28)
    yield test_onnx_ops.sequences()


@functools.cache
def samples():
    """For each (domain, op): working models, with their inputs and the place of such a node."""
    runs = [(proto, [np.ones((2, 7), np.float32)]) for proto in rare_models()]
    runs += [
        (proto, feed) for _, proto, feed in (*test_onnx_microsoft.CASES, *test_onnx_ops.cases())
    ]
    for name, case in sorted(test_onnx_nodes.CASES.items()):
        if "expanded" not in name and test_onnx_nodes.passes(name, "cpu"):
            feed = [test_onnx_nodes.as_array(x) for x in test_onnx_nodes.data_sets(case)[0][0]]
            runs.append((test_onnx_nodes.model_of(case), feed))
    found = collections.defaultdict(list)
    for proto, feed in runs:
        for place, target in enumerate(proto.graph.node):
            found[target.domain, target.op_type].append((proto, feed, place))
    return found


def spoil(target, operand):
    """An attribute becomes a list of strings, and an input a sequence with nothing in it."""
    if isinstance(operand, int):
        target.input.extend([""] * (operand + 1 - len(target.input)))
        target.input[operand] = "useless"
    else:
        kept = [a for a in target.attribute if a.name != operand]
        del target.attribute[:]
        target.attribute.extend([*kept, onnx.helper.make_attribute(operand, ["useless"])])


def outcome(proto, feed):
    return [y.tobytes() for y in backend.prepare(proto, seed=0).run(feed)]


def is_noticed(key, operand):
    for sample, feed, place in samples()[key]:
        proto = copy.deepcopy(sample)
        spoil(proto.graph.node[place], operand)
        proto.graph.node.append(node("SequenceEmpty", [], ["useless"]))
        right = outcome(sample, feed)
        try:
            if outcome(proto, feed) != right:
                return True
        except tombac.Error:
            return True
    return False


def test_no_operand_is_passed_over():
    passed_over = set()
    for key, versions in schemas().items():
        operands = {x for s in versions for x in [*s.attributes, *range(len(s.inputs))]}
        passed_over |= {f"{key[1]} {x}" for x in operands if not is_noticed(key, x)}
    excused = re.compile("|".join(NO_EFFECT.values()))
    assert not ", ".join(sorted(x for x in passed_over if not excused.fullmatch(x)))


@pytest.mark.parametrize("name", ["__debug_info", "consumed_inputs"])
def test_notes_of_tools_are_no_attributes(name):
    (y,) = backend.run_node(node("Relu", ["x"], ["y"], **{name: [0]}), [np.float32([-1, 2])])
    assert y.tolist() == [0, 2]
