"""NumPyro's NUTS at its best on these models: θ integrated out, one jit, 4 × (1000 + 1000).

As a script, `python numpyro_nuts.py MODEL FILE` samples and prints the means of the hyperparameters.
"""

import csv
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS

FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def beta_binomial(y: jax.Array, n: jax.Array) -> None:
    u, v = numpyro.sample("location", FLAT), numpyro.sample("spread", FLAT)
    numpyro.factor("prior", jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u) - v / 2)
    a, b, gammaln = jnp.exp(v) * jax.nn.sigmoid(u), jnp.exp(v) * jax.nn.sigmoid(-u), jax.scipy.special.gammaln
    groups = gammaln(a + y) + gammaln(b + n - y) - gammaln(a + b + n)
    numpyro.factor("y", groups.sum() - len(y) * (gammaln(a) + gammaln(b) - gammaln(a + b)))


def normal_normal(y: jax.Array, se: jax.Array) -> None:
    mu, log_tau = numpyro.sample("location", FLAT), numpyro.sample("spread", FLAT)
    numpyro.factor("prior", log_tau)
    numpyro.sample("y", dist.Normal(mu, jnp.sqrt(se**2 + jnp.exp(2 * log_tau))), obs=y)


def gamma_poisson(y: jax.Array, exposure: jax.Array) -> None:
    log_mean, cv = numpyro.sample("location", FLAT), numpyro.sample("spread", dist.HalfNormal(2))
    shape, expected, gammaln = cv**-2, exposure * jnp.exp(log_mean), jax.scipy.special.gammaln
    groups = gammaln(shape + y) + y * jnp.log(expected) - (shape + y) * jnp.log(shape + expected)
    numpyro.factor("y", groups.sum() + len(y) * (shape * jnp.log(shape) - gammaln(shape)))


MODELS = {"beta-binomial": beta_binomial, "normal-normal": normal_normal, "gamma-poisson": gamma_poisson}


@partial(jax.jit, static_argnums=0)
def sample(model: str, key: jax.Array, y: jax.Array, size: jax.Array) -> jax.Array:
    """Draws of shape (chains, draws, 2)."""
    mcmc = MCMC(
        NUTS(MODELS[model]),
        num_warmup=1000,
        num_samples=1000,
        num_chains=4,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(key, y, size)
    draws = mcmc.get_samples(group_by_chain=True)
    return jnp.stack([draws["location"], draws["spread"]], axis=-1)


if __name__ == "__main__":
    numpyro.enable_x64()
    name, path = sys.argv[1:]
    _, *rows = csv.reader(Path(path).read_text().splitlines())
    y, size = np.array([row[1:3] for row in rows], float).T
    print(sample(name, jax.random.key(0), y, size).mean(axis=(0, 1)))
