import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import examples

import jaxhier as jh
from jaxhier.analysis.calibration import Calibration, calibrate

PRIORS = {"mu_prior": "normal:1,2", "tau_prior": "half-normal:1"}
SE = np.linspace(0.5, 3, 6)


class DroppedJacobian(jh.NormalNormal):
    """Takes the density of τ for that of log τ, with just enough of the Jacobian left to stay proper."""

    def log_prior(self, point):
        return super().log_prior(point) - 0.5 * point.spread


class Picky(jh.NormalNormal):
    def __init__(self, y, se, **others):
        if y[0] > 4:
            raise jh.InputError("y is too large.")
        super().__init__(y, se, **others)


@pytest.mark.parametrize(
    "model",
    [
        lambda: jh.NormalNormal(np.zeros(6), SE, **PRIORS),
        lambda: examples.bcg_by_latitude()[0].model,
        lambda: jh.BetaBinomial([0] * 4, [3, 10, 30, 100], mean_prior="beta:1,8", concentration_prior="log-normal:0,2"),
    ],
    ids=["effects", "covariates", "rates that round to 0"],
)
def test_the_grid_is_calibrated(model):
    result = calibrate(model(), 400)
    assert result.passed and len(result.ranks) == 400
    assert_allclose(result.summary().iloc[:, :3] - [0.5, 0.8, 0.95], 0, atol=0.08)


def test_a_dropped_jacobian_is_caught():
    result = calibrate(DroppedJacobian(np.zeros(6), SE, **PRIORS), 400)
    assert not result.passed and not result.summary().loc["log_tau", "in_band"]


def test_plug_in_intervals_are_caught_as_too_narrow():
    result = calibrate(jh.NormalNormal(np.zeros(6), SE, **PRIORS), 30, method="empirical-bayes")
    assert not result.passed and result.summary().loc["mu", "coverage95"] == 0
    assert 0 < result.ranks.min(axis=None) < result.ranks.max(axis=None) < 1  # as the band's ends need


def test_simulations_that_fail_are_kept():
    result = calibrate(Picky(np.zeros(6), SE, **PRIORS), 100)
    assert result.failures and not result.passed
    assert sorted([*result.failures, *result.ranks.index]) == list(range(100))
    assert all(y[0] > 4 and "too large" in str(error) for error, y in result.failures.values())


def test_seeds():
    model = jh.NormalNormal(np.zeros(6), SE, **PRIORS)
    first, again, other = (calibrate(model, 20, seed=seed).ranks for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize(("count", "level"), [(40, 0.95), (1000, 0.8)])
def test_the_band_holds_uniform_ranks_as_often_as_it_says(count, level):
    positions, lower, upper = Calibration(pd.DataFrame(np.zeros((count, 1))), {}, []).band(level)
    cells = np.random.default_rng(0).multinomial(count, np.diff(positions), 20_000)
    ecdf = cells.cumsum(axis=1) / count
    assert_allclose(np.all((lower[1:] <= ecdf) & (ecdf <= upper[1:]), axis=1).mean(), level, atol=0.01)


def test_bad_input(schools):
    with pytest.raises(jh.InputError, match="but mu_prior is flat"):
        calibrate(schools.model.with_priors(tau_prior="half-normal:5"))
    for options in {"simulations": 0}, {"method": "guess"}, {"chains": 2}:
        with pytest.raises(jh.InputError, match=next(iter(options))):
            calibrate(schools.model.with_priors(**PRIORS), **{"simulations": 5} | options)
