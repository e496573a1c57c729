"""Writes QuantizeLinear and DequantizeLinear nodes into a float ONNX model, for timing it.

They stand where ONNX Runtime's static quantizer puts them, with a scale for each filter. The
activations' scales are made up, since the benchmarks' networks have random weights anyway.
"""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

# What the default settings quantize in a convolutional network, with inputs and results.
LAYERS = {"Conv", "Gemm", "Add", "MaxPool", "GlobalAveragePool", "Flatten"}
# Activations are taken to lie within this of zero.
REACH = 6.0


class Quantizer:
    """Collects the nodes of the new graph. `fp8` replaces int8 by E4M3."""

    def __init__(self, model: onnx.ModelProto, fp8: bool) -> None:
        self.graph = model.graph
        self.fp8 = fp8
        self.nodes: list[onnx.NodeProto] = []
        self.constants = {t.name: numpy_helper.to_array(t) for t in self.graph.initializer}
        for node in self.graph.node:  # the exporter shares equal weights so
            if node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]
        self.ranges: dict[str, tuple[Any, Any]] = {}

    def add(self, op: str, inputs: list[Any], **attributes: Any) -> str:
        """Inputs that are not names become constants."""
        name = f"{op}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else f"{name}_{i}" for i, x in enumerate(inputs)]
        self.constants |= {n: x for n, x in zip(names, inputs, strict=True) if n is not x}
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        return name

    def range_of(self, rectified: bool) -> tuple[Any, Any]:
        """A scale and a zero point. The quantizer's activations are int8, and not symmetric."""
        if self.fp8:
            return np.float32(REACH / 448), np.zeros((), ml_dtypes.float8_e4m3fn)
        if rectified:
            return np.float32(REACH / 255), np.int8(-128)
        return np.float32(2 * REACH / 255), np.int8(-3)

    def rounded(self, name: str, scale: Any, zero: Any) -> str:
        codes = self.add("QuantizeLinear", [name, scale, zero])
        name = self.add("DequantizeLinear", [codes, scale, zero])
        self.ranges[name] = scale, zero
        return name

    def quantize_weights(self, node: onnx.NodeProto, axis: int) -> Any:
        """Returns the scales."""
        weights = self.constants[node.input[1]]
        others = tuple(i for i in range(weights.ndim) if i != axis)
        scales = np.abs(weights).max(others, keepdims=True) / np.float32(448 if self.fp8 else 127)
        steps = weights / scales
        codes = steps.astype(ml_dtypes.float8_e4m3fn) if self.fp8 else steps.round().astype("i1")
        zeros = np.zeros(scales.size, codes.dtype)
        node.input[1] = self.add("DequantizeLinear", [codes, scales.ravel(), zeros], axis=axis)
        return scales.ravel()

    def finish(self) -> None:
        read = {name for node in self.nodes for name in node.input}
        kept = [node for node in self.nodes if node.output[0] not in self.constants]
        del self.graph.node[:], self.graph.initializer[:]
        self.graph.node.extend(kept)
        self.graph.initializer.extend(
            numpy_helper.from_array(np.asarray(value), name)
            for name, value in self.constants.items()
            if name in read
        )


def quantize_layers(model: onnx.ModelProto) -> None:
    """As the default settings do: every layer's inputs and result. A ReLU becomes a range."""
    q = Quantizer(model, fp8=False)
    rectifiers = {n.input[0]: n for n in q.graph.node if n.op_type in ("Relu", "Clip")}
    picture = q.graph.input[0].name
    names = {picture: q.rounded(picture, *q.range_of(rectified=False))}
    for node in q.graph.node:
        if node.op_type not in LAYERS:
            continue
        node.input[:] = [names.get(name, name) for name in node.input]
        scale, zero = q.ranges[node.input[0]]
        if node.op_type in ("Conv", "Gemm"):
            scales = scale * q.quantize_weights(node, axis=0)
            bias = (q.constants[node.input[2]] / scales).round().astype(np.int32)
            node.input[2] = q.add("DequantizeLinear", [bias, scales], axis=0)
        q.nodes.append(node)
        result = node.output[0]
        if node.op_type in ("Conv", "Gemm", "Add"):
            scale, zero = q.range_of(result in rectifiers)
        names[rectifiers.get(result, node).output[0]] = q.rounded(result, scale, zero)
    q.graph.output[0].name = names[q.graph.output[0].name]
    q.finish()


def quantize_linear_layers(model: onnx.ModelProto, fp8: bool) -> None:
    """As its settings for transformers on GPUs do, MatMulConstBOnly and
    OpTypesToExcludeOutputQuantization: only the operands of products with weights."""
    q = Quantizer(model, fp8)
    names: dict[str, str] = {}
    for node in q.graph.node:
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in q.constants:
            if node.input[0] not in names:
                names[node.input[0]] = q.rounded(node.input[0], *q.range_of(rectified=False))
            node.input[0] = names[node.input[0]]
            transposed = any(a.name == "transB" and a.i for a in node.attribute)
            q.quantize_weights(node, axis=0 if transposed else 1)
        q.nodes.append(node)
    q.finish()
    # fp8 came with opset 19, and these networks have no op that changed on the way there.
    model.opset_import[0].version, model.ir_version = 19, 9
