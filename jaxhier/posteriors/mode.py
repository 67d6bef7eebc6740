"""Finding the mode, from a grid or without one."""

import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array
from jaxhier.runtime.devices import call, precise
from jaxhier.runtime.padding import bucket, padded
from jaxhier.solvers.density import Density
from jaxhier.solvers.mode import Mode, climb, unpack
from jaxhier.solvers.placement import bends
from jaxhier.solvers.solution import Solution

_STARTS = 24


@precise
def find_mode(density: Density, solution: Solution) -> Mode:
    """Climb from the highest of a grid's nodes."""
    rows, count = solution.rows, solution.shape[0]
    starts = np.column_stack(
        [rows.location[np.arange(count), rows.share.argmax(axis=1)], solution.frame.at(np.arange(count) / count)[0]]
    )
    heaviest = np.argsort(-solution.weights)
    starts = starts[heaviest[np.linspace(0, np.sum(solution.weights > 1e-6) - 1, _STARTS).astype(int)]]
    width = np.ravel(rows.root[heaviest[0]])[0] if rows.frame is None else rows.frame.width[heaviest[0]] / 3.5
    return _climbed(density, starts, np.append(np.full(starts.shape[1] - 1, width), min(solution.frame.width / 3, 1.0)))


@precise
def mode_without_grid(model: Model) -> tuple[Density, Mode]:
    """Climb from the best of a line of spreads, on a likelihood that is compressed if that is safe along the line."""
    model.require_proper_posterior()
    distinct = model.distinct()[0]
    groups = padded(distinct, size=bucket(len(distinct)))
    starts = np.column_stack([np.tile(model.landmarks()[0], (_STARTS, 1)), np.linspace(*bends(model), _STARTS)])
    density, error = call(_compressed, groups, unpack(starts[3::4], model)[0])
    density = density if error <= 1e-5 else Density.of(groups, None)  # which is far less than chains can see
    return density, _climbed(density, starts, np.full(starts.shape[1], len(model) ** -0.5))


def _compressed(model: Model, points: Point) -> tuple[Density, Array]:
    density = Density.of(model, 64)
    return density, density.error(model, points, np.ones(len(points.spread)))


def _climbed(density: Density, starts: np.ndarray, scale: np.ndarray) -> Mode:
    vector, value, gradient, hessian = call(climb, density, starts, scale)
    curvature, directions = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / 2)
    whitening = directions / np.sqrt(np.maximum(curvature, 1e-4))
    converged = bool(curvature.min() > 0 and np.linalg.norm(gradient @ whitening) < 1e-3)
    location, spread, _ = unpack(vector, density.model)[0]
    return Mode(Point(location[()], float(spread)), float(value), converged, vector, scale[:, None] * whitening)
