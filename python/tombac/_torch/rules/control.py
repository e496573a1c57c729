"""Branches and loops. Each condition is fetched, so a graph holds only the path that is taken."""

from collections.abc import Callable, Sequence
from typing import Any

from tombac._errors import UnsupportedError
from tombac._torch.rules.table import rule

_MOST_ROUNDS = 256


@rule("cond")
def _branch(
    condition: Any, then: Callable[..., Any], otherwise: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    return (then if condition else otherwise)(*operands)


@rule("while_loop")
def _loop(
    goes_on: Callable[..., Any], body: Callable[..., Any], carried: Any, shared: Sequence[Any]
) -> Any:
    for _ in range(_MOST_ROUNDS + 1):
        if not goes_on(*carried, *shared):
            return carried
        carried = body(*carried, *shared)
    raise UnsupportedError(f"a while_loop takes more than {_MOST_ROUNDS} rounds")
