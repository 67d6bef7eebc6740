"""Seconds for every feature through every interface, the first time and the second, on awkward inputs.

    uv run python experiments/sweep.py [python | commands] [WORD ...]

Words choose the inputs whose names hold them. Each input gets a fresh process and an empty cache, on one core.
"""

from timing import pin_to_one_core, seconds

if __name__ == "__main__":
    pin_to_one_core()

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w
from inputs import BATCHES, LARGE, SMALL

import jaxhier as jh

INPUTS: dict[str, Callable[..., Any]] = SMALL | LARGE | BATCHES
Work = Iterator[tuple[str, Callable[[], Any]]]


def python(data: Any, folder: Path) -> Work:
    if isinstance(data, dict):
        yield "fit", lambda: jh.fit_many(data).summary()
        batch = jh.fit_many(data)
        yield "check", lambda: jh.check(batch, 1000).summary()
        yield "loo", lambda: jh.loo(batch).summary()
        return
    yield "fit", lambda: jh.fit(data).summary()
    yield "hmc", lambda: jh.fit(data, "hmc").diagnostics
    posterior, replicates = jh.fit(data), min(10_000, 10**8 // len(data))
    yield "check", lambda: jh.check(posterior, replicates).summary()
    yield "loo", lambda: jh.loo(posterior).summary()
    yield "threshold", lambda: posterior.exceedance(np.mean(data.estimate(data.y)))
    if len(data) <= 10_000:
        yield "shortest", lambda: jh.intervals(jh.fit(data), kind="shortest")
        yield "ranks", lambda: jh.ranks(posterior).summary()
        yield "sensitivity", lambda: jh.sensitivity(posterior).summary()
    yield "new group", lambda: (jh.new_outcome(posterior, 100), jh.mixture_prior(posterior))
    yield "save", lambda: (jh.save(posterior, folder / "p.nc", overwrite=True), jh.load(folder / "p.nc"))
    yield "report", lambda: jh.write_report(posterior, folder / "report.html", overwrite=True)


def commands(data: Any, folder: Path) -> Work:
    models = data if isinstance(data, dict) else {0: data}
    model, file, config = models[0], folder / "data.csv", folder / "config.toml"
    tables = {key: pd.DataFrame(_columns(each)) for key, each in models.items()}
    pd.concat(tables, names=["set", "group"]).to_csv(file)
    options = {"by": "set"} if isinstance(data, dict) else {"covariates": list(model.arguments().get("covariates", ()))}
    priors = {name.removesuffix("_prior"): str(prior) for name, prior in model.priors.items()}
    config.write_text(tomli_w.dumps({"model": model.name, "data": {"file": file.name, **options}, "priors": priors}))

    flags = [f"--{name}-prior={prior}" for name, prior in priors.items()]
    flags += [f"--{name}={','.join(np.atleast_1d(value))}" for name, value in options.items() if value]
    replicates = min(10_000, 10**8 // sum(map(len, models.values())))
    lines = {
        "fit": ["fit", model.name, file, *flags, "--json"],
        "check": ["check", model.name, file, *flags, f"--replicates={replicates}"],
        "loo": ["loo", model.name, file, *flags],
        "run": ["run", config, "--out", folder / "results", "--overwrite"],
    }
    for name, line in lines.items():
        environment = os.environ | {"JAXHIER_CACHE": str(folder / name)}
        command = [sys.executable, "-m", "jaxhier", *line]
        yield name, partial(subprocess.run, command, env=environment, capture_output=True, check=True)


def _columns(model: jh.Model) -> dict[str, np.ndarray]:
    return {name: getattr(model, name) for name in model.columns[:2]} | model.arguments().get("covariates", {})


def measure(interface: Callable[[Any, Path], Work], name: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        features = interface(INPUTS[name](np.random.default_rng(2027)), Path(folder))
        return {
            feature: " / ".join(f"{float(f'{seconds(work, 1, warm=False):.2g}'):g}" for _ in range(2))
            for feature, work in features
        }


if __name__ == "__main__":
    interfaces = {"python": python, "commands": commands}
    words = [word for word in sys.argv[1:] if word not in interfaces] or [""]
    for title in [title for title in interfaces if title in sys.argv] or interfaces:
        header: list[str] = []
        for name in (name for name in INPUTS if any(word in name for word in words)):
            with ProcessPoolExecutor(1) as process:
                row = process.submit(measure, interfaces[title], name).result()
            if not row.keys() <= set(header):
                header = list(row)
                print(f"\n| {title} | {' | '.join(header)} |\n|{' --- |' * (1 + len(header))}")
            print(f"| {name} | {' | '.join(row.get(feature, '–') for feature in header)} |", flush=True)
