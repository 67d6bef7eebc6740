"""Leave-one-out against reference values, closed forms and plain refits."""

import json

import numpy as np
import pytest
from reference import case_model, expectations
from scipy import special, stats

import jaxhier as jh
from jaxhier.analysis.leave_one_out import compare, loo
from jaxhier.posteriors.sampled import SampledPosterior


def without(model, group):
    return model.take(np.arange(len(model)) != group)


def normal_elpd(y, se, x, group):
    """Flat priors on β and τ, by generalised least squares on a fine axis of log τ."""
    log_tau = np.linspace(-30, 25, 5001)

    def log_evidence(rows):
        precision = 1 / (se[rows] ** 2 + np.exp(2 * log_tau)[:, None])
        information = np.einsum("tj,ja,jb->tab", precision, x[rows], x[rows])
        fitted = np.linalg.solve(information, ((precision * y[rows]) @ x[rows])[..., None])[..., 0] @ x[rows].T
        log_peak = stats.norm.logpdf(y[rows], fitted, precision**-0.5).sum(axis=1)
        return special.logsumexp(log_tau + log_peak - np.linalg.slogdet(information)[1] / 2)

    return log_evidence(slice(None)) - log_evidence(np.arange(len(y)) != group)


@pytest.mark.parametrize("row", expectations("checks"), ids=lambda row: row["name"])
def test_elpd_matches_the_reference(row):
    result = loo(jh.fit(case_model(row["name"], **row["priors"])))
    np.testing.assert_allclose(result.pointwise, row["elpd_by_group"], atol=1e-5, rtol=0)
    assert result.elpd == pytest.approx(row["elpd"], abs=1e-5)
    assert result.se == pytest.approx(len(result.model) * stats.sem(row["elpd_by_group"]), abs=1e-4)
    refitted = np.flatnonzero(result.method == "refitted").tolist()
    assert refitted == ([len(result.model) - 1] if "outlier" in row["name"] else [])


def test_a_mode_that_one_group_hides_is_found():
    # Without the last group, a mode near τ = 0 takes over. A deep trough parts it from the fitted grid.
    y, se = np.array([0.0] * 9 + [12, 3]), np.array([1e-7] * 9 + [1, 1e-7])
    expected = [normal_elpd(y, se, np.ones((11, 1)), group) for group in range(11)]
    np.testing.assert_allclose(loo(jh.fit(jh.NormalNormal(y, se))).pointwise, expected, atol=1e-6)


def test_meta_regression_matches_least_squares():
    rng = np.random.default_rng(0)
    x, se = rng.normal(50, 10, 12), rng.uniform(0.2, 1, 12)
    y = x / 10 + rng.normal(size=12) + 40 * (np.arange(12) == 3)
    expected = [normal_elpd(y, se, np.column_stack([np.ones(12), x]), group) for group in range(12)]
    result = loo(jh.fit(jh.NormalRegression(y, se, covariates={"x": x})))
    np.testing.assert_allclose(result.pointwise, expected, atol=1e-6)


def test_event_rates_match_the_predictive_of_a_refit():
    model = jh.GammaPoisson([5, 1, 5, 14, 3, 19, 1, 400], [94.3, 15.7, 62.9, 126, 5.24, 31.4, 1.05, 2.1])
    result = loo(jh.fit(model))
    for group in (0, 5):
        points, weight = jh.fit(without(model, group)).nodes()
        shape, expected = (
            np.exp(-2 * points.spread),
            np.exp(points.location.clip(max=300)) * model.exposure[group],
        )
        density = weight @ stats.nbinom.pmf(model.y[group], shape, shape / (shape + expected))
        assert result.pointwise[group] == pytest.approx(np.log(density), abs=1e-6)


@pytest.mark.parametrize(("name", "groups"), [("rates_rats_book", (0, 66)), ("rates_outlier", (0, 19))])
def test_influence_is_the_shift_in_posterior_sd(name, groups):
    model, rows = case_model(name), ["logit_mean", "log_concentration"]
    posterior = jh.fit(model)
    full, table = posterior.summary().loc[rows], loo(posterior).summary()
    for group in groups:
        shift = (full["mean"] - jh.fit(without(model, group)).summary().loc[rows, "mean"]) / full["sd"]
        found = table.iloc[group][["influence_mean", "influence_spread"]].tolist()
        assert found == pytest.approx((shift * [1, -1]).tolist(), abs=1e-5)


def test_influence_on_a_normal_mean_needs_its_sd(schools):
    shift = schools.summary()["mean"]["mu"] - jh.fit(without(schools.model, 0)).summary()["mean"]["mu"]
    assert loo(schools).influence_mean[0] == pytest.approx(shift / schools.summary()["sd"]["mu"], abs=1e-6)
    four = loo(jh.fit(schools.model.take(slice(4))))
    assert np.isnan(four.influence_mean).all()
    assert np.isfinite(four.influence_spread).all()


def test_a_group_that_keeps_the_posterior_proper_is_reported():
    model = case_model("rates_nearly_all_zero")
    document = json.loads(json.dumps(loo(jh.fit(model)).to_dict(), allow_nan=False))
    (missing,) = [group for group in document["groups"] if group["elpd"] is None]
    assert missing["group"] == model.labels[model.y.argmax()]
    assert missing["method"] == "improper"
    assert "no group has 0 < y < n" in missing["reason"]
    assert document["elpd"] is document["se"] is None
    assert missing["group"] in document["warnings"][0]


def test_a_single_group_is_predicted_by_the_prior():
    priors = {"mu_prior": "normal:0,2", "tau_prior": "log-normal:-15,0.1"}
    result = loo(jh.fit(jh.NormalNormal([1.0], [1.0], **priors)))
    assert result.elpd == pytest.approx(stats.norm.logpdf(1, 0, 5**0.5), abs=1e-6)
    assert loo(jh.fit(jh.BetaBinomial([3], [10]))).method.tolist() == ["improper"]


@pytest.mark.parametrize("options", [{"method": "laplace"}, {"window": ((0, 5), (0, 1)), "resolution": 16}])
def test_any_posterior_of_a_gridded_model_is_scored_exactly(schools, options):
    assert loo(jh.fit(schools.model, **options)).to_dict() == loo(schools).to_dict()


class Draws(SampledPosterior):
    diagnostics = None


class Ungridded(jh.BetaBinomial):
    gridded = False


def from_draws(model, count=20_000):
    exact = jh.fit(model)
    points = jh.Point(*(leaf[None] for leaf in exact.draw_points(count)))
    return loo(Draws(Ungridded(model.y, model.n), "hmc", exact.orders, points)), loo(exact)


def test_importance_sampling_agrees_with_the_grid(rats):
    model = jh.BetaBinomial(np.append(rats.model.y, 0), np.append(rats.model.n, 0))
    sampled, exact = from_draws(model)
    assert set(sampled.method) == {"psis"}
    assert sampled.k_hat.max() < 0.5
    assert not sampled.warnings
    for name in ("pointwise", "influence_mean", "influence_spread"):
        np.testing.assert_allclose(getattr(sampled, name), getattr(exact, name), atol=0.02)


def test_importance_sampling_reports_where_it_fails():
    sampled, _ = from_draws(case_model("rates_outlier"))
    assert np.flatnonzero(sampled.k_hat > 0.7).tolist() == [19]
    assert "Group 20" in sampled.warnings[0]
    assert np.sum(from_draws(case_model("rates_nearly_all_zero"))[0].method == "improper") == 1


def test_a_real_covariate_wins_a_comparison():
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=40), np.full(40, 50)
    y = rng.binomial(n, special.expit(x + rng.normal(0, 0.3, 40)))
    regression = jh.fit(jh.BetaRegression(y, n, covariates={"x": x}), "laplace")
    table = compare({"regression": regression, "plain": jh.fit(jh.BetaBinomial(y, n))})
    assert table.index.tolist() == ["regression", "plain", "complete pooling"]
    assert table.difference["plain"] < -3 * table.difference_se["plain"] < 0
    pooled = stats.betabinom.logpmf(y, n, 1 + y.sum() - y, 1 + (n - y).sum() - (n - y)).sum()
    assert table.elpd["complete pooling"] == pytest.approx(pooled, abs=1e-4)


def test_comparison_with_complete_pooling_has_its_closed_form(schools):
    y, weight = schools.model.y, schools.model.se**-2
    others = weight.sum() - weight
    pooled = stats.norm.logpdf(y, (weight @ y - weight * y) / others, np.sqrt(1 / weight + 1 / others))
    gaps = loo(schools).pointwise - pooled
    table = compare({"flat": loo(schools)})
    assert table.loc["complete pooling", ["elpd", "difference"]].tolist() == pytest.approx([pooled.sum(), 0])
    assert table.loc["flat", ["difference", "difference_se"]].tolist() == pytest.approx(
        [gaps.sum(), 8 * stats.sem(gaps)]
    )
    assert compare({"flat": schools}, pooled=False).index.tolist() == ["flat"]


def test_comparison_leaves_out_groups_that_some_model_cannot_score():
    assert compare({"default": jh.fit(case_model("rates_nearly_all_zero"))}).groups.tolist() == [29, 29]
    with pytest.raises(jh.ImproperPosteriorError):
        compare({"flat": jh.fit(case_model("effects_j3"))})


def test_a_batch_gives_what_each_data_set_gives_alone():
    names = "effects_outlier", "effects_j2", "rates_outlier", "effects_j3"
    results = loo(jh.fit_many({name: case_model(name) for name in names}))
    summary = results.summary()
    assert summary.dataset[summary.error.notna()].tolist() == ["effects_j2"]
    assert list(json.loads(json.dumps(results.to_dict(), allow_nan=False))) == list(names)
    for name in results:
        alone = loo(jh.fit(case_model(name))).pointwise
        np.testing.assert_allclose(summary.elpd[summary.dataset == name], alone, atol=1e-7)


def test_bad_input_is_named(schools, polls):
    rescaled = jh.fit(jh.NormalNormal(schools.model.y, 2 * schools.model.se))
    for ask, message in [
        (lambda: loo(schools.model), "must be a result of fit"),
        (lambda: compare([schools]), "mapping"),
        (lambda: compare({"a": schools.model}), "'a'"),
        (lambda: compare({"a": schools, "b": polls}), "'b' and 'a' are of different data"),
        (lambda: compare({"a": schools, "b": rescaled}), "different data"),
    ]:
        with pytest.raises(jh.InputError, match=message):
            ask()
