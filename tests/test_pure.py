"""solve, summarize, draw and simulate under a user's own jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from reference import assert_matches, case_model, expectations
from scipy import stats
from scipy.special import digamma

import jaxhier as jh

pytestmark = pytest.mark.usefixtures("x64", "unoptimised")

Y, SIZE = np.array([0.0, 3, 8, 14, 20, 6, 1]), np.array([10.0, 8, 30, 20, 45, 25, 12])
DOSE = np.array([1.0, 2, 3, 5, 8, 4, 2.5])
# Each takes the outcomes, their sizes, and a number in the spread's prior.
BUILDERS = {
    "estimates": lambda y, n, k: jh.NormalNormal(y, n**0.5, tau_prior=dist.HalfNormal(4 * k)),
    "rates": lambda y, n, k: jh.BetaBinomial(y, n, mean_prior="beta:2,3", concentration_prior=dist.LogNormal(k, 1)),
    "events": lambda y, n, k: jh.GammaPoisson(y, n, mean_prior="gamma:2,3", cv_prior=dist.HalfNormal(k / 2)),
    "regression": lambda y, n, k: jh.NormalRegression(
        y, n**0.5, covariates={"dose": DOSE}, coefficient_prior=dist.Normal(0, k), tau_prior=dist.Uniform(0, 5 * k)
    ),
}
each_model = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
SMALL = {"rows": 96, "nodes": 32}


def as_table(summary):
    rows = [*summary["hyper"].values(), summary["new_group"]]
    names = "mean", "sd", "q2.5", "q50", "q97.5"
    return jnp.vstack(
        [
            jnp.array([[row[name] for name in names] for row in rows]),
            jnp.stack([summary["groups"][name] for name in names], 1),
        ]
    )


def in_fits_order(summary, model):
    return summary | {"hyper": {name: summary["hyper"][name] for name in model.hyper}}


@each_model
def test_a_traced_fit_equals_fit_and_flags_bad_data(build):
    def whole(y, n, k):
        solution = jh.solve(build(y, n, k))
        return solution.status, solution.log_evidence, jh.summarize(solution)

    y, k = np.array([Y, np.minimum(Y[::-1], SIZE), Y * np.nan, Y, Y]), np.array([2.0, 1.5, 2, 2, np.nan])
    n = np.array([SIZE, SIZE, SIZE, -SIZE, SIZE])
    status, evidence, summaries = jax.jit(jax.vmap(whole))(y, n, k)
    assert status.tolist() == [0, 0, *[jh.Status.INVALID] * 3]
    assert all(np.isnan(leaf[2:]).all() for leaf in jax.tree.leaves((evidence, summaries)))
    for row in range(2):
        posterior = jh.fit(build(y[row], SIZE, k[row]))
        found = as_table(in_fits_order(jax.tree.map(lambda leaf, row=row: leaf[row], summaries), posterior.model))
        errors = np.abs(found - posterior.table()) / posterior.table()[:, 1:2]
        assert errors[:, :2].max() < 1e-6 and errors[:, 2:].max() < 5e-4
        assert evidence[row] == pytest.approx(float(posterior.solution.log_evidence), abs=1e-6)


@pytest.mark.parametrize("name", ["rates", "regression"])
def test_gradients_match_differences(name):
    build = BUILDERS[name]

    def found(n, k):
        solution = jh.solve(build(Y, n, k), **SMALL)
        return jnp.append(as_table(jh.summarize(solution)).ravel(), solution.log_evidence)

    def exact(n, k):
        posterior = jh.fit(build(Y, n, k))
        return np.append(posterior.table().ravel(), posterior.solution.log_evidence)

    # One random direction among the outputs, each in units of its own size, tests all of them in reverse mode.
    direction = np.random.default_rng(0).normal(size=exact(SIZE, 2.0).shape) / np.maximum(abs(exact(SIZE, 2.0)), 0.1)
    order = list(build(Y, SIZE, 2.0).hyper)
    moved = np.concatenate([np.arange(5) + 5 * order.index(name) for name in sorted(order)])
    reordered = np.append(direction[moved], direction[len(moved) :])
    by_n, by_k = jax.jit(jax.grad(lambda n, k: found(n, k) @ reordered, (0, 1)))(SIZE, 2.0)
    assert np.isfinite(by_n).all()
    assert by_k == pytest.approx((exact(SIZE, 2.02) - exact(SIZE, 1.98)) @ direction / 0.04, rel=5e-3, abs=2e-3)
    step = np.eye(7)[4]
    slope = (
        8 * (exact(SIZE + step, 2.0) - exact(SIZE - step, 2.0))
        - exact(SIZE + 2 * step, 2.0)
        + exact(SIZE - 2 * step, 2.0)
    ) / 12
    assert by_n[4] == pytest.approx(slope @ direction, rel=1e-2, abs=2e-4)


def test_a_means_slope_by_its_own_estimate_is_its_variance_over_the_errors(schools):
    y, se = schools.model.y, schools.model.se
    slopes = jax.jit(jax.jacrev(lambda y: jh.summarize(jh.solve(jh.NormalNormal(y, se)))["groups"]["mean"]))(y)
    np.testing.assert_allclose(np.diag(slopes), schools.table()[3:, 1] ** 2 / se**2, rtol=1e-6)


def test_the_evidences_slope_by_a_count_is_the_posterior_mean_of_its_score():
    model = BUILDERS["rates"](Y, SIZE, 2.0)
    slopes = jax.jit(jax.grad(lambda y: jh.solve(model.replace(y=y), **SMALL).log_evidence))(Y)
    (u, v, _), weights = jh.fit(model).nodes()
    a, b = (np.exp(v)[:, None] / (1 + np.exp(sign * u))[:, None] for sign in (-1, 1))
    score = digamma(a + Y) - digamma(b + SIZE - Y) - digamma(Y + 1) + digamma(SIZE - Y + 1)
    np.testing.assert_allclose(slopes, weights @ score, rtol=1e-5)


@pytest.mark.parametrize("name", ["effects_j3", "effects_offset_1e9", "effects_bimodal", "effects_j5"])
def test_hard_cases_match_the_oracle(name):
    row = next(row for row in expectations("posteriors") if row["name"] == name)
    model = case_model(name, **row["priors"])
    summary = jax.tree.map(lambda leaf: np.where(np.isnan(leaf), None, leaf).tolist(), jh.summarize(jh.solve(model)))
    columns = {"group": model.group_labels(), **summary["groups"]}
    groups = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    assert_matches(summary | {"groups": groups}, row["expected"])


def test_a_failure_is_never_a_plausible_number():
    improper, coarse = jh.solve(jh.NormalNormal([1, 4], 2)), jh.solve(case_model("effects_bimodal"), rows=32)
    assert (improper.status, coarse.status) == (jh.Status.IMPROPER, jh.Status.UNRESOLVED)
    assert coarse.errors.argmax() == 0
    key = jax.random.key(0)
    results = improper.log_evidence, jh.summarize(improper), jh.draw(key, improper, 5), jh.simulate(key, improper, 5)
    assert all(np.isnan(leaf).all() for leaf in jax.tree.leaves((results, coarse.log_evidence, coarse.moments)))


def test_traced_covariates_that_are_collinear_are_improper():
    def status(second):
        return jh.solve(jh.NormalRegression(Y, 2, covariates={"a": DOSE, "b": second})).status

    assert jax.jit(jax.vmap(status))(np.array([SIZE, 2 * DOSE + 1])).tolist() == [0, jh.Status.IMPROPER]


@each_model
def test_draws_and_replicates_follow_the_posterior(build):
    model, count, key = build(Y, SIZE, 2.0), 20_000, jax.random.key(1)
    posterior = jh.fit(model)
    solution = posterior.solution.replace(model=model)
    draws, summary = jh.draw(key, solution, count), posterior.summary().drop("new_group")
    values = np.column_stack([draws[name] for name in (*model.hyper, "theta")])
    for column, level in ("q2.5", 0.025), ("q50", 0.5), ("q97.5", 0.975):
        below = np.mean(values <= summary[column].to_numpy(), axis=0)
        assert np.abs(below - level).max() < 4.5 * np.sqrt(level * (1 - level) / count)
    replicates, rng, theta = jh.simulate(key, solution, count), np.random.default_rng(0), np.asarray(draws["theta"])
    plain = {
        "beta-binomial": lambda: rng.binomial(SIZE.astype(int), theta),
        "gamma-poisson": lambda: rng.poisson(SIZE * theta),
        "normal-normal": lambda: rng.normal(theta, SIZE**0.5),
    }[model.name]()
    assert stats.ks_2samp(replicates, plain, method="asymp").pvalue.min() > 1e-4
    np.testing.assert_array_equal(replicates, jh.simulate(key, solution, count))


def test_the_gradient_of_an_average_of_draws_is_unbiased():
    name = "events"

    def average(k):
        return jh.draw(jax.random.key(0), jh.solve(BUILDERS[name](Y, SIZE, k), **SMALL), 20_000)["theta"][:, 0].mean()

    below, above = (jh.fit(BUILDERS[name](Y, SIZE, k)).summary().loc["theta[1]", "mean"] for k in (0.99, 1.01))
    assert jax.jit(jax.grad(average))(1.0) == pytest.approx((above - below) / 0.02, rel=0.05)


def test_fit_many_takes_a_stacked_model():
    rng = np.random.default_rng(0)
    y, se = rng.normal(0, 2, (40, 9)), rng.uniform(0.5, 2, (40, 9))
    se[3, 5] = -1
    batch = jh.fit_many(jax.vmap(jh.NormalNormal)(y, se))
    assert "row 6, column 'se'" in str(batch.errors[3])
    listed = jh.fit_many({row: jh.NormalNormal(y[row], se[row]) for row in batch}).summary()
    found = batch.summary().dropna(subset="quantity")
    np.testing.assert_allclose(found.iloc[:, 2:7], listed.iloc[:, 2:7], rtol=1e-9)
    assert found[["dataset", "quantity"]].to_numpy().tolist() == listed[["dataset", "quantity"]].to_numpy().tolist()
    assert jh.loo(batch[7]).elpd == pytest.approx(jh.loo(jh.fit(jh.NormalNormal(y[7], se[7]))).elpd, abs=1e-6)


def test_misuse_is_named(schools):
    stacked = jax.vmap(jh.NormalNormal)(np.eye(4), np.ones((4, 4)))
    for misuse, message in [
        (lambda: jh.solve(stacked), r"jax.vmap\(solve\)"),
        (lambda: jh.fit(stacked), "fit_many"),
        (lambda: jax.jit(jh.fit)(schools.model), "solve and summarize"),
        (lambda: jh.summarize(schools), "result of solve"),
        (lambda: jh.solve(schools.model, rows=50), "multiple of 16"),
        (lambda: jh.solve(jh.BetaRegression(Y, SIZE, covariates={"dose": DOSE})), "hmc"),
    ]:
        with pytest.raises(jh.InputError, match=message):
            misuse()
    with jax.enable_x64(False):
        with pytest.raises(RuntimeError, match="jax_enable_x64"):
            jh.solve(schools.model)
        with pytest.raises(jh.InputError, match="float32"):
            jh.fit_many(jax.vmap(jh.NormalNormal)(np.eye(4), np.ones((4, 4))))
