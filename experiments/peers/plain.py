"""Predictive checks in NumPy, and leave-one-out by refitting."""

import numpy as np

import jaxhier as jh


def check(model: jh.Model, points: jh.Point) -> list[np.ndarray]:
    """θ, then y, then the default statistics. The hyperparameters' draws are given."""
    rng, location, spread = np.random.default_rng(0), points.location[:, None], np.exp(points.spread[:, None])
    if model.name == "gamma-poisson":
        y = rng.poisson(model.size * rng.gamma(spread**-2 + model.y, 1 / (spread**-2 / np.exp(location) + model.size)))
        estimates, extra = y / model.size, [(y == 0).sum(axis=1)]
    elif model.counts:
        mean = 1 / (1 + np.exp(-location))
        theta = rng.beta(spread * mean + model.y, spread * (1 - mean) + (model.size - model.y))
        y = rng.binomial(model.size.astype(int), theta)
        estimates, extra = y / model.size, [(y == 0).sum(axis=1)]
    else:
        variance = 1 / (model.size**-2 + spread**-2)
        theta = rng.normal(variance * (model.y / model.size**2 + location / spread**2), np.sqrt(variance))
        estimates, extra = rng.normal(theta, model.size), []
    return [
        estimates.mean(axis=1),
        estimates.std(axis=1),
        estimates.min(axis=1),
        estimates.max(axis=1),
        *extra,
    ]


def refit_each(model: jh.Model) -> None:
    for group in range(len(model)):
        jh.fit(model.take(np.arange(len(model)) != group))
