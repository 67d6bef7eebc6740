"""The mode of the hyperparameters' posterior, by Optax's L-BFGS, and the curvature there."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxhier.inference.density import Density, bounded_spread
from jaxhier.inference.devices import map_items, precise, select
from jaxhier.inference.grid import Grid, Problem
from jaxhier.models.contract import Model, Point


class Mode(NamedTuple):
    """θ is integrated out, so this is the marginal mode. The Laplace approximation is `vector` + `root` · N(0, I)."""

    point: Point
    log_density: float
    converged: bool
    vector: np.ndarray  # the location, then the spread's coordinate on the real line
    root: np.ndarray

    def named(self, model: Model) -> dict[str, float]:
        return {name: float(value) for name, value in model.named(self.point).items()}


def unpack(vector: Any, density: Density, bounds: Any, xp: Any = jnp) -> tuple[Point, Any]:
    """The point for a vector of real coordinates on the last axis, and the log Jacobian."""
    spread, log_slope = bounded_spread(vector[..., -1], bounds[0], bounds[1], xp)
    location = vector[..., :-1] if np.ndim(density.start) else vector[..., 0]
    return Point(location, spread, xp.zeros_like(spread)), log_slope


@precise
def find_mode(model: Model, grid: Grid | None = None) -> Mode:
    """Climb from the grid's highest node or, without a grid, from the best of a line of spreads."""
    problem = Problem.of(model) if grid is None else select(grid.problem, 0)
    if grid is None:
        spreads = np.linspace(problem.span[0], problem.span[1], 24)
        starts = np.column_stack([np.tile(problem.density.start, (len(spreads), 1)), spreads])
        scale = np.full(starts.shape[1], len(model) ** -0.5)
    else:
        best = np.arange(grid.shape[0]), grid.rows.share[0].argmax(axis=1)
        starts = np.column_stack([grid.rows.location[0][best], grid.frame.at(grid.positions)[0][0]])
        heaviest = np.argsort(-grid.weight[0])
        starts = starts[heaviest[np.linspace(0, np.sum(grid.weight > 1e-6) - 1, 24).astype(int)]]
        mean, sd = select(grid.rows.coefficients, (0, heaviest[0], slice(None), 0))
        share = grid.rows.share[0, heaviest[0]]
        width = np.sqrt(share @ ((mean - share @ mean) ** 2 + sd**2)) or 1.0
        scale = np.append(np.full(starts.shape[1] - 1, width), min(grid.frame.width.item() / 3, 1.0))
    fetch = lambda _: (starts[None], scale[None])  # noqa: E731
    vector, value, gradient, hessian = select(
        map_items(_climb, fetch, 1, problem.density, problem.bounds, chunk=1, cost=1), 0
    )
    curvature, directions = np.linalg.eigh(np.nan_to_num(hessian + hessian.T) / 2)
    whitening = directions / np.sqrt(np.maximum(curvature, 1e-4))
    converged = bool(curvature.min() > 0 and np.linalg.norm(gradient @ whitening) < 1e-3)
    point = unpack(vector, problem.density, problem.bounds, np)[0]
    return Mode(
        Point(point.location[()], float(point.spread)), float(value), converged, vector, scale[:, None] * whitening
    )


def _climb(item: tuple[Array, Array], density: Density, bounds: Array) -> tuple[Array, ...]:
    import optax

    starts, scale = item
    log_density = lambda vector: density(unpack(vector, density, bounds)[0])  # noqa: E731
    heights = jax.lax.map(log_density, starts)
    start, height = starts[jnp.nanargmax(heights)], jnp.nanmax(heights)
    loss = lambda z: height - log_density(start + scale * z)  # noqa: E731
    optimiser = optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(30, store_grad=False))
    value_and_grad = jax.value_and_grad(loss)

    def step(state: tuple) -> tuple:
        count, z, inner, _ = state
        value, gradient = value_and_grad(z)
        move, inner = optimiser.update(gradient, inner, z, value=value, grad=gradient, value_fn=loss)
        return count + 1, z + move, inner, jnp.abs(move).max()

    zero = jnp.zeros_like(start)
    z = jax.lax.while_loop(lambda s: (s[0] < 300) & (s[3] > 1e-8), step, (0, zero, optimiser.init(zero), 1.0))[1]
    # Central differences of the gradient compile much faster than its derivative, and serve as well.
    steps = 1e-3 * jnp.eye(len(z))
    values, gradients = jax.lax.map(value_and_grad, z + jnp.vstack([zero, steps, -steps]))
    hessian = (gradients[1 : len(z) + 1] - gradients[len(z) + 1 :]) / 2e-3
    return start + scale * z, height - values[0], gradients[0], hessian
