"""`solve`: a quadrature grid that places itself, in fixed shapes, and says when they were too few."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier import limits
from jaxhier.errors import InputError
from jaxhier.models.contract import Model, Point
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.curves import aliasing
from jaxhier.solvers.density import Density, require_float64
from jaxhier.solvers.placement import place
from jaxhier.solvers.rows import Frame, Rows, evaluate_rows, reweigh_rows
from jaxhier.solvers.solution import TOLERANCE, Profile, Solution, Status

_HALF_RULE_TOLERANCE = 1e-5  # distribution functions are only as good as the rule on every second node


class Resolution(NamedTuple):
    rows: int  # values of the spread
    nodes: int  # values of the location in each row, unless it integrates analytically
    terms: int | None  # that stand for all the groups in the likelihood; None for the plain sum


def solve(model: Model, *, rows: int = 256, nodes: int = 64, terms: int | None = 64) -> Solution:
    """The exact posterior as a pure function, for your own `jit`, `vmap` and `grad`.

    Look at its `status`. If that is `Status.UNRESOLVED`, its `errors` say which of `rows`, `nodes` and `terms`
    to raise; `fit` does so by itself.
    """
    require_float64("solve")
    if not isinstance(model, Model) or np.ndim(model.y) != 1:
        raise InputError("solve takes one model, such as BetaBinomial(y, n). For a stacked one, use jax.vmap(solve).")
    require_grid(model)
    for name, count, least in ("rows", rows, 32), ("nodes", nodes, 16), ("terms", 16 if terms is None else terms, 16):
        if not isinstance(count, int) or count < least or count % 16:
            raise InputError(f"{name} must be a multiple of 16, from {least} up; got {count!r}.")
        limits.require("grid points on one axis", count)
    limits.require("grid points", rows * nodes)
    return _solve(model, Resolution(rows, nodes, terms))


def require_grid(model: Model) -> None:
    if not model.gridded:
        raise InputError(f"{type(model).__name__} has too many hyperparameters for a grid; use the method hmc.")


def solve_at(model: Model, resolution: Resolution) -> Solution:
    # The search takes the fastest route and has no derivative. Nodes then stay put, and their weights get one.
    fixed = jax.lax.stop_gradient(model)
    density = Density.of(fixed, resolution.terms)

    def evaluate(coordinates: Array) -> tuple[Rows, Profile]:
        spreads, log_slope = fixed.spread_prior.from_line(coordinates)
        rows = evaluate_rows(fixed, density, spreads, resolution.nodes)
        rows = rows._replace(log_mass=jnp.fmax(rows.log_mass + log_slope, -jnp.inf))
        return rows, Profile.of(fixed, spreads, rows, fixed.orders)

    found = place(fixed, evaluate, resolution.rows)
    solution = on_frame(model, found.frame, found.rows, found.orders)
    settled, (across, within, _) = jax.lax.stop_gradient(solution), solution.errors
    compression = density.error(fixed, *_samples(settled))
    errors = jnp.nan_to_num(jnp.stack([jnp.where(found.thorough, across, 1.0), within, compression]), nan=1.0)

    improper = jnp.array([applies for applies, _ in fixed.improprieties()], bool).any()
    # The scan's verdict counts only if the likelihood that it scanned was the right one.
    improper |= ~found.normalisable & (errors[2] <= TOLERANCE)
    status = jnp.where(improper, Status.IMPROPER, jnp.where(errors.max() > TOLERANCE, Status.UNRESOLVED, Status.OK))
    solution = solution.replace(errors=errors, status=jnp.where(_is_valid(fixed), status, Status.INVALID))
    spoilt = {name: getattr(solution, name) * solution.trusted for name in ("weights", "log_evidence")}
    moments = jnp.where(jnp.isnan(settled.moments), jnp.nan, solution.moments * solution.trusted)
    return solution.replace(moments=moments, **spoilt)


_solve = partial(jax.jit, static_argnames="resolution")(solve_at)


def on_frame(model: Model, frame: Frame, rows: Rows, orders: Array) -> Solution:
    """The solution with these rows at the positions 0, 1/V, 2/V, … of the frame."""
    count = len(rows.log_mass)
    coordinates, stretch = frame.at(np.arange(count) / count)
    spreads, rows = model.spread_prior.from_line(coordinates)[0], _differentiable(model, coordinates, rows)
    solution, profile = Solution.of(model, frame, rows, spreads, stretch / count, orders)
    errors = _spacing_errors(*jax.lax.stop_gradient((solution, profile)), orders)
    return solution.replace(errors=jnp.array([*errors, 0]))


@jax.custom_jvp
def _differentiable(model: Model, coordinates: Array, rows: Rows) -> Rows:
    return rows


@_differentiable.defjvp
def _plain_derivative(primals: tuple[Model, Array, Rows], tangents: tuple) -> tuple[Rows, Rows]:
    _, coordinates, rows = primals
    # A row without mass may lie where the model overflows, so the heaviest takes its place.
    massive = rows.log_mass > rows.log_mass.max() - 400
    coordinates, rows = select((coordinates, rows), jnp.where(massive, np.arange(len(massive)), rows.log_mass.argmax()))

    def plain(model: Model) -> Rows:
        spreads, log_slope = model.spread_prior.from_line(coordinates)
        found = reweigh_rows(model, spreads, rows)
        return found._replace(log_mass=jnp.where(massive, found.log_mass + log_slope, -jnp.inf))

    return jax.jvp(plain, primals[:1], tangents[:1])


def _is_valid(model: Model) -> Array:
    priors = [prior for name, prior in vars(model).items() if name.endswith("_prior")]
    broken = jnp.isnan(jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(priors)])).any()
    return (model.valid | (model.weights == 0)).all() & ~broken & (model.spread_prior.bounds[0] >= 0)


def _samples(solution: Solution) -> tuple[Point, Array]:
    """A node in each of seven rows across the posterior, and those rows' weights."""
    first, last = solution.rows_above(1e-6 * solution.weights.max())
    rows = first + (last - first) * np.arange(7) // 6
    location = solution.rows.location[:, 0] if solution.rows.frame is None else solution.rows.frame.centre
    return Point(location[rows], solution.spreads[rows], jnp.zeros(7)), solution.weights[rows]


def _spacing_errors(solution: Solution, profile: Profile, orders: Array) -> tuple[Array, Array]:
    """Estimates of the moments' relative error from the spacing of rows, and of nodes within them.

    The trapezoid rule's error falls exponentially, and shows in the highest frequencies of each integrand.
    """
    terms, (mean, sd) = jax.nn.softmax(profile.integrands(orders)), solution.moments
    # A quantity whose sd is near the rounding of its mean has a noisy integrand, which no grid mends.
    noise = jnp.append(0, jnp.fmax(1e-15 * jnp.abs(mean) / sd, 0))
    terms = jnp.where((noise[:, None] < 1) & (terms > 0), terms, 0)
    # Where only the mean exists, its integrand is the signed deviation.
    signs = jnp.nan_to_num(profile.deviation * jax.lax.rsqrt(profile.deviation**2 + profile.variance))
    smooth = terms * jnp.pad(jnp.where(orders[:, None] == 1, signs, 1), ((1, 0), (0, 0)), constant_values=1)
    half, quarter = jnp.maximum(aliasing(smooth, 2, 4).T - noise, 1e-300)
    across = half * jnp.clip(half / quarter, TOLERANCE / _HALF_RULE_TOLERANCE, 1) + terms[:, 0] + terms[:, -1]
    if solution.rows.frame is None:
        return across.max(), jnp.zeros(())
    # A variance, and a mean more so, can lie in a stretch of a row that has next to none of its mass.
    share = solution.rows.share
    rough = aliasing(share, 2) * (TOLERANCE / _HALF_RULE_TOLERANCE) + share[:, 0] + share[:, -1]
    squares = jnp.nan_to_num(jnp.where(orders[:, None, None] == 2, profile.squares, jnp.sqrt(profile.squares * share)))
    squares /= jnp.maximum(squares.sum(axis=-1, keepdims=True), 1e-300)
    wide = aliasing(squares, 2) ** 2 + squares[..., 0] + squares[..., -1]
    return across.max(), jnp.sum(terms * (rough + jnp.pad(wide, ((1, 0), (0, 0)))), axis=-1).max()
