import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import examples, plain
from scipy import special, stats

import jaxhier as jh
from jaxhier.analysis.evidence import bayes_factors


def test_bcg_agrees_with_bayesmeta():
    posterior, _ = examples.bcg()
    assert_allclose(posterior.log_evidence, -17.02977, atol=5e-6)
    assert_allclose(bayes_factors(posterior).loc["mu = 0", "bayes_factor"], 0.04762, atol=5e-6)


def test_no_heterogeneity_and_a_value_far_outside_the_posterior():
    (posterior, _), (y, se, _) = examples.bcg(), examples.bcg_data()
    table = bayes_factors(posterior, location=10)
    pooled = stats.multivariate_normal(np.zeros(13), np.diag(se**2) + 16).logpdf(y)
    distant = plain.normal(y - 10, se, stats.halfnorm(0, 0.5), 1e-9).log_evidence
    assert_allclose(table.loc[["mu = 10", "no heterogeneity"], "log_evidence"], [distant, pooled], atol=1e-5)


def test_a_slope_of_zero_is_the_model_without_it():
    posterior, reference = examples.bcg_by_latitude()
    expected = examples.bcg()[1].log_evidence - reference.log_evidence
    assert_allclose(bayes_factors(posterior).loc["beta[latitude] = 0", "log_bayes_factor"], expected, atol=1e-5)


def test_rates(rats):
    model = rats.model.with_priors(mean_prior="beta:2,8", concentration_prior="log-normal:3,1")
    table, y, n = bayes_factors(jh.fit(model), location=0.2), model.y, model.n
    at_value = plain.rates(y, n, special.logit([0.2]), np.linspace(-2, 12, 281), None, stats.lognorm(1, 0, np.e**3))
    pooled = np.log(special.comb(n, y)).sum() + special.betaln(2 + y.sum(), 8 + (n - y).sum()) - special.betaln(2, 8)
    assert table.index.tolist() == ["mean = 0.2", "no heterogeneity"]
    assert_allclose(table["log_evidence"], [special.logsumexp(at_value.log_mass) + np.log(0.05), pooled], atol=1e-5)
    with pytest.raises(jh.InputError, match="location"):
        bayes_factors(jh.fit(model), location=0)


def test_improper_priors_are_refused_by_name(schools):
    with pytest.raises(jh.InputError, match="mu_prior is flat and tau_prior is flat"):
        bayes_factors(schools)
