"""Random draws: of hyperparameters from a grid, and of groups given hyperparameters."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.inference.cases import Cases, Target
from jaxhier.inference.density import Density
from jaxhier.inference.devices import in_blocks, map_items, select
from jaxhier.inference.grid import Grid
from jaxhier.models.contract import Point
from jaxhier.numerics import random
from jaxhier.numerics.loops import breadth, cached, chunked_map
from jaxhier.progress import track

_POINTS = 1024  # in one item of work


def draw_points(grid: Grid, count: int, rng: np.random.Generator) -> Point:
    """Independent draws from one data set's grid. They are continuous, not snapped to its nodes."""
    position = grid.spread_curves().inverse(rng.random((1, count)))
    spread = grid.spread_at(position)[0]
    if grid.rows.frame is not None:
        return Point(_between_rows(grid, position[0], rng.random(count)), spread, np.zeros(count))
    density, noise = (select(grid.problem.density, 0), rng.standard_normal((count, *grid.rows.location.shape[3:])))
    fetch = lambda items: select((spread, noise), in_blocks(items, _POINTS, count))  # noqa: E731
    blocks, cost = -(-count // _POINTS), _POINTS * density.cost
    location = map_items(_locations, fetch, blocks, density, chunk=1, cost=cost, title="Draws")
    return Point(location.reshape(-1, *noise.shape[1:])[:count], spread, np.zeros(count))


def _locations(item: tuple[Array, Array], density: Density) -> Array:
    def draw(pair: tuple[Array, Array]) -> Array:
        point = density.collapse(pair[0])[1]
        return point.location + jnp.dot(point.root, pair[1])

    return chunked_map(draw, item, density.cost)


def _between_rows(grid: Grid, position: np.ndarray, level: np.ndarray) -> np.ndarray:
    """The location's quantile at a spread between rows: the cubic through the four nearest rows' quantiles."""
    index = (position - grid.positions[0]) * grid.shape[0]
    first = np.clip(np.floor(index).astype(int) - 1, 0, grid.shape[0] - 4)
    curves, location = grid.location_curves(0), np.zeros(len(level))
    frame: Any = grid.rows.frame
    for row in range(4):
        weight = np.prod([(index - first - other) / (row - other) for other in range(4) if other != row], axis=0)
        location += weight * select(frame, (0, first + row)).at(curves.inverse(level, first + row))[0]
    return location


def stream_effects(cases: Cases, points: Point, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
    """For runs of one data set's cases, a draw on the real line at each point: shape (points, cases)."""
    size, count = len(cases.kind), len(points.spread)
    width, blocks = cached(_POINTS), -(-count // _POINTS)
    step = width * max(breadth(256) // blocks, 1)

    def fetch(start: int, items: np.ndarray) -> tuple:
        run, block = np.divmod(items, blocks)
        run += start // width
        target = cases.target(np.zeros_like(run), in_blocks(run, width, size))
        return np.column_stack([run, block]), target, select(points, in_blocks(block, _POINTS, count))

    for start in track(range(0, size, step), "Draws"):
        stop = min(start + step, size)
        runs = -(-(stop - start) // width)
        draws = map_items(_effects, partial(fetch, start), runs * blocks, np.int64(seed), chunk=1, cost=width * _POINTS)
        yield slice(start, stop), np.hstack(draws.reshape(runs, -1, width))[:count, : stop - start]


def _effects(item: tuple[Array, Target, Point], seed: Array) -> Array:
    place, target, points = item
    return target.sample(random.key_for(seed, *place), points)
