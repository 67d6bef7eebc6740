import pytest
from numpy.testing import assert_allclose
from reference import case_model, examples, plain
from scipy import stats

import jaxhier as jh
from jaxhier.analysis.sensitivity import sensitivity


@pytest.mark.parametrize("name", ["schools", "rats", "pumps"])
def test_about_twenty_priors_by_default(name, request):
    posterior = examples.pumps()[0] if name == "pumps" else request.getfixturevalue(name)
    result = sensitivity(posterior)
    assert 18 <= len(result.posteriors) <= 24 and not result.posteriors.errors
    if name == "schools":
        table = result.summary()
        assert table.columns.tolist() == ["prior", "quantity", "mean", "sd", "q2.5", "q50", "q97.5", "error"]
        assert_allclose(table[table["prior"] == "current"].iloc[:, 2:7], posterior.table()[:3], atol=2e-3)


def test_the_users_priors(schools):
    priors = ["half-normal:5", {"tau_prior": "half-cauchy:5", "mu_prior": "normal:0,5"}, "half-normal:5"]
    table = sensitivity(schools.model, priors).summary().query("quantity == 'tau'").set_index("prior")
    y, se = schools.model.y, schools.model.se
    references = plain.normal(y, se, stats.halfnorm(0, 5)), plain.normal(y, se, stats.halfcauchy(0, 5), 5)
    assert table.index.tolist() == [
        "tau ~ half-normal:5",
        "tau ~ half-cauchy:5, mu ~ normal:0,5",
        "tau ~ half-normal:5 (3)",
    ]
    assert_allclose(table["mean"].iloc[:2], [r.weight @ r.tau for r in references], rtol=1e-5)


def test_an_improper_posterior_keeps_its_row():
    table = sensitivity(case_model("effects_j2"), {"flat": "flat", "weak": "half-normal:10"}).summary()
    assert table["prior"].tolist() == ["flat", "weak", "weak", "weak"]
    assert "improper" in table["error"][0] and table["error"][1:].isna().all()


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ("half-normal:1", "priors must"),
        ([], "priors must"),
        (["normal:0,1"], "tau_prior"),
        ([{"x": "flat"}], "no x"),
    ],
)
def test_bad_priors(schools, priors, message):
    with pytest.raises(jh.InputError, match=message):
        sensitivity(schools, priors)
