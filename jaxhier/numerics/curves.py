"""Continuous distribution functions through equally spaced quadrature nodes."""

import functools
from typing import NamedTuple, Self

import numpy as np

_UPSAMPLING = 4
_MOST_BY_MATRIX = 128  # nodes; for so few, a product with a matrix is quicker than Fourier transforms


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
        *shape, count = mass.shape
        share = (mass / mass.sum(axis=-1, keepdims=True)).reshape(-1, count)
        cdf, slope = _band_limited(share) if count > _MOST_BY_MATRIX else (share @ part for part in _responses(count))
        np.maximum.accumulate(cdf.clip(0, 1, out=cdf), axis=-1, out=cdf)
        return cls(cdf.reshape(*shape, -1), np.maximum(slope, 0, out=slope).reshape(*shape, -1))

    def at(self, position: np.ndarray, curve: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The CDFs and their derivatives. `curve` holds flat indices that broadcast against `position`."""
        last = self.cdf.shape[-1] - 1
        place = position.clip(0, 1) * last
        cell = np.minimum(place.astype(int), last - 1)
        cubic = self._cubic(curve * (last + 1) + cell)
        height, slope = cubic(place - cell)
        return cubic.low + cubic.rise * height, cubic.rise * slope * last * (np.abs(position - 0.5) < 0.5)

    def inverse(self, probability: np.ndarray, curve: np.ndarray | None = None) -> np.ndarray:
        """The positions at which the CDFs reach `probability`, whose last axis is its own.

        With `curve`, flat indices that broadcast against `probability`, each is taken on that curve alone.
        """
        length = self.cdf.shape[-1]
        cdf = self.cdf.reshape(-1, length)
        if curve is None:
            curve = np.arange(len(cdf)).reshape(*self.cdf.shape[:-1], 1)
        stacked = (cdf + 2 * np.arange(len(cdf))[:, None]).ravel()
        cell = _between(stacked.searchsorted(probability + 2 * curve) - 1 - curve * length, 0, length - 2)
        cubic = self._cubic(curve * length + cell)
        t = goal = _between((probability - cubic.low) / cubic.rise, 0, 1)
        for _ in range(3):
            height, slope = cubic(t)
            t = _between(t - (height - goal) / np.maximum(slope, 0.1), 0, 1)
        return (cell + t) / (length - 1)

    def _cubic(self, cell: np.ndarray) -> "_Cubic":
        low, after = self.cdf.take(cell), cell + 1
        rise = np.maximum(self.cdf.take(after) - low, 1e-300)
        # Slopes of at most 3 keep the cubic monotone (Fritsch and Carlson 1980).
        start, end = (np.minimum(self.slope.take(side) / rise, 3) for side in (cell, after))
        return _Cubic(low, rise, start, 3 - 2 * start - end, start + end - 2)


class _Cubic(NamedTuple):
    """Within a cell, the CDF is `low` plus `rise` times a cubic that goes from (0, 0) to (1, 1)."""

    low: np.ndarray
    rise: np.ndarray
    linear: np.ndarray
    square: np.ndarray
    cube: np.ndarray

    def __call__(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That cubic and its derivative."""
        top = t * self.cube
        middle = self.square + top
        inner = self.linear + t * middle
        return t * inner, inner + t * (middle + top)


def _between(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return np.minimum(np.maximum(values, low), high)  # np.clip takes three times as long on a few values


def _band_limited(share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = share.shape[-1] * _UPSAMPLING
    spectrum = np.fft.rfft(share)
    spectrum[..., -1] /= 2  # the highest frequency counts once, not as a conjugate pair
    frequency = 2j * np.pi * np.arange(spectrum.shape[-1]) / size
    frequency[0] = np.inf
    wave, slope = (
        np.fft.irfft(part, size).take(np.arange(size + 1) % size, -1) for part in (spectrum / frequency, spectrum)
    )
    return wave - wave[..., :1] + np.linspace(0, 1, size + 1), slope


@functools.cache
def _responses(count: int) -> tuple[np.ndarray, np.ndarray]:
    return _band_limited(np.eye(count))


def aliasing(values: np.ndarray, stride: int) -> np.ndarray:
    """How far the sum over the last axis moves when only every `stride`-th node is kept, at the worst offset."""
    count = values.shape[-1]
    first, second = np.abs((values.reshape(-1, count) @ _waves(count, stride)).view(complex)).T
    return np.maximum(first, second).reshape(values.shape[:-1])


@functools.cache
def _waves(count: int, stride: int) -> np.ndarray:
    """The cosine and the sine of two frequencies, lest one be small by chance: shape (count, 4)."""
    return np.exp(2j * np.pi * np.outer(np.arange(count), count // stride - np.arange(2)) / count).view(float)
