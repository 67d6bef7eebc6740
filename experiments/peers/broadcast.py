"""The beta-binomial log posterior on a grid, as one writes it first: gammaln, broadcast over the groups."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special


def row(xp: Any, gammaln: Callable[[Any], Any], y: Any, n: Any, u: Any, v: Any) -> Any:
    """For a column of u and a row of v."""
    size = xp.exp(v)
    a, b = size / (1 + xp.exp(-u)), size / (1 + xp.exp(u))
    groups = (gammaln(a[..., None] + y) + gammaln(b[..., None] + (n - y))).sum(-1) - gammaln(size[..., None] + n).sum(
        -1
    )
    return groups - len(y) * (gammaln(a) + gammaln(b) - gammaln(size)) + xp.log(a * b) - 2.5 * v


def by_numpy(y: Any, n: Any, first: Any, second: Any, rows: int) -> Any:
    return np.vstack([row(np, scipy.special.gammaln, y, n, u[:, None], second) for u in first.reshape(-1, rows)])


@jax.jit(static_argnums=4)
def by_jax(y: Any, n: Any, first: Any, second: Any, rows: int) -> Any:
    block = lambda u: row(jnp, jax.scipy.special.gammaln, y, n, u[:, None], second)  # noqa: E731
    return jax.lax.map(block, first.reshape(-1, rows)).reshape(len(first), -1)
