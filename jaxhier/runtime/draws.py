"""Draws in runs of a fixed size, so that any number of them takes one compilation and bounded memory."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.loops import breadth, cached
from jaxhier.progress import track
from jaxhier.runtime.devices import in_blocks, map_items
from jaxhier.runtime.padding import padded
from jaxhier.solvers.solution import Solution
from jaxhier.summaries.draws import draw_points, draw_theta

_POINTS = 1024  # in one item of work


def points_from(solution: Solution, count: int, seed: int) -> Point:
    size = 4 * _POINTS
    shared, cost = (solution, np.int64(seed)), size * len(solution.model)
    points = map_items(_points, np.asarray, -(-count // size), *shared, chunk=1, cost=cost, title="Draws", size=size)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count].copy(), points)


def _points(number: Array, solution: Solution, seed: Array, size: int) -> Point:
    return draw_points(random.key_for(seed, 2**61, number), solution, size)


def stream_theta(groups: Model, points: Point, seed: int) -> Iterator[tuple[slice, np.ndarray]]:
    """For runs of groups, a draw of θ on the real line at each point: shape (points, groups)."""
    size, count = len(groups), len(points.spread)
    width, blocks = cached(_POINTS), -(-count // _POINTS)
    step, template = width * max(breadth(256) // blocks, 1), padded(groups, slice(1))

    def fetch(start: int, items: np.ndarray) -> tuple:
        run, block = np.divmod(items, blocks)
        run += start // width
        data = select(groups.data, in_blocks(run, width, size))
        return np.column_stack([run, block]), data, select(points, in_blocks(block, _POINTS, count))

    for start in track(range(0, size, step), "Draws"):
        stop = min(start + step, size)
        runs, shared = -(-(stop - start) // width), (template, np.int64(seed))
        draws = map_items(_theta, partial(fetch, start), runs * blocks, *shared, chunk=1, cost=width * _POINTS)
        yield slice(start, stop), np.hstack(draws.reshape(runs, -1, width))[:count, : stop - start]


def _theta(item: tuple[Array, dict[str, Array], Point], template: Model, seed: Array) -> Array:
    place, data, points = item
    return draw_theta(random.key_for(seed, *place), template.replace(**data), points)
