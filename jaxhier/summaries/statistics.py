"""What a check may be asked for. This module needs no JAX, so a config is validated at once."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxhier.errors import InputError

KINDS = ("same", "new")
DEFAULT = ("mean", "sd", "min", "max", "zeros")
BUILT_IN = (*DEFAULT, "skewness", "q10", "q50", "q90", "correlation", "cochran_q", "chi_square", "deviance")
_NEED_THETA = ("chi_square", "deviance")
_QUANTILE = re.compile(r"q(100|\d\d?(\.\d+)?)")

Request = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None


class Statistic(NamedTuple):
    name: str
    function: Callable[..., Any] | None  # the user's own; None for a built-in
    needs_theta: bool
    program: str = ""  # a digest of what the function computes now, since a variable that it reads may have changed


def require_kind(replicate: str) -> None:
    if replicate not in KINDS:
        raise InputError(f"replicate must be 'same' or 'new', not {replicate!r}.")


def quantile_level(name: str) -> float | None:
    """0.9 for "q90", and None for a name that is no quantile's."""
    return float(name[1:]) / 100 if _QUANTILE.fullmatch(name) else None


def choose(statistics: Request, counts: bool = True) -> tuple[Statistic, ...]:
    """The statistics that a request names, once each. Only data that are `counts` have "zeros"."""
    chosen: dict[str, Statistic] = {}
    for statistic in _expand("default" if statistics is None else statistics, counts):
        if chosen.setdefault(statistic.name, statistic) != statistic:
            raise InputError(f"statistics: two different statistics are named {statistic.name!r}.")
    if not chosen:
        raise InputError("statistics: name at least one.")
    return tuple(chosen.values())


def _expand(request: Any, counts: bool) -> list[Statistic]:
    if isinstance(request, Mapping):
        return [_own(str(name), function) for name, function in request.items()]
    if isinstance(request, str):
        names = {"default": DEFAULT, "all": BUILT_IN}.get(request)
        if names is None:
            return [_built_in(request, counts)]
        return [_built_in(name, counts) for name in names if counts or name != "zeros"]
    if not isinstance(request, Sequence):
        raise InputError(f"statistics: give a list of names, or a mapping of names to functions, not {request!r}.")
    return [statistic for part in request for statistic in _expand(part, counts)]


def _built_in(name: str, counts: bool) -> Statistic:
    if name not in BUILT_IN and quantile_level(name) is None:
        raise InputError(
            f"statistics: there is no statistic {name!r}. The built-in ones are {', '.join(BUILT_IN)}, "
            "and any other quantile such as q2.5; 'default' and 'all' name sets of them."
        )
    if name == "zeros" and not counts:
        raise InputError("statistics: 'zeros' needs a model of counts.")
    return Statistic(name, None, name in _NEED_THETA)


def _own(name: str, function: Any) -> Statistic:
    if not callable(function) or type(function).__hash__ is None:
        raise InputError(f"statistics: {name!r} must be a function, not {function!r}.")
    signature = inspect.signature(function)
    for arguments in (["y"], ["y", "theta"]):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return Statistic(name, function, "theta" in arguments)
    raise InputError(f"statistics: {name!r} must take (y) or (y, theta), but it takes {signature}.")
