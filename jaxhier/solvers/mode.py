"""The mode of the hyperparameters' posterior, by Optax's L-BFGS, and the curvature there."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, namespace
from jaxhier.solvers.density import Density


class Mode(NamedTuple):
    """θ is integrated out, so this is the marginal mode. The Laplace approximation is `vector` + `root` · N(0, I)."""

    point: Point
    log_density: float
    converged: bool
    vector: Array  # the location, then the spread's coordinate on the real line
    root: Array

    def named(self, model: Model) -> dict[str, float]:
        return {name: float(value) for name, value in model.named(self.point).items()}


def unpack(vector: Array, model: Model) -> tuple[Point, Array]:
    """The point for a vector of real coordinates on the last axis, and the log Jacobian."""
    spread, log_slope = model.spread_prior.from_line(vector[..., -1])
    location = vector[..., :-1] if model.coefficient_names else vector[..., 0]
    return Point(location, spread, namespace(spread).zeros_like(spread)), log_slope


def climb(density: Density, starts: Array, scale: Array) -> tuple[Array, ...]:
    """From the best of the `starts`: the mode's vector, its log density, and the gradient and Hessian in `scale`."""
    import optax

    log_density = lambda vector: density(unpack(vector, density.model)[0])  # noqa: E731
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
