"""jaxhier beside its baselines on one core, as ratios from one run.

uv run --no-dev --group benchmark python experiments/benchmark.py [grid fit process checks awkward hmc ...]
"""

from timing import Result, pin_to_one_core, print_table, seconds

if __name__ == "__main__":
    pin_to_one_core()

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from inputs import SMALL
from peers import broadcast, numpyro_nuts, samplers

import jaxhier as jh
from jaxhier.app.measure import simulated

HERE = Path(__file__).parent
RATS, POLLS = jh.read_model("beta-binomial", "rat_tumors"), jh.read_model("normal-normal", "polls_2016")


def data(model: str, groups: int, seed: int = 1, largest: int = 5000) -> jh.Model:
    return simulated(model, groups, np.random.default_rng(seed), largest)


def nuts_seconds(model: jh.Model) -> float:
    return seconds(
        lambda: numpyro_nuts.sample(model.name, jax.random.key(0), model.y, model.size).block_until_ready(), 3
    )


def grid() -> Iterator[Result]:
    axes = np.linspace(-2.3, -1.3, 512), np.linspace(1, 5, 512)
    yield _grid("rats", RATS, *axes, 30)
    yield _grid("10,000 groups", data("beta-binomial", 10_000), *axes, 300)


def _grid(name: str, model: jh.Model, first: np.ndarray, second: np.ndarray, target: float) -> Result:
    # Every row costs a broadcast the same, so the slow cases time some rows and scale up.
    rows = 512 if len(model) <= 100 else 8
    arguments = model.y, model.size, first[:rows], second
    by_jax = lambda block: broadcast.by_jax(*arguments, block).block_until_ready()  # noqa: E731
    times = {
        "NumPy": seconds(partial(broadcast.by_numpy, *arguments, 8), 2),
        "JAX": min(seconds(partial(by_jax, block), 2) for block in (1, rows)),
    }
    ours = seconds(lambda: jh.evaluate_grid(model, first, second).block_until_ready(), 20)
    best = min(times, key=times.__getitem__)
    return Result(
        f"`evaluate_grid`, 512², {name}", f"gammaln broadcast, {best}", ours, times[best] * 512 / rows, target
    )


def fit() -> Iterator[Result]:
    for name, model, target in (
        ("rats", RATS, 60),
        ("polls", POLLS, 25),
        ("10,000 estimates", data("normal-normal", 10_000), 200),
    ):
        ours = seconds(lambda model=model: jh.fit(model).summary(), 20)
        yield Result(f"warm `fit().summary()`, {name}", "NumPyro NUTS", ours, nuts_seconds(model), target)


def process() -> Iterator[Result]:
    def once(cache: str, *command: object) -> float:
        environment = os.environ | {"JAXHIER_CACHE": cache}
        run = partial(
            subprocess.run, [sys.executable, *map(str, command)], env=environment, capture_output=True, check=True
        )
        return seconds(run, 1, warm=False)

    for name, model, similar in (
        ("rats", RATS, data("beta-binomial", 80, largest=80)),
        ("polls", POLLS, data("normal-normal", 9, largest=50)),
    ):
        with tempfile.TemporaryDirectory() as cache:
            files = Path(cache, "first.csv"), Path(cache, "second.csv")
            for file, each in zip(files, (model, similar), strict=True):
                pd.DataFrame({column: getattr(each, column) for column in each.columns}).to_csv(
                    file, index_label="group"
                )
            theirs = once(cache, HERE / "peers" / "numpyro_nuts.py", model.name, files[0])
            for file, state, target in zip(files, ("empty cache", "second run, other data"), (1, 2), strict=True):
                ours = once(cache, "-m", "jaxhier", "fit", model.name, file)
                yield Result(f"process of `jaxhier fit`, {name}, {state}", "NumPyro script", ours, theirs, target)
            if model is RATS:
                script = "import jaxhier as jh; jh.fit(jh.read_model('beta-binomial', 'rat_tumors')).summary()"
                yield Result("process of Python's `fit`, rats", "NumPyro script", once(cache, "-c", script), theirs, 1)
                command = "-m", "jaxhier", "run", HERE.parent / "configs" / "rat_tumors.toml", "--out"
                cold, ours = (once(cache, *command, Path(cache, folder)) for folder in "ab")
                yield Result(
                    f"process of `jaxhier run`, rats, second run (the first: {cold:.0f} s)",
                    "NumPyro script",
                    ours,
                    theirs,
                    1,
                )


def checks() -> Iterator[Result]:
    from peers import plain

    rates, estimates = data("beta-binomial", 71), data("normal-normal", 71)
    for name, model, target in ("rats", RATS, 8), ("n from 10 to 5,000", rates, 2), ("estimates", estimates, 2):
        posterior = jh.fit(model)
        theirs = seconds(partial(plain.check, model, posterior.draw_points(100_000)), 2)
        yield Result(
            f"`check`, 100,000 replicates, {name}",
            "NumPy",
            seconds(partial(jh.check, posterior, 100_000)),
            theirs,
            target,
        )
    for name in "beta-binomial", "normal-normal":
        posterior = jh.fit(data(name, 1000))
        theirs = seconds(partial(plain.refit_each, posterior.model), 1)
        yield Result(f"`loo`, 1,000 groups, {name}", "1,000 refits", seconds(partial(jh.loo, posterior)), theirs, 50)


def awkward() -> Iterator[Result]:
    """The aims of `grid`, `fit` and `checks`, on the inputs of the sweep."""
    from peers import plain

    for name, make in SMALL.items():
        model = make(np.random.default_rng(2027))
        if model.design is not None:
            continue
        posterior = jh.fit(model)
        points = posterior.draw_points(100_000)
        if model.name == "beta-binomial":
            yield _grid(name, model, *(np.linspace(*np.quantile(axis, [0.001, 0.999]), 512) for axis in points[:2]), 30)
        if model.size.sum() < 1e9:  # beyond which NumPyro's log-gamma values lose their digits, and its chains stick
            ours, target = seconds(lambda model=model: jh.fit(model).summary(), 10), 14 if model.counts else 10
            yield Result(f"warm `fit().summary()`, {name}", "NumPyro NUTS", ours, nuts_seconds(model), target)
        ours, theirs = (
            seconds(partial(jh.check, posterior, 100_000), 2),
            seconds(partial(plain.check, model, points), 2),
        )
        yield Result(f"`check`, 100,000 replicates, {name}", "NumPy", ours, theirs, 2)


def careers() -> jh.Model:
    """Like batting records: 18,220 careers of very unequal lengths, in which the longer are the better."""
    rng = np.random.default_rng(1)
    n = np.ceil(np.minimum(rng.lognormal(4.6, 2.3, 18_220), rng.uniform(3000, 14_000, 18_220)))
    mean = 1 / (1 + np.exp(2.1 - 0.13 * np.log(n)))
    return jh.BetaRegression(
        rng.binomial(n.astype(int), rng.beta(500 * mean, 500 * (1 - mean))), n, covariates={"log n": np.log(n)}
    )


def hmc() -> Iterator[Result]:
    return _chains({"rats": RATS, "polls": POLLS})


def large_hmc() -> Iterator[Result]:
    return _chains({"10,000 rates": data("beta-binomial", 10_000), "regression of 18,220 rates": careers()})


def _chains(cases: dict[str, jh.Model]) -> Iterator[Result]:
    for name, model in cases.items():
        runs = []
        took = seconds(lambda model=model, runs=runs: runs.append(jh.fit(model, "hmc")), 1 if model.design else 5)
        ours = took / runs[-1].ess
        for peer, cost in samplers.PEERS.items():
            try:
                yield Result(f"HMC, 1,000 effective draws, {name}", peer, 1000 * ours, 1000 * cost(model), 2)
            except samplers.UnavailableError as reason:
                print(f"Not run: {peer} on {name}: {reason}.", file=sys.stderr)


def batch() -> Iterator[Result]:
    rng = np.random.default_rng(1)
    for name, count, target in ("normal-normal", 10_000, 180), ("beta-binomial", 2000, 100):
        models = [simulated(name, size, rng) for size in rng.integers(5, 41, count)]
        arrays, kind = [(model.y, model.size) for model in models], type(models[0])
        ours = (
            seconds(lambda arrays=arrays, kind=kind: jh.fit_many([kind(*pair) for pair in arrays]).summary(), 2) / count
        )
        theirs = np.mean([nuts_seconds(simulated(name, 22, rng)) for _ in range(3)])
        yield Result(f"`fit_many`, each of {count:,} {name} data sets", "NumPyro NUTS", ours, theirs, target)


def host() -> Iterator[Result]:
    """The calling thread's share of the wall time caps what any device can gain."""
    rng = np.random.default_rng(1)
    se = rng.uniform(0.1, 0.6, (20_000, 22))
    stacked = jax.vmap(jh.NormalNormal)(rng.normal(0.3, np.hypot(se, 0.3)), se)
    million, rats = data("normal-normal", 10**6), jh.fit(RATS)
    for name, work in {
        "`fit_many().summary()`, 20,000 stacked data sets": lambda: jh.fit_many(stacked).summary(),
        "`fit().table()`, a million estimates": lambda: jh.fit(million).table(),
        "`fit().summary()`, a million estimates": lambda: jh.fit(million).summary(),
        "`check`, 3 million replicates of the rats": lambda: jh.check(rats, 3 * 10**6),
    }.items():
        yield Result(
            f"calling thread, {name}", "wall time", seconds(work, 3, clock=time.thread_time), seconds(work, 3), 10
        )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    sections = {
        section.__name__: section for section in (grid, fit, process, checks, awkward, hmc, large_hmc, batch, host)
    }
    print(f"JAX {jax.__version__}, NumPy {np.__version__}, Python {sys.version.split()[0]}\n")
    print_table(result for name in sys.argv[1:] or sections for result in sections[name]())
