"""The scale on which effects are shown: θ itself, or a ratio or correlation whose transform θ is."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxhier.data.effects import MEASURES, measure_key
from jaxhier.errors import InputError

if TYPE_CHECKING:
    from jaxhier.models.contract import Model

_INVERSES: dict[Any, Callable[[Any], Any]] = {np.exp: np.log, np.tanh: np.arctanh}


class Scale(NamedTuple):
    """`title` names θ, and `name` what the increasing map `forward` makes of it."""

    title: str = "θ"
    name: str = "θ"
    forward: Callable[[Any], Any] = np.positive
    inverse: Callable[[Any], Any] = np.positive

    @classmethod
    def of(cls, measure: str | None) -> "Scale":
        if measure is None:
            return cls()
        found = MEASURES[measure_key(measure)]
        if found.natural is None:
            return cls(found.title, found.title)
        return cls(found.title, *found.natural, _INVERSES[found.natural[1]])

    @property
    def transformed(self) -> bool:
        return self.forward is not np.positive

    def shown(self, theta: Any) -> Any:
        with np.errstate(over="ignore"):
            return self.forward(theta)

    def theta(self, shown: float) -> float:
        with np.errstate(all="ignore"):
            value = float(self.inverse(shown))
        if not np.isfinite(value):
            raise InputError(f"{shown:g} is not a possible value of the {self.name}.")
        return value


def centre_row(model: "Model") -> int | None:
    """Which hyperparameter is the population's centre on the scale of θ, if the model reports one."""
    probe = np.array([-1.0, 0.5])
    for row, (axis, transform, coefficient) in enumerate(model.hyper.values()):
        if (axis, coefficient) == ("location", 0) and np.allclose(transform(probe), model.effect.constrain(probe)):
            return row
    return None
