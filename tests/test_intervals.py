import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import case_model, plain
from scipy import stats

import jaxhier as jh
from jaxhier.analysis.intervals import intervals


def shortest(x, cdf, level):
    lower = x[cdf < 1 - level]
    upper = np.interp(cdf[: len(lower)] + level, cdf, x)
    best = np.argmin(upper - lower)
    return lower[best], upper[best]


def test_the_polls(polls):
    central, short = intervals(polls), intervals(polls, kind="shortest")
    assert central.index.equals(polls.summary().index)
    assert central.loc["tau"].tolist() == [
        pytest.approx(0.037, abs=5e-4),
        pytest.approx(3.288, abs=5e-4),
        "95% central",
    ]
    assert short.loc["tau"].tolist() == [0, pytest.approx(2.690, abs=5e-4), "95% shortest"]


@pytest.mark.parametrize("level", [0.3, 0.9, 0.999])
def test_a_skewed_group(schools, level):
    y, se, x = schools.model.y, schools.model.se, np.linspace(-40, 70, 2201)
    reference = plain.normal(y, se)
    pull = reference.shrinkage[:, 0]
    sd = np.sqrt(pull * reference.tau**2 + pull**2 * reference.covariance[:, 0, 0])
    cdf = stats.norm.cdf(x[:, None], y[0] + pull * (reference.mean[:, 0] - y[0]), sd) @ reference.weight
    found = intervals(schools, level, "shortest").loc["theta[A]", ["lower", "upper"]].astype(float)
    assert_allclose(found, shortest(x, cdf, level), atol=0.06)


def test_rates(rats):
    reference, x = plain.rats(rats.model), np.linspace(0, 0.6, 601)
    used = reference.weight > 1e-8
    cdf = stats.beta.cdf(x[:, None], reference.a[used], reference.b[used]) @ reference.weight[used]
    short, central = (intervals(rats, kind=kind)[["lower", "upper"]] for kind in ("shortest", "central"))
    assert_allclose(short.loc["new_group"], shortest(x, cdf, 0.95), atol=1e-3)
    assert np.all(short["upper"] - short["lower"] <= (central["upper"] - central["lower"]) * 1.0001)


def test_tails_without_a_mean():
    posterior = jh.fit(case_model("effects_j3"))
    short, central = (intervals(posterior, kind=kind)[["lower", "upper"]] for kind in ("shortest", "central"))
    assert_allclose(short.loc["mu"], central.loc["mu"], rtol=0.02)


@pytest.mark.parametrize(("prior", "end", "value"), [("uniform:10,40", "lower", 10), ("uniform:0,2", "lower", 0)])
def test_an_interval_reaches_a_bound_of_the_prior(schools, prior, end, value):
    posterior = jh.fit(schools.model.with_priors(tau_prior=prior))
    assert intervals(posterior, kind="shortest").loc["tau", end] == value


def test_an_interval_reaches_an_upper_bound():
    posterior = jh.fit(case_model("effects_outlier", tau_prior="uniform:0,3"))
    assert intervals(posterior, kind="shortest").loc["tau", "upper"] == 3


@pytest.mark.parametrize("options", [{"level": 95}, {"level": 1.0}, {"level": "0.9"}, {"kind": "hpd"}])
def test_bad_input(polls, options):
    with pytest.raises(jh.InputError, match=next(iter(options))):
        intervals(polls, **options)
