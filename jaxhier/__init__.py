"""Bayesian partial pooling on JAX. Names load on first use, so importing the package costs nothing."""

import importlib
from typing import Any

__version__ = "0.1.0"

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
    "inference.batch": "Batch",
    "inference.density": "evaluate_grid log_posterior",
    "inference.devices": "use_devices",
    "inference.fitting": "fit fit_many",
    "inference.programs": "numpyro_model",
    "inference.posterior": "Posterior",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxhier' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"jaxhier.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
