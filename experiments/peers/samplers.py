"""Each peer's seconds for one effective draw of the hyperparameters, with θ integrated out.

All run 4 chains of 1,000 kept draws after their own default warm-up. Compiling and starting up are not counted.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from peers import numpyro_nuts
from timing import seconds

from jaxhier.models.contract import Model
from jaxhier.numerics.chains import ess_bulk

_JAGS = {
    "normal-normal": """model { for (j in 1:length(y)) { y[j] ~ dnorm(location, 1 / (size[j]^2 + spread^2)) }
        location ~ dnorm(0, 1.0E-12)  spread ~ dunif(0, 1000) }""",
    "beta-binomial": """model { for (j in 1:length(y)) { y[j] ~ dbetabin(a, b, size[j]) }
        a <- location / spread^2  b <- (1 - location) / spread^2  location ~ dunif(0, 1)  spread ~ dunif(0, 10) }""",
}


class UnavailableError(Exception):
    """This peer cannot run this job here."""


def numpyro(model: Model) -> float:
    if len(model) > 1000:
        raise UnavailableError("on this many groups it takes minutes, and under JAX 0.12 over 24 GB")
    arguments = jax.random.key(0), model.y, model.size
    sample, draws = numpyro_nuts.sample.lower(model.name, *arguments).compile(), []
    took = seconds(lambda: draws.append(np.asarray(sample(*arguments))), 3, warm=False)
    return took / ess_bulk(draws[-1]).min()


def nutpie(model: Model) -> float:
    try:
        import nutpie
        import pymc as pm
        import pytensor.tensor as pt
    except ImportError:
        raise UnavailableError("not installed; see the benchmark dependency group") from None
    y, size, x = model.y, model.size, getattr(model, "x", None)
    with pm.Model() as program:
        u, v = pm.Flat("location", shape=() if x is None else x.shape[1]), pm.Flat("spread")
        centre, first = (u, u) if x is None else (pt.dot(x, u), u[0])
        if model.counts:
            a, b = pt.exp(v) * pt.sigmoid(centre), pt.exp(v) * pt.sigmoid(-centre)
            groups = pt.gammaln(a + y) + pt.gammaln(b + size - y) - pt.gammaln(pt.exp(v) + size)
            shapes = (pt.gammaln(a) + pt.gammaln(b)).mean() - pt.gammaln(pt.exp(v))
            pm.Potential("density", groups.sum() - len(y) * shapes - pt.softplus(first) - pt.softplus(-first) - v / 2)
        else:
            variance = size**2 + pt.exp(2 * v)
            pm.Potential("density", v - (pt.log(variance) + (y - centre) ** 2 / variance).sum() / 2)
    compiled = nutpie.compile_pymc_model(program)
    options = {"chains": 4, "draws": 1000, "cores": 1, "seed": 1, "progress_bar": False, "save_warmup": False}
    runs = []
    took = seconds(lambda: runs.append(nutpie.sample(compiled, **options)), 1, warm=False)
    if len(y) <= 1000:  # where converting the trace for ArviZ, which is no part of sampling, would show
        took = seconds(lambda: nutpie.sample(compiled, return_raw_trace=True, **options), 3, warm=False)
    draws = runs[0].posterior
    return took / min(np.min(ess_bulk(draws[name].to_numpy())) for name in ("location", "spread"))


def jags(model: Model) -> float:
    if shutil.which("jags") is None:
        raise UnavailableError("jags is not on the PATH")
    if len(model) > 1000:
        raise UnavailableError("its slice sampler takes minutes on this many groups")
    rounds = 20 if not model.counts else 2  # enough that start-up, which is subtracted, is small beside them
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "m.bug").write_text(_JAGS[model.name])
        (folder / "d.R").write_text(
            "".join(
                f"{name} <- c({', '.join(map(str, column))})\n"
                for name, column in (("y", model.y), ("size", model.size))
            )
        )
        (folder / "i.R").write_text("location <- 0.2\nspread <- 0.3\n")

        def run(*steps: str) -> None:
            script = [
                "load mix",
                "model in m.bug",
                "data in d.R",
                "compile, nchains(4)",
                "parameters in i.R",
                "initialize",
            ]
            (folder / "script").write_text("\n".join([*script, *steps, "exit\n"]))
            subprocess.run(["jags", "script"], cwd=folder, capture_output=True, check=True)

        monitors = "monitor location", "monitor spread"
        took = seconds(lambda: run(f"adapt {1000 * rounds}", *monitors, f"update {1000 * rounds}"), 3) - seconds(run, 3)
        run("adapt 1000", *monitors, "update 1000", "coda *")
        draws = np.array([np.loadtxt(folder / f"CODAchain{chain}.txt")[:, 1].reshape(2, -1).T for chain in range(1, 5)])
    return took / rounds / ess_bulk(draws).min()


PEERS = {"NumPyro": numpyro, "nutpie": nutpie, "JAGS": jags}
