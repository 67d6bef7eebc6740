"""`solve` for a stack of data sets, and again at a finer resolution for those that need it."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from jaxhier.errors import ConvergenceError, ImproperPosteriorError, InputError
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.loops import cached
from jaxhier.runtime.devices import as_slice, map_items
from jaxhier.runtime.padding import trimmed
from jaxhier.solvers.grid import Resolution, solve_at
from jaxhier.solvers.solution import TOLERANCE, Solution, Status

_USUAL, _FINE = Resolution(96, 32, 32), Resolution(384, 64, 32)
_MOST_ROWS, _MOST_NODES, _MOST_TERMS = 6144, 1024, 128
FEW_SETS = 32  # so many data sets take the kernels of one, which are likelier to be compiled already


class Grids(NamedTuple):
    """Data sets at one resolution. Every array leads with an axis of them."""

    positions: np.ndarray  # of each among the caller's
    models: Model  # see `padding.packed`
    solutions: Solution  # without their models
    resolution: Resolution | None  # None if it is not ours to refine

    def take(self, chosen: Array | slice) -> Self:
        if isinstance(chosen, np.ndarray) and chosen.dtype == bool and chosen.all():
            return self
        return type(self)(*select(self[:3], chosen), self.resolution)

    def solution(self, row: int) -> Solution:
        model, solution = select((self.models, self.solutions), row)
        return solution.replace(model=model)


def solve_all(positions: np.ndarray, models: Model, resolution: Resolution | None = None) -> Iterator[Grids]:
    """Grids that between them hold each packed model once, with a status of 0 unless no resolution gives that."""
    resolution = resolution or first_resolution(models)
    models = trimmed(models) if resolution.terms is None else models
    cost = resolution.rows * models.y.shape[1] * (1 if models.collapsible else resolution.nodes)
    chunk = 1 if len(positions) <= FEW_SETS else min(cached(cost // 128), 512)
    fetch = lambda rows: select(models, as_slice(rows))  # noqa: E731
    solutions = map_items(
        _solve,
        fetch,
        len(positions),
        chunk=chunk,
        cost=cost,
        title="Grids",
        long_sums=models.y.shape[1] > 2**10,
        resolution=resolution,
    )
    grids = Grids(positions, models, solutions, resolution)
    if not (again := solutions.status == Status.UNRESOLVED).any():
        yield grids
        return
    # Errors in the likelihood spoil the rows' and the nodes' estimates, and errors within rows spoil the former.
    causes = np.where(again, 2 - (solutions.errors[:, ::-1] > TOLERANCE).argmax(axis=1), -1)
    for cause in np.unique(causes):
        some, finer = grids.take(causes == cause), None if cause < 0 else _finer(resolution, cause, models)
        yield from [some] if finer is None else solve_all(some.positions, some.models, finer)


def _solve(model: Model, resolution: Resolution) -> Solution:
    return solve_at(model, resolution).replace(model=None)


def first_resolution(models: Model) -> Resolution:
    """Enough for nearly all data. In a large batch it is quicker to start coarser, and solve a tenth of it twice."""
    large_counts = models.counts and max(models.y.max(), models.size.max()) > 1e5
    return Resolution(_USUAL.rows if len(models.y) <= FEW_SETS else 64, _USUAL.nodes, 64 if large_counts else 32)


def _finer(resolution: Resolution, cause: int, models: Model) -> Resolution | None:
    """Each resolution is compiled anew, so there are few of them. `cause` indexes a solution's `errors`."""
    rows, nodes, terms = resolution
    if cause == 2 and terms is not None:
        many = np.count_nonzero(models.weights, axis=1).max() > 2 * _MOST_TERMS
        return resolution._replace(terms=_MOST_TERMS if many and terms < _MOST_TERMS else None)
    if cause == 0 or rows < _FINE.rows:
        return more_rows(resolution)
    return None if nodes >= _MOST_NODES else resolution._replace(nodes=4 * nodes)


def more_rows(resolution: Resolution) -> Resolution | None:
    if resolution.rows < _USUAL.rows:
        return resolution._replace(rows=_USUAL.rows)
    finer = resolution._replace(rows=max(4 * resolution.rows, _FINE.rows), nodes=max(resolution.nodes, _FINE.nodes))
    return None if resolution.rows >= _MOST_ROWS else finer


def failure(grids: Grids, row: int, model: Model) -> InputError:
    """Why a data set's status is not 0, given its model."""
    status = grids.solutions.status[row]
    try:
        if status == Status.INVALID:
            model.require_valid()
        model.require_proper_posterior()
    except InputError as error:
        return error
    if status == Status.UNRESOLVED:
        return unconverged(grids.solutions, grids.solutions.errors[row].max())
    if status == Status.INVALID:
        return InputError("A prior has numbers that are not allowed, such as a scale that is not positive.")
    return ImproperPosteriorError(
        "The posterior is improper, or too nearly so to integrate: its density does not die out along the spread "
        "axis. Give the spread a proper prior with lighter tails, such as a half-normal or a log-normal."
    )


def unconverged(solution: Solution, error: Array | float) -> ConvergenceError:
    rows, nodes = solution.shape
    return ConvergenceError(
        f"The grid did not converge: at {rows} x {nodes} nodes its error is still about {error:.0e} posterior sd. "
        "A prior with a jump or a corner does this; choose a smooth one, or fix a window yourself."
    )
