"""Priors as a family name and its numbers, such as `half-normal:0.5`. Imports no JAX."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from jaxhier.errors import InputError

PARAMETERS: dict[str, tuple[str, ...]] = {
    "flat": (),
    "log-flat": (),
    "default": (),
    "uniform": ("low", "high"),
    "half-normal": ("scale",),
    "half-cauchy": ("scale",),
    "half-t": ("df", "scale"),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "log-normal": ("mean", "sd"),
    "pareto": ("low", "shape"),
    "normal": ("mean", "sd"),
    "beta": ("a", "b"),
    "logit-normal": ("mean", "sd"),
}
POSITIVE = ("uniform", "half-normal", "half-cauchy", "half-t", "exponential", "gamma", "log-normal", "pareto")

# NumPyro's class for a family, and the attributes that hold its numbers.
_NUMPYRO = {
    "uniform": ("Uniform", "low", "high"),
    "half-normal": ("HalfNormal", "scale"),
    "half-cauchy": ("HalfCauchy", "scale"),
    "exponential": ("Exponential", "rate"),
    "gamma": ("Gamma", "concentration", "rate"),
    "log-normal": ("LogNormal", "loc", "scale"),
    "pareto": ("Pareto", "scale", "alpha"),
    "normal": ("Normal", "loc", "scale"),
    "beta": ("Beta", "concentration1", "concentration0"),
}


class Spec(NamedTuple):
    family: str  # a key of PARAMETERS, or "custom"
    numbers: tuple[Any, ...] = ()  # floats, unless JAX is tracing them
    custom: Any = None  # any other NumPyro distribution

    def __str__(self) -> str:
        if self.custom is not None:
            return type(self.custom).__name__
        numbers = ",".join(repr(number).removesuffix(".0") for number in self.numbers)
        return f"{self.family}:{numbers}" if numbers else self.family

    @property
    def traced(self) -> bool:
        return not all(isinstance(number, float | int) for number in self.numbers)

    def concrete(self) -> "Spec":
        """With a float for each number that is not being traced."""
        from jaxhier.numerics.arrays import is_traced  # only a NumPyro prior comes here, so JAX is loaded

        return self._replace(numbers=tuple(x.astype(float) if is_traced(x) else float(x) for x in self.numbers))

    @property
    def proper(self) -> bool:
        return self.family not in ("flat", "log-flat", "default") and type(self.custom).__name__ != "ImproperUniform"

    def distribution(self) -> Any:
        """The NumPyro distribution of a proper prior."""
        from numpyro import distributions as dist

        if self.custom is not None:
            return self.custom
        if self.family == "half-t":
            return dist.FoldedDistribution(dist.StudentT(self.numbers[0], 0.0, self.numbers[1]))
        if self.family == "logit-normal":
            return dist.TransformedDistribution(dist.Normal(*self.numbers), dist.transforms.SigmoidTransform())
        return getattr(dist, _NUMPYRO[self.family][0])(*self.numbers)


UNIFORM_PROPORTION = Spec("beta", (1.0, 1.0))


def spelled(priors: Mapping[str, str]) -> str:
    """A model's `stated_priors`, for a line of text."""
    return ", ".join(f"{name} = {prior}" for name, prior in priors.items())


def rounded(value: float, digits: int = 2) -> str:
    return f"{float(f'{value:.{digits}g}'):g}"


def scaled(template: str, scale: float, *factors: float) -> list[str]:
    return [template.format(rounded(scale * factor)) for factor in factors]


def scales_about(scale: float) -> list[str]:
    """Priors in common use for a standard deviation of about this size."""
    return [
        *scaled("half-normal:{}", scale, 1, 0.125, 0.25, 0.5, 2, 4),
        *scaled("half-cauchy:{}", scale, 0.25, 0.5, 1, 2),
        *scaled("half-t:4,{}", scale, 0.5, 1),
        *scaled("exponential:{}", 1 / scale, 2, 1),
        *scaled("uniform:0,{}", scale, 4),
        f"log-normal:{math.log(scale / 2):.1f},1",
    ]


def parse(prior: Any, name: str, families: Collection[str]) -> Spec:
    """The Spec of a string or a NumPyro distribution. `None` gives the first of `families`."""
    if prior is None or isinstance(prior, Spec):
        spec = prior or Spec(next(iter(families)))
    else:
        spec = _read(prior, name) if isinstance(prior, str) else _recognise(prior, name)
    if "beta" in families and not spec.traced and spec in (Spec("uniform"), Spec("uniform", (0.0, 1.0))):
        spec = UNIFORM_PROPORTION
    elif spec == Spec("uniform"):
        spec = Spec("flat")
    if spec.family not in families:
        choices = ", ".join(_usage(family) for family in families if family != "custom")
        hint = " A wide uniform is the same as flat." * (spec.family == "uniform" and "flat" in families)
        raise InputError(f"{name}: {str(spec)!r} is not a prior for this parameter. Choose from: {choices}.{hint}")
    if spec.custom is None and not spec.traced:
        _check_numbers(spec, name)
    return spec


def _usage(family: str) -> str:
    return f"{family}:{','.join(PARAMETERS[family]).upper()}".rstrip(":")


def _read(text: str, name: str) -> Spec:
    family, _, numbers = text.strip().lower().replace("_", "-").partition(":")
    try:
        return Spec(family.strip(), tuple(map(float, numbers.split(","))) if numbers else ())
    except ValueError:
        raise InputError(f"{name}: {text!r} should be a family and its numbers, like half-normal:0.5.") from None


def _recognise(prior: Any, name: str) -> Spec:
    if not hasattr(prior, "log_prob") or prior.batch_shape or prior.event_shape:
        raise InputError(f"{name} must be a string like 'half-normal:0.5' or one scalar NumPyro distribution.")
    for family, (title, *attributes) in _NUMPYRO.items():
        if type(prior).__name__ == title and type(prior).__module__.startswith("numpyro."):
            return Spec(family, tuple(getattr(prior, attribute) for attribute in attributes)).concrete()
    return Spec("custom", custom=prior)


def _check_numbers(spec: Spec, name: str) -> None:
    if len(spec.numbers) != len(PARAMETERS[spec.family]):
        raise InputError(f"{name}: write {str(spec)!r} as {_usage(spec.family)}.")
    for parameter, number in zip(PARAMETERS[spec.family], spec.numbers, strict=True):
        free = parameter == "mean" or (spec.family, parameter, number) == ("uniform", "low", 0)
        digits = 70 if parameter == "rate" else 50  # an exposure of 1e-50 may hold 1e15 events
        if not math.isfinite(number) or not (free or 10.0**-digits <= number <= 10.0**digits):
            wanted = "finite" if parameter == "mean" else f"positive, between 1e-{digits} and 1e{digits}"
            raise InputError(f"{name}: the {parameter} of {str(spec)!r} must be {wanted}.")
    if spec.family == "uniform" and spec.numbers[0] >= spec.numbers[1]:
        raise InputError(f"{name}: the low end of {str(spec)!r} must be below the high end.")


# For each population, its prior arguments and their families: the location's, then the spread's.
Families = Mapping[str, tuple[str, ...]]
_SPREAD = (*POSITIVE, "custom")
NORMAL: Families = {"mu_prior": ("flat", "normal"), "tau_prior": ("flat", *_SPREAD)}
BETA: Families = {"mean_prior": ("default", "beta", "logit-normal"), "concentration_prior": ("default", *_SPREAD)}
GAMMA: Families = {
    "mean_prior": ("default", "log-flat", "log-normal", "gamma", "exponential", "half-normal"),
    "cv_prior": _SPREAD,
}
COEFFICIENTS: Families = {"coefficient_prior": ("flat", "normal")}


def parse_all(model: str, families: Families, priors: Mapping[str, Any]) -> dict[str, Spec]:
    """The Specs of a model's prior arguments."""
    for name in priors.keys() - families.keys():
        raise InputError(f"{model} has no {name}. Its priors are: {', '.join(families)}.")
    return {
        name: (_parse_text if prior is None or isinstance(prior, str) else parse)(prior, name, families[name])
        for name, prior in priors.items()
    }


_parse_text = functools.lru_cache(256)(parse)  # the models of a batch mostly share their priors
