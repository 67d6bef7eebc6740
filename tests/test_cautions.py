import re

import pytest
from reference import case_model, examples

import jaxhier as jh
from jaxhier.analysis.cautions import prior_warnings


def offered(warning):
    return dict(re.findall(r"(\w+_prior) = '([^']+)'", warning.partition(" try ")[2]))


def test_ordinary_data_are_left_alone(rats, schools, polls):
    for posterior in (
        rats,
        schools,
        polls,
        examples.bcg()[0],
        examples.bcg_by_latitude()[0],
        examples.pumps()[0],
    ):
        assert prior_warnings(posterior) == []


@pytest.mark.parametrize(("name", "priors"), [("effects_j3", {}), ("effects_j2", {"tau_prior": "half-cauchy:5"})])
def test_few_studies(name, priors):
    model = case_model(name, **priors)
    (warning,) = prior_warnings(jh.fit(model))
    assert f"with {len(model)} groups" in warning
    assert jh.fit(model.with_priors(**offered(warning))).summary().notna().all(axis=None)


@pytest.mark.parametrize("name", ["rates_bimodal", "rates_near_one"])
def test_rare_events_are_offered_a_prior_that_suits(name):
    model = case_model(name, mean_prior="beta:1,1")
    (warning,) = prior_warnings(jh.fit(model))
    mended, rate = jh.fit(model.with_priors(**offered(warning))), model.y.sum() / model.n.sum()
    assert abs(mended.summary().loc["mean", "mean"] - rate) < 0.2 * min(rate, 1 - rate)
    assert prior_warnings(mended) == []


@pytest.mark.parametrize(
    ("priors", "finding"),
    [
        ({"mu_prior": "normal:0,0.05"}, "mu_prior = 'normal:0,0.05' says much more"),
        (
            {"mu_prior": "normal:5,0.3", "tau_prior": "half-normal:0.1"},
            "mu_prior = 'normal:5,0.3' pulls against",
        ),
        ({"tau_prior": "half-normal:0.05"}, "tau_prior = 'half-normal:0.05' pulls against"),
    ],
)
def test_a_prior_that_overrides_the_data(priors, finding):
    assert finding in prior_warnings(jh.fit(examples.bcg()[0].model.with_priors(**priors)))[0]
