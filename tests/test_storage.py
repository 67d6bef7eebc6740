import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import stats

import jaxhier as jh

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # ArviZ 0.23 announces its successor
    import arviz

GROUPS = {"posterior", "sample_stats", "log_likelihood", "posterior_predictive", "observed_data"}
ODD = jh.NormalNormal(
    [28, 8, -3, 7, -1], [15, 10, 16, 11, 9], labels=["é/1", "007", "007", "=1+1", ""], tau_prior="half-normal:7"
)
FITS = {
    "grid": lambda: jh.fit(ODD),
    "window": lambda: jh.fit(ODD, window=((-20, 30), (-3, 4)), resolution=64),
    "hmc": lambda: jh.fit(ODD, "hmc"),
    "laplace": lambda: jh.fit(ODD, "laplace"),
    "plug-in": lambda: jh.fit(ODD, "empirical-bayes"),
    "rates": lambda: jh.fit(jh.BetaBinomial([3, 9, 4], [20, 25, 30])),
    "regression": lambda: jh.fit(ODD_REGRESSION),
}
ODD_REGRESSION = jh.NormalRegression(
    ODD.y, ODD.se, covariates={"mg/kg": [1, 2, 3, 5, 8], "arm": list("ababa")}, tau_prior="half-normal:7"
)


@pytest.mark.parametrize("kind", FITS)
def test_a_saved_posterior_loads_back_whole(kind, tmp_path):
    posterior = FITS[kind]()
    jh.save(posterior, tmp_path / "run.nc", draws=50)
    loaded = jh.load(tmp_path / "run.nc")
    assert type(loaded) is type(posterior)
    assert loaded.summary().index.equals(posterior.summary().index)
    np.testing.assert_allclose(loaded.table(), posterior.table(), rtol=1e-9)
    assert loaded.diagnostics.keys() == posterior.diagnostics.keys()
    assert loaded.log_evidence == posterior.log_evidence
    np.testing.assert_allclose(loaded.sample(9)["theta"], posterior.sample(9)["theta"], rtol=1e-9)


@pytest.mark.parametrize("kind", ["grid", "hmc"])
def test_arviz_opens_the_file(kind, tmp_path):
    posterior = FITS[kind]()
    jh.save(posterior, tmp_path / "run.nc")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data = arviz.from_netcdf(tmp_path / "run.nc")
        assert all(group in data for group in GROUPS)
        mean = arviz.summary(data, var_names=["mu"], round_to="none")["mean"].item()
    assert data["posterior"]["theta"].dims == ("chain", "draw", "group")
    assert mean == pytest.approx(posterior.summary().loc["mu", "mean"], abs=0.5)


def test_exported_groups_are_what_they_claim():
    tree = jh.to_arviz(FITS["grid"]())
    mu, tau, theta = (tree["posterior"][name].to_numpy() for name in ("mu", "tau", "theta"))
    expected = stats.norm.logpdf(ODD.y, mu[..., None], np.hypot(tau[..., None], ODD.se))
    np.testing.assert_allclose(tree["log_likelihood"]["y"], expected)
    residuals = (tree["posterior_predictive"]["y"].to_numpy() - theta) / ODD.se
    assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-3
    assert abs(np.corrcoef(residuals.ravel(), theta.ravel())[0, 1]) < 0.03


def test_saving_replaces_nothing_unasked_and_loading_runs_no_code(tmp_path):
    prior, path = dist.Weibull(4.0, 1.5), tmp_path / "run.nc"
    posterior = jh.fit(ODD.with_priors(tau_prior=prior))
    jh.save(posterior, path, draws=10)
    with pytest.raises(jh.InputError, match="exists"):
        jh.save(posterior, path)
    with pytest.raises(jh.InputError, match="tau_prior"):
        jh.load(path)
    np.testing.assert_array_equal(jh.load(path, tau_prior=prior).table(), posterior.table())
    with pytest.raises(jh.InputError, match="not a posterior"):
        jh.load(__file__)


@pytest.mark.parametrize("name", ["grid", "chains"])
def test_files_of_format_1_still_open(name):
    posterior = jh.load(Path(__file__).parent / "reference" / "format_1" / f"{name}.nc")
    assert posterior.model.group_labels() == ["a", "b", "c"]
    assert posterior.summary().loc["theta[b]", "q50"] == pytest.approx(0.28, abs=0.03)
    assert posterior.diagnostics["method"] == {"grid": "grid", "chains": "hmc"}[name]


@pytest.mark.parametrize("name", ["grid", "chains", "levels", "window", "regression", "plug_in"])
def test_files_of_format_1_give_the_summaries_that_they_gave(name):
    folder = Path(__file__).parent / "reference" / "format_1"
    expected = np.array(json.loads((folder / "summaries.json").read_text())[name], float)
    found = jh.load(folder / f"{name}.nc").table()
    np.testing.assert_allclose(found[:, :2], expected[:, :2], rtol=1e-9)
    np.testing.assert_allclose(found[:, 2:], expected[:, 2:], rtol=1e-4, atol=1e-4)


def test_stored_fits_keep_the_defaults_they_were_made_with():
    folder = Path(__file__).parent / "reference" / "format_1"
    events, levels = jh.load(folder / "events"), jh.load(folder / "levels.nc")
    assert events.model.stated_priors["mean_prior"] == "log-flat"
    assert events.summary().loc["mean", ["mean", "sd"]].isna().all()
    np.testing.assert_allclose(jh.fit(events.model.with_priors()).table(), events.table(), rtol=1e-4)
    assert levels.model.with_priors().design.names == ["intercept", "region=NA"]


def test_dates_and_durations_are_saved_as_such(tmp_path):
    days = np.array([3, 40, 17, 900, 365], "m8[D]")
    covariates = {"date": np.datetime64("2020-02-29T12:00") + days, "wait": days[::-1]}
    posterior = jh.fit(jh.NormalRegression(ODD.y, ODD.se, covariates=covariates, tau_prior="half-normal:7"))
    jh.save(posterior, tmp_path / "run.nc", draws=10)
    at = {"date": "2021-01-01", "wait": np.timedelta64(48, "h")}
    np.testing.assert_allclose(jh.load(tmp_path / "run.nc").predict(at), posterior.predict(at), rtol=1e-9)
