"""The largest jobs that jaxhier accepts. Larger ones are refused before anything is allocated."""

import numbers

from jaxhier.errors import InputError

SMALLEST_TAIL = 1e-6  # of a quantile
LIMITS = {
    "groups": 50_000_000,
    "covariates": 100,
    "data sets": 10_000_000,
    "grid points": 2**28,
    "grid points on one axis": 2**15,
    "replicates": 10**10,
    "chains": 65_536,
    "draws": 10**8,
    "warm-up steps": 10**6,
    "simulations": 10**6,
    "values in memory": 2**28,
}


def require(name: str, count: int, least: int = 0) -> None:
    if not isinstance(count, (int, numbers.Integral)) or count < least:
        raise InputError(f"The number of {name} must be a whole number of at least {least}, not {count!r}.")
    if count > LIMITS[name]:
        raise InputError(f"{count:,} {name} is past the limit of {LIMITS[name]:,}.")


def require_seed(seed: int) -> None:
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**63:
        raise InputError(f"The seed must be a whole number from 0 to 2^63 - 1, not {seed!r}.")
