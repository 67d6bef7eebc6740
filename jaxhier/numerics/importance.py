"""Pareto-smoothed importance sampling.

It follows Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling",
Journal of Machine Learning Research 25.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_SHORTEST_TAIL = 5
_LOG_TINY = math.log(np.finfo(float).tiny)


def pareto_smooth(log_ratios: ArrayLike) -> tuple[Floats, Floats]:
    """Smoothed log weights of shape (draws, groups) that sum to 1 in each group, and each group's k̂.

    The largest ratios give way to the quantiles of a generalised Pareto distribution fitted to
    them, whose shape is k̂. Estimates are unreliable where it exceeds 0.7. Where too few draws or
    too many ties leave no tail to fit, k̂ is infinite and the weights are only normalised. A group
    with a ratio of NaN or +∞, or with no positive ratio, gives NaN for both.
    """
    log_ratios = np.asarray(log_ratios, float)
    if log_ratios.ndim != 2 or len(log_ratios) == 0:
        raise ValueError(f"Log ratios need the shape (draws, groups), but theirs is {log_ratios.shape}.")
    draws, groups = log_ratios.shape
    log_weights, k_hat = np.empty((groups, draws)), np.empty(groups)
    step = max(1, 2**17 // draws)  # few enough groups to stay in the cache
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for start in range(0, groups, step):
            block = log_weights[start : start + step]
            block[:] = log_ratios[:, start : start + step].T
            block -= block.max(axis=1, keepdims=True)
            k_hat[start : start + step] = _smooth_tails(block)
            block -= block.max(axis=1, keepdims=True)
            block -= np.log(np.exp(block).sum(axis=1, keepdims=True))
    return log_weights.T, np.where(np.isnan(log_weights[:, 0]), np.nan, k_hat)


def _smooth_tails(log_ratios: Floats) -> Floats:
    """Smooth in place each row, whose largest value is 0, and return its k̂."""
    groups, draws = log_ratios.shape
    k_hat = np.full(groups, np.inf)
    longest = math.ceil(min(draws / 5, 3 * math.sqrt(draws)))
    if longest < _SHORTEST_TAIL:
        return k_hat
    largest = np.argpartition(log_ratios, -longest - 1)[:, -longest - 1 :]
    largest = np.take_along_axis(largest, np.take_along_axis(log_ratios, largest, 1).argsort(), 1)
    values = np.take_along_axis(log_ratios, largest, 1)
    cutoff = np.maximum(values[:, :1], _LOG_TINY)
    lengths = (values > cutoff).sum(axis=1)  # ties with the cutoff shorten a tail

    for length in np.unique(lengths[lengths >= _SHORTEST_TAIL]):
        rows = np.flatnonzero(lengths == length)[:, None]
        tail, floor = values[rows[:, 0], -length:], cutoff[rows[:, 0]]
        shape, scale = _fit_pareto(np.exp(floor) * np.expm1(tail - floor))
        exponential = -np.log1p(-(np.arange(length) + 0.5) / length)
        quantiles = scale * np.where(shape == 0, exponential, np.expm1(shape * exponential) / shape)
        smoothed = np.minimum(np.log(np.exp(floor) + quantiles), 0)
        fitted = np.isfinite(shape) & (scale > 0)
        log_ratios[rows, largest[rows[:, 0], -length:]] = np.where(fitted, smoothed, tail)
        k_hat[rows] = np.where(fitted, shape, np.inf)
    return k_hat


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """The generalised Pareto shape and scale of each ascending row, as columns.

    This is the estimate of Zhang and Stephens (2009, Technometrics 51): the posterior mean of
    θ = −shape / scale, over quantiles of its prior, under the profile likelihood.
    """
    size = excess.shape[1]
    nodes = 30 + math.isqrt(size)
    quartile = excess[:, [int(size / 4 + 0.5) - 1]]
    theta = 1 / excess[:, -1:] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-theta[:, :, None] * excess[:, None, :]).mean(axis=2)
    # θ = 0 is the exponential distribution, which tied ratios can hit exactly.
    scales = np.where(theta == 0, excess.mean(axis=1, keepdims=True), -shapes / theta)
    log_likelihood = -size * (np.log(scales) + shapes + 1)
    weights = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    theta = (weights * theta).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    shape = np.log1p(-theta * excess).mean(axis=1, keepdims=True)
    # Ten pseudo-observations at ½ steady the shape of a short tail.
    return (size * shape + 5) / (size + 10), -shape / theta
