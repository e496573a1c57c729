"""Turns one partition into its delegate blob, which is a .tombac file."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, final

import torch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult

from tombac._device import device as open_device
from tombac._model import make_options
from tombac._torch.export import compile_decomposed
from tombac.executorch import _dynamic
from tombac.executorch._edge import to_aten


@final
class TombacBackend(BackendDetails):  # type: ignore[misc]
    """ExecuTorch finds this class by its name, which is also the id that programs store."""

    @staticmethod
    def preprocess(edge_program: Any, compile_specs: Sequence[Any]) -> Any:
        graph, _ = to_aten(edge_program.graph)
        _dynamic.pass_integers_as_shapes(graph)
        program = torch.export.ExportedProgram(
            root=graph.owning_module,
            graph=graph,
            graph_signature=edge_program.graph_signature,
            state_dict=edge_program.state_dict,
            range_constraints=edge_program.range_constraints,
            module_call_graph=edge_program.module_call_graph,
            constants=edge_program.constants,
        )
        # The file serves any device, so it is made for the CPU unless its kernels are wanted too.
        specs = {spec.key: spec.value for spec in compile_specs}
        device = open_device(specs.get("kernels_for", b"cpu").decode())
        precision = specs.get("precision", b"").decode() or None
        model = compile_decomposed(program, device, make_options(device, precision, None, False))
        if ranges := _dynamic.ranges_of(edge_program):
            examples = {x.name: x.meta["val"] for x in graph.find_nodes(op="placeholder")}
            _dynamic.prepare(model, examples | program.state_dict | program.constants, ranges)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "partition.tombac")
            model.save(path)
            return PreprocessResult(processed_bytes=path.read_bytes())
