"""Print the calibration table of docs/calibration.md: python experiments/calibration.py [STUDY ...]"""

import sys
import time

import numpy as np

import jaxhier as jh

SIZES = np.geomspace(5, 500, 12).round()
EMPTY = np.zeros(len(SIZES))
COVARIATES = {"dose": np.cos(np.arange(len(SIZES))) + 2, "site": ["north", "south"] * 6}
EFFECTS = {"se": 2 / SIZES**0.5, "mu_prior": "normal:0,4", "tau_prior": "half-normal:0.5"}
RATES = {"n": SIZES, "mean_prior": "beta:2,8", "concentration_prior": "log-normal:3,2"}
EVENTS = {"exposure": SIZES, "mean_prior": "log-normal:-2,1.5", "cv_prior": "half-normal:1"}
SLOPES = {"covariates": COVARIATES, "coefficient_prior": "normal:0,0.5"}

STUDIES = {
    "normal-normal": (jh.NormalNormal(EMPTY, **EFFECTS), "grid", 10_000),
    "beta-binomial": (jh.BetaBinomial(EMPTY, **RATES), "grid", 10_000),
    "gamma-poisson": (jh.GammaPoisson(EMPTY, **EVENTS), "grid", 10_000),
    "normal-regression": (jh.NormalRegression(EMPTY, **EFFECTS, **SLOPES), "grid", 10_000),
    "normal-normal-hmc": (jh.NormalNormal(EMPTY, **EFFECTS), "hmc", 300),
    "beta-regression": (jh.BetaRegression(EMPTY, **RATES, **SLOPES), "hmc", 1000),
    "empirical-bayes": (jh.NormalNormal(EMPTY, **EFFECTS), "empirical-bayes", 300),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        model, method, simulations = STUDIES[name]
        started = time.process_time()
        result = jh.calibrate(model, simulations, method=method)
        print(f"\n{name}, {method}, {time.process_time() - started:.0f} CPU s\n{result}", flush=True)
        for number, (error, y) in result.failures.items():
            print(f"simulation {number}, y = {y.tolist()}: {error}")
