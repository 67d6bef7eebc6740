"""Posteriors that several tests of the analyses share, each fitted once."""

from functools import cache

import numpy as np
from scipy import stats

import jaxhier as jh
from reference import plain

# Pump failures and thousands of hours in service: Gaver and O'Muircheartaigh (1987).
FAILURES = np.array([5, 1, 5, 14, 3, 19, 1, 1, 4, 22])
HOURS = np.array([94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5])


def bcg_data():
    """Log risk ratios, their standard errors, and latitudes."""
    t = jh.load_dataset("bcg")
    y = np.log(t.events_t / t.n_t * t.n_c / t.events_c)
    se = np.sqrt(1 / t.events_t - 1 / t.n_t + 1 / t.events_c - 1 / t.n_c)
    return y.to_numpy(), se.to_numpy(), t.latitude.to_numpy(float)


@cache
def bcg():
    y, se, _ = bcg_data()
    model = jh.NormalNormal(y, se, mu_prior="normal:0,4", tau_prior="half-normal:0.5")
    return jh.fit(model), plain.normal(y, se, stats.halfnorm(0, 0.5), 4)


@cache
def bcg_by_latitude():
    y, se, latitude = bcg_data()
    priors = {"mu_prior": "normal:0,4", "coefficient_prior": "normal:0,4", "tau_prior": "half-normal:0.5"}
    model = jh.NormalRegression(y, se, covariates={"latitude": latitude}, **priors)
    x = np.column_stack([np.ones(len(y)), latitude])
    return jh.fit(model), plain.normal(y, se, stats.halfnorm(0, 0.5), 4, x)


@cache
def pumps():
    model = jh.GammaPoisson(FAILURES, HOURS, mean_prior="log-normal:0,1", cv_prior="half-normal:1")
    return jh.fit(model), plain.events(FAILURES, HOURS, stats.halfnorm(), stats.lognorm(1))
