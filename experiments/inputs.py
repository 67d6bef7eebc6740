"""Awkward data sets for the benchmarks, each a function of a random generator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

import jaxhier as jh


def sizes(rng: Generator, groups: int, least: float, most: float) -> np.ndarray:
    """Whole numbers, evenly spread in their logs."""
    return np.exp(rng.uniform(np.log(least), np.log(most), groups)).round()


def rates(rng: Generator, theta: np.ndarray, least: float, most: float, **priors: Any) -> jh.Model:
    n = sizes(rng, len(theta), least, most)
    return jh.BetaBinomial(rng.binomial(n.astype(int), theta), n, **priors)


def estimates(rng: Generator, theta: np.ndarray, **priors: Any) -> jh.Model:
    se = rng.lognormal(0, 1, len(theta))
    return jh.NormalNormal(rng.normal(theta, se), se, **priors)


def events(rng: Generator, theta: np.ndarray, least: float, most: float, **priors: Any) -> jh.Model:
    exposure = sizes(rng, len(theta), least, most) * rng.uniform(0.9, 1.1, len(theta))
    return jh.GammaPoisson(rng.poisson(exposure * theta), exposure, **priors)


def meta_regression(rng: Generator, groups: int) -> jh.Model:
    dose, site = rng.uniform(10, 90, groups), rng.integers(3, size=groups)
    plain = estimates(rng, rng.normal(0.02 * dose + 0.5 * site, 0.4))
    return jh.NormalRegression(plain.y, plain.size, covariates={"dose": dose, "site": np.array(list("abc"))[site]})


def rate_regression(rng: Generator, groups: int) -> jh.Model:
    dose = rng.uniform(10, 90, groups)
    mean = 1 / (1 + np.exp(3 - 0.02 * dose))
    plain = rates(rng, rng.beta(60 * mean, 60 * (1 - mean)), 5, 2000)
    return jh.BetaRegression(plain.y, plain.size, covariates={"dose": dose})


SMALL: dict[str, Callable[[Generator], jh.Model]] = {
    "5 rates, own priors": lambda rng: rates(
        rng, rng.beta(3, 9, 5), 10, 300, mean_prior="logit-normal:-1,1.5", concentration_prior="half-cauchy:50"
    ),
    "200 rates, n to 1e7": lambda rng: rates(rng, rng.beta(60, 1900, 200), 1e4, 1e7),
    "60 rare rates": lambda rng: rates(rng, rng.beta(2, 2e5, 60), 1e4, 1e6),
    "80 heavy-tailed rates": lambda rng: rates(rng, 1 / (1 + np.exp(2 - rng.standard_t(2, 80).clip(-30, 30))), 5, 500),
    "500 equal rates, n to 1e8": lambda rng: rates(rng, np.full(500, 0.3), 1e6, 1e8),
    "4 estimates, own priors": lambda rng: estimates(
        rng, rng.normal(1, 1, 4), mu_prior="normal:0,4", tau_prior="half-cauchy:1"
    ),
    "300 heavy-tailed estimates": lambda rng: estimates(rng, rng.standard_t(1.5, 300)),
    "10 event counts": lambda rng: events(rng, rng.gamma(0.8, 1, 10), 1, 100),
    "300 rare event counts": lambda rng: events(rng, rng.gamma(3, 1e-5, 300), 1e3, 1e5, cv_prior="half-cauchy:1"),
    "regression of 150 estimates": lambda rng: meta_regression(rng, 150),
    "regression of 300 rates": lambda rng: rate_regression(rng, 300),
}
LARGE: dict[str, Callable[[Generator], jh.Model]] = {
    "a million rates": lambda rng: rates(rng, rng.beta(8, 90, 10**6), 10, 1e5),
    "a million estimates": lambda rng: estimates(rng, rng.standard_t(5, 10**6)),
    "a million event counts": lambda rng: events(rng, rng.gamma(3, 0.01, 10**6), 10, 1e4),
    "regression of 100,000 estimates": lambda rng: meta_regression(rng, 10**5),
}


def ragged(rng: Generator, count: int, make: Callable[[int], jh.Model]) -> dict[int, jh.Model]:
    """Data sets of 4 to 300 groups, most of them small."""
    return dict(enumerate(map(make, (3 + rng.lognormal(2, 1, count)).clip(4, 300).astype(int))))


BATCHES: dict[str, Callable[[Generator], dict[int, jh.Model]]] = {
    "5,000 ragged sets of estimates": lambda rng: ragged(
        rng, 5000, lambda size: estimates(rng, rng.standard_t(4, size), tau_prior="half-normal:2")
    ),
    "1,000 ragged sets of rates": lambda rng: ragged(
        rng, 1000, lambda size: rates(rng, rng.beta(5, 45, size), 20, 1e4)
    ),
    "1,000 ragged sets of event counts": lambda rng: ragged(
        rng, 1000, lambda size: events(rng, rng.gamma(3, 0.1, size), 5, 500)
    ),
}
