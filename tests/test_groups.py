import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import examples, plain

import jaxhier as jh
from jaxhier.analysis.groups import conditional_means, shrinkage, spread_density


def test_normal_shrinkage_and_weights_leave_the_prior_its_share():
    posterior, reference = examples.bcg()
    table = shrinkage(posterior)
    assert_allclose(table["shrinkage"], reference.weight @ reference.shrinkage, atol=1e-6)
    assert_allclose(table["weight"], reference.weight @ reference.from_y[:, 0], atol=1e-6)
    assert_allclose(table["raw"], posterior.model.y)
    assert 0.99 < table["weight"].sum() < 0.999


def test_weights_with_covariates_are_those_of_the_centre():
    posterior, reference = examples.bcg_by_latitude()
    centre = np.array([1, examples.bcg_data()[2].mean()])
    assert_allclose(shrinkage(posterior)["weight"], reference.weight @ (centre @ reference.from_y), atol=1e-6)


def test_rates_that_repeat_keep_their_order(rats):
    reference, n, table = plain.rats(rats.model), rats.model.n, shrinkage(rats)
    own = n / (n + (reference.a + reference.b)[..., None])
    assert_allclose(table["shrinkage"], 1 - np.tensordot(reference.weight, own), atol=1e-5)
    assert_allclose(table["weight"], np.tensordot(reference.weight, own / own.sum(-1, keepdims=True)), atol=1e-6)
    assert table.index.tolist() == rats.model.group_labels()
    assert_allclose(table["mean"], rats.summary()["mean"].iloc[-len(n) :])


def test_event_rates():
    posterior, reference = examples.pumps()
    rate = reference.rate[..., None]
    expected = np.tensordot(reference.weight, rate / (rate + examples.HOURS))
    assert_allclose(shrinkage(posterior)["shrinkage"], expected, atol=1e-5)


def test_complete_pooling_gives_inverse_variance_weights(schools):
    table, precision = shrinkage(jh.fit(schools.model.pooled())), schools.model.se**-2
    assert_allclose(table["shrinkage"], 1)
    assert_allclose(table["weight"], precision / precision.sum())


def test_curves_along_tau(schools):
    y, se, log_tau = schools.model.y, schools.model.se, np.linspace(-6, 3.4, 45)
    reference = plain.normal(y, se, log_tau=log_tau)
    assert_allclose(conditional_means(schools, log_tau), y + reference.shrinkage * (reference.mean - y))
    density = np.exp(reference.log_mass - plain.normal(y, se).log_evidence)
    assert_allclose(spread_density(schools, log_tau), density, rtol=1e-5)


def test_curves_along_the_concentration(rats):
    reference, model = plain.rats(rats.model), rats.model
    spreads, mass = np.linspace(0.5, 12, 161)[20:60], reference.weight[:, 20:60]
    assert_allclose(spread_density(rats, spreads), mass.sum(axis=0) / (11.5 / 160), rtol=1e-4)
    last = ((reference.a + model.y[-1]) / (reference.a + reference.b + model.n[-1]))[:, 20:60]
    assert_allclose(conditional_means(rats, spreads)[:, -1], np.average(last, 0, mass), rtol=1e-5)


def test_a_bounded_prior_cuts_the_curves(schools):
    posterior, spreads = jh.fit(schools.model.with_priors(tau_prior="uniform:2,10")), np.log([1, 3, 9, 11])
    ratio = spread_density(posterior, spreads) / spread_density(schools, spreads)
    assert_allclose(ratio / ratio[1], [0, 1, 1, 0])
    assert np.isnan(conditional_means(posterior, spreads)[:, 0]).tolist() == [True, False, False, True]


@pytest.mark.parametrize("spreads", [[], [np.nan], "tau", [[0.0, 1.0]], [1e4]])
def test_bad_spreads(schools, spreads):
    with pytest.raises(jh.InputError, match="spreads"):
        spread_density(schools, spreads)


def test_a_model_is_not_a_posterior(schools):
    with pytest.raises(jh.InputError, match=r"fit\(model\)"):
        shrinkage(schools.model)
