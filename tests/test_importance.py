"""Pareto smoothing against ArviZ's."""

import warnings

import numpy as np
import pytest
from scipy.special import log_softmax

from jaxhier.numerics.importance import pareto_smooth

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # ArviZ 0.23 announces its successor
    import arviz


def arviz_smooth(log_ratios):
    if hasattr(arviz, "psislw"):
        log_weights, k_hat = arviz.psislw(log_ratios.T.copy())
    else:
        from arviz_stats.base import array_stats

        # ArviZ 1 takes log likelihoods, whose negatives are the log ratios of leaving one out.
        log_weights, k_hat = array_stats.psislw(-log_ratios.T)
    return log_weights.T, k_hat


def pareto_log_ratios(shapes, draws):
    return np.random.default_rng(0).exponential(size=(draws, len(shapes))) * shapes


# ArviZ 0.23 rounds the tail's length up and ArviZ 1 rounds it down, so these need no rounding.
@pytest.mark.parametrize("draws", [100, 900, 4096])
def test_agrees_with_arviz(draws):
    log_ratios = pareto_log_ratios(np.linspace(-1, 2, 50), draws) - 1000
    for ours, theirs in zip(pareto_smooth(log_ratios), arviz_smooth(log_ratios), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


def test_k_hat_estimates_the_tail_shape():
    shapes = [0.2, 0.5, 0.9]
    assert pareto_smooth(pareto_log_ratios(shapes, 200_000))[1] == pytest.approx(shapes, abs=0.1)


def test_groups_do_not_affect_each_other_and_the_input_is_kept():
    log_ratios = pareto_log_ratios([0.5] * 7, 1000)
    log_ratios[:, 0] = log_ratios[:, 0].round(1)
    log_ratios[:500, 1] = -np.inf
    log_ratios[:, 2] *= 1e4
    log_ratios[0, 4], log_ratios[0, 5], log_ratios[:, 6] = np.nan, np.inf, -np.inf
    log_ratios.flags.writeable = False
    log_weights, k_hat = pareto_smooth(log_ratios)

    np.testing.assert_allclose(np.exp(log_weights).sum(0), [1] * 4 + [np.nan] * 3)
    assert (k_hat[:4] > 0.7).tolist() == [False, False, True, False]
    assert np.isnan(k_hat[4:]).all()
    for group in range(7):
        np.testing.assert_allclose(pareto_smooth(log_ratios[:, [group]])[0], log_weights[:, [group]])


@pytest.mark.parametrize("log_ratios", [np.zeros((1000, 2)), pareto_log_ratios([0.5], 20), np.ones((1, 3))])
def test_without_a_tail_the_weights_are_only_normalised(log_ratios):
    log_weights, k_hat = pareto_smooth(log_ratios)
    np.testing.assert_allclose(log_weights, log_softmax(log_ratios, axis=0))
    assert (k_hat == np.inf).all()


def test_a_vector_is_refused():
    with pytest.raises(ValueError, match="draws, groups"):
        pareto_smooth(np.zeros(10))
