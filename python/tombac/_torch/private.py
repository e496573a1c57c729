"""All that tombac uses of PyTorch's private and experimental interfaces.

Any release of PyTorch may move these. Each is looked up when it is first used, so importing this
module does not import PyTorch, and one that is missing fails only the feature that needs it.
"""

import functools
import operator
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from tombac._errors import UnsupportedError

_TESTED = "2.11 and 2.13"
_PLACES = {
    # Ops and their decompositions
    "OpOverload": "torch._ops:OpOverload",
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "get_decompositions": "torch._decomp:get_decompositions",
    "composite_ops": "torch._export.utils:_collect_all_valid_cia_ops",
    "keep_whole": "torch._export.utils:_special_op_to_preserve_cia",
    "override_composites": "torch.export.exported_program:_override_composite_implicit_decomp",
    "shape_functions": "torch._decomp:meta_table",
    "fake_rules": "torch._subclasses.fake_impls:op_implementations_checks",
    # torch.compile
    "aot_autograd": "torch._dynamo.backends.common:aot_autograd",
    "make_boxed_func": "torch._functorch.aot_autograd:make_boxed_func",
    "tracing_context": "torch._guards:TracingContext.get",
    "set_grad_enabled": "torch._C:_set_grad_enabled",
    # Sizes, and the conditions on them in an exported program
    "free_symbols": "torch.fx.experimental.symbolic_shapes:free_symbols",
    "free_unbacked_symbols": "torch.fx.experimental.symbolic_shapes:free_unbacked_symbols",
    "input_paths": "torch.export._unlift:_get_input_paths",
    "input_guards": "torch.export._unlift:_get_input_guards_for_graph",
    "match_program_signature": "torch.export._unlift:_force_ep_signature_match",
    "match_module_signature": "torch.export._unlift:_force_gm_signature_match",
    "keystr": "torch.utils._pytree:keystr",
    # CUDA. The public way to the stream's handle takes several microseconds.
    "current_raw_stream": "torch._C:_cuda_getCurrentRawStream",
}


def _missing(what: str) -> UnsupportedError:
    version = sys.modules["torch"].__version__
    return UnsupportedError(
        f"PyTorch {version} lacks {what}, which tombac needs; it is tested with PyTorch {_TESTED}"
    )


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(name)
    try:
        return globals().setdefault(name, pkgutil.resolve_name(_PLACES[name]))
    except (ImportError, AttributeError) as error:
        raise _missing(_PLACES[name].replace(":", ".")) from error


def _attribute(path: str, owner: Any) -> Any:
    try:
        return operator.attrgetter(path)(owner)
    except AttributeError as error:
        raise _missing(f"{type(owner).__name__}.{path}") from error


def _getter(path: str) -> Callable[[Any], Any]:
    return functools.partial(_attribute, path)


# Of an op
schema = _getter("_schema")
# Of a symbolic size: its SymPy expression, its value in the example or None, and int or the like
expression = _getter("node.expr")
example_value = _getter("node.hint")
python_type = _getter("node.pytype")
# Of an exported program: what tracing assumed, as Python expressions
traced_guards = _getter("_guards_code")
# Of the tracing context: the positions of parameters and buffers, and what happens to each input
static_inputs = _getter("fw_metadata.static_input_indices")
input_facts = _getter("fw_metadata.input_info")
# The positions of the inputs whose new values are a graph's first results
changed_inputs = _getter("fw_metadata.mutated_inp_runtime_indices")
