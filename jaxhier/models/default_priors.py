"""Default priors for a population's mean rate, which take their scale from the data.

A few groups cannot rule out a population in which most groups have no events and some have a great many. The
mean then keeps the upper tail of its prior, so that prior has to end near the rates that were seen. These have
their mean at ten times the observed rate.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxhier.models.specs import UNIFORM_PROPORTION, Spec
from jaxhier.numerics.arrays import Array

_HEADROOM = 10


def for_proportions(y: Array, n: Array) -> Spec:
    """beta:1,1, as in BDA3, unless successes are rarer than 1 in 10 (beta:1,b) or failures are (beta:a,1)."""
    trials = n.sum() + 2
    if isinstance(y, np.ndarray) and 1 <= _HEADROOM * (y.sum() + 1) / trials <= _HEADROOM - 1:
        return UNIFORM_PROPORTION  # the usual case, which a large batch should not pay for
    a, b = (_larger(1.0, 1 / (_HEADROOM * observed_rate(count, n, trials))) for count in (n - y, y))
    return Spec("beta", (_rounded(a, 3), _rounded(b, 3)))


def for_event_rates(y: Array, exposure: Array) -> Spec:
    """The limit of that for rare events. Seven digits keep a change of units within the grid's own error."""
    return Spec("exponential", (_rounded(1 / (_HEADROOM * observed_rate(y, exposure, exposure.sum())), 7),))


def observed_rate(count: Array, size: Array, total: Array) -> Any:
    """The mean of the groups' rates or, if it is larger, the pooled rate with one more event, which is never 0."""
    empty = size == 0
    return _larger((count / (size + empty)).sum() / _larger(1, len(size) - empty.sum()), (count.sum() + 1) / total)


def _larger(first: Any, second: Any) -> Any:
    return max(first, second) if isinstance(second, np.float64 | np.intp) else jnp.maximum(first, second)


def _rounded(value: Any, digits: int) -> Any:
    """To significant digits, so that the prior as it is printed is the prior that was used."""
    if isinstance(value, float):
        return float(f"{value:.{digits}g}")
    value = jax.lax.stop_gradient(value)  # a prior stays put when the data move
    unit = 10 ** (jnp.floor(jnp.log10(value)) + 1 - digits)
    return jnp.round(value / unit) * unit
