"""Branches and loops.

With `in_plan`, which fx.py gives to those that it can, they become the graph's own. Any other has
sizes that depend on data. Its conditions are fetched, and the graph holds only the path taken.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import tombac
from tombac import Tensor
from tombac._call import constant
from tombac._ops.elementwise import cast
from tombac._ops.movement import take
from tombac._torch.rules.table import RULES, rule

Body = Callable[..., Any]
RULES["literal"] = constant


def _truth(x: Any) -> Any:
    return cast(x, bool) if isinstance(x, Tensor) else x


@rule("cond")
def _branch(
    condition: Any, then: Body, otherwise: Body, operands: Sequence[Any], in_plan: bool = False
) -> Any:
    if in_plan and isinstance(condition, Tensor):
        return tombac.cond(_truth(condition), lambda: then(*operands), lambda: otherwise(*operands))
    return (then if condition else otherwise)(*operands)


@rule("while_loop")
def _loop(
    goes_on: Body,
    body: Body,
    carried: Any,
    shared: Sequence[Any],
    in_plan: bool = False,
    numbers: Collection[int] = (),
) -> Any:
    """`numbers` are the results that later nodes read as Python's own."""
    if not in_plan:
        while goes_on(*carried, *shared):
            carried = body(*carried, *shared)
        return carried
    results = tombac.while_loop(
        lambda *x: _truth(goes_on(*x, *shared)),
        lambda *x: body(*x, *shared),
        [x if isinstance(x, Tensor) else cast(x, "int64") for x in carried],
    )
    return [x.item() if i in numbers else x for i, x in enumerate(results)]


@rule("scan")
def _scan(
    body: Body, carried: Any, inputs: Sequence[Tensor], shared: Sequence[Any], in_plan: bool = False
) -> Any:
    def step(trip: Any, *state: Tensor) -> Any:
        return body(*state, *(_row(x, 0, trip) for x in inputs), *shared)

    if in_plan:
        return tombac.for_loop(inputs[0].shape[0], step, carried)
    rows = []
    for trip in range(inputs[0].shape[0]):
        results = step(trip, *carried)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return [*carried, *map(tombac.stack, zip(*rows, strict=True))]


@rule("map_impl")
def _map(body: Body, inputs: Sequence[Tensor], shared: Sequence[Any], in_plan: bool = False) -> Any:
    return _scan(body, (), inputs, shared, in_plan)


# In a body, an integer that is data stays a tensor of rank 0; see numbers.py.


@rule("hold_number")
def _hold(x: Tensor) -> Tensor:
    return cast(x, "int64").reshape(())


@rule("select_by_held_number")
def _row(x: Tensor, dim: int, index: Any) -> Tensor:
    return take(x, cast(index, "int64"), dim)
