"""`fit` and `fit_many`: from models to posteriors, by a named method."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

import numpy as np

from jaxhier import limits
from jaxhier.errors import InputError, require_known
from jaxhier.models.contract import Model
from jaxhier.posteriors.batch import Batch
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.posterior import Posterior
from jaxhier.posteriors.window import WindowPosterior
from jaxhier.progress import track
from jaxhier.runtime.padding import on_host
from jaxhier.solvers.settings import Method, Settings, window_axes

METHODS = get_args(Method)


def fit(
    model: Model,
    method: str | None = None,
    *,
    seed: int = 0,
    window: Any = None,
    resolution: Any = None,
    **sampler: Any,
) -> Posterior:
    """The posterior of a model. Works in float64 whatever JAX's settings are.

    The default method is "grid", which is exact, or "hmc" for a model that has no grid. A grid places itself
    unless given a `window`, ((low, high), (low, high)) in `model.coordinates`, and optionally a `resolution`.
    The other keywords are the settings of "hmc": see `jaxhier.solvers.settings.Settings`.
    """
    if not isinstance(model, Model):
        raise InputError(f"fit takes a model such as BetaBinomial(y, n), not a {type(model).__name__}.")
    model = _concrete(model)
    method = _checked_method(model, method, seed, window, resolution, **sampler)
    if window is not None:
        return WindowPosterior.on(model, window, resolution)
    if method == "grid":
        return GridPosterior.of(model)
    if method == "hmc":
        from jaxhier.posteriors.chains import run_chains

        return run_chains(model, Settings.of(sampler), seed)
    from jaxhier.posteriors.approximations import LaplacePosterior, PlugInPosterior

    return LaplacePosterior.of(model, seed) if method == "laplace" else PlugInPosterior.of(model)


def _concrete(model: Model) -> Model:
    """A model that has been through JAX, back on the host and checked as its constructor would have."""
    if (
        model.priors is not None
        and type(model.y) is np.ndarray
        and not any(spec.traced for spec in model.priors.values())
    ):
        return model
    if np.ndim(model.y) != 1:
        raise InputError("fit takes one data set. For a stacked model, use fit_many.")
    model = on_host(model)
    model.require_valid()
    return model


def _checked_method(
    model: Model, method: str | None, seed: int, window: Any = None, resolution: Any = None, **sampler: Any
) -> str:
    limits.require_seed(seed)
    method = method or ("grid" if model.gridded else "hmc")
    require_known("method", method, METHODS)
    if sampler and method != "hmc":
        raise InputError(f"{next(iter(sampler))!r} is not a setting of the method {method!r}.")
    if (window is None and resolution is not None) or (window is not None and method != "grid"):
        raise InputError("A resolution needs a window, and a window needs the method 'grid'.")
    if sampler:
        Settings.of(sampler)
    if window is not None:
        window_axes(window, resolution)
    return method


def fit_many(
    models: Model | Iterable[Model | InputError] | Mapping[Any, Model | InputError],
    method: str | None = None,
    *,
    seed: int = 0,
    **options: Any,
) -> Batch:
    """The posteriors of many data sets, of any sizes, models and priors, at the accuracy of `fit`.

    `models` is a list or a dict, or one stacked model such as `jax.vmap(NormalNormal)(y, se)` gives.

    A data set that is improper, or is given as the InputError that its constructor raised, keeps its error and
    does not stop the rest. Self-placing grids are vectorised across data sets; other methods take them in turn.
    """
    batch = Batch(models)
    for model in batch.kinds():
        _checked_method(model, method, seed, **options)  # a bad option is the call's error, not each data set's
    if method in (None, "grid") and not options:
        batch.solve()
    for index, position in enumerate(track(batch.pending(), "Data sets")):
        key = batch.order[position]
        try:
            batch.add(position, fit(batch.models[key], method, seed=(int(seed) + index) % 2**63, **options))
        except InputError as error:
            batch.errors[key] = error
    return batch
