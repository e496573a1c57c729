"""Loops and branches of a graph. Each function that is passed in is called once, to build a body.

A body may use any value of the graph. Only what it returns can be used after it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tombac._api import lib
from tombac._call import active_builder, building, emit, ref, refs
from tombac._errors import ArgumentError
from tombac._graph import Value
from tombac._tensor import Tensor


@contextmanager
def _graph_of(name: str, *operands: object) -> Iterator[None]:
    builders = (x._builder for x in operands if isinstance(x, Value))
    if (builder := next(builders, active_builder())) is None:
        raise ArgumentError(
            f"{name} builds a graph, so one of its operands must be a graph's value"
        )
    with building(builder):
        yield


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, list | tuple) else (results,)


def _results(count: int) -> tuple[Tensor, ...]:
    return tuple(emit(lib.tb_result, i) for i in range(count))


def cond(condition: Tensor, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """What `then` gives if the bool `condition` is true, and else what `otherwise` gives.

    That is a tensor or a tuple of them, with the same dtypes and shapes on both sides.
    """
    with _graph_of("cond", condition):
        emit(lib.tb_if_begin, ref(condition))
        first = then()
        emit(lib.tb_if_else, *refs(_listed(first)))
        emit(lib.tb_if_end, *refs(_listed(otherwise())))
        results = _results(len(_listed(first)))
    return results if isinstance(first, list | tuple) else results[0]


def while_loop(
    goes_on: Callable[..., Any], body: Callable[..., Any], carried: Sequence[Any]
) -> tuple[Tensor, ...]:
    """Does `carried = body(*carried)` for as long as `goes_on(*carried)` is true."""
    with _graph_of("while_loop", *carried):
        emit(lib.tb_loop_begin, ref(None), ref(goes_on(*carried)))
        results = _listed(body(*(emit(lib.tb_loop_carry, ref(x)) for x in carried)))
        if len(results) != len(carried):
            raise ArgumentError(f"the body gives {len(results)} values for {len(carried)}")
        emit(lib.tb_loop_end, ref(goes_on(*results)), *refs(results))
        return _results(len(results))


def for_loop(
    trips: int | Tensor, body: Callable[..., Any], carried: Sequence[Any]
) -> tuple[Tensor, ...]:
    """Does `carried = body(trip, *carried)` for each int64 `trip` from 0 up to `trips`.

    The body may give further tensors. Each is stacked, so its result has a row for each trip;
    `trips` must then be a number.
    """
    with _graph_of("for_loop", trips, *carried):
        trip = emit(lib.tb_loop_begin, ref(trips), ref(None))
        results = _listed(body(trip, *(emit(lib.tb_loop_carry, ref(x)) for x in carried)))
        emit(lib.tb_loop_end, ref(None), *refs(results))
        return _results(len(results))
