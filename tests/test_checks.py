"""Predictive checks against reference values, exact sums and NumPy's own replicates."""

import json
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from reference import case_model, expectations
from scipy import special, stats

import jaxhier as jh
from jaxhier.analysis.checks import check
from jaxhier.numerics.loops import chunked_map
from jaxhier.posteriors.sampled import SampledPosterior
from jaxhier.summaries.statistics import BUILT_IN


class Draws(SampledPosterior):
    diagnostics = None


def beta_nodes(posterior):
    """α and β as columns, and their weights. SciPy loses its digits past a concentration of e²⁰."""
    points, weight = posterior.nodes()
    location, spread = points.location[weight > 1e-8, None], points.spread[weight > 1e-8, None].clip(max=20)
    return *(np.exp(spread) * special.expit(sign * location) for sign in (1, -1)), weight[weight > 1e-8]


@pytest.mark.parametrize("kind", ["same", "new"])
@pytest.mark.parametrize("row", expectations("checks"), ids=lambda row: row["name"])
def test_p_values_match_the_reference(row, kind):
    summary = check(jh.fit(case_model(row["name"], **row["priors"])), 200_000, replicate=kind).summary()
    assert summary.p_value.to_dict() == pytest.approx(row["p_values"][kind], abs=0.006)


def test_the_rats_zero_count_ties(rats):
    zeros = check(rats, 200_000).summary().loc["zeros"]
    assert zeros.observed == 14
    assert (zeros.p_greater, zeros.p_greater + zeros.p_tied) == pytest.approx((0.076, 0.127), abs=0.003)


def test_equal_rates_tie_whatever_their_denominators():
    y, n = np.array([3, 9, 1, 18]), np.array([8, 24, 49, 48])
    posterior = jh.fit(jh.BetaBinomial(y, n))
    a, b, weight = beta_nodes(posterior)
    law = stats.betabinom(n, a + y, b + n - y)
    at_most, below = (weight @ law.cdf(limit).prod(axis=1) for limit in (3 * n // 8, (3 * n - 1) // 8))
    largest = check(posterior, 200_000).summary().loc["max"]
    assert (largest.p_greater, largest.p_tied) == pytest.approx((1 - at_most, at_most - below), abs=0.004)


def test_ties_survive_cancellation_near_one():
    n = 10**7
    posterior = jh.fit(jh.BetaBinomial(n - np.array([1, 3, 2, 5]), [n] * 4))
    whole = {"whole": lambda y: len(y) * jnp.sum((n - y) ** 2) - jnp.sum(n - y) ** 2}
    summary = check(posterior, 20_000, statistics=["sd", whole]).summary()
    assert summary.p_tied["sd"] == summary.p_tied["whole"] > 0.02
    assert summary.p_value["sd"] == summary.p_value["whole"]


def test_built_in_statistics_match_scipy_and_skip_empty_groups():
    y, n = np.array([0, 5, 0, 30, 7, 2, 11]), np.array([9, 20, 0, 64, 15, 30, 12])
    posterior = jh.fit(jh.BetaBinomial(y, n))
    own = {
        "pearson": lambda y, p: jnp.nansum((y - n * p) ** 2 / (n * p * (1 - p))),
        "kernel": lambda y, p: -2 * jnp.nansum(y * jnp.log(p) + (n - y) * jnp.log1p(-p)),
    }
    result = check(posterior, 2000, statistics=["all", "q2.5", own])
    rate, full = y[n > 0] / n[n > 0], n > 0
    expected = {
        "mean": rate.mean(),
        "sd": rate.std(ddof=1),
        "min": 0,
        "max": 11 / 12,
        "zeros": 1,
        "skewness": stats.skew(rate),
        **{f"q{level}": np.percentile(rate, level) for level in (2.5, 10, 50, 90)},
        "correlation": stats.pearsonr(rate, np.log(n[full])).statistic,
        "cochran_q": stats.chi2_contingency([y[full], (n - y)[full]]).statistic,
    }
    assert list(result.summary().index) == [*BUILT_IN, "q2.5", *own]
    assert result.summary().observed[list(expected)].to_dict() == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(result.values("chi_square"), result.values("pearson"), rtol=1e-8)
    constant = 2 * np.log(special.comb(n, y)).sum()
    np.testing.assert_allclose(result.values("deviance")[0], result.values("kernel")[0] - constant, rtol=1e-9)
    assert result.summary().observed["deviance"] == pytest.approx(result.values("deviance")[0].mean())


def test_a_discrepancy_sets_each_data_set_against_its_own_effects(rats):
    for kind in "same", "new":
        assert 0.35 < check(rats, 4000, replicate=kind, statistics="chi_square").summary()["p_value"].item() < 0.6


def test_discrepancies_of_normal_replicates_are_chi_square(schools):
    result = check(schools, 4000, statistics=["chi_square", "cochran_q"])
    assert stats.kstest(result.values("chi_square")[1], stats.chi2(8).cdf).pvalue > 1e-3
    y, weight = schools.model.y, schools.model.se**-2
    q = weight @ (y - np.average(y, weights=weight)) ** 2
    assert result.summary().observed["cochran_q"] == pytest.approx(q)


def test_size_that_predicts_the_rate_is_flagged():
    rng = np.random.default_rng(0)
    n = rng.integers(5, 50, 75)
    posterior = jh.fit(jh.BetaBinomial(rng.binomial(n, n / 100), n))
    assert check(posterior, 2000, replicate="new", statistics="correlation").summary().p_value.item() < 0.001


def test_values_are_a_fair_sample_in_random_order(rats):
    result = check(rats, 100_000, replicate="new")
    observed, replicated = result.values("mean")
    assert observed.shape == replicated.shape == (4000,)
    assert np.ptp(observed) == 0
    assert np.mean(replicated > observed) == pytest.approx(result.summary().p_value["mean"], abs=0.03)
    assert stats.ks_2samp(replicated[:1000], replicated[-1000:]).pvalue > 1e-3


def standardised_spread(summaries):
    p_values, errors = np.array([[each.p_value, each.mc_error] for each in summaries]).transpose(1, 0, 2)
    return (p_values.std(axis=0, ddof=1) / np.sqrt(np.mean(errors**2, axis=0)))[[0, 1, 3]]


@pytest.mark.parametrize("name", ["rats", "schools"])
def test_the_reported_error_is_the_spread_across_seeds(name, request):
    posterior = request.getfixturevalue(name)
    summaries = [check(posterior, 4000, replicate="new", seed=seed).summary() for seed in range(200)]
    assert standardised_spread(summaries) == pytest.approx(1, abs=0.17)


def test_the_error_includes_a_finite_number_of_draws(rats):
    def summary(seed):
        points = jh.Point(*(leaf[None] for leaf in rats.draw_points(50, seed)))
        posterior = Draws(rats.model, "hmc", rats.orders, points)
        return check(posterior, 4000, replicate="new", seed=seed).summary()

    summaries = [summary(seed) for seed in range(200)]
    assert summaries[0].mc_error["mean"] > 3 * (0.25 / 4000) ** 0.5
    assert standardised_spread(summaries) == pytest.approx(1, abs=0.17)


@pytest.mark.parametrize(("kind", "published"), [("same", 0.036), ("new", 0.00025)])
def test_groups_match_the_exact_mixture(rats, kind, published):
    y, n = np.append(rats.model.y[:-1], 12), rats.model.n
    posterior = jh.fit(jh.BetaBinomial(y, n))
    table = check(posterior, 100_000, replicate=kind).groups(0.9)
    a, b, weight = beta_nodes(posterior)
    for j in (0, 40, 70):
        k, seen = np.arange(n[j] + 1), kind == "same"
        pmf = weight @ stats.betabinom.pmf(k, n[j], a + seen * y[j], b + seen * (n[j] - y[j]))
        row, cdf, upper = table.iloc[j], pmf.cumsum(), pmf @ ((k > y[j]) + (k == y[j]) / 2)
        assert row.p_upper == pytest.approx(upper, abs=4 * (upper / 100_000) ** 0.5)
        assert pmf[k < y[j]].sum() - 0.005 < row.pit < cdf[int(y[j])] + 0.005
        for end, level in [(row.lower, 0.05), (row.upper, 0.95)]:
            assert np.searchsorted(cdf, level - 0.005) <= end <= np.searchsorted(cdf, level + 0.005)
    assert upper == pytest.approx(published, rel=0.03)


def test_the_pit_of_small_counts_is_uniform():
    rng = np.random.default_rng(1)
    posterior = jh.fit(jh.BetaBinomial(rng.binomial(3, rng.beta(1, 6, 600)), np.full(600, 3)))
    table = check(posterior, 20_000, replicate="new").groups()
    assert stats.kstest(table.pit, "uniform").pvalue > 0.01 > stats.kstest(table.p_upper, "uniform").pvalue


def test_a_seed_fixes_everything(schools):
    first, again, other = (check(schools, 1000, seed=seed) for seed in (1, 1, 2))
    assert first.to_dict() == again.to_dict() != other.to_dict()
    assert first.groups().equals(again.groups())
    assert np.array_equal(first.examples(3), again.examples(3))


def test_similar_data_compile_nothing(schools, cpu_chunks, monkeypatch):
    check(schools, 1000)
    posterior, traced = jh.fit(jh.NormalNormal(np.arange(11.0), np.ones(11), tau_prior="half-normal:3")), []
    monkeypatch.setattr("jaxhier.runtime.devices.chunked_map", lambda *args: traced.append(args) or chunked_map(*args))
    check(posterior, 50_000, seed=3)
    assert not traced


def test_an_undefined_statistic_is_null(schools):
    own = {"never": lambda y: jnp.nan * y[0], "positive": lambda y: jnp.mean(y > 0)}
    document = json.loads(json.dumps(check(schools, 1000, statistics=own).to_dict(), allow_nan=False))
    assert set(document["statistics"]["never"].values()) == {None}
    assert document["statistics"]["positive"]["observed"] == 0.75
    assert document["statistics"]["positive"]["p_tied"] > 0.1


def test_a_batch_keeps_each_data_sets_error(rats, schools):
    models = {"schools": schools.model, "two": jh.NormalNormal([0, 1], [1, 1]), "rats": rats.model}
    results = check(jh.fit_many(models), 4000)
    summary = results.summary()
    assert summary.dataset.tolist() == ["schools"] * 4 + ["two"] + ["rats"] * 5
    assert summary.error.notna().tolist() == summary.p_value.isna().tolist() == [row == 4 for row in range(10)]
    assert "improper" in results.to_dict()["two"]["error"]
    assert results.to_dict()["schools"] == check(schools, 4000).to_dict()
    observed, replicated = results["schools"].values("sd")
    assert np.mean(replicated > observed) == results["schools"].summary().p_value["sd"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 0}, "replicates"),
        ({"replicates": 1e3}, "replicates"),
        ({"replicates": 10**11}, "past the limit"),
        ({"replicate": "old"}, "replicate must be"),
        ({"seed": -1}, "seed"),
        ({"statistics": ["kurtosis"]}, "statistics: .*'kurtosis'"),
        ({"statistics": "q101"}, "statistics: .*'q101'"),
        ({"statistics": "zeros"}, "statistics: .*counts"),
        ({"statistics": []}, "statistics: .*at least one"),
        ({"statistics": [jnp.mean]}, "statistics: .*mapping"),
        ({"statistics": ["sd", {"sd": jnp.std}]}, "statistics: two .*'sd'"),
        ({"statistics": {"f": 3}}, "statistics: 'f' must be a function"),
        ({"statistics": {"f": lambda y, theta, z: z}}, "statistics: 'f' must take"),
        ({"statistics": {"f": lambda y: y}}, "statistics: 'f' must return one"),
        ({"statistics": {"f": np.median}}, "statistics: JAX cannot trace 'f'"),
        ({"statistics": {"f": lambda y: y[y > 0].sum()}}, "statistics: JAX cannot trace 'f'"),
    ],
)
def test_bad_input_is_named(schools, options, message):
    with pytest.raises(jh.InputError, match=message):
        check(schools, **options)


def test_bad_questions_are_named(schools):
    result = check(schools, 1)
    for ask, message in [
        (lambda: check(schools.model), "must be a result of fit"),
        (lambda: result.values("zeros"), "no statistic 'zeros'"),
        (lambda: result.groups(95), "level"),
        (lambda: result.examples(10**9), "past the limit"),
    ]:
        with pytest.raises(jh.InputError, match=message):
            ask()


def test_statistics_are_validated_without_jax():
    code = "import sys, jaxhier.summaries.statistics as s; s.choose('all'); assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
