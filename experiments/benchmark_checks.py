"""Warm `check` and `loo` against their plain alternatives, as ratios of CPU time from one run.

Pin it to one core: `taskset -c 0 python experiments/benchmark_checks.py`.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import jaxhier as jh

REPLICATES, GROUPS, LOO_GROUPS = 100_000, 71, 1000


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of several calls, the first of which may compile."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def numpy_check(model: jh.Model, points: jh.Point) -> list[np.ndarray]:
    """θ, then y, then the default statistics. The hyperparameters' draws are given."""
    rng, location, spread = np.random.default_rng(0), points.location[:, None], np.exp(points.spread[:, None])
    if model.counts:
        mean = 1 / (1 + np.exp(-location))
        theta = rng.beta(spread * mean + model.y, spread * (1 - mean) + (model.size - model.y))
        y = rng.binomial(model.size.astype(int), theta)
        estimates, extra = y / model.size, [(y == 0).sum(axis=1)]
    else:
        variance = 1 / (model.size**-2 + spread**-2)
        theta = rng.normal(variance * (model.y / model.size**2 + location / spread**2), np.sqrt(variance))
        estimates, extra = rng.normal(theta, model.size), []
    return [
        estimates.mean(axis=1),
        estimates.std(axis=1),
        estimates.min(axis=1),
        estimates.max(axis=1),
        *extra,
    ]


def refit_each(model: jh.Model) -> None:
    for group in range(len(model)):
        jh.fit(model.take(np.arange(len(model)) != group))


def rates(groups: int, fewest: int, most: int) -> jh.Model:
    rng = np.random.default_rng(1)
    n = rng.integers(fewest, most + 1, groups)
    return jh.BetaBinomial(rng.binomial(n, rng.beta(2.4, 14.3, groups)), n)


def effects(groups: int) -> jh.Model:
    rng = np.random.default_rng(1)
    se = rng.uniform(0.5, 2, groups)
    return jh.NormalNormal(rng.normal(0, np.hypot(1, se)), se)


def main() -> None:
    rats = jh.load_dataset("rat_tumors")
    rows = []
    for name, model, target in [
        ("check, rats", jh.BetaBinomial(rats["y"], rats["n"]), 8),
        ("check, n from 10 to 5,000", rates(GROUPS, 10, 5000), 2),
        ("check, normal-normal", effects(GROUPS), 2),
    ]:
        posterior = jh.fit(model)
        baseline = seconds(partial(numpy_check, model, posterior.draw_points(REPLICATES)), 2)
        rows.append((name, seconds(partial(jh.check, posterior, REPLICATES)), baseline, target))
    for name, model in [
        ("loo, n from 10 to 52", rates(LOO_GROUPS, 10, 52)),
        ("loo, n from 10 to 5,000", rates(LOO_GROUPS, 10, 5000)),
        ("loo, normal-normal", effects(LOO_GROUPS)),
    ]:
        rows.append(
            (name, seconds(partial(jh.loo, jh.fit(model))), seconds(partial(refit_each, model), 0), 50)
        )
    table = pd.DataFrame(rows, columns=["task", "jaxhier (s)", "baseline (s)", "target"]).set_index("task")
    table.insert(2, "ratio", table["baseline (s)"] / table["jaxhier (s)"])
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
