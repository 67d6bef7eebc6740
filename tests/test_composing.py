"""Models under a user's own gradients, subclasses, closures and tree maps."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy import special, stats

import jaxhier as jh

Y, N = np.array([0.0, 3, 8, 20, 40, 0]), np.array([10.0, 8, 30, 20, 90, 0])


def plain_rates(y, n, u, v):
    a, b = jnp.exp(v) * jax.nn.sigmoid(u), jnp.exp(v) * jax.nn.sigmoid(-u)
    rising = lambda a, k: gammaln(a + k) - gammaln(a) - gammaln(k + 1)  # noqa: E731
    return jnp.sum(rising(a, y) + rising(b, n - y) - rising(a + b, n))


def plain_events(y, exposure, u, v):
    shape, z = jnp.exp(-2 * v), jnp.log(exposure) + u + 2 * v
    return jnp.sum(gammaln(shape + y) - gammaln(shape) - gammaln(y + 1) + y * z - (shape + y) * jax.nn.softplus(z))


@pytest.mark.parametrize("points", [3, 150])
@pytest.mark.parametrize(
    ("kind", "plain", "size"), [(jh.BetaBinomial, plain_rates, N), (jh.GammaPoisson, plain_events, N + 1)]
)
def test_gradients_by_the_data(kind, plain, size, points, x64):
    u, v = np.linspace(-2, 0, points), np.linspace(-1, 1.5, points)
    table = jax.vmap(jax.vmap(plain, (None, None, None, 0)), (None, None, 0, None))
    pairs = [(lambda y, n: jh.evaluate_grid(kind(y, n), u, v).mean(), lambda y, n: table(y, n, u, v).mean())]
    if points == 3:
        pairs.append((lambda y, n: jh.log_posterior(kind(y, n), (-1.0, 0.5)), lambda y, n: plain(y, n, -1.0, 0.5)))
    for ours, theirs in pairs:
        found, expected = (jax.jit(jax.grad(function, (0, 1)))(Y, size) for function in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-8)


class Inflated(jh.NormalNormal):
    """Every standard error is twice what it claims."""

    def log_marginal(self, point):
        return jh.NormalNormal.log_marginal(self.replace(se=2 * self.se), point)

    def conditional(self, point):
        return jh.NormalNormal.conditional(self.replace(se=2 * self.se), point)

    def sampling(self, x):
        return jh.NormalNormal.sampling(self.replace(se=2 * self.se), x)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_normal_subclass_keeps_its_own_likelihood(schools, unit):
    y, se = unit * schools.model.y, unit * schools.model.se
    own, plain = jh.fit(Inflated(y, se / 2)), jh.fit(jh.NormalNormal(y, se))
    errors = np.abs(own.table() - plain.table()) / plain.table()[:, 1:2]
    assert errors[:, :2].max() < 1e-6 and errors[:, 2:].max() < 5e-4
    np.testing.assert_allclose(jh.loo(own).pointwise, jh.loo(plain).pointwise, atol=1e-5)
    np.testing.assert_allclose(jh.shrinkage(own)["shrinkage"], jh.shrinkage(plain)["shrinkage"], atol=1e-6)
    np.testing.assert_allclose(*(jh.check(each, 50_000).summary()["p_value"] for each in (own, plain)), atol=0.015)


def test_a_heavy_tailed_subclass_matches_a_quadrature():
    class Robust(jh.NormalNormal):
        def log_marginal(self, point):
            return jax.scipy.stats.t.logpdf(self.y, 8, point.location, jnp.hypot(self.se, jnp.exp(point.spread)))

    y, se = np.array([0.1, 0.3, -0.2, 0.25, 0.0, 0.15, 3.0]), 0.2
    mu, tau = np.meshgrid(np.arange(-5, 5, 0.005), np.arange(0.005, 4, 0.01))
    log_mass = sum(stats.t.logpdf(each, 8, mu, np.hypot(se, tau)) for each in y) + stats.norm.logpdf(tau, 0, 0.5)
    means = jh.fit(Robust(y, se, tau_prior="half-normal:0.5")).summary().loc[["mu", "tau"], "mean"]
    np.testing.assert_allclose(means, [np.sum(special.softmax(log_mass) * each) for each in (mu, tau)], atol=2e-5)


def test_a_statistic_follows_the_variables_it_reads(rats):
    cut, weights = 0, np.ones(71)
    own = {"above": lambda y: (weights * (y > cut)).sum()}
    for cut, weights[50] in (0, 1), (5, 1), (5, 7):
        assert jh.check(rats, 10, statistics=own).summary().loc["above", "observed"] == weights @ (rats.model.y > cut)


def test_an_untraceable_statistic_is_one_error_for_a_whole_batch(schools):
    with pytest.raises(jh.InputError, match="cannot trace 'branching'"):
        jh.check(jh.fit_many([schools.model] * 2), statistics={"branching": lambda y: 1 if y[0] > 0 else 0})


@pytest.mark.parametrize(
    "model",
    [
        jh.NormalNormal([1, 4, 2], 2, mu_prior="normal:0,5", tau_prior="half-cauchy:5"),
        jh.NormalNormal([1, 4, 2], 2, tau_prior="half-cauchy:5"),
        jh.NormalNormal([1, 4, 2], 2, mu_prior="normal:0,5"),
        jh.BetaBinomial(Y, N, concentration_prior="pareto:1,1.5"),
        jh.BetaBinomial(Y, N),
        jh.GammaPoisson(Y, N + 1),
        jh.GammaPoisson(Y, N + 1, mean_prior="log-flat"),
    ],
    ids=repr,
)
def test_a_tree_map_keeps_the_evidence(model):
    mapped, posterior = jh.fit(jax.tree.map(np.copy, model)), jh.fit(model)
    assert mapped.log_evidence == posterior.log_evidence
    np.testing.assert_array_equal(mapped.orders, posterior.orders)


def test_a_fit_leaves_the_users_compiled_functions_alone():
    script = """
import jax, jaxhier as jh
traces = []
own = jax.jit(lambda x: traces.append(x))
own(1.0)
jh.check(jh.fit(jh.NormalNormal([1, 4, 2, 8], 2)), 10)
own(1.0)
assert len(traces) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
