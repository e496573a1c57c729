"""Writes a network as an ONNX file, layer by layer."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[np.float32]


def tensor(
    name: str, *shape: int | str, dtype: int = onnx.TensorProto.FLOAT
) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, shape)


class Network:
    """Each method adds nodes and returns the name of their result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def _operand(self, x: str | NDArray[Any]) -> str:
        if isinstance(x, str):
            return x
        self.weights.append(numpy_helper.from_array(x, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        name = f"{op.lower()}{len(self.nodes)}"
        operands = [self._operand(x) for x in inputs]
        self.nodes.append(helper.make_node(op, operands, [name], name, **attributes))
        return name

    def conv(
        self, x: str, weight: Array, norm: list[Array], stride: int = 1, groups: int = 1
    ) -> str:
        """A convolution and a batch norm, whose scale, bias, mean and variance are `norm`."""
        pads = [weight.shape[-1] // 2] * 4
        y = self.node("Conv", x, weight, strides=[stride] * 2, pads=pads, group=groups)
        return self.node("BatchNormalization", y, *norm)

    def name_result(self, name: str) -> None:
        """Renames the result of the latest node."""
        self.nodes[-1].output[0] = name

    def save(self, path: Path, x: str, weight: Array, bias: Array) -> None:
        """Ends a classifier of the input "image" with pooling and a linear layer."""
        features = self.node("Flatten", self.node("GlobalAveragePool", x))
        self.node("Gemm", features, weight, bias, transB=1)
        self.name_result("logits")
        self.write(
            path, [tensor("image", "batch", 3, 224, 224)], [tensor("logits", "batch", len(bias))]
        )

    def write(
        self, path: Path, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> None:
        graph = helper.make_graph(self.nodes, path.stem, inputs, outputs, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        # An interrupted run must not leave half a file under the real name.
        partial = path.with_suffix(f".{os.getpid()}.part")
        partial.write_bytes(model.SerializeToString())
        partial.rename(path)
