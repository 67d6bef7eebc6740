"""An independent SciPy quadrature, hard data sets, and their expected results."""

import json
from pathlib import Path

import pandas as pd

import jaxhier as jh

HERE = Path(__file__).parent


def case_model(name, **priors):
    """The model of a file in cases/, by its stem."""
    table = pd.read_csv(HERE / "cases" / f"{name}.csv", float_precision="round_trip")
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
