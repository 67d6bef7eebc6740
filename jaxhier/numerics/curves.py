"""Continuous distribution functions through equally spaced quadrature nodes."""

import functools
from typing import NamedTuple, Self

import numpy as np

from jaxhier.numerics.arrays import Array, namespace

_UPSAMPLING = 4


class Curves(NamedTuple):
    """One CDF on [0, 1] in each row, as values and slopes at equally spaced positions."""

    cdf: Array
    slope: Array  # the rise over one spacing

    @classmethod
    def through(cls, mass: Array) -> Self:
        """The band-limited density with each row's masses at positions 0, 1/N, …, whose ends are negligible.

        Its error is that of the trapezoid rule on every second node, where linear interpolation of the
        cumulative sum would be only second order. The masses sum to 1.
        """
        xp, size = namespace(mass), mass.shape[-1] * _UPSAMPLING
        waves = xp.fft.irfft(xp.fft.rfft(mass) * _integral_and_itself(mass.shape[-1]), size)
        wave, slope = xp.concatenate([waves, waves[..., :1]], axis=-1)
        return cls(xp.clip(wave - wave[:, :1] + np.linspace(0, 1, size + 1), 0, 1), xp.maximum(slope, 0))

    @classmethod
    def steps(cls, cumulative: Array) -> Self:
        """The density that is nearly level across each of N cells, at whose upper ends the CDF is `cumulative`."""
        xp = namespace(cumulative)
        cdf = xp.pad(cumulative, ((0, 0), (1, 0)))
        return cls(cdf, xp.gradient(cdf, axis=-1))

    def at(self, position: Array, row: Array | int = 0) -> tuple[Array, Array]:
        """The CDF and its derivative, on rows that broadcast against `position`."""
        xp, last = namespace(self.cdf, position), self.cdf.shape[-1] - 1
        place = xp.clip(position, 0, 1) * last
        cell = xp.minimum(place.astype(int), last - 1)
        cubic = self._cubic(row * (last + 1) + cell)
        height, slope = cubic(place - cell)
        return cubic.low + cubic.rise * height, cubic.rise * slope * last * (xp.abs(position - 0.5) < 0.5)

    def inverse(self, probability: Array, row: Array | int = 0) -> Array:
        """The position at which the CDF reaches `probability`, on rows that broadcast against it."""
        xp, (rows, length) = namespace(self.cdf, probability), self.cdf.shape
        end_to_end = (self.cdf + 2 * np.arange(rows)[:, None]).ravel()
        cell = xp.clip(xp.searchsorted(end_to_end, probability + 2 * row) - 1 - row * length, 0, length - 2)
        cubic = self._cubic(row * length + cell)
        t = goal = xp.clip((probability - cubic.low) / cubic.rise, 0, 1)
        for _ in range(3):
            height, slope = cubic(t)
            t = xp.clip(t - (height - goal) / xp.maximum(slope, 0.1), 0, 1)
        return (cell + t) / (length - 1)

    def _cubic(self, cell: Array) -> "_Cubic":
        xp, ends = namespace(cell), (cell, cell + 1)
        low, high = (xp.take(self.cdf, end, mode="clip") for end in ends)
        rise = xp.maximum(high - low, 1e-30)
        # Slopes of at most 3 keep the cubic monotone (Fritsch and Carlson 1980).
        first, last = (xp.minimum(xp.take(self.slope, end, mode="clip") / rise, 3) for end in ends)
        return _Cubic(low, rise, first, 3 - 2 * first - last, first + last - 2)


class _Cubic(NamedTuple):
    """Within a cell, the CDF is `low` plus `rise` times a cubic that goes from (0, 0) to (1, 1)."""

    low: Array
    rise: Array
    linear: Array
    square: Array
    cube: Array

    def __call__(self, t: Array) -> tuple[Array, Array]:
        """That cubic and its derivative."""
        top = t * self.cube
        middle = self.square + top
        inner = self.linear + t * middle
        return t * inner, inner + t * (middle + top)


def _integral_and_itself(count: int) -> np.ndarray:
    """What multiplies the spectrum of `count` masses to give those two: shape (2, 1, frequencies)."""
    order = np.arange(count // 2 + 1)
    itself = np.where(order == count / 2, 0.5, 1.0)  # the highest frequency counts once, not as a conjugate pair
    integral = np.append(0, itself[1:] * count * _UPSAMPLING / (2j * np.pi * order[1:]))
    return np.stack([integral, itself])[:, None]


def aliasing(values: Array, *strides: int) -> Array:
    """How far the sum over the last axis moves when only every `stride`-th node is kept, at the worst offset.

    Several strides give a new last axis.
    """
    squares = (values @ _waves(values.shape[-1], strides)) ** 2
    found = namespace(values).maximum(squares[..., ::4] + squares[..., 1::4], squares[..., 2::4] + squares[..., 3::4])
    return (found if len(strides) > 1 else found[..., 0]) ** 0.5


@functools.cache
def _waves(count: int, strides: tuple[int, ...]) -> np.ndarray:
    """For each stride, the cosine and the sine of two frequencies, lest one be small by chance."""
    frequencies = [count // stride - less for stride in strides for less in (0, 1)]
    return np.exp(2j * np.pi * np.outer(np.arange(count), frequencies) / count).view(float)
