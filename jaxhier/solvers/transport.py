"""A smooth change of variables under which the posterior is close to a standard normal.

It does the work of a mass matrix that varies from place to place, so funnels and skewed tails give NUTS no
trouble. The sampler still targets the exact density: a poor map would cost speed, never correctness.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr, ndtri

from jaxhier.numerics.arrays import Array
from jaxhier.solvers.mode import Mode
from jaxhier.solvers.solution import Solution

_KNOTS = 128
_STEEPEST = 1.5  # in the spread for each unit of z: any steeper, and a valley between modes becomes a cliff
_FAINTEST = 1e-7  # tail probability below which a grid's CDF is too noisy to give a normal score


class Transport(NamedTuple):
    """At evenly spaced values of z's last entry: the spread's coordinate, and the location's mean and root."""

    spacing: Array
    table: Array  # (knots, 1 + P + P²), read through a quadratic B-spline
    log_mass: Array  # of each interval between knots, for independent proposals

    @classmethod
    def from_grid(cls, grid: Solution) -> "Transport":
        cdf = np.maximum.accumulate(grid.spread_curve().cdf[0])
        coordinate = grid.frame.at(np.linspace(0, 1, len(cdf)))[0]
        score = ndtri(np.clip(cdf, _FAINTEST, 1 - _FAINTEST))
        inside = slice(max(np.argmax(cdf > _FAINTEST) - 1, 0), np.argmax(cdf >= 1 - _FAINTEST) + 1)
        cdf, coordinate, score = cdf[inside], coordinate[inside], score[inside]
        z = np.append(0, np.cumsum(np.maximum(np.diff(score), np.diff(coordinate) / _STEEPEST)))
        knots = np.linspace(0, z[-1], _KNOTS)
        at = np.interp(knots, z, coordinate)

        share = grid.rows.share
        nodes = grid.rows.location.reshape(*share.shape, -1)
        mean = np.einsum("vu,vup->vp", share, nodes)
        root = grid.rows.root
        if grid.rows.frame is not None:
            root = np.sqrt(np.einsum("vu,vup->vp", share, (nodes - mean[:, None]) ** 2))
        rows = grid.frame.at(np.arange(len(share)) / len(share))[0]
        columns = [np.interp(at, rows, column) for column in np.column_stack([mean, root.reshape(len(mean), -1)]).T]
        return cls._of(knots, np.column_stack([at, *columns]), np.interp(knots, z, cdf))

    @classmethod
    def from_mode(cls, mode: Mode) -> "Transport":
        """The linear map that whitens the Laplace approximation."""
        root = np.linalg.cholesky((mode.root @ mode.root.T)[::-1, ::-1])[::-1, ::-1]  # upper triangular
        knots = np.linspace(-6, 6, _KNOTS)
        centres = mode.vector + knots[:, None] * root[:, -1]
        table = np.column_stack([centres[:, -1], centres[:, :-1], np.tile(root[:-1, :-1].ravel(), (_KNOTS, 1))])
        return cls._of(knots, table, ndtr(knots))

    @classmethod
    def _of(cls, knots: np.ndarray, table: np.ndarray, cdf: np.ndarray) -> "Transport":
        mass = np.diff(cdf) + 1e-7
        return cls(knots[1] - knots[0], table, np.log(mass / mass.sum()))

    @property
    def size(self) -> int:
        """The length of z."""
        return math.isqrt(self.table.shape[1]) + 1

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The vector of real coordinates at z, and the log Jacobian."""
        count, index = len(z) - 1, z[-1] / self.spacing
        held = jnp.clip(index, 0.5, _KNOTS - 1.5)
        nearest = jnp.clip(jnp.round(held), 1, _KNOTS - 2)
        before, here, after = jax.lax.dynamic_slice_in_dim(self.table, nearest.astype(int) - 1, 3)
        t, slope, bend = held - nearest, (after - before) / 2, (after - here) + (before - here)
        values, rate = here + t * slope + (t * t + 0.25) * bend / 2, slope[0] + t * bend[0]
        root = values[1 + count :].reshape(count, count)
        location = values[1 : 1 + count] + jnp.sum(root * z[:-1], axis=1)
        log_jacobian = jnp.log(rate) + jnp.sum(jnp.log(jnp.diagonal(root)))
        return jnp.append(location, values[0] + rate * (index - held)), log_jacobian

    def propose(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Independent values of z that follow the posterior closely, in every mode."""
        z = rng.standard_normal((*shape, self.size))
        cdf = np.append(0, np.cumsum(np.exp(self.log_mass)))
        z[..., -1] = self.spacing * np.interp(rng.random(shape), cdf, np.arange(_KNOTS))
        return z

    def log_proposal(self, z: Array) -> Array:
        """The log density of `propose`, up to a constant."""
        cell = jnp.floor(z[-1] / self.spacing).astype(int)
        inside = (cell >= 0) & (cell < _KNOTS - 1)
        return jnp.where(inside, self.log_mass[jnp.clip(cell, 0, _KNOTS - 2)], -jnp.inf) - jnp.sum(z[:-1] ** 2) / 2
