"""A user's own models, one on each population, through every analysis, a config and storage."""

import json
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import special, stats

import jaxhier as jh
from jaxhier.app.cli import main
from jaxhier.models.catalogue import model_class

Y, N = np.array([12.1, 30.5, 8.2, 19.0, 44.7, 15.3]), np.array([10, 12, 9, 14, 11, 10])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The manual's class in a file, beside its data."""
    folder, page = tmp_path_factory.mktemp("own"), Path(__file__).parents[1] / "docs" / "extending.md"
    (folder / "waiting.py").write_text(
        re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)[0], "utf-8"
    )
    pd.DataFrame({"group": list("abcdef"), "y": Y, "n": N}).to_csv(folder / "waits.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def waits(folder):
    return jh.fit(jh.read_model(f"{folder}/waiting.py:WaitingTimes", folder / "waits.csv"))


def test_the_marginal_follows_from_bayes_rule_at_any_spread(waits, x64):
    marginal = jax.jit(lambda model, spread: model.log_marginal(jh.Point(-0.3, spread)))
    for spread in -3.0, 0.0, 3.0, 40.0:
        shape = np.exp(-2 * spread)
        expected = stats.betaprime.logpdf(Y, N, shape, scale=shape * np.exp(0.3))
        np.testing.assert_allclose(marginal(waits.model, spread), expected, rtol=1e-10)
    for spread in -14.0, -16.0, -30.0, -200.0:
        np.testing.assert_allclose(
            marginal(waits.model, spread), stats.gamma.logpdf(Y, N, scale=np.exp(0.3)), rtol=1e-9
        )


def test_the_analyses_agree_with_simulation(waits):
    # Given the hyperparameters θ_j is Gamma(a + n_j, b + y_j), and a group waits Gamma(n, θ).
    draws, rng = waits.sample(200_000), np.random.default_rng(0)
    theta, rate = draws["theta"], (draws["cv"] ** -2 / draws["mean"])[:, None]
    np.testing.assert_allclose(
        waits.table()[-6:, 0], np.mean((rate * draws["mean"][:, None] + N) / (rate + Y), 0), atol=0.002
    )
    np.testing.assert_allclose(jh.shrinkage(waits)["shrinkage"], np.mean(rate / (rate + Y), 0), atol=0.003)
    np.testing.assert_allclose(waits.exceedance(0.7)[1:], np.mean(theta > 0.7, 0), atol=0.005)
    typical = (Y.sum() - Y @ Y / Y.sum()) / 5
    assert jh.heterogeneity(waits).loc["I2", "mean"] == pytest.approx(np.mean(typical / (typical + rate)), abs=0.003)
    np.testing.assert_allclose(jh.ranks(waits).summary()["mean_rank"], stats.rankdata(theta, axis=1).mean(0), atol=0.03)
    assert jh.mixture_prior(waits).cdf(np.median(draws["new_group"])) == pytest.approx(0.5, abs=0.01)

    def cochran_q(y):
        pooled = N.sum() / y.sum(axis=-1, keepdims=True)
        return np.sum(y * (N / y - pooled) ** 2, axis=-1) * Y.sum() / N.sum()

    found = jh.check(waits, 50_000, statistics="cochran_q").summary().iloc[0]
    assert found["observed"] == pytest.approx(cochran_q(Y))
    assert found["p_value"] == pytest.approx(np.mean(cochran_q(rng.gamma(N, 1 / theta)) > cochran_q(Y)), abs=0.01)
    log_density = stats.betaprime.logpdf(Y, N, draws["cv"][:, None] ** -2, scale=rate)
    np.testing.assert_allclose(jh.loo(waits).pointwise, np.log(200_000) - special.logsumexp(-log_density, 0), atol=0.05)

    assert jh.new_outcome(waits, 10)["sd"].isna().all()  # a cv above 0.71 gives waits no variance
    narrow = jh.fit(waits.model.with_priors(cv_prior="uniform:0,0.35"))
    times = rng.gamma(10, 1 / narrow.sample(200_000)["new_group"])
    found = jh.new_outcome(narrow, 10).loc[10, ["mean", "sd", "q50"]]
    np.testing.assert_allclose(found, [times.mean(), times.std(), np.median(times)], rtol=0.02)


def test_it_is_calibrated_and_its_chains_agree(waits):
    assert jh.calibrate(waits.model, 30).passed
    assert jh.fit(waits.model, "hmc", sampler="hmc").diagnostics["converged"]


def test_a_config_runs_it_and_its_folder_repeats_the_run(folder, waits, capsys):
    config = 'model = "waiting.py:WaitingTimes"\n[data]\nfile = "waits.csv"\n[priors]\ncv = "half-normal:0.5"\n'
    (folder / "waits.toml").write_text(config + "[questions]\nsensitivity = true\n")
    assert main(["run", str(folder / "waits.toml"), "--out", str(folder / "out")]) == 0
    assert "waiting-times model" in (folder / "out" / "report.html").read_text("utf-8")
    capsys.readouterr()
    assert main(["run", str(folder / "out" / "config.toml"), "--out", str(folder / "again"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["groups"][0]["mean"] == pytest.approx(waits.table()[4, 0])
    loaded = jh.load(folder / "out", model=model_class(f"{folder}/waiting.py:WaitingTimes"))
    np.testing.assert_allclose(loaded.table(), waits.table(), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "message"),
    [("waiting.py:Nothing", "no model class"), ("absent.py:A", "no file"), ("waits", "FILE.py:CLASS")],
)
def test_a_wrong_name_is_explained(folder, name, message):
    with pytest.raises(jh.InputError, match=message):
        jh.read_model(f"{folder}/{name}", folder / "waits.csv")


class Attempts(jh.BetaPopulation):
    """y failures before the n-th success."""

    name = "attempts"
    domains = {"y": "count", "n": "count"}  # noqa: RUF012

    def sampling(self, x):
        return dist.NegativeBinomialLogits(self.n, -x, validate_args=False)

    def sufficient(self, y):
        return self.n, y


class Ratios(jh.NormalPopulation):
    name = "ratios"
    domains = {"y": "positive", "se": "positive"}  # noqa: RUF012

    def sampling(self, x):
        return dist.LogNormal(x, self.se, validate_args=False)

    def sufficient(self, y):
        return y.__array_namespace__().log(y), self.se


@pytest.mark.parametrize(
    ("own", "twin"),
    [
        (Attempts(Y.round(), N), jh.BetaBinomial(N, N + Y.round())),
        (Ratios(Y, 1 / N, tau_prior="half-normal:1"), jh.NormalNormal(np.log(Y), 1 / N, tau_prior="half-normal:1")),
    ],
    ids=["beta", "normal"],
)
def test_proportional_likelihoods_give_one_posterior(own, twin):
    found, expected = jh.fit(own).table(), jh.fit(twin).table()
    errors = np.abs(found - expected) / expected[:, 1:2]
    assert np.nanmax(errors[:, :2]) < 1e-6 and np.nanmax(errors[:, 2:]) < 5e-4
    with pytest.raises(jh.InputError, match="row 2, column 'y'"):
        type(own)([1, -1], 1)
