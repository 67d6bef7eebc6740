"""The posterior of the hyperparameters as weighted nodes: what `solve` gives, and all that a summary needs."""

import dataclasses
import enum
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, namespace, root, select
from jaxhier.numerics.curves import Curves, aliasing
from jaxhier.solvers.rows import Frame, Rows

TOLERANCE = 2e-7  # for moments, in posterior sd


class Status(enum.IntEnum):
    OK = 0
    INVALID = 1  # data, or a prior's numbers, that a constructor would refuse
    IMPROPER = 2
    UNRESOLVED = 3  # too few rows, nodes or terms


class Profile(NamedTuple):
    """Rows, reduced to their mass and to each reported quantity's moments: the hyperparameters', then a new group's."""

    log_mass: Array
    origin: Array  # each quantity's mean in the heaviest row
    deviation: Array  # of its mean in each row from that: shape (quantities, rows)
    variance: Array
    squares: Array  # each node's share of its row's squared deviation: shape (quantities, rows, nodes)

    @classmethod
    def of(cls, model: Model, spreads: Array, rows: Rows, orders: Array) -> Self:
        def at(point: Point) -> list[tuple[Array, Array]]:
            (mean, sd), new_group = model.coefficients().centre(point), model.new_group().population(point)
            hyper = [
                (transform(point.spread), jnp.zeros(()))
                if axis == "spread"
                else (transform(jnp.ravel(mean)[index]), jnp.ravel(sd)[index] ** 2)
                for axis, transform, index in model.hyper.values()
            ]
            return [*hyper, (jnp.ravel(new_group.mean)[0], jnp.ravel(new_group.variance)[0])]

        found = jax.vmap(jax.vmap(at, (Point(0, None, 0),)))(Point(rows.location, spreads, rows.root))
        # A quantity without a mean may overflow, and so may a node without weight.
        used = (orders[:, None, None] > 0) & (rows.share > 0)
        means, variances = (jnp.where(used, jnp.stack(each), 0) for each in zip(*found, strict=True))
        mean = jnp.sum(rows.share * means, axis=-1)
        variance = jnp.sum(rows.share * (variances + (means - mean[..., None]) ** 2), axis=-1)
        origin = mean[:, jnp.argmax(rows.log_mass)]
        squares = rows.share * (variances + (means - origin[:, None, None]) ** 2)
        return cls(rows.log_mass, origin, mean - origin[:, None], variance, squares / squares.sum(-1, keepdims=True))

    def integrands(self, orders: Array) -> Array:
        """The logs of the mass, then of the mass times each quantity's deviation to the power `orders`.

        `orders` has an entry for each quantity, or a column of powers to take of them all in turn.
        """
        lift = jnp.where(orders[..., None] > 0, orders[..., None] / 2 * jnp.log(self.variance + self.deviation**2), 0)
        return jnp.fmax(self.log_mass + jnp.pad(lift.reshape(-1, lift.shape[-1]), ((1, 0), (0, 0))), -jnp.inf)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Solution:
    """Rows at evenly spaced positions of `frame`, each with its own nodes. Unless `status` is 0, it holds NaN."""

    model: Model
    frame: Frame  # from a position to the spread's coordinate on the real line
    rows: Rows
    spreads: Array  # of the rows
    weights: Array  # of the rows
    moments: Array  # the mean and sd of each hyperparameter and of a new group; NaN where they do not exist
    log_evidence: Array
    errors: Array  # of the moments in posterior sd, from the spacing of rows, that of nodes, and the compression
    status: Array

    @classmethod
    def of(
        cls, model: Model, frame: Frame, rows: Rows, spreads: Array, spacing: Array, orders: Array, **others: Any
    ) -> tuple[Self, Profile]:
        """Rows that each stand for `spacing` of their axis, weighed but not yet judged."""
        weighted = rows._replace(log_mass=rows.log_mass + jnp.log(spacing))
        profile, log_evidence = Profile.of(model, spreads, weighted, orders), jax.nn.logsumexp(weighted.log_mass)
        mass = jnp.exp(weighted.log_mass - log_evidence)
        weights = mass / mass.sum()  # a large log evidence is too coarsely rounded to normalise them
        deviation, variance = (jnp.where(weights > 0, each, 0) for each in (profile.deviation, profile.variance))
        shift = deviation @ weights
        variance = jnp.where(orders[:, None] == 2, variance + (deviation - shift[:, None]) ** 2, 0) @ weights
        moments = jnp.where(
            orders > np.arange(2)[:, None], jnp.stack([profile.origin + shift, root(variance)]), jnp.nan
        )
        judged = jnp.zeros(3), jnp.zeros((), int)
        return cls(model, frame, rows, spreads, weights, moments, log_evidence, *judged, **others), profile

    @classmethod
    def at(cls, point: Point, quantities: int) -> Self:
        """All of the mass at one point."""
        location, spread, root = select(point, (None, None))
        zero = np.zeros(())
        rows = Rows(np.zeros(1), location, root, np.ones((1, 1)), None)
        return cls(None, None, rows, spread[0], np.ones(1), np.zeros((2, quantities)), zero, np.zeros(3), zero)  # type: ignore[arg-type]

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, and of nodes in each."""
        return self.rows.share.shape[-2:]

    @property
    def orders(self) -> Array:
        """How many moments exist, for each hyperparameter and then a new group."""
        return (self.moments == self.moments).sum(axis=-2)

    @property
    def trusted(self) -> Array:
        """1 if the status is 0, else NaN: a factor that spoils a result and its derivatives alike."""
        return jnp.where(self.status == Status.OK, 1.0, jnp.nan)

    def nodes(self) -> tuple[Point, Array]:
        """Every node and its weight, with shape (rows, nodes)."""
        xp, weights = namespace(self.weights), self.weights[:, None] * self.rows.share
        points = Point(self.rows.location, xp.broadcast_to(self.spreads[:, None], weights.shape), self.rows.root)
        typical = select(points, xp.divmod(weights.argmax(), weights.shape[1]))

        def held(values: Array, instead: Array) -> Array:
            # A node without weight may lie where the model overflows, and 0 · NaN is not 0.
            return xp.where((weights > 1e-200).reshape(weights.shape + (1,) * instead.ndim), values, instead)

        return Point(*map(held, points, typical)), weights

    def rows_above(self, weight: Array) -> tuple[Array, Array]:
        """The first and the last row that weigh more than this."""
        steps, heavy = np.arange(self.shape[0]), self.weights > weight
        return jnp.where(heavy, steps, steps[-1]).min(), jnp.where(heavy, steps, 0).max()

    def every(self, row: int, node: int) -> Self:
        """The coarser grid of every so many rows and nodes."""
        rows = select(self.rows, np.s_[::row])
        location, root, share = select(rows[1:4], np.s_[:, ::node])
        share = share / namespace(share).maximum(share.sum(axis=1, keepdims=True), 1e-100)
        return self.replace(
            rows=rows._replace(location=location, root=root, share=share),
            spreads=self.spreads[::row],
            weights=self.weights[::row] / self.weights[::row].sum(),
        )

    def loss(self, row: int, node: int) -> Array:
        """The error in the moments that `every` would add."""
        across = aliasing(self.weights, row) * (row > 1)
        return across + self.weights @ aliasing(self.rows.share, node) if 1 < node < self.shape[1] else across

    # ---- Between the nodes ----

    def spread_at(self, position: Array) -> Array:
        return self.model.spread_prior.from_line(self.frame.at(position)[0])[0]

    def row_at(self, position: Array) -> Array:
        """The index that a row at this position would have."""
        return position * self.shape[0]

    def spread_curve(self) -> Curves:
        """The CDF of the position."""
        return Curves.through(self.weights[None])

    def location_curves(self, rows: Array | slice) -> Curves:
        """The CDFs of the position within some rows."""
        return Curves.through(self.rows.share[rows])

    def spread_quantiles(self, levels: Array) -> Array:
        return self.spread_at(self.spread_curve().inverse(levels))
