"""Any model as an ordinary NumPyro model function, for users to extend."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist

from jaxhier.models.contract import Model, Point
from jaxhier.numerics import distributions as own
from jaxhier.numerics.arrays import Array
from jaxhier.solvers.density import require_float64


def numpyro_model(model: Model, *, marginal: bool = False, observed: bool = True) -> Array:
    """Declare the model's sites, and return θ. Call it inside a larger model, or give it to a NumPyro kernel.

    The sites are "location" (the first of `model.coordinates`, or the coefficients), "spread" (τ, the
    concentration or the cv), "theta" and "y". With `marginal`, θ is integrated out and its conditional mean is
    returned. Without `observed`, y is left free, as `Predictive` needs.
    """
    require_float64("numpyro_model")
    point = _hyperparameters(model)
    if marginal:
        numpyro.factor("y", jnp.sum(model.log_marginal(point)))
        return model.conditional(point).mean
    with numpyro.plate("group", len(model)):
        population = _translate(model.population(point))
        theta = numpyro.sample("theta", population)
        x = dist.biject_to(population.support).inv(theta)
        numpyro.sample("y", _translate(model.sampling(x)), obs=model.y if observed else None)
    return theta


def _hyperparameters(model: Model) -> Point:
    if model.priors and model.proper and not model.coefficient_names:
        location_prior, spread_prior = model.priors.values()
        # The coordinate is the identity, the logit or the log of the mean, as its prior's support dictates.
        prior = location_prior.distribution()
        inverse = dist.biject_to(prior.support).inv
        location = numpyro.sample("location", dist.TransformedDistribution(prior, inverse))
        return Point(location, jnp.log(numpyro.sample("spread", spread_prior.distribution())))
    lower, upper = model.spread_prior.bounds
    support = dist.constraints.interval(lower, upper) if upper < np.inf else dist.constraints.greater_than(lower)
    shape = np.shape(model.landmarks()[0])
    location = numpyro.sample("location", dist.ImproperUniform(dist.constraints.real, (), shape))
    point = model.point(location, jnp.log(numpyro.sample("spread", dist.ImproperUniform(support, (), ()))))
    numpyro.factor("hyperprior", model.log_prior(point) - point.spread)
    return point


def _translate(distribution: Any) -> dist.Distribution:
    match distribution:
        case dist.Distribution():
            return distribution
        case own.Normal(mean, sd):
            return dist.Normal(mean, sd)
        case own.Beta(a, b):
            return dist.Beta(a, b)
        case own.Gamma(shape, log_rate):
            return dist.Gamma(shape, jnp.exp(log_rate))
        case own.Binomial(n, logit):
            return dist.Binomial(n.astype(int), logits=logit)
        case own.Poisson(mean):
            return dist.Poisson(mean)
    raise TypeError(f"NumPyro has no counterpart of {type(distribution).__name__}.")
