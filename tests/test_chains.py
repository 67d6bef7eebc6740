"""The chain diagnostics against ArviZ's."""

import warnings

import numpy as np
import pytest
from scipy.signal import lfilter

from jaxhier.numerics import chains

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # ArviZ 0.23 announces its successor
    import arviz

REFERENCES = {
    chains.rhat: lambda x: arviz.rhat(x, method="rank"),
    chains.ess_bulk: lambda x: arviz.ess(x, method="bulk"),
    chains.ess_tail: lambda x: arviz.ess(x, method="tail", prob=(0.05, 0.95)),
    chains.ess_mean: lambda x: arviz.ess(x, method="mean"),
    chains.mcse_mean: lambda x: arviz.mcse(x, method="mean"),
}
each_diagnostic = pytest.mark.parametrize("diagnostic", REFERENCES)


def autoregressive(correlation, shape):
    return lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=shape), axis=1)


def one_chain_stuck():
    x = autoregressive(0.3, (4, 500, 3))
    x[0] = 1.5
    return x


CASES = {
    "well mixed": autoregressive(0, (4, 1000, 3)),
    "autocorrelated": autoregressive(0.95, (4, 1000, 3)),
    "random walk": autoregressive(1, (4, 200, 3)),
    "antithetic": autoregressive(-0.4, (4, 1000, 3)),
    "strongly antithetic": autoregressive(-0.95, (4, 1000, 3)),
    "stuck": one_chain_stuck(),
    "unequal spreads": autoregressive(0, (2, 500, 3)) * [[[1]], [[5]]],
    "tied": np.round(autoregressive(0.6, (4, 500, 3))),
    "heavy tailed": np.random.default_rng(0).standard_cauchy((4, 500, 3)),
    "odd length": autoregressive(0.5, (3, 334, 3))[:, 1:],
    "one chain": autoregressive(0.5, (1, 1000, 3)),
    "thousands of chains": autoregressive(0.5, (2048, 40, 3)),
    **{f"{length} draws": autoregressive(0.2, (4, length, 20)) for length in (4, 5, 6, 8, 11, 14)},
}


@each_diagnostic
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_arviz(diagnostic, case):
    x = CASES[case]
    if diagnostic is chains.rhat and len(x) == 1:
        pytest.skip("ArviZ gives no R-hat for one chain")
    expected = [np.asarray(REFERENCES[diagnostic](x[..., i])).item() for i in range(x.shape[2])]
    np.testing.assert_allclose(diagnostic(x), expected, rtol=1e-8)


def test_rhat_of_one_chain_compares_its_halves():
    x = autoregressive(0, (1, 1000))
    assert chains.rhat(x) < 1.01
    assert chains.rhat(x + np.linspace(0, 3, 1000)) > 1.1


def test_chains_stuck_apart_have_not_converged():
    x = np.repeat([[0.0], [1.0]], 100, axis=1)
    assert chains.rhat(x) > 1e6
    assert chains.ess_bulk(x) < 3


def test_a_constant_is_known_exactly():
    x = np.full((4, 100), 2.0)
    assert np.isnan(chains.rhat(x))
    assert (chains.ess_bulk(x), chains.ess_tail(x), chains.mcse_mean(x)) == (400, 400, 0)


def test_effective_size_does_not_depend_on_units():
    x = CASES["autocorrelated"]
    np.testing.assert_allclose(chains.ess_mean(1e-20 * x), chains.ess_mean(x))


@each_diagnostic
def test_quantities_keep_their_axes_and_do_not_affect_each_other(diagnostic):
    x = autoregressive(0.5, (4, 1000, 5, 8))
    x[0, 0, 1, 2], x[..., 2, 3], x[..., 2, 4], x[1, 5, 3, 3] = np.nan, 1, 1, np.inf
    expected = [[diagnostic(x[..., i, j]) for j in range(8)] for i in range(5)]
    np.testing.assert_allclose(diagnostic(x), expected, rtol=1e-12)
    assert np.isnan(expected[1][2])


@each_diagnostic
def test_too_few_draws_or_axes(diagnostic):
    assert np.isnan(diagnostic(autoregressive(0, (4, 3, 2)))).all()
    assert diagnostic(np.empty((4, 10, 0))).shape == (0,)
    with pytest.raises(ValueError, match="chains, draws"):
        diagnostic(np.arange(10))
