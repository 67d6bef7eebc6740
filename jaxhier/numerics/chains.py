"""Convergence diagnostics of Markov chains.

They follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization, folding,
and localization", Bayesian Analysis 16. Each takes draws of shape (chains, draws, ...) and gives
an array of shape (...). A quantity with a NaN, or with fewer than four draws a chain, gives NaN.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

Floats = NDArray[np.float64]


def rhat(draws: ArrayLike) -> Floats:
    """The larger of the rank-normalised split R-hats of the draws and of their distances from the median.

    A single chain is judged by its two halves. Chains stuck at different values give a huge or
    infinite R-hat, and a quantity that is constant throughout gives NaN.
    """

    def statistic(x: Floats) -> Floats:
        x = _split(x)
        folded = np.abs(x - np.median(x, axis=(1, 2), keepdims=True))
        return np.fmax(_rhat(_normal_scores(x)), _rhat(_normal_scores(folded)))

    return _for_each_quantity(statistic, draws)


def ess_bulk(draws: ArrayLike) -> Floats:
    """The effective sample size of the rank-normalised draws, which needs no moments to exist."""
    return _for_each_quantity(lambda x: _ess(_normal_scores(_split(x))), draws)


def ess_tail(draws: ArrayLike) -> Floats:
    """The smaller of the effective sample sizes of the 5% and 95% quantiles."""

    def statistic(x: Floats) -> Floats:
        quantiles = np.quantile(x, [0.05, 0.95], axis=(1, 2), keepdims=True)
        return np.minimum(*(_ess((_split(x) <= quantile).astype(float)) for quantile in quantiles))

    return _for_each_quantity(statistic, draws)


def ess_mean(draws: ArrayLike) -> Floats:
    """The effective sample size of the mean."""
    return _for_each_quantity(lambda x: _ess(_split(x)), draws)


def mcse_mean(draws: ArrayLike) -> Floats:
    """The Monte Carlo standard error of the mean, sd / √ess_mean."""
    return _for_each_quantity(lambda x: x.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_split(x))), draws)


def _for_each_quantity(statistic: Callable[[Floats], Floats], draws: ArrayLike) -> Floats:
    """Apply a statistic of shape (quantities, chains, draws) → (quantities,)."""
    draws = np.asarray(draws, float)
    if draws.ndim < 2:
        raise ValueError(f"Draws need the shape (chains, draws, ...), but theirs is {draws.shape}.")
    chains, length, *shape = draws.shape
    result = np.full(math.prod(shape), np.nan)
    if chains >= 1 and length >= 4:
        x = np.moveaxis(draws.reshape(chains, length, result.size), 2, 0)
        step = max(1, 2**17 // (chains * length))  # few enough quantities to stay in the cache
        for start in range(0, result.size, step):
            block = np.ascontiguousarray(x[start : start + step])
            with np.errstate(divide="ignore", invalid="ignore"):
                result[start : start + step] = np.where(np.isnan(block).any((1, 2)), np.nan, statistic(block))
    return result.reshape(shape)


def _split(x: Floats) -> Floats:
    """Make each half of a chain a chain, leaving out the middle draw of an odd number."""
    half = x.shape[2] // 2
    return np.concatenate([x[:, :, :half], x[:, :, -half:]], axis=1)


def _normal_scores(x: Floats) -> Floats:
    """Normal quantiles of the ranks among all chains, where ties share their mean rank."""
    size = x[0].size
    order = (np.argsort(x.reshape(-1, size)) + size * np.arange(len(x))[:, None]).ravel()
    ordered = x.ravel()[order]
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    is_new[::size] = True
    if is_new.all():
        ordered_scores = np.tile(ndtri((np.arange(1, size + 1) - 3 / 8) / (size + 1 / 4)), len(x))
    else:
        first = np.flatnonzero(is_new)
        ties = np.diff(first, append=x.size)
        ordered_scores = np.repeat(ndtri((first % size + (ties + 1) / 2 - 3 / 8) / (size + 1 / 4)), ties)
    scores = np.empty(x.size)
    scores[order] = ordered_scores
    return scores.reshape(x.shape)


def _rhat(x: Floats) -> Floats:
    length = x.shape[2]
    within = x.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt((length - 1) / length + x.mean(axis=2).var(axis=1, ddof=1) / within)


def _ess(x: Floats) -> Floats:
    """The effective sample size by Geyer's initial monotone sequence, as Stan truncates it."""
    _, chains, length = x.shape
    size = chains * length
    correlation = _autocorrelation(x)
    lags = 2 * max(1, (length - 1) // 2)
    even = correlation[:, 0:lags:2]
    pairs = even + correlation[:, 1:lags:2]

    ends = pairs <= 0
    ends[:, -1] = True
    end = ends.argmax(axis=1)[:, None]
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(lags // 2) < end)
    # Half of the pair that ends the sequence steadies the estimate for antithetic chains.
    last = np.take_along_axis(np.where(pairs >= 0, even, np.maximum(even, 0)), end, axis=1)[:, 0]
    time = np.maximum(2 * total - 1 + last, 1 / math.log10(size))
    return np.where(np.ptp(x, axis=(1, 2)) == 0, size, size / time)


def _autocorrelation(x: Floats) -> Floats:
    """Shape (quantities, lags), relative to a variance that includes the spread between chains."""
    length = x.shape[2]
    means = x.mean(axis=2, keepdims=True)
    padded = min(factor << ((2 * length - 1) // factor).bit_length() for factor in (1, 3, 5))
    spectrum = np.fft.rfft(x - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power, padded)[:, :length] / length
    variance = covariance[:, :1]
    correlation = 1 - (variance * length / (length - 1) - covariance) / (variance + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1
    return correlation
