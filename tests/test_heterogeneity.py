import numpy as np
from numpy.testing import assert_allclose
from reference import examples

import jaxhier as jh
from jaxhier.analysis.heterogeneity import heterogeneity, typical_precision

QUANTILES = ["q2.5", "q50", "q97.5"]


def test_normal_effects():
    posterior, reference = examples.bcg()
    w = posterior.model.se**-2
    within = 12 * w.sum() / (w.sum() ** 2 - w @ w)
    row, tau = heterogeneity(posterior).loc["I2"], posterior.summary().loc["tau", QUANTILES]
    assert_allclose(row[QUANTILES], tau**2 / (tau**2 + within))
    assert_allclose(row["mean"], reference.weight @ (reference.tau**2 / (reference.tau**2 + within)), 1e-6)
    assert row["mc_error"] == 0


def test_covariates_use_up_degrees_of_freedom():
    _, se, latitude = examples.bcg_data()
    w, x = np.diag(se**-2), np.column_stack([np.ones(13), latitude])
    residual = w - w @ x @ np.linalg.solve(x.T @ w @ x, x.T @ w)
    assert_allclose(typical_precision(examples.bcg_by_latitude()[0].model), np.trace(residual) / 11)


def test_rates_fall_with_the_concentration(rats):
    n, concentration = rats.model.n, rats.summary().loc["concentration", QUANTILES[::-1]]
    typical = (n.sum() - n @ n / n.sum()) / 70
    assert_allclose(heterogeneity(rats).loc["I2", QUANTILES], typical / (typical + concentration))


def test_event_rates_depend_on_both_hyperparameters():
    posterior, reference = examples.pumps()
    row, typical = heterogeneity(posterior).loc["I2"], typical_precision(posterior.model)
    shares = typical / (typical + reference.rate)
    assert_allclose([reference.weight[shares <= q].sum() for q in row[QUANTILES]], [0.025, 0.5, 0.975], atol=0.01)
    assert row["mc_error"] > 0


def test_one_study_is_typical_of_itself():
    assert_allclose(typical_precision(jh.NormalNormal([12], [18])), 18**-2)
