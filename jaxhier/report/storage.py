"""A posterior as one netCDF file, which ArviZ opens and which loads back without refitting.

Format 2 is ArviZ's groups plus a group "jaxhier". Its attribute "record" is JSON (format, model class, priors,
method, settings), and its variables are the model's columns and the grid's or the chains' arrays. Format 1 differs
only in the grid's: they lead with an axis of length 1, and the weights and moments must be found from them.
"""

import dataclasses
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from jaxhier.data.times import from_days, to_days
from jaxhier.errors import InputError
from jaxhier.models.catalogue import BUNDLED, model_class
from jaxhier.models.contract import Model, Point
from jaxhier.models.design import Level
from jaxhier.posteriors.approximations import LaplacePosterior, PlugInPosterior
from jaxhier.posteriors.chains import ChainPosterior
from jaxhier.posteriors.grid import GridPosterior
from jaxhier.posteriors.posterior import Posterior
from jaxhier.posteriors.sampled import SampledPosterior
from jaxhier.posteriors.window import WindowPosterior
from jaxhier.report.export import to_arviz
from jaxhier.report.formats import writable
from jaxhier.runtime.devices import call, precise
from jaxhier.solvers.grid import on_frame
from jaxhier.solvers.rows import Frame, Rows
from jaxhier.solvers.settings import Settings
from jaxhier.solvers.solution import Solution

FORMAT = 2
FILE = "posterior.nc"  # in a result folder
_MOST_GROUP_DRAWS = 2**24
_WEIGHED = "spreads", "weights", "moments", "log_evidence", "errors", "status"
_WINDOW_ARRAYS = "row_cdf", "location_axis", "location_weight"


def save(posterior: Posterior, path: str | Path, *, overwrite: bool = False, draws: int = 1000, seed: int = 0) -> None:
    """Write `to_arviz` and what `load` needs. Each group's draws are left out past 2²⁴ values."""
    path, model = writable(path, overwrite), posterior.model
    if model.priors is None:
        raise InputError("A model that has been through JAX has only its priors' numbers, and would not load.")
    if model.design is not None and not np.allclose(model.with_priors().design.centre, model.design.centre):  # type: ignore[union-attr]
        raise InputError("This model was cut from a larger one by `take`, and would not load. Use `subset`.")
    count = int(np.prod(posterior.shape)) if isinstance(posterior, SampledPosterior) else 4 * draws
    tree = to_arviz(posterior, draws, seed, groups=count * len(model) <= _MOST_GROUP_DRAWS)

    arguments = model.arguments()
    covariates = arguments.pop("covariates", {})
    arrays = {
        f"model.{name}": arguments[name] for name in (*model.columns, "labels") if arguments.get(name) is not None
    }
    times = {} if model.design is None else model.design.times
    for index, (name, values) in enumerate(covariates.items()):
        values = np.array(list(map(str, values)), object) if values.dtype == object else values
        arrays[f"covariate.{index}"] = to_days(values, times[name]) if name in times else values
    arrays |= dict(_state(posterior))
    record = {
        "format": FORMAT,
        "model": [model.name, type(model).__name__],
        "priors": {name: None if spec.custom is not None else str(spec) for name, spec in (model.priors or {}).items()},
        "covariates": list(covariates),
        "times": times,
        "measure": model.measure,
        "notes": model.notes,
        "method": posterior.method,
        "settings": dataclasses.asdict(posterior.settings) if isinstance(posterior, ChainPosterior) else None,
    }
    variables = {name: ([f"{name}.{axis}" for axis in range(np.ndim(array))], array) for name, array in arrays.items()}
    tree["jaxhier"] = xr.Dataset(variables, attrs={"record": json.dumps(record)})
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        # HDF5 can crash on a full disk, so the file is made in memory.
        Path(scratch, FILE).write_bytes(tree.to_netcdf(engine="h5netcdf"))
        Path(scratch, FILE).replace(path)


def _state(posterior: Posterior) -> Iterator[tuple[str, Any]]:
    yield "orders", posterior.orders
    if isinstance(posterior, PlugInPosterior):
        yield from _named("points", posterior.point)
    if isinstance(posterior, SampledPosterior):
        yield from _named("points", posterior.points)
    if isinstance(posterior, ChainPosterior):
        yield from ((f"statistics.{name}", values) for name, values in posterior.statistics.items())
        yield from _named("effects", posterior.effects)
    exact = posterior.exact if isinstance(posterior, ChainPosterior) else posterior
    if isinstance(exact, GridPosterior):
        yield from _named("frame", exact.solution.frame)
        yield from _named("rows", exact.solution.rows)
        yield from ((f"solution.{name}", getattr(exact.solution, name)) for name in _WEIGHED)
    if isinstance(posterior, WindowPosterior):
        yield from ((f"window.{name}", getattr(posterior.solution, name)) for name in _WINDOW_ARRAYS)
        yield "window.mass_outside", posterior.mass_outside


def _named(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple):
        for field, part in value._asdict().items():  # type: ignore[attr-defined]
            yield from _named(f"{name}.{field}", part)
    elif value is not None:
        yield name, value


@precise
def load(path: str | Path, model: type[Model] | None = None, **priors: Any) -> Posterior:
    """The posterior in a file that `save` wrote, or in a result folder.

    The file holds no code, so a `model` class of your own, and any prior that has no string form, must be
    given again.
    """
    path = Path(path, FILE) if Path(path).is_dir() else Path(path)
    try:
        stored = xr.load_dataset(path, group="jaxhier", engine="h5netcdf")
    except OSError as error:
        raise InputError(f"{path} is not a posterior that jaxhier saved: {error}") from None
    record, arrays = json.loads(stored.attrs["record"]), {str(name): stored[name].to_numpy() for name in stored}
    if record["format"] > FORMAT:
        raise InputError(f"{path} has format {record['format']}; this jaxhier reads up to {FORMAT}. Upgrade it.")
    if record["format"] == 1:
        grid = {name: array[0] for name, array in arrays.items() if name.startswith(("rows.", "window.row_cdf"))}
        arrays |= grid | {name: array[0, 0] for name, array in arrays.items() if name.startswith("frame.")}
    return _posterior(_model(record, arrays, model, priors), record, arrays)


def _under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    fields = {name.removeprefix(f"{prefix}."): array for name, array in arrays.items() if name.startswith(f"{prefix}.")}
    return {name: array for name, array in fields.items() if "." not in name}


def _model(record: dict[str, Any], arrays: dict[str, Any], kind: type[Model] | None, priors: dict[str, Any]) -> Model:
    name, title = record["model"]
    if kind is None and name in BUNDLED:
        kind = model_class(name, bool(record["covariates"]))
    if kind is None or kind.__name__ != title:
        raise InputError(f"This posterior is of a {title}. Pass that class as model=.")
    custom = {name for name, text in record["priors"].items() if text is None}
    if custom != priors.keys():
        raise InputError(f"load must be given just the priors that a file cannot hold: {', '.join(custom) or 'none'}.")
    arguments = _under("model", arrays) | record["priors"] | priors
    if name == "gamma-poisson" and record["priors"].get("mean_prior") == "default":
        arguments["mean_prior"] = "log-flat"  # the default up to 0.2.0; later files hold the prior itself
    for index, covariate in enumerate(record["covariates"]):
        values = arrays[f"covariate.{index}"]
        if time := record.get("times", {}).get(covariate):
            values = from_days(values, time)
        elif values.dtype.kind in "OU":
            values = np.fromiter(map(Level, values), object)
        arguments.setdefault("covariates", {})[covariate] = values
    return kind(**arguments).replace(measure=record["measure"], notes=tuple(record["notes"]))


def _posterior(model: Model, record: dict[str, Any], arrays: dict[str, Any]) -> Posterior:
    orders, exact = arrays["orders"], None
    if "rows.share" in arrays:
        frame = Frame(**_under("rows.frame", arrays)) if "rows.frame.centre" in arrays else None
        grid = Frame(**_under("frame", arrays)), Rows(**_under("rows", arrays), frame=frame)
        if "window.row_cdf" in arrays:
            columns = {name: arrays[f"window.{name}"] for name in _WINDOW_ARRAYS}
            return WindowPosterior(model, *grid, float(arrays["window.mass_outside"]), **columns)
        weighed = _under("solution", arrays)
        solution = Solution(model, *grid, **weighed) if weighed else call(on_frame, model, *grid, orders)
        exact = GridPosterior.stored(model, solution)
        if record["method"] == "grid":
            return exact
    points = Point(**_under("points", arrays))
    if record["method"] == "hmc":
        settings = Settings(**record["settings"])
        return ChainPosterior(
            model, orders, points, _under("statistics", arrays), settings, exact, arrays.get("effects")
        )
    return (
        LaplacePosterior(model, "laplace", orders, points)
        if record["method"] == "laplace"
        else PlugInPosterior(model, points)
    )
