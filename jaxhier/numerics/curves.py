"""Continuous distribution functions through equally spaced quadrature nodes."""

import functools
from typing import NamedTuple, Self

import numpy as np

_UPSAMPLING = 4


class Curves(NamedTuple):
    """One CDF on [0, 1] for each leading index, as values and slopes at equally spaced positions."""

    cdf: np.ndarray
    slope: np.ndarray  # the rise over one spacing

    @classmethod
    def through(cls, mass: np.ndarray) -> Self:
        """The band-limited density with these masses at positions 0, 1/N, …, whose ends are negligible.

        Its error is that of the trapezoid rule on every second node, where linear interpolation of the
        cumulative sum would be only second order.
        """
        count = mass.shape[-1]
        size = count * _UPSAMPLING
        spectrum = np.fft.rfft(mass / mass.sum(axis=-1, keepdims=True))
        spectrum[..., -1] /= 2  # the highest frequency counts once, not as a conjugate pair
        frequency = 2j * np.pi * np.arange(spectrum.shape[-1]) / size
        frequency[0] = np.inf
        wrap = np.arange(size + 1) % size
        wave = np.fft.irfft(spectrum / frequency, size)[..., wrap]
        cdf = wave - wave[..., :1] + np.linspace(0, 1, size + 1)
        slope = np.fft.irfft(spectrum, size)[..., wrap]
        return cls(np.maximum.accumulate(np.clip(cdf, 0, 1), axis=-1), np.maximum(slope, 0))

    def inverse(self, probability: np.ndarray, curve: np.ndarray | None = None) -> np.ndarray:
        """The positions at which the CDFs reach `probability`, whose last axis is its own.

        With `curve`, flat indices that broadcast against `probability`, each is taken on that curve alone.
        """
        length = self.cdf.shape[-1]
        cdf, slope = self.cdf.reshape(-1, length), self.slope.ravel()
        if curve is None:
            curve = np.arange(len(cdf)).reshape(*self.cdf.shape[:-1], 1)
        stacked = (cdf + 2 * np.arange(len(cdf))[:, None]).ravel()
        cell = np.clip(np.searchsorted(stacked, probability + 2 * curve) - 1 - curve * length, 0, length - 2)
        at = curve * length + cell
        low = cdf.ravel()[at]
        rise = np.maximum(cdf.ravel()[at + 1] - low, 1e-300)
        goal = np.clip((probability - low) / rise, 0, 1)
        # Slopes of at most 3 keep the cubic monotone (Fritsch and Carlson 1980).
        start, end = np.minimum(slope[at], 3 * rise) / rise, np.minimum(slope[at + 1], 3 * rise) / rise
        square, cube, t = 3 - 2 * start - end, start + end - 2, goal
        for _ in range(3):
            miss = t * (start + t * (square + t * cube)) - goal
            t = np.clip(t - miss / np.maximum(start + t * (2 * square + 3 * t * cube), 0.1), 0, 1)
        return (cell + t) / (length - 1)


def aliasing(values: np.ndarray, stride: int) -> np.ndarray:
    """How far the sum over the last axis moves when only every `stride`-th node is kept, at the worst offset."""
    return np.abs((values @ _waves(values.shape[-1], stride)).view(complex)).max(axis=-1)


@functools.cache
def _waves(count: int, stride: int) -> np.ndarray:
    """The cosine and the sine of two frequencies, lest one be small by chance: shape (count, 4)."""
    return np.exp(2j * np.pi * np.outer(np.arange(count), count // stride - np.arange(2)) / count).view(float)
