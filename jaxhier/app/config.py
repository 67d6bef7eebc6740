"""What a run is asked to do, from a TOML file or the command line. Loads JAX only for a model of the user's own."""

import dataclasses
import os
import tomllib
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from jaxhier import limits
from jaxhier.data.datasets import dataset_path
from jaxhier.errors import InputError
from jaxhier.models import catalogue, specs
from jaxhier.report.questions import Questions
from jaxhier.solvers.settings import Method, Settings, window_axes
from jaxhier.summaries.statistics import choose

T = TypeVar("T")

Device = Literal["auto", "cpu", "gpu"]

_SET_ELSEWHERE = {"title": "title", "seed": "seed", "measure": "data.measure"}
_FOR_BATCHES = {"quantiles", "replicates", "statistics", "loo", "figures"}


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """A table of a config, in which an unknown key is an error."""


class Data(Section, frozen=True):
    """The source, then the options of `read_model`."""

    dataset: str | None = None
    file: str | None = None
    columns: dict[str, str] = {}
    measure: str | None = None
    covariates: tuple[str, ...] = ()
    by: str | None = None
    uncertainty: Literal["se", "variance", "margin"] | None = None
    margin_multiple: float | None = None
    sigma: float | None = None
    independent: bool = False
    sum: bool = False
    keep_totals: bool = False
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    encoding: str | None = None

    @property
    def source(self) -> Path:
        return Path(self.file) if self.file is not None else dataset_path(self.dataset or "")

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__struct_fields__[2:]}


class Fit(Section, frozen=True):
    method: Method | None = None
    window: tuple[tuple[float, float], tuple[float, float]] | None = None
    resolution: int | tuple[int, int] | None = None


class Calibration(Section, frozen=True):
    simulations: int = 1000


class Config(Section, frozen=True):
    model: str  # a bundled one, or FILE.py:CLASS
    data: Data
    title: str | None = None
    seed: int = 0
    device: Device = "auto"
    priors: dict[str, Any] = {}
    fit: Fit = Fit()
    hmc: Settings | None = None  # with another method, chains are run beside it
    questions: Questions = Questions()
    calibration: Calibration | None = None

    @property
    def method(self) -> str:
        gridded = not self.data.covariates or catalogue.entry(self.model).regression_has_grid
        return self.fit.method or ("grid" if gridded else "hmc")

    @property
    def prior_arguments(self) -> dict[str, Any]:
        return {f"{name}_prior": text for name, text in self.priors.items()}

    @property
    def fit_arguments(self) -> dict[str, Any]:
        options = dataclasses.asdict(self.hmc) if self.hmc and self.method == "hmc" else {}
        options |= {} if self.fit.window is None else {"window": self.fit.window, "resolution": self.fit.resolution}
        return {"method": self.method, "seed": self.seed, **options}

    def resolved(self, folder: Path) -> dict[str, Any]:
        """Every setting, defaults included, as a config that runs from `folder`."""
        raw = msgspec.to_builtins(self)
        raw["fit"]["method"] = self.method
        raw["hmc"] = self.hmc and dataclasses.asdict(self.hmc)
        raw["questions"] = {name: value for name, value in raw["questions"].items() if name not in _SET_ELSEWHERE}
        if self.data.file is not None:
            raw["data"]["file"] = _from(folder, self.data.source)
        if own := catalogue.own_file(self.model):
            raw["model"] = f"{_from(folder, own[0])}:{own[1]}"
        return _without_none(raw)


def _from(folder: Path, file: Path) -> str:
    return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()


def _without_none(raw: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in raw.items()
        if value is not None
    }


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def convert(raw: Any, kind: type[T]) -> T:
    """Check keys and types, and name the key at fault."""
    try:
        return msgspec.convert(raw, kind)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).replace("`", "'").partition(" - at '$.")
        problem = problem.replace("Object contains unknown field", "unknown key").replace(
            "Object missing required field", "missing key"
        )
        raise InputError(f"{key.removesuffix(chr(39))}: {problem}" if key else problem) from None


def parse_config(raw: dict[str, Any], base: Path = Path()) -> Config:
    """The config that these tables describe, with its files taken relative to `base`."""
    # msgspec lets unknown keys through in plain dataclasses.
    for section, kind in ("hmc", Settings), ("questions", Questions):
        known = [field.name for field in dataclasses.fields(kind) if field.name not in _SET_ELSEWHERE]
        for name in raw[section] if isinstance(raw.get(section), dict) else ():
            if name not in known:
                raise InputError(f"{section}: unknown key {name!r}. The keys are: {', '.join(known)}.")
    config = convert(raw, Config)
    if own := catalogue.own_file(config.model):
        config = msgspec.structs.replace(config, model=f"{base / own[0].expanduser()}:{own[1]}")
    data, fit = config.data, config.fit
    if (data.dataset is None) == (data.file is None):
        raise InputError("data: give either 'dataset', the name of a bundled one, or 'file'.")
    data = data if data.file is None else msgspec.structs.replace(data, file=str(base / Path(data.file).expanduser()))
    if not data.source.exists():
        raise InputError(f"There is no file {data.source}.")
    limits.require_seed(config.seed)
    _check_priors(config)
    if fit.window is not None:
        window_axes(fit.window, fit.resolution)
    if (fit.window is None and fit.resolution is not None) or (fit.window is not None and config.method != "grid"):
        raise InputError("fit: a resolution needs a window, and a window needs the method 'grid'.")
    if fit.window is not None and data.covariates:
        raise InputError("fit: a window needs a model without covariates.")
    choose(config.questions.statistics, counts=catalogue.entry(config.model).counts)
    if config.calibration is not None:
        limits.require("simulations", config.calibration.simulations, least=1)
    if data.by is not None:
        _check_batch(config, raw.get("questions", {}))
    questions = dataclasses.replace(config.questions, title=config.title, seed=config.seed, measure=data.measure)
    return msgspec.structs.replace(config, data=data, questions=questions)


def _check_priors(config: Config) -> None:
    families = catalogue.entry(config.model).priors
    known = [name.removesuffix("_prior") for name in families]
    for name, text in config.priors.items():
        if name not in known:
            raise InputError(f"priors: {config.model} has no prior {name!r}. Its priors are: {', '.join(known)}.")
        if not isinstance(text, str):
            raise InputError(f"priors.{name}: expected a string such as 'half-normal:0.5', got {text!r}.")
    specs.parse_all(config.model, families, config.prior_arguments)


def _check_batch(config: Config, questions: dict[str, Any]) -> None:
    defaults = Questions()
    asked = [name for name in questions if getattr(config.questions, name) != getattr(defaults, name)]
    refused = [f"questions.{name}" for name in asked if name not in _FOR_BATCHES]
    refused += ["calibration"] * (config.calibration is not None)
    refused += ["hmc beside another method"] * (config.hmc is not None and config.method != "hmc")
    if refused:
        raise InputError(f"{refused[0]} is for one data set, and cannot be used with 'by'.")
