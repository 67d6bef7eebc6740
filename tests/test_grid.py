"""The grid against an independent quadrature, published analyses and its own promises."""

import math

import jax
import numpy as np
import pytest
from numpyro import distributions as dist
from reference import assert_matches, case_model, expectations, oracle
from scipy import optimize, special, stats

import jaxhier as jh
from jaxhier.runtime.devices import precise

ROWS = expectations("posteriors")
BOOK_PRIOR = {"mean_prior": "beta:1,1"}
BOOK_WINDOW = {"window": ((-2.3, -1.3), (1, 5)), "resolution": (101, 401)}


@pytest.mark.parametrize("row", ROWS, ids=[" ".join([row["name"], *row["priors"].values()]) for row in ROWS])
def test_hard_cases(row):
    assert_matches(jh.fit(case_model(row["name"], **row["priors"])).to_dict(), row["expected"])


@pytest.mark.parametrize("seed", range(12))
def test_random_data_match_the_oracle(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(5, 16)
    labels = [str(row + 1) for row in range(size)]
    if seed % 4:
        se = 10 ** rng.uniform(-4, 4) * rng.lognormal(0, 1.5, size)
        y, prior = se.mean() * rng.standard_t(2, size), rng.choice(["uniform", f"half-cauchy:{se[0]}"])
        model, expected = jh.NormalNormal(y, se, tau_prior=str(prior)), oracle.normal(labels, y, se, prior)
    else:
        n = np.ceil(rng.lognormal(5, 1, size))
        y = rng.binomial(n.astype(int), rng.beta(2, 10 ** rng.uniform(0, 2), size)).astype(float)
        model, expected = jh.BetaBinomial(y, n, mean_prior="beta:1,1"), oracle.beta_binomial(labels, y, n)
    assert_matches(jh.fit(model).to_dict(), expected)


@pytest.mark.parametrize("name", ["effects_polls", "rates_j2"])
def test_far_quantiles_match_the_oracle(name, monkeypatch):
    monkeypatch.setattr(oracle, "LEVELS", {"q0.1": 0.001, "q50": 0.5, "q99.9": 0.999})
    model = case_model(name)
    expected = (oracle.normal if "effects" in name else oracle.beta_binomial)(model.group_labels(), model.y, model.size)
    assert_matches(jh.fit(model).to_dict([0.001, 0.5, 0.999]), expected)


def test_the_tutorials_rat_analysis():
    model = case_model("rates_rats_seed")
    posterior, mean_rate = jh.fit(model, **BOOK_WINDOW), np.mean(model.y / model.n)
    assert mean_rate == pytest.approx(0.1321789, abs=5e-8)
    assert np.exp(posterior.summary().loc["logit_mean", "mean"]) == pytest.approx(0.1576009, abs=5e-8)
    assert posterior.exceedance(mean_rate)["new_group"] == pytest.approx(0.441, abs=5e-4)


def test_the_books_rat_analysis(rats):
    points, weight = jh.fit(rats.model, **BOOK_WINDOW).nodes()
    alpha, beta = (weight @ (np.exp(points.spread) * special.expit(sign * points.location)) for sign in (1, -1))
    assert (round(alpha, 1), round(beta, 1)) == (2.4, 14.3)
    assert rats.summary().loc["concentration", ["mean", "sd"]].isna().all()


def test_the_published_jags_run_of_the_polls():
    means = jh.fit(case_model("effects_polls", tau_prior=dist.Uniform(0, 1000))).summary()["mean"]
    published = {
        "mu": (3.720, 0.018),
        "tau": (1.009, 0.042),
        "theta[YouGov]": (3.835, 0.015),
        "theta[IBD]": (2.959, 0.038),
    }
    for name, (mean, error) in published.items():
        assert abs(means[name] - mean) < 3 * error


def test_a_window_reports_the_mass_that_it_cuts_off(rats):
    draws = rats.sample(400_000, groups=False)
    inside = (draws["logit_mean"] > -1.9) & (draws["log_concentration"] < 3)
    posterior = jh.fit(rats.model, window=((-1.9, 0), (-1, 3)), resolution=(101, 401))
    assert posterior.diagnostics["mass_outside"] == pytest.approx(1 - inside.mean(), abs=0.003)
    assert "cuts off" in posterior.diagnostics["warnings"][0]
    assert posterior.sample(1000, groups=False)["logit_mean"].min() > -1.91


def test_a_wide_window_gives_the_whole_posterior(schools):
    posterior = jh.fit(schools.model, window=((-90, 110), (-12, 6)), resolution=(2001, 900))
    np.testing.assert_allclose(posterior.summary(), schools.summary(), atol=0.03)


def test_a_window_keeps_within_a_bounded_prior(schools):
    model = schools.model.with_priors(tau_prior="uniform:0,5")
    tau = jh.fit(model, window=((-90, 110), (-9, np.log(5))), resolution=(2001, 900)).summary([0.999]).loc["tau"]
    assert tau["q99.9"] <= 5 + 1e-12
    assert tau["mean"] == pytest.approx(jh.fit(model).summary().loc["tau", "mean"], abs=1e-3)


def test_one_study():
    summary = jh.fit(jh.NormalNormal([12], [18], tau_prior=dist.HalfNormal(10))).summary()
    assert summary.loc["tau", "q50"] == pytest.approx(6.7449, abs=1e-4)
    assert summary.loc["mu", ["mean", "sd"]].tolist() == pytest.approx([12, 424**0.5], abs=1e-6)


@pytest.mark.parametrize("unit", [1e-5, 1e5])
def test_results_follow_the_units(schools, unit):
    scaled = jh.fit(jh.NormalNormal(schools.model.y * unit, schools.model.se * unit))
    np.testing.assert_allclose(scaled.table() / unit, schools.table(), rtol=1e-8)


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        ("uniform:2,9", stats.uniform(2, 7)),
        ("exponential:0.2", stats.expon(scale=5)),
        ("log-normal:9,0.01", stats.lognorm(0.01, scale=np.exp(9))),
        (dist.Weibull(4.0, 1.5), stats.weibull_min(1.5, scale=4)),
        (dist.InverseGamma(3.0, 8.0), stats.invgamma(3, scale=8)),
    ],
    ids=["uniform", "exponential", "far and narrow", "weibull", "inverse gamma"],
)
def test_evidence_and_moments_under_proper_priors(prior, reference):
    model = case_model("effects_schools", mu_prior="normal:2,6", tau_prior=prior)
    nodes, weights = np.polynomial.legendre.leggauss(300)
    low, high = np.log(reference.ppf(1e-14)), np.log(reference.isf(1e-14))
    tau = np.exp(low + (high - low) * (nodes + 1) / 2)
    likelihood = [stats.multivariate_normal.pdf(model.y, np.full(8, 2), 36 + np.diag(model.se**2 + t * t)) for t in tau]
    mass = weights * (high - low) / 2 * tau * reference.pdf(tau) * likelihood
    posterior = jh.fit(model)
    assert posterior.log_evidence == pytest.approx(np.log(mass.sum()), abs=1e-7)
    mean, sd = posterior.summary().loc["tau", ["mean", "sd"]]
    assert abs(mean - mass @ tau / mass.sum()) < 1e-6 * sd


def test_rate_evidence_under_proper_priors():
    y, n = np.zeros(3), np.full(3, 20)
    u, v = np.meshgrid(np.arange(-30, 9, 0.1), np.arange(-11, 17, 0.1))
    mean, size = special.expit(u), np.exp(v)
    prior = stats.beta.pdf(mean, 2, 8) * mean * (1 - mean) * stats.norm.pdf(v, 3, 2)
    evidence = 0.01 * np.sum(prior * stats.betabinom.pmf(0, 20, mean * size, (1 - mean) * size) ** 3)
    model = jh.BetaBinomial(y, n, mean_prior=dist.Beta(2, 8), concentration_prior=dist.LogNormal(3, 2))
    assert jh.fit(model).log_evidence == pytest.approx(np.log(evidence), abs=1e-6)


@pytest.mark.parametrize(("groups", "orders"), [(1, 0), (2, 1), (3, 2)])
def test_an_unknown_prior_reports_only_the_moments_that_converge(groups, orders):
    unknown = dist.FoldedDistribution(dist.Cauchy(0.0, 5.0))
    found, named = (
        jh.fit(jh.NormalNormal(np.arange(groups), 2, tau_prior=prior)) for prior in (unknown, "half-cauchy:5")
    )
    assert found.summary().loc["tau", ["mean", "sd"]].notna().sum() == orders
    np.testing.assert_allclose(found.table(), named.table(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "fix"),
    [
        (jh.BetaBinomial([0, 0, 0], 20), "concentration_prior"),
        (jh.BetaBinomial([0, 20, 0], 20), "concentration_prior"),
        (jh.NormalNormal([28, 8], [15, 10]), "tau_prior"),
        (jh.GammaPoisson([0, 0], [3, 4], mean_prior="log-flat"), "mean_prior"),
    ],
)
def test_an_improper_posterior_names_a_prior_that_works(model, fix):
    with pytest.raises(jh.ImproperPosteriorError, match=f"improper.*{fix} = '") as refusal:
        jh.fit(model)
    suggestion = str(refusal.value).split(f"{fix} = '")[1].split("'")[0]
    assert np.isfinite(jh.fit(model.with_priors(**{fix: suggestion})).summary()["q50"]).all()


def test_a_grid_that_cannot_converge_refuses():
    class Stepped(dist.HalfNormal):
        def log_prob(self, value):
            return super().log_prob(value) + 3.0 * (value > 4)

    with pytest.raises(jh.ConvergenceError, match="did not converge"):
        jh.fit(case_model("effects_schools", tau_prior=Stepped(5.0)))


@pytest.mark.parametrize("name", ["rates_bimodal", "rates_rats_book", "effects_bimodal"])
def test_draws_are_continuous_and_follow_the_posterior(name):
    posterior, count = jh.fit(case_model(name, **BOOK_PRIOR if "rates" in name else {}).take(slice(-12, None))), 40_000
    draws, summary = posterior.sample(count, seed=3), posterior.summary()
    first = next(iter(posterior.model.hyper))
    assert len(np.unique(draws[first])) == count
    values = np.column_stack([draws[name] for name in (*posterior.model.hyper, "new_group", "theta")])
    for column, level in ("q2.5", 0.025), ("q50", 0.5), ("q97.5", 0.975):
        below = np.mean(values <= summary[column].to_numpy(), axis=0)
        assert np.abs(below - level).max() < 4.5 * np.sqrt(level * (1 - level) / count)
    np.testing.assert_array_equal(posterior.sample(50, seed=1)["theta"], posterior.sample(50, seed=1)["theta"])


def test_the_mode_is_where_scipy_finds_it(rats, x64):
    found = optimize.minimize(
        lambda point: -float(jh.log_posterior(rats.model, point)), [-1, 1], method="Nelder-Mead", tol=1e-9
    )
    assert rats.mode.converged
    np.testing.assert_allclose(rats.mode.point[:2], found.x, atol=1e-5)


def test_fit_leaves_jax_as_it_found_it(rats):
    assert rats.table().dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_new_data_of_similar_size_compiles_nothing(traces):
    rng = np.random.default_rng(0)

    def fit_both(size):
        n = rng.integers(20, 200, size)
        jh.fit(jh.BetaBinomial(rng.binomial(n, rng.beta(3, 15, size)), n)).summary()
        jh.fit(jh.NormalNormal(rng.normal(0, 2, size), 1, tau_prior=f"half-normal:{size}")).summary()

    fit_both(70)
    traces.clear()
    for size in 66, 90, 120:
        fit_both(size)
    assert traces == []


def test_many_groups_recover_the_truth():
    rng = np.random.default_rng(5)
    n = rng.integers(10, 5000, 20_000)
    summary = jh.fit(jh.BetaBinomial(rng.binomial(n, rng.beta(6, 54, len(n))), n)).summary()
    for name, truth in ("mean", 0.1), ("log_concentration", np.log(60)):
        assert abs(summary.loc[name, "mean"] - truth) < 4 * summary.loc[name, "sd"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibbs"}, "no method 'gibbs'"),
        ({"chains": 4}, "'chains' is not a setting"),
        ({"resolution": 100}, "needs a window"),
        ({"window": ((1, 0), (0, 1))}, "low < high"),
        ({"window": ((0, 1), (0, 1)), "resolution": 2**15}, "past the limit"),
        ({"method": "hmc", "chains": 10**6}, "past the limit"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_named(schools, options, message):
    with pytest.raises(jh.InputError, match=message):
        jh.fit(schools.model, **options)


@pytest.mark.parametrize(
    ("y", "n", "concentration_prior"), [(0, 12, "log-normal:3,2"), (1, 1, "gamma:1,0.1")], ids=["none", "all"]
)
def test_quantiles_where_a_row_has_a_plateau_and_a_cliff(y, n, concentration_prior):
    model = jh.BetaBinomial([y], [n], mean_prior="logit-normal:0,10", concentration_prior=concentration_prior)
    u, v = np.meshgrid(np.arange(-75, 75, 0.02), np.arange(-9, 13, 0.25))
    size = np.exp(v)
    a, b = size * special.expit(u), size * special.expit(-u)
    prior = stats.norm.pdf(v, 3, 2) if y == 0 else size * stats.expon.pdf(size, scale=10)
    weight = stats.norm.pdf(u, 0, 10) * prior * math.prod(((a if y else b) + i) / (size + i) for i in range(n))
    summary, column, level = jh.fit(model).summary(), *(("q2.5", 0.025) if y else ("q97.5", 0.975))
    for name, shapes in ("new_group", (a, b)), ("theta[1]", (a + y, b + (n - y))):
        ends = summary.loc[name, column] + 5e-4 * summary.loc[name, "sd"] * np.array([-1, 1])
        below, above = (np.average(special.betainc(*shapes, end), weights=weight) for end in ends)
        assert below < level < above


@pytest.mark.parametrize("name", ["beta-binomial", "gamma-poisson", "normal-normal"])
def test_the_shortcuts_for_many_groups_change_nothing(name, monkeypatch):
    rng = np.random.default_rng(8)
    size = np.exp(rng.uniform(2, 9, 2400)).round()
    model = {
        "beta-binomial": lambda: jh.BetaBinomial(rng.binomial(size.astype(int), rng.beta(2, 30, 2400)), size),
        "gamma-poisson": lambda: jh.GammaPoisson(rng.poisson(size * rng.gamma(2, 0.03, 2400)), size),
        "normal-normal": lambda: jh.NormalNormal(1e7 + rng.standard_t(2, 2400) + rng.normal(0, 300 / size), 300 / size),
    }[name]()
    quick = jh.fit(model)
    table, elpd = quick.table(), jh.loo(quick).pointwise

    monkeypatch.setattr(type(model), "compressed", jh.Model.compressed)
    monkeypatch.setattr("jaxhier.runtime.answers.MANY_GROUPS", math.inf)
    some = np.argsort(model.estimate(model.y))[::100]
    plain, top = jh.fit(model), len(model.hyper) + 1
    few = precise(plain.describe)("theta", model.take(some), np.array([0.025, 0.5, 0.975]))
    expected = np.vstack([plain.table()[:top], few])
    errors = np.abs(np.vstack([table[:top], table[top + some]]) - expected) / expected[:, 1:2]
    assert np.nanmax(errors[:, :2]) < 1e-6 and np.nanmax(errors[:, 2:]) < 1e-4
    np.testing.assert_allclose(elpd, jh.loo(plain).pointwise, atol=1e-6)
