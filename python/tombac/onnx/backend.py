"""ONNX's standard backend interface: `prepare`, `run_model`, `run_node` and `supports_device`."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import tombac

__all__ = ["Backend", "PreparedModel", "prepare", "run_model", "run_node", "supports_device"]

_NEWEST_OPSET = 28


def _declared_types(ports: Sequence[onnx.ValueInfoProto]) -> dict[str, np.dtype[Any]]:
    elements = {port.name: port.type.tensor_type.elem_type for port in ports}
    return {name: helper.tensor_dtype_to_np_dtype(x) for name, x in elements.items() if x}


class PreparedModel(base.BackendRep):
    """A compiled model. `model` is the tombac.Model behind it.

    That holds types such as int4 in wider ones, and this takes and gives them as they are declared.
    """

    def __init__(self, model: tombac.Model, declared: Mapping[str, np.dtype[Any]]) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [port.name for port in model.outputs])
        self._held = {
            port.name: (declared[port.name], port.dtype)
            for port in (*model.inputs, *model.outputs)
            if declared.get(port.name, port.dtype) != port.dtype
        }

    def _converted(self, name: str, x: Any, side: int) -> Any:
        if name not in self._held:
            return x
        return np.asarray(x).astype(np.float32).astype(self._held[name][side])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a sequence or a mapping. The result is indexed by place or by name."""
        if isinstance(inputs, np.ndarray | np.generic):
            inputs = [inputs]
        if self._held:
            if not isinstance(inputs, Mapping):
                inputs = {port.name: x for port, x in zip(self.model.inputs, inputs, strict=False)}
            inputs = {name: self._converted(name, x, 1) for name, x in inputs.items()}
        results = zip(self.model.outputs, self.model.run(inputs, **kwargs), strict=True)
        return self._outputs(*(self._converted(port.name, y, 0) for port, y in results))


class Backend(base.Backend):
    """A device is ONNX's "CPU" or "CUDA[:N]", or any other that tombac has."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Passes `precision`, `threads`, `tune`, `seed` and `trust_saved_code` on to `compile`."""
        # ONNX's test runner hands its own settings, such as tolerances, to every backend.
        known = "precision", "threads", "tune", "seed", "trust_saved_code"
        options = {key: kwargs[key] for key in known if key in kwargs}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            path.write_bytes(model.SerializeToString())
            compiled = tombac.compile(path, device.lower(), **options)
        return PreparedModel(compiled, _declared_types([*model.graph.input, *model.graph.output]))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node by the rules of `opset_version`, by default the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        model = helper.make_model(
            helper.make_graph([node], "node", ports, results),
            opset_imports=[helper.make_opsetid("", kwargs.get("opset_version", _NEWEST_OPSET))],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            tombac.device(device.lower())
        except tombac.Error:
            return False
        return True


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
