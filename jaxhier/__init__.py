"""Bayesian partial pooling on JAX. Names load on first use, so importing the package costs nothing."""

import importlib
from typing import Any

__version__ = "0.3.0"

_HOMES = {
    "errors": "ConvergenceError ImproperPosteriorError InputError",
    "progress": "show_progress",
    "data.datasets": "load_dataset",
    "models.contract": "Hyper Model Point",
    "models.beta_binomial": "BetaBinomial",
    "models.beta_regression": "BetaRegression",
    "models.gamma_poisson": "GammaPoisson",
    "models.normal_normal": "NormalNormal",
    "models.normal_regression": "NormalRegression",
    "models.reading": "effect_sizes read_model",
    "inference.batch": "Batch",
    "inference.density": "evaluate_grid log_posterior",
    "inference.devices": "use_devices",
    "inference.fitting": "fit fit_many",
    "inference.programs": "numpyro_model",
    "inference.posterior": "Posterior",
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
    "analysis.replication": "replicate",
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
