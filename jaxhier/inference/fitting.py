"""`fit` and `fit_many`: from models to posteriors, by a named method."""

from collections.abc import Iterable, Mapping
from typing import Any, get_args

from jaxhier import limits
from jaxhier.errors import InputError, require_known
from jaxhier.inference.batch import Batch, collect, fit_grids
from jaxhier.inference.exact import GridPosterior, WindowPosterior
from jaxhier.inference.posterior import Posterior
from jaxhier.inference.settings import Method, Settings, window_axes
from jaxhier.models.contract import Model
from jaxhier.progress import track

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
    The other keywords are the settings of "hmc": see `jaxhier.inference.settings.Settings`.
    """
    if not isinstance(model, Model):
        raise InputError(f"fit takes a model such as BetaBinomial(y, n), not a {type(model).__name__}.")
    method = _checked_method(model, method, seed, window, resolution, **sampler)
    if window is not None:
        return WindowPosterior.on(model, window, resolution)
    if method == "grid":
        return GridPosterior.of(model)
    if method == "hmc":
        from jaxhier.inference.hmc import run_chains

        return run_chains(model, Settings.of(sampler), seed)
    from jaxhier.inference.shortcuts import LaplacePosterior, PlugInPosterior

    return LaplacePosterior.of(model, seed) if method == "laplace" else PlugInPosterior.of(model)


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
    models: Iterable[Model | InputError] | Mapping[Any, Model | InputError],
    method: str | None = None,
    *,
    seed: int = 0,
    **options: Any,
) -> Batch:
    """The posteriors of many data sets, of any sizes, models and priors, at the accuracy of `fit`.

    A data set that is improper, or is given as the InputError that its constructor raised, keeps its error and
    does not stop the rest. Self-placing grids are vectorised across data sets; other methods take them in turn.
    """
    batch = collect(models)
    for model in {type(model): model for model in batch.models.values()}.values():
        _checked_method(model, method, seed, **options)  # a bad option is the call's error, not each data set's
    together = method in (None, "grid") and not options
    fit_grids(batch, [key for key, model in batch.models.items() if together and model.gridded])
    alone = [key for key, model in batch.models.items() if not (together and model.gridded)]
    for index, key in enumerate(track(alone, "Data sets")):
        try:
            batch.add(key, fit(batch.models[key], method, seed=(int(seed) + index) % 2**63, **options))
        except InputError as error:
            batch.errors[key] = error
    return batch
