"""The methods of `fit`, the settings of HMC, and a grid's window. Imports no JAX."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

import numpy as np

from jaxhier import limits
from jaxhier.errors import InputError

Method = Literal["grid", "hmc", "laplace", "empirical-bayes"]
Sampler = Literal["nuts", "hmc"]
Form = Literal["marginal", "centred", "non-centred"]


@dataclasses.dataclass(frozen=True)
class Settings:
    """`form` "marginal" integrates θ out; the other two sample every θ_j too, for teaching and comparison.

    `warmup` defaults to 0 where a grid, or the mode of many groups, starts the chains in the posterior and sets
    their scale. It is 100 for the mode of few groups, and 1,000 for the joint forms.
    """

    chains: int = 4
    draws: int = 1000  # kept, in each chain
    warmup: int | None = None
    sampler: Sampler = "nuts"
    form: Form = "marginal"
    jumps: bool = True  # whether independent proposals alternate with the sampler's steps, in the marginal form

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        for name in options.keys() - set(names):
            raise InputError(f"{name!r} is not a setting of HMC. The settings are: {', '.join(names)}.")
        return cls(
            **{name: value.item() if isinstance(value, np.generic) else value for name, value in options.items()}
        )

    def __post_init__(self) -> None:
        limits.require("chains", self.chains, least=1)
        limits.require("draws", self.draws, least=4)
        limits.require("warm-up steps", self.warmup or 0)
        limits.require("draws", self.chains * (self.draws + (self.warmup or 0)))
        for name, choices in ("sampler", get_args(Sampler)), ("form", get_args(Form)):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}.")


def window_axes(window: Any, resolution: Any) -> tuple[np.ndarray, np.ndarray]:
    """The two axes of a window, ends included."""
    try:
        bounds, counts = (
            np.array(window, float).reshape(2, 2),
            np.broadcast_to(512 if resolution is None else resolution, 2).tolist(),
        )
    except (TypeError, ValueError):
        raise InputError("A window is ((low, high), (low, high)), and a resolution one or two counts.") from None
    if not np.all(np.isfinite(bounds) & (bounds[:, :1] < bounds[:, 1:])) or np.abs(bounds[1]).max() > 300:
        raise InputError(f"Each side of a window needs finite low < high, with the spread within ±300; got {window}.")
    for count in counts:
        limits.require("grid points on one axis", count, least=4)
    limits.require("grid points", math.prod(counts))
    first, second = (np.linspace(low, high, count) for (low, high), count in zip(bounds, counts, strict=True))
    return first, second
