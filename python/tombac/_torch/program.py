"""An ATen graph in plain Python objects, which can be replayed on a builder for any shapes."""

import ast
import collections
import functools
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from tombac._call import building
from tombac._dtypes import is_floating
from tombac._errors import UnsupportedError
from tombac._foreign import Array
from tombac._graph import Builder, Value
from tombac._model import Port
from tombac._ops.common import require, shape_text
from tombac._ops.elementwise import cast
from tombac._ops.movement import take
from tombac._sizes import Size, example_of, expect, larger, pick, smaller
from tombac._tensor import Tensor
from tombac._torch.rules import RULES
from tombac._torch.rules.complex_numbers import (
    COMPLEX_RULES,
    Complex,
    from_pairs,
    is_complex,
    to_pairs,
)
from tombac._torch.rules.table import checked

_OPEN_SIZE = 100  # a guess, to rank tensors by
# What PyTorch's conditions on sizes may name, beside the inputs.
_SIZE_FUNCTIONS = {
    "math": math,
    "inf": math.inf,
    "pick": pick,
    "max": larger,
    "min": smaller,
    "cast_symbool_to_symint_guardless": lambda x: x + 0,
    "torch": SimpleNamespace(
        **{
            x: RULES[f"python.{x}"]
            for x in ["sym_max", "sym_min", "sym_float", "sym_int", "_sym_sqrt"]
        }
    ),
}


class _BranchRemover(ast.NodeTransformer):
    """Python would branch on each operand of these, and one recording would not serve all sizes."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        op = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        operands: list[ast.expr] = [*map(self.visit, node.values)]
        return functools.reduce(lambda a, b: ast.BinOp(a, op, b), operands)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return ast.Call(
            ast.Name("pick"), [*map(self.visit, (node.test, node.body, node.orelse))], []
        )


def _without_branches(condition: str) -> str:
    return ast.unparse(_BranchRemover().visit(ast.parse(condition, mode="eval")))


@dataclass(frozen=True)
class Ref:
    """The result of an earlier step, an input or a weight."""

    name: str


def _look_up(values: Mapping[str, Any], x: Any) -> Any:
    if isinstance(x, Ref):
        return values[x.name]
    return [_look_up(values, item) for item in x] if isinstance(x, list | tuple) else x


def _leaves(x: Any, kind: type) -> list[Any]:
    if isinstance(x, Complex):
        x = x.real, x.imag
    if isinstance(x, list | tuple):
        return [leaf for item in x for leaf in _leaves(item, kind)]
    return [x] if isinstance(x, kind) else []


def _note_fixed_axes(result: Any, axes: Any) -> None:
    if isinstance(result, Value):
        result._expect_fixed(axes)
    elif isinstance(result, Complex):
        _note_fixed_axes([result.real, result.imag], [axes, axes])
    elif isinstance(result, list | tuple):
        for item, own in zip(result, axes, strict=False):
            _note_fixed_axes(item, own)


@dataclass(frozen=True)
class Step:
    name: str
    label: str
    rule: str
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    # The axes whose sizes tracing found to be fixed. Of a list of results, a list of those.
    fixed_axes: Any = ()

    def apply(self, values: Mapping[str, Any]) -> Any:
        result = self._call_rule(values)
        _note_fixed_axes(result, self.fixed_axes)
        return result

    def _call_rule(self, values: Mapping[str, Any]) -> Any:
        keywords = {name: _look_up(values, x) for name, x in self.keywords.items()}
        arguments = _look_up(values, self.arguments)
        if not is_complex([arguments, *keywords.values()]):
            return RULES[self.rule](*arguments, **keywords)
        if self.rule not in COMPLEX_RULES:
            raise UnsupportedError(f"{self.rule} of complex numbers")
        return COMPLEX_RULES[self.rule](*arguments, **keywords)


@dataclass(frozen=True)
class Subprogram:
    """A branch, or a loop's condition or body. Calling it adds it to the graph being built."""

    inputs: Sequence[str]
    steps: Sequence[Step]
    results: Any

    def __call__(self, *operands: Any) -> Any:
        values = dict(zip(self.inputs, operands, strict=True))
        for step in self.steps:
            values[step.name] = step.apply(values)
        results = _look_up(values, self.results)
        checks = [values[step.name] for step in self.steps if step.rule == "_assert_async"]
        if not checks:
            return results
        # A result keeps them in the graph. The last choice is an integer, which may count trips.
        listed = results if isinstance(results, list) else [results]
        tensors = [i for i, x in enumerate(listed) if isinstance(x, Tensor)]
        last = max(tensors, key=lambda i: is_floating(listed[i].dtype))
        for check in checks:
            listed[last] = checked(listed[last], check, "an assertion failed")
        return listed if listed is results else listed[0]


def _guarded(results: list[Any], assertions: Sequence[Tensor], updates: int) -> list[Any]:
    """Makes the smallest result depend on the assertions, which keeps them in the graph.

    That copies it, so the last `updates` results, which are made in place, are the last choice.
    """
    tensors = {i: x for i, x in enumerate(results) if assertions and isinstance(x, Tensor)}
    counts = {
        i: math.prod(_OPEN_SIZE if isinstance(size, Size) else size for size in x.shape)
        for i, x in tensors.items()
        if expect(x.numel() > 0)
    }
    if counts:
        least = min(counts, key=lambda i: (i >= len(results) - updates, counts[i]))
        held = functools.reduce(operator.and_, assertions)
        results[least] = take(results[least].unsqueeze(0), cast(~held, "int32"), 0)
    return results


@dataclass(frozen=True)
class Program:
    steps: Sequence[Step]
    inputs: Sequence[Port]
    results: Sequence[str]
    scalars: Collection[str]  # the inputs that are Python numbers, passed with rank 0
    limits: Mapping[str, range] = field(default_factory=dict)  # of named dimensions
    pairs: Collection[str] = ()  # complex inputs, weights and results, passed as by view_as_real
    conditions: Sequence[str] = ()  # Python expressions that hold for the sizes it is right for
    updates: int = 0  # how many of the last results are the new values of inputs
    reads_data: bool = False  # a size or a path in it depends on the inputs' elements

    def _check_conditions(self, inputs: Mapping[str, Any]) -> None:
        sized = {
            name: SimpleNamespace(size=functools.partial(tuple, x.shape))
            for name, x in inputs.items()
            if isinstance(x, Tensor)
        }
        for condition in self.conditions:
            holds = eval(_without_branches(condition), {**_SIZE_FUNCTIONS, **inputs, **sized})
            require(holds, f"the program was not exported for these sizes: it needs {condition}")

    def bind(self, values: Sequence[Tensor]) -> dict[str, Any]:
        bound: dict[str, Any] = {}
        for port, value in zip(self.inputs, values, strict=True):
            bound[port.name] = value.item() if port.name in self.scalars else value
            for name, size in zip(port.shape or (), value.shape, strict=True):
                limit = self.limits.get(name) if isinstance(name, str) else None
                if limit is not None:
                    message = (
                        f"input {port.name!r} has the shape {shape_text(value.ndim)}, but the"
                        f" program was exported for {name} from {limit[0]} to {limit[-1]}"
                    )
                    require((limit[0] <= size) & (size <= limit[-1]), message, *value.shape)
        self._check_conditions(bound)
        return bound

    def _last_reads(self) -> Mapping[str, list[str]]:
        """For each step, the steps whose results nothing reads after it."""
        readers = {step.name: step.name for step in self.steps if self.reads_data}
        for step in self.steps if self.reads_data else ():
            for ref in _leaves([step.arguments, *step.keywords.values()], Ref):
                if ref.name in readers:
                    readers[ref.name] = step.name
        last_reads = collections.defaultdict(list)
        for name, reader in readers.items():
            if name not in self.results:
                last_reads[reader].append(name)
        return last_reads

    def replay(
        self, weights: Mapping[str, Array], builder: Builder, inputs: Mapping[str, Any]
    ) -> list[Any]:
        """Adds the steps to a graph. The results are tensors or numbers. Weights are borrowed."""
        values = dict(inputs)
        for name, weight in weights.items():
            values[name] = builder._constant(weight, borrow=True)
        with building(builder):
            values |= {name: from_pairs(values[name]) for name in self.pairs if name in values}
            last_reads = self._last_reads()
            for step in self.steps:
                builder.label(step.label)
                values[step.name] = step.apply(values)
                if self.reads_data:
                    builder.hold(_leaves(values[step.name], Value))
                    builder.release(_leaves([values[x] for x in last_reads[step.name]], Value))
            checks = [values[step.name] for step in self.steps if step.rule == "_assert_async"]
            results = [to_pairs(values[n]) if n in self.pairs else values[n] for n in self.results]
            if any(isinstance(x, Complex) for x in results):
                raise UnsupportedError("return complex results through torch.view_as_real")
            return _guarded(results, checks, self.updates)

    def build(
        self, weights: Mapping[str, Array], builder: Builder, values: Sequence[Tensor]
    ) -> list[Tensor]:
        results = self.replay(weights, builder, self.bind(values))
        with building(builder):
            return [x if isinstance(x, Tensor) else cast(x, type(example_of(x))) for x in results]
