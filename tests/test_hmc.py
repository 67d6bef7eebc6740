import dataclasses

import jax
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from reference import case_model

import jaxhier as jh
from jaxhier.posteriors.chains import ChainPosterior


def assert_close_to(sampled, exact, tolerance=0.15):
    """Medians agree within a share of the interquantile spread, and the same moments are missing."""
    ours, theirs = (
        sampled.summary().drop("concentration", errors="ignore"),
        exact.summary().drop("concentration", errors="ignore"),
    )
    assert ((ours["q50"] - theirs["q50"]).abs() < tolerance * (theirs["q97.5"] - theirs["q2.5"]) / 4).all()
    assert sampled.summary().isna().equals(exact.summary().isna())


@pytest.mark.parametrize("name", ["rates_rats_book", "effects_polls", "effects_schools"])
def test_no_divergences_over_twenty_seeds(name):
    runs = [jh.fit(case_model(name), "hmc", seed=seed) for seed in range(20)]
    assert [run.diagnostics["divergences"] for run in runs] == [0] * 20
    assert all(run.diagnostics["converged"] and run.diagnostics["min_ess_bulk"] > 3000 for run in runs)
    # The audit's errors are standard normal only if the chains and their error estimates are both right.
    errors = [error for run in runs for error in run.diagnostics["errors_from_grid"].values()]
    assert 0.75 < np.std(errors) < 1.25
    assert_close_to(runs[0], runs[0].exact)


@pytest.mark.parametrize(
    ("name", "priors"),
    [
        ("effects_j3", {}),
        ("effects_bimodal", {}),
        ("effects_offset_1e9", {}),
        ("effects_schools", {"tau_prior": "uniform:1,4"}),
        ("rates_j2", {}),
    ],
)
def test_hard_cases_agree_with_the_grid(name, priors):
    posterior = jh.fit(case_model(name, **priors), "hmc")
    assert posterior.diagnostics["converged"]
    assert_close_to(posterior, posterior.exact)


def test_a_second_mode_gets_its_mass_and_the_audit_sees_when_it_does_not():
    posterior = jh.fit(case_model("rates_bimodal", mean_prior="beta:1,1"), "hmc")
    points, weight = posterior.exact.nodes()
    assert weight @ (points.spread > 10) == pytest.approx(0.16, abs=0.01)
    assert np.mean(posterior.points.spread > 10) == pytest.approx(weight @ (points.spread > 10), abs=0.025)

    first_mode = np.flatnonzero(posterior.points.spread.ravel() < 10)[:3000].reshape(4, -1)
    stuck = jax.tree.map(lambda leaf: leaf.ravel()[first_mode], (posterior.points, posterior.statistics))
    found = ChainPosterior(posterior.model, posterior.orders, *stuck, posterior.settings, posterior.exact).diagnostics
    assert found["max_rhat"] < 1.01
    assert not found["converged"]
    assert "Monte Carlo errors from the grid's" in found["warnings"][0]


def test_seeds_repeat_and_new_data_compiles_nothing(schools, traces):
    first = jh.fit(schools.model, "hmc", seed=4)
    traces.clear()
    again, other = jh.fit(schools.model, "hmc", seed=4), jh.fit(case_model("effects_polls"), "hmc", seed=4)
    assert traces == []
    np.testing.assert_array_equal(first.table(), again.table())
    assert not np.array_equal(first.points.spread, other.points.spread)


def test_plain_hmc_with_many_chains(schools):
    posterior = jh.fit(schools.model, "hmc", sampler="hmc", jumps=False, warmup=50, chains=100, draws=60)
    assert posterior.points.spread.shape == (100, 60)
    assert_close_to(posterior, schools)


def test_the_centred_form_shows_the_funnel_and_the_non_centred_form_mends_it(schools):
    centred, mended = (jh.fit(schools.model, "hmc", form=form) for form in ("centred", "non-centred"))
    assert not centred.diagnostics["converged"]
    assert "NOT CONVERGED" in centred.to_dict()["diagnostics"]["warnings"][0]
    assert mended.diagnostics["divergences"] < centred.diagnostics["divergences"] / 5
    assert_close_to(mended, schools)


def test_the_joint_form_of_the_rats(rats):
    assert_close_to(jh.fit(rats.model, "hmc", form="non-centred", warmup=400), rats, 0.2)


def test_the_shortcuts_lose_what_they_should(schools):
    plug_in, laplace = (jh.fit(schools.model, method) for method in ("empirical-bayes", "laplace"))
    mu, log_tau, _ = schools.mode.point
    y, se, tau = schools.model.y, schools.model.se, np.exp(log_tau)
    precision = se**-2 + tau**-2
    groups = plug_in.summary().iloc[3:]
    np.testing.assert_allclose(groups["mean"], (y / se**2 + mu / tau**2) / precision, rtol=1e-9)
    np.testing.assert_allclose(groups["q97.5"], groups["mean"] + 1.959964 * precision**-0.5, rtol=1e-5)
    assert plug_in.summary().loc["tau"].tolist() == pytest.approx([tau, 0, tau, tau, tau])
    assert plug_in.exceedance(mu)["new_group"] == pytest.approx(0.5)
    assert np.median(laplace.points.spread) == pytest.approx(log_tau, abs=0.03)
    assert laplace.summary().loc["tau", "q2.5"] > 4 * schools.summary().loc["tau", "q2.5"]
    assert "approximation" in laplace.diagnostics["warnings"][0]


@pytest.mark.parametrize(
    "model",
    [
        jh.BetaBinomial([3, 9], [20, 25]),
        jh.BetaBinomial([3, 9], [20, 25], mean_prior="beta:2,5", concentration_prior="log-normal:2,1"),
        jh.NormalNormal([3, 9], [2, 2], mu_prior="normal:0,4", tau_prior="half-t:3,2"),
        jh.GammaPoisson([3, 9], [20, 25], mean_prior="gamma:2,3"),
    ],
    ids=repr,
)
def test_the_numpyro_program_has_the_models_density(model, x64):
    theta, point = np.array([0.2, 0.3]), jh.Point(-0.7, 0.9)

    @jax.jit
    def densities():
        values = {"location": point.location, "spread": np.exp(point.spread), "theta": theta}
        joint, marginal = (
            log_density(jh.numpyro_model, (model,), {"marginal": flag}, values)[0] for flag in (False, True)
        )
        return joint, marginal, model.conditional(point).log_density(x).sum()

    x = model.effect.unconstrain(theta)
    slope = (model.effect.constrain(x + 1e-6) - model.effect.constrain(x - 1e-6)) / 2e-6
    joint, marginal, conditional = map(float, densities())
    assert marginal + point.spread == pytest.approx(float(jh.log_posterior(model, point)), abs=1e-6)
    assert joint - conditional + np.log(slope).sum() == pytest.approx(marginal, abs=1e-6)


def test_a_user_extends_the_numpyro_program(x64):
    model = jh.NormalNormal([3, 9], [2, 2], mu_prior="normal:1,4", tau_prior="half-normal:2")

    def extended():
        theta = jh.numpyro_model(model, observed=False)
        numpyro.sample("follow_up", dist.Normal(theta[0], 3.0))

    draws = Predictive(extended, num_samples=20_000)(jax.random.key(0))
    assert float(draws["follow_up"].var()) == pytest.approx(16 + 4 + 9, rel=0.05)


def test_settings_are_in_the_document(schools):
    posterior = jh.fit(schools.model, "hmc")
    assert posterior.to_dict()["diagnostics"]["settings"] == dataclasses.asdict(posterior.settings)
    with pytest.raises(jh.InputError, match="'tune' is not a setting"):
        jh.fit(schools.model, "hmc", tune=5)
