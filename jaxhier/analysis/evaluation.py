"""Evaluating a model at many values of its hyperparameters, for the analyses that average over them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxhier.errors import InputError
from jaxhier.models.contract import Model
from jaxhier.numerics.arrays import select
from jaxhier.numerics.loops import cached
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.posterior import Posterior
from jaxhier.runtime.devices import stream_items


def stream(
    function: Callable[..., Any], items: Any, *shared: Any, groups: int = 1, title: str = ""
) -> Iterator[tuple[slice, Any]]:
    """`function(item, *shared)` for one run of stacked items at a time. Each works on this many groups."""
    count, chunk = len(jax.tree.leaves(items)[0]), cached(max(groups, 16))
    return stream_items(
        function, lambda rows: select(items, rows), count, *shared, chunk=chunk, cost=groups, title=title
    )


def evaluate(function: Callable[..., Any], items: Any, *shared: Any, groups: int = 1) -> Any:
    """The results of `stream`, stacked."""
    parts = [part for _, part in stream(function, items, *shared, groups=groups)]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def new_group_of(model: Model, size: float) -> Model:
    """An unobserved group with this number of trials, standard error or exposure."""
    return model.new_group().replace(**{model.columns[1]: np.array([size], float)})


def effective_draws(posterior: Posterior, draws: float = math.inf) -> float:
    """What `draws` from the posterior are worth as independent ones, at worst, if it is itself a sample."""
    noise = 1 / draws + 1 / posterior.ess
    return 1 / noise if noise else math.inf


def on_grid(posterior: Posterior, purpose: str = "This") -> GridPosterior:
    """The exact posterior of the same model, which is `posterior` itself unless another method made it."""
    if not posterior.model.gridded:
        raise InputError(f"{purpose} needs a grid, and {type(posterior.model).__name__} has none.")
    if type(posterior) is GridPosterior:
        return posterior
    return getattr(posterior, "exact", None) or GridPosterior.of(posterior.model)


def require_posterior(posterior: Any, name: str = "posterior") -> Model:
    """The model of what must be a posterior."""
    if not isinstance(posterior, Posterior):
        raise InputError(f"{name} must be a result of fit(model), not a {type(posterior).__name__}.")
    return posterior.model


def require_level(level: Any, highest: float = 0.999998) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level <= highest:
        raise InputError(f"level must be a probability up to {highest}, such as 0.95; got {level!r}.")


def require_proper(model: Model, purpose: str) -> None:
    if not model.proper:
        improper = [
            f"{name} is {spec}".replace("default", "not set")
            for name, spec in (model.priors or {}).items()
            if not spec.proper
        ]
        reason = " and ".join(improper) or "the model names none"
        raise InputError(f"{purpose} needs proper priors, but {reason}. Give each a proper one.")


def finite_numbers(name: str, values: Any) -> np.ndarray:
    """One or more finite numbers, as a vector."""
    try:
        array = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 1 or not len(array) or not np.isfinite(array).all():
        raise InputError(f"{name} must be one or more finite numbers.")
    return array


def finite_number(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.number) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)
