"""Models by name. What a config needs to know of a bundled one is here, so that checking it loads no JAX."""

import functools
import importlib
import runpy
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxhier.errors import InputError
from jaxhier.models import specs

if TYPE_CHECKING:
    from jaxhier.models.contract import Model


class Entry(NamedTuple):
    priors: specs.Families
    counts: bool
    classes: tuple[str, ...] = ()  # without covariates and, if it takes them, with them
    regression_has_grid: bool = False


BUNDLED = {
    "beta-binomial": Entry(
        {**specs.BETA, **specs.COEFFICIENTS}, True, ("beta_binomial.BetaBinomial", "beta_regression.BetaRegression")
    ),
    "normal-normal": Entry(
        {**specs.NORMAL, **specs.COEFFICIENTS},
        False,
        ("normal_normal.NormalNormal", "normal_regression.NormalRegression"),
        regression_has_grid=True,
    ),
    "gamma-poisson": Entry(specs.GAMMA, True, ("gamma_poisson.GammaPoisson",)),
}


def own_file(model: str) -> tuple[Path, str] | None:
    """The file and the class in a name such as "waiting.py:WaitingTimes", or None for a bundled model."""
    if model in BUNDLED:
        return None
    file, _, title = model.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(
            f"There is no model {model!r}. The models are: {', '.join(BUNDLED)}, or your own as FILE.py:CLASS."
        )
    return Path(file), title


def entry(model: "str | type[Model]") -> Entry:
    if isinstance(model, str) and model in BUNDLED:
        return BUNDLED[model]
    kind = model_class(model)
    return Entry(kind.prior_families, kind.counts)


def model_class(model: "str | type[Model]", covariates: bool = False) -> "type[Model]":
    if not isinstance(model, str):
        return model
    own = own_file(model)
    if covariates and (own or len(BUNDLED[model].classes) == 1):
        raise InputError(f"{model} takes no covariates.")
    if own is None:
        module, title = BUNDLED[model].classes[covariates].split(".")
        return getattr(importlib.import_module(f"jaxhier.models.{module}"), title)
    file, title = own
    if not file.is_file():
        raise InputError(f"There is no file {file}.")
    return _own_class(file.resolve(), file.stat().st_mtime_ns, title)


@functools.cache
def _own_class(file: Path, modified: int, title: str) -> "type[Model]":
    from jaxhier.models.contract import Model

    kind = runpy.run_path(str(file), run_name=file.stem).get(title)
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise InputError(f"{file} has no model class called {title!r}.")
    return kind
