"""An independent SciPy quadrature, hard data sets, and their expected results."""

import json
from pathlib import Path

import pandas as pd
import pytest

import jaxhier as jh

HERE = Path(__file__).parent


def case_model(name, **priors):
    """The model of a file in cases/, by its stem."""
    table = pd.read_csv(HERE / "cases" / f"{name}.csv")
    if "n" in table:
        return jh.BetaBinomial(table.y, table.n, labels=table.group, **priors)
    return jh.NormalNormal(table.y, table.se, labels=table.group, **priors)


def expectations(kind):
    """The rows of posteriors.json or checks.json, each with its case's `name` and `priors`."""
    rows = json.loads((HERE / f"{kind}.json").read_text())
    for row in rows:
        options = row.get("options", [])
        row["name"] = Path(row["file"]).stem
        row["priors"] = {
            flag[2:].replace("-", "_"): value for flag, value in zip(options[::2], options[1::2], strict=True)
        }
    return rows


def assert_matches(document, expected):
    """Means and sds within 1e-6 posterior sd, quantiles within 5e-4, and the same moments missing."""
    groups = {group["group"]: group for group in document["groups"]}
    pairs = [(name, document["hyper"][name], summary) for name, summary in expected["hyper"].items()]
    pairs += [("new_group", document["new_group"], expected["new_group"])]
    pairs += [(summary["group"], groups[summary["group"]], summary) for summary in expected["groups"]]
    for name, ours, theirs in pairs:
        levels = [key for key in theirs if key.startswith("q")]
        low, median, high = (theirs[key] for key in levels)
        scale = theirs["sd"] or min(median - low, high - median) / 2
        for key in "mean", "sd":
            assert ours[key] == pytest.approx(theirs[key], abs=1e-6 * scale), (name, key)
        for key in levels * (name != "concentration"):  # it is judged on the log scale
            tolerance = 5e-4 * max(scale, abs(theirs[key] - median) / 2)
            assert ours[key] == pytest.approx(theirs[key], abs=tolerance), (name, key)
