"""Random words, and the rejection loop that consumes them.

Every element owns a stream of words that depends only on the key and its position, so a draw is the same
under `vmap` as in a loop.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxhier.numerics.loops import where_active

Shape = tuple[int, ...]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_WORDS_PER_PROPOSAL = np.uint64(3)


def _mix(z: Array) -> Array:
    """SplitMix64's output function (Steele, Lea and Flood 2014, OOPSLA)."""
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def open_streams(key: Array, shape: Shape) -> Array:
    """One SplitMix64 state for each element."""
    if jnp.result_type(float) != jnp.float64:
        raise RuntimeError('The samplers need float64: call jax.config.update("jax_enable_x64", True).')
    seed = jnp.uint64(0)
    for high, low in jax.random.key_data(key).astype(jnp.uint64).reshape(-1, 2):
        seed = word(seed ^ (high << 32 | low), 0)
    position = jnp.arange(1, math.prod(shape) + 1, dtype=jnp.uint64).reshape(shape)
    # The seed enters twice so that no two keys give shifted copies of one sequence. At 0 it would cancel.
    return _mix(seed + position * _GOLDEN) ^ _mix(seed)


def word(stream: Array, index: int) -> Array:
    return _mix(stream + np.uint64((index + 1) * int(_GOLDEN) % 2**64))


def uniform(stream: Array, index: int) -> Array:
    """Uniform on the open interval (0, 1), from the stream's word at `index`."""
    one_to_two = (word(stream, index) >> 12) | np.float64(1).view(np.uint64)
    return lax.bitcast_convert_type(one_to_two, jnp.float64) - (1 - 2.0**-53)


def elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Lift a function of equally long vectors to streams of any shape, with parameters that broadcast.

    Under `vmap` it gets longer vectors, so that its loops and branches stay unbatched.
    """

    @custom_vmap
    def mapped(*arrays: Array) -> Array:
        return function(*(x.ravel() for x in arrays)).reshape(arrays[0].shape)

    @mapped.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        pairs = zip(arrays, batched, strict=True)
        return mapped(*(x if has_axis else lax.broadcast(x, (size,)) for x, has_axis in pairs)), True

    def lifted(stream: Array, *parameters: Array) -> Array:
        if stream.size == 0:
            return jnp.zeros(stream.shape)
        return mapped(stream, *(jnp.broadcast_to(x, stream.shape) for x in parameters))

    return lifted


def keep(draw: Array, accept: Array) -> Array:
    """`draw` where accepted, else NaN. XLA repeats a `where` in each consumer, but never a division."""
    return draw / jnp.where(accept, 1.0, jnp.nan)


def reject(propose: Callable[..., Array], active: Array, stream: Array, *parameters: Array) -> Array:
    """Each active element's first proposal that is not NaN, and 0 for the others.

    After one pass over everything, the elements are dealt into lanes of up to 64. Each lane holds
    its rejected elements as a bit mask and works through them at its own pace.
    """
    size = stream.size
    depth = min(64, -(-size // 128))
    lanes = -(-size // depth)

    def next_in_line(pending: Array) -> tuple[Array, list[Array]]:
        row = jnp.where(pending == 0, depth, 63 - lax.clz(pending).astype(jnp.int64))
        index = row * lanes + jnp.arange(lanes)
        return index, [x.at[index].get(mode="clip") for x in (stream, *parameters)]

    def retry(carry: tuple) -> tuple:
        # The gathered inputs come through the carry, which keeps gathers out of the proposal's loop.
        draws, pending, attempt, index, (stream, *parameters) = carry
        draw = propose(stream + attempt * _WORDS_PER_PROPOSAL * _GOLDEN, *parameters)
        again = jnp.isnan(draw)
        pending = jnp.where(again, pending, pending & (np.uint64(2**63 - 1) >> lax.clz(pending)))
        draws = draws.at[index].set(draw, mode="drop", unique_indices=True)
        return draws, pending, jnp.where(again, attempt, 0) + 1, *next_in_line(pending)

    def sample() -> Array:
        draws = propose(stream, *parameters)
        rejected = jnp.pad(active & jnp.isnan(draws), (0, depth * lanes - size)).reshape(depth, lanes)
        pending = (rejected.astype(jnp.uint64) << jnp.arange(depth, dtype=jnp.uint64)[:, None]).sum(0)
        start = (draws, pending, jnp.ones_like(pending), *next_in_line(pending))
        return lax.while_loop(lambda carry: carry[1].any(), retry, start)[0]

    return where_active(active, sample)
