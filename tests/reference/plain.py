"""Brute-force posteriors on dense grids, from the textbook formulas and nothing of the package's."""

from types import SimpleNamespace

import numpy as np
from scipy import special, stats


def normal(y, se, tau_prior=None, mu_sd=np.inf, x=None, log_tau=None):
    """Given each τ (first axis): its weight, the coefficients' mean and covariance, and their map from y."""
    log_tau = np.linspace(-14, 9, 2301) if log_tau is None else np.asarray(log_tau, float)
    x, tau = np.ones((len(y), 1)) if x is None else x, np.exp(log_tau)
    w = 1 / (se**2 + tau[:, None] ** 2)
    covariance = np.linalg.inv(np.einsum("ji,tj,jk->tik", x, w, x) + np.eye(x.shape[1]) / mu_sd**2)
    from_y = covariance @ x.T * w[:, None]
    mean = from_y @ y
    log_mass = stats.norm.logpdf(y, mean @ x.T, w**-0.5).sum(axis=1) + log_tau
    log_mass += np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    log_mass += 0 if np.isinf(mu_sd) else stats.norm.logpdf(mean, 0, mu_sd).sum(axis=1)
    log_mass += 0 if tau_prior is None else tau_prior.logpdf(tau)
    return SimpleNamespace(
        tau=tau,
        weight=special.softmax(log_mass),
        log_mass=log_mass,
        log_evidence=special.logsumexp(log_mass) + np.log(0.01),
        mean=mean,
        covariance=covariance,
        from_y=from_y,
        shrinkage=se**2 * w,
    )


def rates(y, n, logits, log_sizes, mean_prior=None, size_prior=None):
    """α, β and their weights on a grid. `log_mass` is log p(y, coordinates) where the priors are proper."""
    mean, size = special.expit(logits)[:, None], np.exp(log_sizes)
    a, b = mean * size, (1 - mean) * size
    log_mass = sum(stats.betabinom.logpmf(k, m, a, b) for k, m in zip(y, n, strict=True))
    log_mass += 0 if len(logits) == 1 else np.log(mean * (1 - mean)) + (mean_prior or stats.uniform).logpdf(mean)
    log_mass += -0.5 * np.log(size) if size_prior is None else size_prior.logpdf(size) + np.log(size)
    return SimpleNamespace(a=a, b=b, log_mass=log_mass, weight=special.softmax(log_mass))


def rats(model):
    return rates(model.y, model.n, np.linspace(-2.6, -1, 61), np.linspace(0.5, 12, 161))


def events(y, exposure, cv_prior, mean_prior):
    """The gamma population's shape and rate, and their weights."""
    mean, cv = np.exp(np.linspace(-5, 3, 321))[:, None], np.exp(np.linspace(-7, 1.5, 171))
    shape, rate = np.broadcast_arrays(cv**-2, cv**-2 / mean)
    log_mass = sum(stats.nbinom.logpmf(k, shape, rate / (rate + e)) for k, e in zip(y, exposure, strict=True))
    log_mass += cv_prior.logpdf(cv) + mean_prior.logpdf(mean) + np.log(cv * mean)
    return SimpleNamespace(shape=shape, rate=rate, weight=special.softmax(log_mass))
