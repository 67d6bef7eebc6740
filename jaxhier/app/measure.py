"""Time one workload of a scaling study. As a module it reads a request on standard input and prints JSON."""

import os
import platform
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import msgspec
import numpy as np

import jaxhier as jh
from jaxhier.app import machine
from jaxhier.app.study import Workload
from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.runtime.devices import precise


def simulated(model: str, groups: int, rng: np.random.Generator, largest: int = 200) -> Model:
    """Ordinary data: groups that differ by about as much as their own errors."""
    size = rng.integers(10, largest, groups)
    if model == "normal-normal":
        return jh.NormalNormal(rng.normal(rng.normal(0.3, 0.2, groups), 2 / size**0.5), 2 / size**0.5)
    if model == "beta-binomial":
        return jh.BetaBinomial(rng.binomial(size, rng.beta(4, 20, groups)), size)
    return jh.GammaPoisson(rng.poisson(size * rng.gamma(4, 0.05, groups)), size)


def prepare(load: Workload, seed: int) -> tuple[Callable[[int], Any], Callable[[Any], float]]:
    """The work for a seed, and what gives the error of its result."""
    rng = np.random.default_rng(seed)
    if load.work == "batch":
        models = [simulated(load.model, load.groups, rng) for _ in range(load.batch)]
        worst = lambda batch: max(grids.solutions.errors.max() for grids in batch.grids)  # noqa: E731
        return lambda _: _summarised(jh.fit_many(models)), worst
    model = simulated(load.model, load.groups, rng)
    if load.work == "fit":
        return lambda _: _summarised(jh.fit(model)), lambda posterior: posterior.diagnostics["error"]
    exact = jh.fit(model)
    if load.work == "check":
        return lambda seed: jh.check(exact, load.replicates, seed=seed).summary(), lambda table: table["mc_error"].max()
    if load.work == "loo":
        return lambda _: jh.loo(exact), lambda _: np.nan

    truth = _moments(exact)
    distance = lambda posterior: np.max(np.abs(_moments(posterior)[0] - truth[0]) / truth[1])  # noqa: E731
    if load.work == "hmc":
        return lambda seed: jh.fit(model, "hmc", chains=load.chains, draws=load.draws, seed=seed), distance
    window = truth[0][:, None] + truth[1][:, None] * np.array([-7, 7])
    if load.work == "window":
        return lambda _: jh.fit(model, window=window, resolution=load.resolution), distance
    first, second = np.linspace(window[:, 0], window[:, 1], load.resolution).T
    middle = load.resolution // 2
    return (
        lambda _: jh.evaluate_grid(model, first, second).block_until_ready(),
        lambda table: abs(table[middle, middle] - jh.log_posterior(model, (first[middle], second[middle]))),
    )


def _summarised(posterior: Any) -> Any:
    posterior.summary()
    return posterior


def _moments(posterior: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of a point's two coordinates."""
    points, weight = posterior.nodes()
    values = np.array([points.location, points.spread])
    mean = values @ weight
    return mean, np.sqrt((values - mean[:, None]) ** 2 @ weight + [points.root**2 @ weight, 0])


def _peak_memory() -> float:
    """In bytes, or NaN on Windows."""
    try:
        import resource
    except ImportError:
        return np.nan
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@precise
def measure(load: Workload, device: str, seed: int) -> dict[str, Any]:
    with machine.prepared(device) as here, jh.use_devices(load.devices):
        work, error_of = prepare(load, seed)
        jax.clear_caches()  # the set-up may have compiled some of the work
        seconds, errors = [], []
        for repeat in range(1 + load.repeats):
            started = time.perf_counter()
            result = work(seed + repeat)
            seconds.append(time.perf_counter() - started)
            errors.append(float(error_of(result)))
            del result
        first = jax.devices(None if device == "auto" else device)[0]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "platform": first.platform,
        "compile_seconds": max(seconds[0] - min(seconds[1:]), 0.0),
        "run_seconds": min(seconds[1:]),
        "peak_memory_mb": _peak_memory() / 1e6,
        "device_memory_mb": (first.memory_stats() or {}).get("peak_bytes_in_use", np.nan) / 1e6,
        "error": float(np.sqrt(np.mean(np.square(errors)))),
        "hardware": f"{here.description}; {platform.machine()}, {cores} cores",
        "jax": jax.__version__,
    }


if __name__ == "__main__":
    request = msgspec.json.decode(sys.stdin.buffer.read())
    try:
        found = measure(msgspec.convert(request["workload"], Workload), request["device"], request["seed"])
    except InputError as problem:
        sys.exit(str(problem))
    sys.stdout.buffer.write(msgspec.json.encode(found))
