"""Default priors keep a population's mean near its data, in any units."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxhier as jh

Y, N = np.array([3, 1, 0, 7, 2]), np.array([1e6, 8e5, 5e5, 2e6, 1e6])


def mean_of(model):
    return jh.fit(model).summary().loc["mean", "mean"]


@pytest.mark.parametrize(("y", "n"), [(Y, N), (np.array([20, 25, 18]), np.full(3, 1e4))])
def test_a_rare_rate_is_of_the_order_of_the_data_and_follows_the_units(y, n):
    mean = mean_of(jh.BetaBinomial(y, n))
    assert 1 < mean / (y.sum() / n.sum()) < 3
    assert mean_of(jh.BetaBinomial(y, 100 * n)) == pytest.approx(mean / 100, rel=0.05)
    assert 1 - mean_of(jh.BetaBinomial(n - y, n)) == pytest.approx(mean, rel=1e-5)


def test_a_warning_remains_where_the_default_still_sets_the_mean():
    assert "events are rare" not in "".join(jh.prior_warnings(jh.fit(jh.BetaBinomial(Y, N))))
    assert "events are rare" in jh.prior_warnings(jh.fit(jh.BetaBinomial([1, 0, 0], 1e6)))[0]


def test_the_default_matches_a_quadrature_under_the_prior_it_states():
    model = jh.BetaBinomial(Y, N)
    assert model.stated_priors["mean_prior"] == "beta:1,37900"
    u, v = np.meshgrid(np.arange(-19, -6, 0.02), np.arange(2, 50, 0.1))
    mean, size = special.expit(u), np.exp(v)
    a, b = mean * size, (1 - mean) * size
    # Past e^21 differences of gammaln lose their digits, and the counts are binomial to within 1e-3.
    each = [
        np.where(v < 21, stats.betabinom.logpmf(y, n, a, b), stats.binom.logpmf(y, n, mean))
        for y, n in zip(Y, N, strict=True)
    ]
    weight = special.softmax(sum(each) + stats.beta.logpdf(mean, 1, 37900) + np.log(mean * (1 - mean)) - v / 2)
    assert mean_of(model) == pytest.approx(np.sum(weight * mean), rel=1e-4)


def test_common_rates_keep_the_books_prior_and_any_data_can_have_it(rats):
    assert rats.model.stated_priors["mean_prior"] == "beta:1,1"
    assert jh.BetaBinomial([0, 0], [0, 0]).stated_priors["mean_prior"] == "beta:1,1"
    assert mean_of(jh.BetaBinomial(Y, N, mean_prior="beta:1,1")) == pytest.approx(0.18, abs=0.005)


@pytest.mark.parametrize("y", [Y, 0 * Y], ids=["some events", "none"])
def test_an_event_rate_has_moments_in_any_units(y):
    summary = jh.fit(jh.GammaPoisson(y, N)).summary()
    assert summary.notna().all(axis=None)
    assert 1 < summary.loc["mean", "mean"] / ((y.sum() + 1) / N.sum()) < 6
    for unit in 365.25, 1e-55:
        scaled = jh.fit(jh.GammaPoisson(y, N * unit)).summary()
        np.testing.assert_allclose(scaled.iloc[3:] * unit, summary.iloc[3:], rtol=1e-5)


@pytest.mark.parametrize("kind", [jh.BetaBinomial, jh.GammaPoisson])
def test_traced_data_get_the_same_default(kind, x64):
    traced = jax.jit(lambda y: jh.log_posterior(kind(y, N), (-12.0, 1.0)))(Y)
    assert abs(traced - jh.log_posterior(kind(Y, N), (-12.0, 1.0))) < 1e-10


def test_a_vast_shape_loses_no_digits(x64):
    rare, common = (jh.BetaBinomial(y, 1e14) for y in (Y, 1e14 - Y))
    assert abs(jh.log_posterior(common, (31.0, 30.0)) - jh.log_posterior(rare, (-31.0, 30.0))) < 1e-9
    b = rare.priors["mean_prior"].numbers[1]
    assert rare.location_prior(-31.0) == pytest.approx(stats.expon.logpdf(np.exp(-31), scale=1 / b) - 31, abs=1e-9)


def test_leave_one_out_and_calibration_hold_the_prior_fixed():
    model = jh.GammaPoisson([3, 1, 0, 700, 2], N)
    without = jh.GammaPoisson([3, 1, 0, 2], np.delete(N, 3), **model.stated_priors)
    posterior = jh.fit(model)
    assert jh.loo(posterior).pointwise[3] == pytest.approx(posterior.log_evidence - jh.fit(without).log_evidence)
    result, stated = (jh.calibrate(each, 20) for each in (model, jh.GammaPoisson(0 * Y, N, **model.stated_priors)))
    pd.testing.assert_frame_equal(result.ranks, stated.ranks)
    assert model.stated_priors["mean_prior"] in repr(result)


def advice(model):
    with pytest.raises(jh.ImproperPosteriorError) as refusal:
        jh.fit(model)
    return str(refusal.value)


def test_advice_on_tau_comes_from_the_measure_and_never_from_the_estimates():
    close = jh.NormalNormal([0.10, 0.16], [0.08, 0.10])
    assert advice(close) == advice(jh.NormalNormal([28, 8], [15, 10]))
    assert "what you know" in advice(close)
    assert "log odds ratio try tau_prior = 'half-normal:0.5'" in advice(close.replace(measure="OR"))
    assert "0.5" not in advice(close.replace(measure="MD"))
    three = jh.NormalNormal([0.10, 0.16, 0.12], 0.08).replace(measure="RR")
    assert "'half-normal:0.5'" in jh.prior_warnings(jh.fit(three))[0]
    assert "try" not in jh.prior_warnings(jh.fit(three.with_priors(tau_prior="half-normal:0.5")))[0]
