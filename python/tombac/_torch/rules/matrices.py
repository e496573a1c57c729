"""Inverses, linear systems and determinants, by elimination that is unrolled row by row."""

import numpy as np

import tombac
from tombac import Tensor
from tombac._ops.elementwise import cast
from tombac._torch.rules.table import filled, iota, rule

# Of the example's matrix. A graph that is taken must then serve any size, if slowly.
MOST_ROWS = 256


def _eliminate(a: Tensor, b: Tensor, pivots: bool = True) -> tuple[Tensor, Tensor]:
    """Gauss and Jordan's method: the x of a @ x = b, and the determinant of a."""
    size, batch = a.shape[-1], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows = tombac.cat([x.expand(*batch, *x.shape[-2:]) for x in (a, b)], -1)
    number, determinant = iota(size)[:, None], filled((*batch, 1, 1), 1, a.dtype)
    for k in range(size):  # each round drops the column that it has cleared
        top = rows[..., k : k + 1, :]
        if pivots:
            best = tombac.argmax(abs(rows[..., k:, :1]), -2, True) + k
            top, displaced = tombac.gather(rows, -2, best.expand(top.shape)), top
            rows = tombac.where(number == best, displaced, rows)
            determinant = tombac.where(best == k, determinant, -determinant)
        # After a pivot of zero the others are NaN.
        determinant = tombac.where(determinant == 0, 0, determinant * top[..., :1])
        top = top[..., 1:] / top[..., :1]
        rows = tombac.where(number == k, top, rows[..., 1:] - rows[..., :1] * top)
    return rows, determinant.reshape(batch)


def _from_side(a: Tensor, b: Tensor, left: bool, pivots: bool) -> Tensor:
    if left:
        return _eliminate(a, b, pivots)[0]
    return _eliminate(a.transpose(-1, -2), b.transpose(-1, -2), pivots)[0].transpose(-1, -2)


@rule("linalg_inv inverse")
def _inverse(a: Tensor) -> Tensor:
    number = iota(a.shape[-1])
    return _eliminate(a, cast(number[:, None] == number, a.dtype))[0]


@rule("linalg_det det")
def _determinant(a: Tensor) -> Tensor:
    return _eliminate(a, a[..., :0])[1]


@rule("linalg_solve")
def _solve(a: Tensor, b: Tensor, left: bool) -> Tensor:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return _eliminate(a, b[..., None])[0].squeeze(-1)
    return _from_side(a, b, left, True)


@rule("linalg_solve_triangular")
def _solve_triangular(a: Tensor, b: Tensor, upper: bool, left: bool, unitriangular: bool) -> Tensor:
    column = iota(a.shape[-1])
    row = column[:, None]
    a = tombac.where(row <= column if upper else row >= column, a, 0)
    return _from_side(tombac.where(row == column, 1, a) if unitriangular else a, b, left, False)
