"""The few rows of a grid that distribution functions need, and what those rows say of the location."""

from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np

from jaxhier.inference.devices import select
from jaxhier.inference.grid import Grid
from jaxhier.inference.mixing import Nodes
from jaxhier.models.contract import Point
from jaxhier.numerics import mixtures
from jaxhier.numerics.curves import Curves, aliasing

_NEGLIGIBLE = 1e-5  # of the smallest tail asked for


def widest_stride(grid: Grid, least_rows: int, tolerance: float) -> np.ndarray:
    """For each data set, the power of two at which half of the rows kept still give its mass to `tolerance`."""
    stride, smooth = np.ones(len(grid.weight), int), np.ones(len(grid.weight), bool)
    for wider in range(1, (grid.shape[0] // least_rows).bit_length()):
        smooth &= aliasing(grid.weight, 2 << wider) < tolerance
        stride <<= smooth
    return stride


class Thinned(NamedTuple):
    """Every `stride`-th row that has mass. Arrays lead with data sets, then rows, of which some are padding."""

    grid: Grid
    rows: tuple[np.ndarray, np.ndarray]  # as an index into the grid's arrays
    weight: np.ndarray
    used: np.ndarray  # how many rows are no padding
    curves: Any  # of the location within each row, unless it integrates analytically

    @classmethod
    def of(cls, grid: Grid, stride: np.ndarray, least_tail: float) -> Self:
        total, cut = grid.weight.cumsum(axis=1), _NEGLIGIBLE * least_tail
        first, last = (total > cut).argmax(axis=1), (total > 1 - cut).argmax(axis=1)
        used = (last - first) // stride + 1
        steps = np.arange(used.max())
        rows = np.arange(len(used))[:, None], first[:, None] + stride[:, None] * np.minimum(steps, used[:, None] - 1)
        weight = grid.weight[rows] * (steps < used[:, None])
        curves = None if grid.rows.frame is None else grid.location_curves(rows)
        return cls(grid, rows, weight / weight.sum(axis=1, keepdims=True), used, curves)

    def nodes(self, count: int) -> Nodes:
        """With `count` nodes in each row, at the scores that `mixtures` wants."""
        grid, weight = self.grid, self.weight[..., None]
        if grid.rows.frame is None:
            return Nodes.of(select(grid.points, self.rows), weight, self.used)
        scores = mixtures.score_nodes(count)
        position = self.curves.inverse(np.array([NormalDist().cdf(score) for score in scores]))
        location = select(grid.rows.frame, (*self.rows, None)).at(position)[0]
        share = np.exp(-(scores**2) / 2) * np.gradient(scores)
        spread = np.broadcast_to(grid.spread[self.rows][..., None], location.shape)
        return Nodes.of(Point(location, spread, np.zeros_like(location)), weight * share / share.sum(), self.used)

    def location(self, sets: np.ndarray) -> "Location":
        """The marginal posterior of the location in each of these data sets."""
        curve = sets[:, None] * self.weight.shape[1] + np.arange(self.weight.shape[1])
        return Location(
            self.curves, curve, select(self.grid.rows.frame, (sets[:, None], self.rows[1][sets])), self.weight[sets]
        )


class Location(NamedTuple):
    """Mixtures of rows' own curves. At a node the location has no spread, so no polynomial would follow it as well.

    The methods give what the kernels of those names in `mixing` do, with one case for each data set.
    """

    curves: Curves
    curve: np.ndarray  # which of them is each row's
    frame: Any
    weight: np.ndarray

    def _tail(self, x: np.ndarray) -> mixtures.Tail:
        position, stretch = self.frame.position(x[..., None])
        below, slope = self.curves.at(position, self.curve)
        cdf, signs = np.vecdot(below, self.weight), 1 - 2 * (np.arange(self.weight.shape[1]) % 2)
        row_error = np.abs(np.vecdot(below - cdf[..., None], self.weight * signs))
        return mixtures.Tail(cdf, np.vecdot(slope * stretch, self.weight), row_error, np.zeros_like(cdf))

    def cdf(self, x: np.ndarray) -> np.ndarray:
        cdf, _, *errors = self._tail(x)
        return np.stack([cdf, *errors])

    def quantiles(self, score: np.ndarray) -> np.ndarray:
        centre = np.vecdot(self.frame.centre, self.weight)
        # A frame's width is about 3.5 sd. Absolute deviations keep a heavy tail from swamping the scale.
        scale = np.vecdot(np.hypot(self.frame.width / 3.5, self.frame.centre - centre[:, None]), self.weight)
        found = mixtures.invert(self._tail, score, centre + scale * score, scale, 1e200, np)
        return np.stack([*found, np.maximum(scale, np.abs(found.x - centre) / 2)])
