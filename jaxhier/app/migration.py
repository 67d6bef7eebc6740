"""Repeating the run in a result folder that was written under earlier defaults."""

import json
from pathlib import Path
from typing import Any

from jaxhier.app.folder import RECORD

_EARLIER = "0.1.0", "0.2.0"
_MEAN_PRIORS = {"beta-binomial": "beta:1,1", "gamma-poisson": "log-flat"}


def with_defaults_of_its_time(raw: dict[str, Any], config: Path) -> dict[str, Any]:
    """The tables of a config, with what it left to such defaults spelled out."""
    try:
        version = json.loads(config.with_name(RECORD).read_bytes())["versions"]["jaxhier"]
        priors, data, mean = dict(raw.get("priors", {})), dict(raw["data"]), _MEAN_PRIORS.get(raw["model"])
    except (OSError, ValueError, LookupError, TypeError):  # not a result folder's, or one that will be refused
        return raw
    if config.name != "config.toml" or version not in _EARLIER:
        return raw
    if mean and priors.get("mean", "default") == "default":
        priors["mean"] = mean
    if not data.keys() & {"sum", "sigma"}:
        data.setdefault("independent", True)
    return raw | {"priors": priors, "data": data}
