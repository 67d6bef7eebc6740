"""Any posterior in ArviZ's layout."""

from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxhier import __version__, limits
from jaxhier.models.contract import Model, Point
from jaxhier.numerics import random
from jaxhier.numerics.arrays import Array, select
from jaxhier.numerics.loops import cached, chunked_map, padding
from jaxhier.posteriors.chains import ChainPosterior
from jaxhier.posteriors.posterior import Posterior
from jaxhier.posteriors.sampled import SampledPosterior
from jaxhier.runtime.devices import in_blocks, map_items, precise
from jaxhier.runtime.padding import bucket, padded

_GRID_CHAINS = 4  # independent draws are split so that ArviZ's diagnostics accept them
_REPLICATES = 2**62  # a stream that no draw of θ takes
_DRAW, _GROUP = ("chain", "draw"), ("chain", "draw", "group")


@precise
def to_arviz(posterior: Posterior, draws: int = 1000, seed: int = 0, groups: bool = True) -> xr.DataTree:
    """posterior, sample_stats, log_likelihood, posterior_predictive, observed_data and constant_data.

    A sampled posterior keeps its own chains; any other gives 4 × `draws` independent draws. The log likelihood
    has θ_j integrated out, so `arviz.loo` leaves out whole groups. Without `groups`, only the
    hyperparameters, a new group and the data are exported. ArviZ 0.23 takes the result through
    `arviz.from_datatree`.
    """
    model = posterior.model
    limits.require("draws", draws, least=1)
    limits.require_seed(seed)
    shape = posterior.shape if isinstance(posterior, SampledPosterior) else (_GRID_CHAINS, draws)
    limits.require("values in memory", shape[0] * shape[1] * (3 * len(model) if groups else 1))
    points = posterior.draw_points(shape[0] * shape[1], seed)
    values = posterior.complete(points, seed, groups)
    statistics = posterior.statistics if isinstance(posterior, ChainPosterior) else {}

    variables: dict[str, dict[str, Any]] = {"posterior": values, "sample_stats": dict(statistics)}
    if groups:
        if isinstance(posterior, ChainPosterior) and posterior.effects is not None:
            values["theta"] = np.asarray(model.effect.constrain(posterior.effects.reshape(-1, len(model))))
        log_likelihood, replicated, log_prior = _pointwise(model, points, values["theta"], seed)
        variables |= {"log_likelihood": {"y": log_likelihood}, "posterior_predictive": {"y": replicated}}
        variables["sample_stats"]["lp"] = (log_prior + log_likelihood.sum(axis=1)).reshape(shape)

    def dataset(group: str, named: dict[str, np.ndarray]) -> xr.Dataset:
        # netCDF reads a slash in a name as a group, so a look-alike takes its place.
        leading = 2 if group == "sample_stats" else 1
        arrays = {name: array.reshape(*shape, *array.shape[leading:]) for name, array in named.items()}
        return xr.Dataset({name.replace("/", "∕"): (_GROUP[: array.ndim], array) for name, array in arrays.items()})

    datasets = {group: dataset(group, named) for group, named in variables.items() if named}
    arguments = model.arguments()
    constants = {name: arguments[name] for name in model.columns[1:] if name in arguments}
    datasets["observed_data"] = xr.Dataset({"y": ("group", model.y)})
    datasets["constant_data"] = xr.Dataset({name: ("group", column) for name, column in constants.items()})
    coordinates = dict(zip(_DRAW, map(np.arange, shape), strict=True)) | {"group": _distinct(model.group_labels())}
    attributes = {"inference_library": "jaxhier", "inference_library_version": __version__, "method": posterior.method}
    attributes |= model.stated_priors
    for group, data in datasets.items():
        datasets[group] = data.assign_coords({name: coordinates[name] for name in map(str, data.dims)})
        datasets[group].attrs = attributes
    return xr.DataTree.from_dict(datasets)


def _distinct(labels: list[str]) -> Any:
    """Coordinates must be unique to be selected by, and labels need not be."""
    unique = len(set(labels)) == len(labels)
    return np.array(labels if unique else [f"{label} ({row + 1})" for row, label in enumerate(labels)], object)


def _pointwise(model: Model, points: Point, theta: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """log p(y_j | point) and a replicate of y_j for each draw and group, and each draw's log prior."""
    count, size = theta.shape
    columns = padding(size, bucket(size))[0]
    height = cached(len(columns))

    def fetch(items: np.ndarray) -> tuple:
        rows = in_blocks(items, height, count)
        return items, select(points, rows), model.effect.unconstrain(theta[rows][..., columns])

    shared = padded(model, size=len(columns)), np.array(seed)
    found = map_items(_pointwise_kernel, fetch, -(-count // height), *shared, chunk=1, cost=height * len(columns))
    log_likelihood, replicated, log_prior = (leaf.reshape(-1, *leaf.shape[2:])[:count] for leaf in found)
    return log_likelihood[:, :size], replicated[:, :size], log_prior


def _pointwise_kernel(item: tuple[Array, Point, Array], model: Model, seed: Array) -> tuple[Array, ...]:
    index, points, x = item
    key = random.key_for(seed, _REPLICATES, index)
    log_likelihood = chunked_map(model.log_marginal, points, len(model))
    return log_likelihood, model.sampling(x).sample(key), jax.vmap(model.log_prior)(points)
