import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import case_model, examples
from scipy import stats

import jaxhier as jh
from jaxhier.analysis.borrowing import mixture_prior


def components(prior):
    table = prior.summary()
    if prior.family == "beta":
        return table["weight"], stats.beta(table["a"], table["b"])
    if prior.family == "gamma":
        return table["weight"], stats.gamma(table["shape"], scale=1 / table["rate"])
    return table["weight"], stats.norm(table["mean"], table["sd"])


def elir(prior, theta, information):
    """The definition, on θ's own scale, by finite differences."""
    weights, each = components(prior)
    density = each.pdf(theta[:, None]) @ weights
    curvature = -np.gradient(np.gradient(np.log(density), theta), theta)
    return np.trapezoid(density * curvature / information, theta)


@pytest.mark.parametrize("name", ["rats", "schools", "pumps"])
def test_the_mixture_is_as_near_as_it_says(name, request):
    posterior = examples.pumps()[0] if name == "pumps" else request.getfixturevalue(name)
    prior, levels = mixture_prior(posterior), [0.1, 0.4, 0.9]
    (weights, each), theta = components(prior), posterior.summary(levels).loc["new_group"].to_numpy()[2:]
    assert_allclose(each.cdf(theta[:, None]) @ weights, levels, atol=prior.distance + 2e-4)
    assert_allclose(
        [prior.cdf(theta), prior.pdf(theta)],
        np.array([each.cdf(theta[:, None]), each.pdf(theta[:, None])]) @ weights.to_numpy(),
    )
    assert prior.distance <= 0.005 and prior.distance <= mixture_prior(posterior, 1).distance


def test_one_component_has_the_textbook_size(rats, schools):
    beta, normal = mixture_prior(rats, 1), mixture_prior(schools, 1, sigma=50)
    assert_allclose(beta.ess, beta.summary()[["a", "b"]].to_numpy().sum())
    assert_allclose(normal.ess, (50 / normal.summary()["sd"].item()) ** 2)


def test_elir_follows_its_definition(rats, schools):
    beta, theta = mixture_prior(rats, 2), np.geomspace(1e-12, 0.95, 200_001)
    assert_allclose(beta.ess, elir(beta, theta, 1 / (theta * (1 - theta))), rtol=1e-3)
    normal = mixture_prior(schools, 3, sigma=50)
    assert_allclose(normal.ess, elir(normal, np.linspace(-200, 200, 20_001), 50.0**-2), rtol=1e-3)


def test_a_mixture_piled_up_at_zero_has_no_size():
    assert np.isnan(mixture_prior(examples.pumps()[0], 3).ess)


@pytest.mark.parametrize("name", ["effects_j3", "effects_scaled_1e-9", "effects_offset_1e9"])
def test_hard_effects(name):
    assert mixture_prior(jh.fit(case_model(name))).distance < 0.01


@pytest.mark.parametrize("options", [{"components": 0}, {"components": 2.5}, {"sigma": 1.0}])
def test_bad_input(rats, options):
    with pytest.raises(jh.InputError, match=next(iter(options))):
        mixture_prior(rats, **options)
