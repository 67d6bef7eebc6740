"""Replicated data sets against NumPy's θ-then-y draws, for every model and route."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxhier as jh
from jaxhier.analysis.checks import check
from jaxhier.analysis.replication import Replicates
from jaxhier.posteriors.sampled import SampledPosterior
from jaxhier.runtime.devices import precise
from jaxhier.runtime.padding import padded
from jaxhier.summaries.replicates import replicate

COUNT = 20_000
X = np.array([-1.0, 0.0, 0.5, 1.0, 2.0, 3.0])
EFFECTS = [0.2, 1.1, 0.9, 2.5, 2.0, 4.4], [0.5, 0.3, 1.0, 0.7, 0.4, 0.9]
RATES = [1, 4, 3, 12, 20, 33], [20, 25, 10, 30, 40, 45]
MODELS = {
    "tables": lambda: jh.BetaBinomial(*RATES),
    "large n": lambda: jh.BetaBinomial([1, 400, 3e5, 12, 2e8, 0], [20, 2500, 1e6, 30, 1e9, 5]),
    "events": lambda: jh.GammaPoisson([5, 1, 0, 14, 300, 19], [9.4, 1.5, 6.2, 12.6, 52.4, 3.1]),
    "effects": lambda: jh.NormalNormal(*EFFECTS),
    "meta-regression": lambda: jh.NormalRegression(*EFFECTS, covariates={"x": X}),
    "rate regression": lambda: jh.BetaRegression(*RATES, covariates={"x": X}),
}


class Draws(SampledPosterior):
    diagnostics = None


def made_up_draws(model):
    draws = np.random.default_rng(0).normal([-0.5, 1, 3], 0.3, (2, 500, 3))
    return Draws(model, "hmc", None, jh.Point(draws[..., :2], draws[..., 2], np.zeros((2, 500))))


def numpy_replicates(model, points, same):
    rng, y, size = np.random.default_rng(0), same * model.y, same * model.size
    centre = points.location[:, None] if model.design is None else points.location @ model.x.T
    spread = np.exp(points.spread)[:, None]
    if isinstance(model, jh.BetaBinomial):
        theta = rng.beta(spread * special.expit(centre) + y, spread * special.expit(-centre) + size - y)
        return rng.binomial(model.n.astype(int), theta)
    if isinstance(model, jh.GammaPoisson):
        return rng.poisson(model.size * rng.gamma(spread**-2 + y, 1 / (spread**-2 / np.exp(centre) + size)))
    variance = 1 / (same / model.se**2 + spread**-2)
    return rng.normal(rng.normal(variance * (y / model.se**2 + centre / spread**2), variance**0.5), model.se)


@precise
def streamed(posterior, kind):
    runs = Replicates(posterior, COUNT, kind, seed=0).outcomes(padded(posterior.model))
    return np.vstack(list(runs))[:, : len(posterior.model)]


def assert_alike(ours, theirs, model):
    """Each group, and their total, which shows whether the groups share their hyperparameters."""
    assert ours.shape == theirs.shape
    ours, theirs = (np.column_stack([y, model.estimate(y).sum(axis=1)]) for y in (ours, theirs))
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_streamed_replicates_follow_the_posterior_predictive(name):
    model = MODELS[name]()
    posterior = jh.fit(model) if model.gridded else made_up_draws(model)
    for kind in ("same", "new"):
        expected = numpy_replicates(model, posterior.draw_points(COUNT), kind == "same")
        assert_alike(streamed(posterior, kind), expected, model)


def test_examples_are_independent_replicates():
    posterior = jh.fit(MODELS["tables"]())
    examples = check(posterior, 1, replicate="new").examples(COUNT)[:2000]
    assert_alike(examples, numpy_replicates(posterior.model, posterior.draw_points(2000), False), posterior.model)


@pytest.mark.parametrize("method", ["empirical-bayes", "window"])
def test_other_posteriors_replicate_at_their_own_points(method):
    model = MODELS["effects"]()
    window = {"window": ((0, 1), (-1, 0)), "resolution": 64}
    posterior = jh.fit(model, **window) if method == "window" else jh.fit(model, method)
    expected = numpy_replicates(model, posterior.draw_points(COUNT), False)
    assert_alike(streamed(posterior, "new"), expected, model)


def test_replicate_is_pure_and_takes_the_users_coordinates(x64):
    model = MODELS["meta-regression"]()
    points = jh.fit(model).draw_points(COUNT)
    key = jax.random.key(0)
    draws = np.asarray(replicate(key, model, points, "new"))
    assert_alike(draws, numpy_replicates(model, points, False), model)
    on_users_scale = points.location @ model.to_user.T, points.spread
    traced = jax.jit(lambda key, model, points: replicate(key, model, points, "new"))
    np.testing.assert_allclose(traced(key, model, on_users_scale), draws, rtol=1e-9, atol=1e-9)
    with pytest.raises(jh.InputError, match="points"):
        replicate(key, model, (0.0, 1.0))


def test_replicate_needs_float64():
    with pytest.raises(RuntimeError, match="jax_enable_x64"):
        replicate(jax.random.key(0), MODELS["effects"](), ([0.0], [0.0]))


def test_results_do_not_depend_on_the_number_of_devices():
    code = f"""
import numpy as np, jaxhier as jh
from jaxhier.analysis.checks import check
from jaxhier.analysis.leave_one_out import loo

posterior, results = jh.fit(jh.NormalNormal(*{EFFECTS})), []
for count in (1, 3):
    with jh.use_devices(count):
        results.append((check(posterior, 100_000), loo(posterior)))
(one, one_loo), (three, three_loo) = results
assert one.to_dict() == three.to_dict()
np.testing.assert_allclose(one.values("sd"), three.values("sd"), rtol=1e-13)
np.testing.assert_allclose(one_loo.pointwise, three_loo.pointwise, rtol=1e-12)
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)
