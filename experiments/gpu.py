"""Everything that needs a GPU: the tests with their reference cases, the scaling studies and the benchmark table.

    uv run --extra cuda python experiments/gpu.py

`--rehearse` runs only the table, at small sizes, on whatever device there is.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS
from peers import broadcast
from timing import Result, print_table, seconds

import jaxhier as jh
from jaxhier.app.measure import simulated
from jaxhier.numerics.chains import ess_bulk

ROOT = Path(__file__).parents[1]
RATS = jh.read_model("beta-binomial", "rat_tumors")


class Demand(NamedTuple):
    """The least that some work must do, counted roughly from its kernels."""

    values: float  # float64 values written
    operations: float


Measured = tuple[Result, Demand]


def limits(size: int) -> tuple[float, float]:
    """The values that this device writes in a second, and the float64 operations that it does."""
    matrix = jnp.ones((size, size))
    # Adding a matrix to itself moves two values for each one that it gives.
    writing, multiplying = (seconds(lambda f=f: f(matrix, matrix).block_until_ready()) for f in (jnp.add, jnp.matmul))
    return 2 * size**2 / writing, 2 * size**3 / multiplying


def libraries() -> Iterator[tuple[str, Any, Callable[[Any], Any], Callable[[], None]]]:
    """PyTorch and CuPy, if they are there: a name, its namespace, its gammaln and how to wait for it."""
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            torch.set_default_device("cuda")
            yield "PyTorch", torch, torch.lgamma, torch.cuda.synchronize
    if find_spec("cupy"):
        import cupy
        from cupyx.scipy.special import gammaln

        yield "CuPy", cupy, gammaln, cupy.cuda.Device().synchronize


def grid(name: str, model: jh.Model, points: int, target: float) -> Measured:
    first, second = np.linspace(-2.3, -1.3, points), np.linspace(1, 5, points)
    rows = max(1, min(points, 1 << (2**27 // (points * len(model))).bit_length() - 1))
    times = {"JAX": seconds(lambda: broadcast.by_jax(model.y, model.n, first, second, rows).block_until_ready(), 2)}
    for library, xp, gammaln, wait in libraries():
        y, n, u, v = map(xp.asarray, (np.array(model.y), np.array(model.n), first.reshape(-1, rows, 1), second))
        block = partial(broadcast.row, xp, gammaln, y, n)
        times[library] = seconds(lambda block=block, u=u, v=v, wait=wait: ([block(part, v) for part in u], wait()), 2)
    best = min(times, key=times.__getitem__)
    on_device = jax.device_put((model, first, second))
    ours = seconds(lambda: jh.evaluate_grid(*on_device).block_until_ready())
    result = Result(f"`evaluate_grid`, {points}², {name}", f"gammaln broadcast, {best}", ours, times[best], target)
    return result, Demand(points**2, 256 * points**2)  # a product of matrices with 128 nodes


def replicates(count: int) -> Measured:
    posterior, chunk = jh.fit(RATS), min(count, 500_000)
    points = posterior.draw_points(chunk)
    a, b = jax.vmap(RATS.conditional)(points)
    statistics = lambda rate: (rate.mean(1), rate.std(1), rate.min(1), rate.max(1), (rate == 0).sum(1))  # noqa: E731

    @jax.jit
    def stock(key: jax.Array, a: jax.Array, b: jax.Array) -> tuple:
        first, second = jax.random.split(key)
        return statistics(jax.random.binomial(second, RATS.n, jax.random.beta(first, a, b)) / RATS.n)

    times = {"JAX": seconds(lambda: jax.block_until_ready(stock(jax.random.key(0), a, b)), 2)}
    for library, xp, _, wait in libraries():
        alpha, beta, n = (xp.asarray(np.array(array)) for array in (a, b, np.broadcast_to(RATS.n, a.shape)))

        def draw(xp: Any = xp, alpha: Any = alpha, beta: Any = beta, n: Any = n) -> Any:
            if xp.__name__ == "torch":
                return xp.binomial(n, xp.distributions.Beta(alpha, beta).sample()) / n
            return xp.random.binomial(n.astype(int), xp.random.beta(alpha, beta)) / n

        times[library] = seconds(lambda draw=draw, wait=wait: (statistics(draw()), wait()), 2)
    best = min(times, key=times.__getitem__)
    ours = seconds(partial(jh.check, posterior, count), 2)
    theirs, draws = times[best] * count / chunk, count * len(RATS)
    result = Result(f"`check`, {count:,} rat replicates", f"stock samplers, {best}", ours, theirs, 10)
    return result, Demand(draws, 80 * draws)  # a hash, some 30 comparisons and five statistics


def joint_rats() -> None:
    mean, spread = numpyro.sample("mean", dist.Uniform()), numpyro.sample("spread", dist.Uniform(0, 10))
    with numpyro.plate("group", len(RATS)):
        theta = numpyro.sample("theta", dist.Beta(mean / spread**2, (1 - mean) / spread**2))
        numpyro.sample("y", dist.Binomial(RATS.n.astype(int), theta), obs=RATS.y)


def chains(count: int) -> Measured:
    @jax.jit
    def stock(key: jax.Array) -> jax.Array:
        options = {"num_chains": count, "chain_method": "vectorized", "progress_bar": False}
        mcmc = MCMC(NUTS(joint_rats), num_warmup=500, num_samples=1000, **options)
        mcmc.run(key)
        return jnp.stack([mcmc.get_samples(group_by_chain=True)[name] for name in ("mean", "spread")], axis=-1)

    theirs = seconds(lambda: stock(jax.random.key(0)).block_until_ready(), 1)
    theirs /= ess_bulk(np.asarray(stock(jax.random.key(0)))).min()
    ours, draws = seconds(partial(jh.fit, RATS, "hmc", chains=count, sampler="hmc"), 2), 1000 * count
    ess = jh.fit(RATS, "hmc", chains=count, sampler="hmc").ess
    result = Result(f"{ess:,.0f} effective draws, {count:,} chains", "NumPyro, joint model", ours, theirs * ess, 20)
    return result, Demand(7 * draws, 60_000 * draws)  # about four gradients of three tallies


def batch(count: int) -> Measured:
    rng = np.random.default_rng(1)
    models = [simulated("normal-normal", size, rng) for size in rng.integers(5, 41, count)]
    ours = seconds(lambda: jh.fit_many(models).summary(), 1)
    with jax.default_device("cpu"):
        theirs = seconds(lambda: jh.fit_many(models).summary(), 1)
    studies = sum(map(len, models))
    result = Result(f"`fit_many`, {count:,} meta-analyses", "jaxhier on the CPU", ours, theirs, 10)
    return result, Demand(5 * studies, 16_000 * studies)  # 96 rows, then about 200 normal CDFs


def table(shrink: int) -> Iterator[Measured]:
    yield grid("rats", RATS, 4096 // min(shrink, 16), 10)
    yield grid("many groups", simulated("beta-binomial", 10_000 // shrink, np.random.default_rng(1), 5000), 512, 100)
    yield replicates(10**7 // shrink)
    yield chains(max(4096 // shrink, 2))
    yield batch(100_000 // shrink)


if __name__ == "__main__":
    rehearsal = sys.argv[1:] == ["--rehearse"]
    if not rehearsal:
        # In their own processes, and before this one has reserved the card's memory.
        subprocess.run([sys.executable, "-c", "import jax; jax.devices('gpu')"], check=True)
        shared = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # some tests start processes of their own
        subprocess.run([sys.executable, "-m", "pytest", "--numprocesses", "0"], cwd=ROOT, env=shared, check=True)
        subprocess.run([sys.executable, ROOT / "experiments" / "scaling.py"], cwd=ROOT, check=True)
    jax.config.update("jax_enable_x64", True)
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}\n")
    results, demands = zip(*table(1000 if rehearsal else 1), strict=True)
    print_table(results)
    values, operations = limits(1024 if rehearsal else 8192)
    print("\n| Work | Time over the memory limit's | Over the arithmetic limit's |\n| --- | --- | --- |")
    for result, demand in zip(results, demands, strict=True):
        memory, arithmetic = result.ours * values / demand.values, result.ours * operations / demand.operations
        print(f"| {result.work} | {memory:,.1f}× | {arithmetic:,.1f}× |")
