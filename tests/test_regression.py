"""Models with covariates, and the gamma-Poisson model, against plain quadratures written here."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import jaxhier as jh

BCG = jh.read_model("normal-normal", "bcg", measure="RR")
LATITUDE = jh.load_dataset("bcg").latitude.to_numpy(float)
SITE = np.array(list("abcabcabcabca"))


def assert_mixture(row, weight, mean, variance, cdf):
    centre = weight @ mean
    sd = np.sqrt(weight @ (variance + (mean - centre) ** 2))
    assert row[["mean", "sd"]].tolist() == pytest.approx([centre, sd], abs=1e-6 * sd)
    for column, level in ("q2.5", 0.025), ("q97.5", 0.975):
        low, high = row[column] - 5e-4 * sd, row[column] + 5e-4 * sd
        assert weight @ cdf(low) < level < weight @ cdf(high)


@pytest.mark.parametrize("proper", [False, True])
def test_meta_regression_matches_a_quadrature(proper):
    priors = (
        {"mu_prior": "normal:1,2", "coefficient_prior": "normal:0,0.5", "tau_prior": "half-normal:0.5"}
        if proper
        else {}
    )
    posterior = jh.fit(jh.NormalRegression(BCG.y, BCG.se, covariates={"latitude": LATITUDE, "site": SITE}, **priors))
    x = np.column_stack([np.ones(13), LATITUDE, SITE == "b", SITE == "c"])
    prior_mean, prior_precision = np.array([1.0, 0, 0, 0]), np.diag([0.25, 4, 4, 4]) * proper

    tau = np.exp(np.arange(-25, 8, 0.02))
    w = 1 / (BCG.se**2 + tau[:, None] ** 2)
    covariance = np.linalg.inv(np.einsum("tj,jp,jq->tpq", w, x, x) + prior_precision)
    beta = np.einsum("tpq,tq->tp", covariance, w * BCG.y @ x + prior_precision @ prior_mean)
    misfit = (w * (BCG.y - beta @ x.T) ** 2).sum(1) + ((beta - prior_mean) ** 2) @ np.diag(prior_precision)
    mass = tau * np.sqrt(np.linalg.det(covariance) * w.prod(1)) * np.exp(-misfit / 2)
    mass *= stats.halfnorm.pdf(tau, scale=0.5) if proper else 1

    def check(row, weights, factor=1.0, offset=0.0, extra=0.0):
        mean, variance = offset + factor * (beta @ weights), extra + factor**2 * (weights @ covariance @ weights)
        assert_mixture(row, mass / mass.sum(), mean, variance, lambda at: stats.norm.cdf(at, mean, variance**0.5))

    summary, shrinkage = posterior.summary(), BCG.se[2] ** 2 * w[:, 2]
    for name, weights in zip(["intercept", "latitude", "site=b", "site=c"], np.eye(4), strict=True):
        check(summary.loc[f"beta[{name}]"], weights)
    check(summary.loc["theta[3]"], x[2], shrinkage, (1 - shrinkage) * BCG.y[2], shrinkage * tau**2)
    check(posterior.contrast({"site=b": 1, "site=c": -1}).iloc[0], np.array([0, 0, 1, -1]))
    check(posterior.predict({"latitude": [30], "site": ["c"]}).iloc[0], np.array([1, 30, 0, 1]), extra=tau**2)
    check(posterior.predict({"latitude": [30], "site": "a"}, mean=True).iloc[0], np.array([1, 30, 0, 0]))
    evidence = np.log(mass.sum() * 0.02 * 4) - 6.5 * np.log(2 * np.pi)
    assert posterior.log_evidence == (pytest.approx(evidence, abs=1e-7) if proper else None)


def test_chains_of_a_meta_regression_agree_with_its_grid():
    posterior = jh.fit(jh.NormalRegression(BCG.y, BCG.se, covariates={"latitude": LATITUDE, "site": SITE}), "hmc")
    assert posterior.diagnostics["converged"]
    assert "beta[site=c] mean" in posterior.diagnostics["errors_from_grid"]
    ours, exact = posterior.summary(), posterior.exact.summary()
    assert ((ours["q50"] - exact["q50"]).abs() < 0.1 * exact["sd"]).all()


def test_a_covariates_offset_and_units_change_nothing():
    plain, moved = (
        jh.fit(jh.NormalRegression(BCG.y, BCG.se, covariates={"x": x})).summary()
        for x in (LATITUDE, 1e9 + 1e3 * LATITUDE)
    )
    moved.loc["beta[x]"] *= 1e3
    np.testing.assert_allclose(moved.drop("beta[intercept]"), plain.drop("beta[intercept]"), rtol=1e-7)


@pytest.mark.parametrize(("groups", "message"), [(2, "too few.*a, b"), (4, "at least 5 groups")])
def test_too_few_groups_are_refused(groups, message):
    covariates = {"a": LATITUDE[:groups], "b": LATITUDE[:groups] ** 2}
    with pytest.raises(jh.ImproperPosteriorError, match=message):
        jh.fit(jh.NormalRegression(BCG.y[:groups], 1, covariates=covariates))


def test_beta_regression_matches_a_quadrature():
    rng = np.random.default_rng(2)
    dose, n = rng.normal(10, 2, 30), rng.integers(20, 200, 30)
    mean = special.expit(-1 + 0.3 * (dose - 10))
    y = rng.binomial(n, rng.beta(20 * mean, 20 * (1 - mean)))
    posterior = jh.fit(jh.BetaRegression(y, n, covariates={"dose": dose}))
    assert posterior.method == "hmc"
    assert posterior.diagnostics["converged"]

    level, slope, v = np.meshgrid(np.linspace(-2, 0, 31), np.linspace(-0.2, 0.8, 31), np.linspace(0.5, 7, 31))
    mean = special.expit(level[..., None] + slope[..., None] * (dose - dose.mean()))
    log_mass = stats.betabinom.logpmf(y, n, mean * np.exp(v)[..., None], (1 - mean) * np.exp(v)[..., None]).sum(-1)
    weight = special.softmax(log_mass + stats.logistic.logpdf(level) - v / 2)
    for name, values in {
        "beta[dose]": slope,
        "beta[intercept]": level - slope * dose.mean(),
        "log_concentration": v,
    }.items():
        centre = np.sum(weight * values)
        sd = np.sqrt(np.sum(weight * (values - centre) ** 2))
        assert posterior.summary().loc[name, ["mean", "sd"]].tolist() == pytest.approx([centre, sd], abs=0.07 * sd)
    assert set(posterior.to_dict()["coefficients"]) == {"intercept", "dose"}
    at_average = posterior.predict({"dose": [dose.mean()]}, mean=True)
    np.testing.assert_allclose(at_average.iloc[0], posterior.summary().loc["mean"], rtol=1e-3)


def test_a_subset_has_its_own_average_covariates(tmp_path):
    whole = jh.NormalRegression(BCG.y, BCG.se, covariates={"x": LATITUDE, "site": pd.Categorical(SITE)})
    direct = jh.NormalRegression(BCG.y[:9], BCG.se[:9], covariates={"x": LATITUDE[:9], "site": SITE[:9]})
    np.testing.assert_allclose(jh.fit(whole.subset(slice(9))).table(), jh.fit(direct).table(), rtol=1e-8)
    with pytest.raises(jh.InputError, match="subset"):
        jh.save(jh.fit(whole.take(slice(9))), tmp_path / "part.nc")
    with pytest.raises(jh.InputError, match="not all 0"):
        jh.fit(whole).contrast({"x": 0})


def test_a_level_with_no_successes_needs_a_prior():
    with pytest.raises(jh.ImproperPosteriorError, match="coefficient_prior"):
        jh.fit(jh.BetaRegression([0, 0, 3, 5], 20, covariates={"arm": list("aabb")}))


@pytest.mark.parametrize(
    ("y", "prior", "reference"),
    [([5, 1, 0, 14, 3, 19, 1, 22], "log-flat", None), ([0] * 8, "gamma:2,3", stats.gamma(2, scale=1 / 3))],
)
def test_gamma_poisson_matches_a_quadrature(y, prior, reference):
    y, exposure = np.array(y), np.array([94, 16, 63, 126, 5, 31, 1, 10.0])
    posterior = jh.fit(jh.GammaPoisson(y, exposure, mean_prior=prior, cv_prior="log-normal:0,0.3"))
    u, v = (axis.ravel() for axis in np.meshgrid(np.arange(-22, 40, 0.05), np.arange(-2.4, 2.4, 0.04)))
    shape, rate = np.exp(-2 * v), np.exp(-2 * v - u)
    log_mass = stats.nbinom.logpmf(y, shape[:, None], rate[:, None] / (rate[:, None] + exposure)).sum(1)
    weight = special.softmax(
        log_mass + stats.norm.logpdf(v, 0, 0.3) + (reference.logpdf(np.exp(u)) + u if reference else 0)
    )
    summary = posterior.summary()
    for name, values in {"log_mean": u, "cv": np.exp(v)}.items():
        sd = np.sqrt(weight @ (values - weight @ values) ** 2)
        assert summary.loc[name, ["mean", "sd"]].tolist() == pytest.approx([weight @ values, sd], abs=1e-6 * sd)
    for group in 0, 6:
        a, b = shape + y[group], rate + exposure[group]
        assert_mixture(
            summary.loc[f"theta[{group + 1}]"],
            weight,
            a / b,
            a / b**2,
            lambda at, a=a, b=b: special.gammainc(a, b * max(at, 0)),
        )
    assert summary.loc[["mean", "new_group"], "mean"].isna().all() == (reference is None)
    median = optimize.brentq(lambda x: weight @ special.gammainc(shape, rate * np.exp(x)) - 0.5, -30, 5)
    assert np.log(summary.loc["new_group", "q50"]) == pytest.approx(median, abs=1e-3)
