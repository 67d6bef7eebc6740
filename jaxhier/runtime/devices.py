"""Running kernels: in float64, a chunk of items at a time, on every device in use."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxhier.errors import InputError
from jaxhier.numerics.loops import breadth, chunked_map, current_device, fitting
from jaxhier.progress import track
from jaxhier.runtime import compilation

P = ParamSpec("P")
T = TypeVar("T")

_device_count: contextvars.ContextVar[int | None] = contextvars.ContextVar("device_count", default=None)


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Run a host-side function with JAX in float64, and leave the process's settings as they were."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True), np.errstate(all="ignore"):  # far tails overflow by design
            return function(*args, **kwargs)

    return wrapped


@contextlib.contextmanager
def use_devices(count: int) -> Iterator[None]:
    """Share work among only the first `count` devices."""
    available = len(jax.devices(current_device().platform))
    if not 1 <= count <= available:
        raise InputError(f"{count} devices were asked for, but there are {available}.")
    token = _device_count.set(count)
    try:
        yield
    finally:
        _device_count.reset(token)


def devices() -> tuple[Any, ...]:
    """The devices that share work: all of the default platform's, on every host, unless JAX is pinned to one."""
    device = current_device()
    if not isinstance(jax.config.jax_default_device, str | None):
        return (device,)
    return tuple(jax.devices(device.platform)[: _device_count.get()])


def stream_items(
    kernel: Callable[..., Any],
    fetch: Callable[[np.ndarray], Any],
    count: int,
    *shared: Any,
    chunk: int,
    cost: int,
    title: str = "",
    long_sums: bool = True,
    **options: Any,
) -> Iterator[tuple[slice, Any]]:
    """`kernel(item, *shared, **options)` for `count` items, as NumPy results for one run of items at a time.

    `fetch(indices)` gives the items, stacked, and an item's work takes `cost` array elements. A CPU takes `chunk`
    of them in a call, whatever `count` is, so one compilation serves every count. A GPU takes 4, 16, … times
    as many, until they fill it. A kernel without `long_sums` compiles faster.
    """
    pool = devices() if count > chunk else ()
    while chunk * max(len(pool), 1) < count and breadth(2) > 1 and 4 * chunk <= fitting(cost):
        chunk *= 4
    pool = pool if len(pool) > 1 else ()
    step = chunk * max(len(pool), 1)
    if count > 8 * step and shared and not pool:  # then one copy on the device saves more than it costs
        shared = jax.device_put(shared)
    waiting = None
    for first in track(range(0, count, step), title):
        items = fetch(np.minimum(np.arange(first, first + step), count - 1))
        static = kernel, tuple(options.items()), cost, pool
        running = compilation.call(_mapped, (items, shared), static, not pool, long_sums)
        # Collecting one call behind lets the host prepare items while the device works.
        if waiting is not None:
            yield _collected(*waiting)
        waiting = slice(first, min(first + step, count)), running
    if waiting is not None:
        yield _collected(*waiting)


def map_items(
    kernel: Callable[..., Any], fetch: Callable[[np.ndarray], Any], count: int, *shared: Any, **options: Any
) -> Any:
    """The results of `stream_items`, stacked."""
    whole = None
    for rows, part in stream_items(kernel, fetch, count, *shared, **options):
        if rows == slice(0, count):
            return part
        if whole is None:
            whole = jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), part)
        for destination, leaf in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            destination[rows] = leaf
    return whole


def in_blocks(items: np.ndarray, size: int, count: int) -> np.ndarray:
    """The indices in these blocks of `size`, of which any past `count` repeat the last: shape (items, size)."""
    return np.minimum(items[:, None] * size + np.arange(size), count - 1)


def as_slice(indices: np.ndarray) -> np.ndarray | slice:
    """The slice of indices that rise one by one, which copies nothing, and otherwise the indices."""
    first, last = indices.item(0), indices.item(-1)
    return (
        slice(first, last + 1)
        if last - first == len(indices) - 1 and (len(indices) < 3 or np.diff(indices).all())
        else indices
    )


def call(kernel: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """`kernel(*arguments, **options)` on one device, as NumPy arrays. The options are static."""
    return jax.tree.map(np.asarray, compilation.call(_applied, (arguments,), (kernel, tuple(options.items())), True))


def _applied(arguments: tuple, kernel: Callable[..., Any], options: tuple) -> Any:
    return kernel(*arguments, **dict(options))


def _collected(rows: slice, results: Any) -> tuple[slice, Any]:
    return rows, jax.tree.map(lambda leaf: np.asarray(leaf)[: rows.stop - rows.start], results)


def _mapped(items: Any, shared: tuple, kernel: Callable[..., Any], options: tuple, cost: int, pool: tuple) -> Any:
    def local(items: Any, shared: tuple) -> Any:
        results = chunked_map(lambda item: kernel(item, *shared, **dict(options)), items, cost)
        return jax.lax.all_gather(results, "items", tiled=True) if pool else results

    if not pool:
        return local(items, shared)
    split, whole = PartitionSpec("items"), PartitionSpec()
    mesh = Mesh(np.array(pool), ("items",))
    return jax.shard_map(local, mesh=mesh, in_specs=(split, whole), out_specs=whole, check_vma=False)(items, shared)
