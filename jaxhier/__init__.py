"""Bayesian partial pooling on JAX. Names load on first use, so importing the package costs nothing."""

import importlib
from typing import Any

__version__ = "0.4.0"

_HOMES = {
    "errors": "ConvergenceError ImproperPosteriorError InputError",
    "progress": "show_progress",
    "data.datasets": "load_dataset",
    "models.contract": "Hyper Model Point",
    "models.populations.beta": "BetaPopulation",
    "models.populations.gamma": "GammaPopulation",
    "models.populations.normal": "NormalPopulation",
    "models.beta_binomial": "BetaBinomial",
    "models.beta_regression": "BetaRegression",
    "models.gamma_poisson": "GammaPoisson",
    "models.normal_normal": "NormalNormal",
    "models.normal_regression": "NormalRegression",
    "models.reading": "effect_sizes read_model",
    "solvers.grid": "solve",
    "solvers.solution": "Solution Status",
    "summaries.summary": "summarize",
    "summaries.draws": "draw",
    "summaries.replicates": "replicate simulate",
    "posteriors.batch": "Batch",
    "solvers.density": "evaluate_grid log_posterior",
    "runtime.devices": "use_devices",
    "posteriors.fitting": "fit fit_many",
    "solvers.numpyro_model": "numpyro_model",
    "posteriors.posterior": "Posterior",
    "analysis.borrowing": "mixture_prior",
    "analysis.calibration": "calibrate",
    "analysis.cautions": "prior_warnings",
    "analysis.checks": "check",
    "analysis.evidence": "bayes_factors",
    "analysis.groups": "conditional_means shrinkage spread_density",
    "analysis.heterogeneity": "heterogeneity",
    "analysis.intervals": "intervals",
    "analysis.leave_one_out": "compare loo",
    "analysis.prediction": "new_outcome",
    "analysis.ranking": "differences ranks",
    "analysis.sensitivity": "sensitivity",
    "report.export": "to_arviz",
    "report.page": "write_report",
    "report.storage": "load save",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted([*_MODULES, "plots"])


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("jaxhier.report.plots")
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxhier' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"jaxhier.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
