"""The contract that every model keeps, the pure functions, and what constructors refuse."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from reference import case_model
from scipy import integrate, special, stats

import jaxhier as jh
from jaxhier.models import specs
from jaxhier.models.priors import PositivePrior, ProportionPrior
from jaxhier.solvers.density import Density

RNG = np.random.default_rng(1)
N = RNG.integers(1, 400, 40)
Y, X = RNG.binomial(N, RNG.beta(3, 9, 40)), {"dose": RNG.normal(50, 9, 40), "site": RNG.choice(list("abc"), 40)}
MODELS = {
    "beta-binomial": (jh.BetaBinomial(Y, N), jh.Point(-0.9, 2.0)),
    "normal-normal": (jh.NormalNormal(Y, N**0.5), jh.Point(40.0, 3.0)),
    "gamma-poisson": (jh.GammaPoisson(Y, N), jh.Point(-1.2, -0.5)),
    "beta-regression": (jh.BetaRegression(Y, N, covariates=X), jh.Point(np.array([-1, 0.2, 0.1, -0.3]), 2.0)),
    "normal-regression": (jh.NormalRegression(Y, N**0.5, covariates=X), jh.Point(np.array([40.0, 3, 1, -2]), 3.0)),
}
each_model = pytest.mark.parametrize(("model", "point"), MODELS.values(), ids=MODELS)


@each_model
def test_likelihood_times_population_over_conditional_is_the_marginal(model, point, x64):
    @jax.jit
    def both(model, point, offsets):
        centre, sd, _ = model.conditional(point).outline()
        x = centre + sd * offsets
        joint = model.sampling(x).log_prob(model.y) + model.population(point).log_density(x)
        return joint - model.conditional(point).log_density(x), model.log_marginal(point)

    found, marginal = both(model, point, 3 * RNG.normal(size=(5, len(model))))
    np.testing.assert_allclose(found, np.broadcast_to(marginal, found.shape), atol=1e-9)


@each_model
def test_the_reduced_density_equals_the_plain_statement(model, point, x64):
    plain = jax.jit(lambda model: model.log_prior(point) + model.log_marginal(point).sum())(model)
    np.testing.assert_allclose(jax.jit(lambda model: Density.of(model, 32)(point))(model), plain, atol=1e-9)


@each_model
def test_a_model_rebuilds_from_its_arguments(model, point):
    for before, after in zip(jax.tree.leaves(model), jax.tree.leaves(model.with_priors()), strict=True):
        np.testing.assert_allclose(before, after, atol=1e-12)


@pytest.mark.parametrize("name", ["rates_rats_book", "rates_huge_n_common", "rates_near_one"])
def test_log_posterior_is_accurate_at_any_concentration(name, x64):
    model = case_model(name, mean_prior="beta:1,1")
    u = float(special.logit(model.y.sum() / model.n.sum())) + 1e-5
    for v in (-30, 0, 3, 20, 40, 60):
        with mpmath.workdps(70):
            mean, size = 1 / (1 + mpmath.exp(-mpmath.mpf(u))), mpmath.exp(v)
            a, b = mean * size, (1 - mean) * size
            terms = (
                mpmath.binomial(n, y) * mpmath.beta(a + y, b + n - y) / mpmath.beta(a, b)
                for y, n in zip(model.y.tolist(), model.n.tolist(), strict=True)
            )
            expected = float(sum(map(mpmath.log, terms)) + mpmath.log(a * b * size**-2.5))
        assert jh.log_posterior(model, (u, v)) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("rates_rats_book", (-2.3, -1.3), (1, 5)),
        ("rates_rats_book", (-10, 9), (-6, 15)),
        ("rates_rats_book", (-5, 2), (-20, 60)),
        ("rates_huge_n_common", (-0.85, -0.84), (17, 24)),
        ("effects_schools", (-20, 30), (-5, 5)),
    ],
)
def test_evaluate_grid_equals_log_posterior(name, first, second, x64):
    model, first, second = case_model(name), np.linspace(*first, 150), np.linspace(*second, 131)
    plain = jax.vmap(jax.vmap(lambda u, v: jh.log_posterior(model, (u, v)), (None, 0)), (0, None))(first, second)
    np.testing.assert_allclose(jh.evaluate_grid(model, first, second), plain, rtol=1e-11, atol=1e-8)


@pytest.mark.parametrize("kind", [jh.BetaBinomial, jh.NormalNormal])
def test_pure_functions_compose_with_jit_vmap_and_grad(kind, x64):
    models = [kind(np.roll(Y, shift) % N, N) for shift in range(3)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    first, second = np.linspace(-2, 0, 50), np.linspace(1, 3, 3)
    corner = lambda model, first: jh.evaluate_grid(model, first, second)[7, 1]  # noqa: E731
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(corner, 1), (0, None)))(stacked, first)

    built_inside = lambda y, point: jh.log_posterior(kind(y, N), point)  # noqa: E731
    expected = jax.jit(jax.vmap(jax.value_and_grad(built_inside, 1), (0, None)))(stacked.y, jnp.array([first[7], 2]))
    np.testing.assert_allclose(values, expected[0], rtol=1e-11)
    np.testing.assert_allclose(slopes[:, 7], expected[1][:, 0], rtol=1e-7)
    difference = jh.log_posterior(models[0], (first[7], 2 + 1e-5)) - jh.log_posterior(models[0], (first[7], 2 - 1e-5))
    assert float(expected[1][0, 1]) == pytest.approx(float(difference) / 2e-5, rel=1e-6)


def test_pure_functions_refuse_float32():
    with pytest.raises(RuntimeError, match="jax_enable_x64"):
        jh.log_posterior(MODELS["beta-binomial"][0], (0.0, 1.0))
    with pytest.raises(RuntimeError, match="jax_enable_x64"):
        jax.jit(jh.evaluate_grid)(MODELS["beta-binomial"][0], np.zeros(2), np.zeros(2))


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("uniform:0.2,3", stats.uniform(0.2, 2.8)),
        ("half-normal:2", stats.halfnorm(scale=2)),
        ("half-cauchy:2", stats.halfcauchy(scale=2)),
        ("exponential:3", stats.expon(scale=1 / 3)),
        ("gamma:2.5,3", stats.gamma(2.5, scale=1 / 3)),
        ("log-normal:0.3,2", stats.lognorm(2, scale=np.exp(0.3))),
        ("pareto:0.4,1.5", stats.pareto(1.5, scale=0.4)),
    ],
)
def test_positive_priors_match_scipy_and_numpyro(text, reference, x64):
    spec, x = specs.parse(text, "prior", specs.POSITIVE), np.array([0.1, 0.5, 2.0, 9.0])
    np.testing.assert_allclose(
        jax.jit(PositivePrior.__call__)(PositivePrior.of(spec), np.log(x)), reference.logpdf(x) + np.log(x)
    )
    assert specs.parse(spec.distribution(), "prior", specs.POSITIVE) == spec


def test_half_t_and_proportion_priors_match_scipy(x64):
    x = np.array([0.1, 0.5, 0.9])
    half_t = PositivePrior.of(specs.Spec("half-t", (3.0, 2.0)))(np.log(x))
    np.testing.assert_allclose(half_t, np.log(2 * x) + stats.t.logpdf(x, 3, scale=2))
    beta = ProportionPrior.of(specs.Spec("beta", (2.0, 5.0)))(special.logit(x))
    np.testing.assert_allclose(beta, stats.beta.logpdf(x, 2, 5) + np.log(x * (1 - x)))
    np.testing.assert_allclose(
        ProportionPrior.of(specs.Spec("logit-normal", (1.0, 2.0)))(x), stats.norm.logpdf(x, 1, 2)
    )


def test_collapse_is_the_integral_over_mu(x64):
    model = case_model("effects_schools", mu_prior="normal:3,5", tau_prior="half-cauchy:5")
    log_mass, point = jax.jit(type(model).collapse)(model, 1.3)
    mass = lambda mu: np.exp(jh.log_posterior(model, (mu, 1.3)) - log_mass)  # noqa: E731
    assert integrate.quad(mass, -40, 50)[0] == pytest.approx(1, abs=1e-9)
    assert integrate.quad(lambda mu: mu * mass(mu), -40, 50)[0] == pytest.approx(float(point.location), abs=1e-8)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jh.BetaBinomial([20, 25], [3, 9]), "row 1, column 'y'.*swapped"),
        (lambda: jh.BetaBinomial([3, 0.25], [20, 20]), "row 2, column 'y'.*proportions"),
        (lambda: jh.BetaBinomial([3, -1], [20, 20]), "row 2, column 'y'.*negative"),
        (lambda: jh.BetaBinomial([3, 1], [20, None]), "row 2, column 'n'.*missing"),
        (lambda: jh.BetaBinomial(pd.array([3, None], "Int64"), [20, 20]), "row 2, column 'y'"),
        (lambda: jh.BetaBinomial(np.ma.array([3, 1], mask=[0, 1]), [20, 20]), "row 2, column 'y'.*missing"),
        (lambda: jh.BetaBinomial([3, "x"], [20, 20]), "row 2, column 'y'.*not a number"),
        (lambda: jh.BetaBinomial([3, 1], [20, 20, 4]), "y has 2 values but n has 3"),
        (lambda: jh.BetaBinomial([], []), "no groups"),
        (lambda: jh.BetaBinomial([[1, 2], [3]], [5, 5]), "row 1, column 'y'"),
        (lambda: jh.NormalNormal(pd.Series([1, 2]), pd.Series([3, 1]).sort_values()), "different orders"),
        (lambda: jh.NormalRegression([1, 2, 3], 1, covariates={"a": ["x", np.nan, "z"]}), "row 2, column 'a'"),
        (lambda: jh.NormalRegression([1, 2, 3], 1, covariates={"a": [1, 2, "z"]}), "row 3, column 'a'"),
        (lambda: jh.BetaBinomial([1], [2], labels=["a", "b"]), "2 labels"),
        (lambda: jh.BetaBinomial(np.broadcast_to(1, 10**9), 2), "past the limit"),
        (lambda: jh.NormalNormal([1, 2], [1, 0]), "row 2, column 'se'.*positive"),
        (lambda: jh.NormalNormal([1, 2], [1, 1], variance=[1, 1]), "se and variance"),
        (lambda: jh.NormalNormal([1], [1], tau_prior="half-normal"), "half-normal:SCALE"),
        (lambda: jh.NormalNormal([1], [1], tau_prior="half-normal:-1"), "tau_prior.*positive"),
        (lambda: jh.NormalNormal([1], [1], tau_prior=dist.Normal(0, 1)), "tau_prior.*Choose from"),
        (lambda: jh.NormalNormal([1], [1], tau_prior=dist.Cauchy(0, 1)), "positive values"),
        (lambda: jh.GammaPoisson([1, 2], [1, 0]), "row 2, column 'exposure'"),
        (lambda: jh.NormalRegression(Y, 1, covariates={"a": N, "b": 2 * N + 1}), "'b' is collinear with 'a'"),
        (lambda: jh.NormalRegression(Y, 1, covariates={"a": 0 * N + 3}), "'a' is the same for every group"),
        (lambda: jh.NormalRegression([1, 2], 1, covariates={"a": ["x", None]}), "row 2, column 'a'"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(jh.InputError, match=message):
        build()


def test_narrow_types_and_other_forms_of_error_give_the_same_model():
    narrow = jh.BetaBinomial(np.array([200, 3], np.uint8), np.array([250, 100], np.float32))
    assert narrow.y.dtype == narrow.n.dtype == np.float64
    assert (narrow.y + narrow.n).tolist() == [450, 103]
    forms = {"variance": [4, 9]}, {"margin": [4, 6]}, {"margin": [6, 9], "margin_multiple": 3}
    assert all(jh.NormalNormal([0, 1], **form).se.tolist() == [2, 3] for form in forms)
    grouped = jh.NormalNormal.from_observations([1, 2, 3, 6, 10], list("aaaab"), sigma=2)
    assert (grouped.y.tolist(), grouped.se.tolist(), grouped.group_labels()) == ([3, 10], [1, 2], ["a", "b"])


@pytest.mark.parametrize("kind", [jh.BetaBinomial, jh.GammaPoisson])
def test_a_subclass_keeps_its_own_likelihood(kind, x64):
    class Tempered(kind):
        def log_marginal(self, point):
            return super().log_marginal(point) / 2

    point, data = jh.Point(-1.0, 0.5), ([3, 9, 0, 40], [10, 20, 30, 90])
    assert Tempered(*data).compressed(32).log_likelihood(point) == pytest.approx(
        float(kind(*data).log_marginal(point).sum()) / 2
    )
    table = jax.jit(Tempered(*data).likelihood_table)(np.array([-1.0]), np.array([0.5]))
    assert table.item() == pytest.approx(float(kind(*data).log_marginal(point).sum()) / 2)


@pytest.mark.parametrize("kind", [jh.BetaBinomial, jh.GammaPoisson])
def test_huge_counts_keep_their_precision_under_complete_pooling(kind, x64):
    rng = np.random.default_rng(0)
    model = kind(rng.poisson(1e7 * rng.lognormal(0, 0.01, 100)), 10**8).pooled()
    point = jh.Point(model.landmarks()[0], np.log(model.spread_prior.bounds[0]))
    assert jax.jit(lambda density: density.likelihood.log_likelihood(point))(jh.fit(model).density) == pytest.approx(
        float(model.log_marginal(point).sum()), abs=1e-7
    )


def test_a_series_is_not_mistaken_for_a_masked_array():
    assert jh.BetaBinomial(pd.Series([3, 4], ["filled", "empty"]), 9).y.tolist() == [3, 4]


def test_errors_that_are_tiny_beside_the_spread_leave_a_proper_posterior():
    y = np.random.default_rng(0).normal(size=5000)
    assert jh.fit(jh.NormalNormal(y, 1e-8)).summary().loc["tau", "mean"] == pytest.approx(y.std(), rel=1e-3)
