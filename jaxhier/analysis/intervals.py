"""Central and shortest posterior intervals, from quantiles."""

from typing import Literal

import numpy as np
import pandas as pd

from jaxhier.analysis.evaluation import require_level, require_posterior
from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.numerics.special import exp
from jaxhier.posteriors.posterior import Posterior, quantity_names
from jaxhier.runtime.devices import precise

_KNOTS = 14  # quantiles in each tail
_CANDIDATES = 2001
_ROWS_AT_ONCE = 256


@precise
def intervals(
    posterior: Posterior, level: float = 0.95, kind: Literal["central", "shortest"] = "central"
) -> pd.DataFrame:
    """`lower`, `upper` and the label `interval`, such as "95% shortest", for each row of `summary()`.

    A central interval leaves equal probability on each side. A shortest one depends on the scale, and may
    begin or end where the quantity's range does.
    """
    model = require_posterior(posterior)
    if kind not in ("central", "shortest"):
        raise InputError(f"kind must be 'central' or 'shortest', not {kind!r}.")
    if kind == "central":
        require_level(level)
        ends = posterior.table([(1 - level) / 2, (1 + level) / 2])[:, 2:]
    else:
        require_level(level, highest=0.9999)
        ends = _shortest(posterior, level)
    frame = pd.DataFrame(ends, quantity_names(model), ["lower", "upper"], copy=True)
    return frame.assign(interval=f"{100 * level:.10g}% {kind}")


def _shortest(posterior: Posterior, level: float) -> np.ndarray:
    """Try many ways to split 1 − level between the tails, on splines through a few quantiles of each."""
    from scipy.interpolate import CubicSpline
    from scipy.special import ndtr, ndtri

    outside = min(1 - level, 1 - 1e-6)
    least = max(2e-4 * outside, 1e-6)
    scores = np.linspace(ndtri(least), ndtri(outside), _KNOTS)
    tails = posterior.table(np.append(ndtr(scores), ndtr(-scores)).tolist())[:, 2:].reshape(-1, 2, _KNOTS)
    below = outside * ndtr(np.linspace(1, -1, _CANDIDATES) * ndtri(least / outside))
    to_candidates = CubicSpline(scores, np.eye(_KNOTS))(ndtri([below, below[::-1]])).swapaxes(1, 2)

    support, found = _support(posterior.model), np.empty((len(tails), 2))
    for start in range(0, len(tails), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        knots, (low, high) = tails[rows].swapaxes(0, 1), support[rows].T
        # Heavy tails are nearly straight after arcsinh, and a spline through them then does not ring.
        centre = knots[:1, :, -1:]
        scale = np.abs(knots[1:, :, -2:-1] - centre) + 1e-300
        ends = centre + scale * np.sinh(np.arcsinh((knots - centre) / scale) @ to_candidates)
        touching = np.stack([[low, knots[1, :, -1]], [knots[0, :, -1], high]], axis=-1)
        ends = np.concatenate([touching, np.clip(ends, low[:, None], high[:, None])], axis=-1)
        best = np.nan_to_num(ends[1] - ends[0], nan=np.inf).argmin(axis=1)
        found[rows] = ends[:, np.arange(len(best)), best].T
    return found


def _support(model: Model) -> np.ndarray:
    """The ends of each reported quantity's range."""
    line, bounds = np.array([-np.inf, np.inf]), np.array(model.spread_prior.bounds)
    hyper = [
        transform(line) if axis == "location" else bounds if transform is exp else transform(np.log(bounds))
        for axis, transform, _ in model.hyper.values()
    ]
    return np.vstack([*hyper, np.tile(model.effect.constrain(line), (len(model) + 1, 1))])
