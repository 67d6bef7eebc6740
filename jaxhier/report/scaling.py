"""A scaling study's tables and log-log plots."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxhier.report.formats import write_csv
from jaxhier.report.tables import format_table


def exponent(values: pd.Series, measured: pd.Series) -> float:
    """The slope on log-log axes over the larger half of the values, where fixed costs have faded."""
    kept = (values >= values.quantile(0.5, interpolation="lower")) & (measured > 0)
    return np.polyfit(np.log(values[kept]), np.log(measured[kept]), 1)[0] if values[kept].nunique() > 1 else np.nan


def exponents(points: pd.DataFrame) -> pd.DataFrame:
    """For each sweep and platform, how time, memory and error grow, and from which value a GPU is always faster."""
    rows = []
    for (sweep, platform), line in points.groupby(["sweep", "platform"], sort=False):
        measures = {"time": "run_seconds", "memory": "peak_memory_mb", "error": "error"}
        slopes = {f"{name}_exponent": exponent(line["value"], line[column]) for name, column in measures.items()}
        pays = _crossover(points[points["sweep"] == sweep]) if platform == "gpu" else np.nan
        rows.append({"sweep": sweep, "platform": platform, **slopes, "gpu_pays_from": pays})
    return pd.DataFrame(rows)


def _crossover(points: pd.DataFrame) -> float:
    seconds = points.pivot_table("run_seconds", "value", "platform").reindex(columns=["cpu", "gpu"]).dropna()
    ahead = (seconds["gpu"] < seconds["cpu"])[::-1].cummin()
    return ahead[ahead].index.min()


def write_study(rows: list[dict[str, Any]], skipped: list[str], folder: Path) -> tuple[str, dict[str, Any]]:
    """Write points.csv, exponents.csv and the plots. Returns the text and the document to print."""
    points = pd.DataFrame(rows).astype(dict.fromkeys(["error", "peak_memory_mb", "device_memory_mb"], float))
    fitted = exponents(points)
    write_csv(points.set_index("sweep"), folder / "points.csv")
    write_csv(fitted.set_index("sweep"), folder / "exponents.csv")
    _sweeps(points).savefig(folder / "sweeps.svg")
    if len(compared := points[points["work"].isin(["window", "fit", "hmc"]) & (points["vary"] != "groups")]):
        _error_against_time(compared).savefig(folder / "error_against_time.svg")

    shown = points[["sweep", "platform", "value", "compile_seconds", "run_seconds", "peak_memory_mb", "error"]]
    tables = [format_table(table.dropna(axis=1, how="all").set_index("sweep"), None) for table in (shown, fitted)]
    document = {"points": rows, "exponents": fitted.to_dict("records"), "skipped": skipped}
    return "\n\n".join([*tables, *(f"Not measured: {reason}" for reason in skipped)]), document


def _sweeps(points: pd.DataFrame) -> Figure:
    figure = Figure((9, 3 * points["sweep"].nunique()), layout="constrained")
    panels = figure.subplots(points["sweep"].nunique(), 2, squeeze=False)
    for (time, memory), (name, sweep) in zip(panels, points.groupby("sweep", sort=False), strict=True):
        for index, (platform, line) in enumerate(sweep.sort_values("value").groupby("platform")):
            slope = exponent(line["value"], line["run_seconds"])
            time.loglog(line["value"], line["run_seconds"], f"C{index}o-", label=f"{platform}, exponent {slope:.2f}")
            time.loglog(line["value"], line["compile_seconds"], f"C{index}:", label=f"{platform}, compiling")
            if line["peak_memory_mb"].notna().any():
                memory.loglog(line["value"], line["peak_memory_mb"], f"C{index}o-")
        time.set_title(name, parse_math=False)
        time.set(xlabel=sweep["vary"].iloc[0], ylabel="seconds")
        memory.set(xlabel=sweep["vary"].iloc[0], ylabel="peak memory of the process (MB)")
        time.legend(frameon=False)
    return figure


def _error_against_time(points: pd.DataFrame) -> Figure:
    figure = Figure((7, 4.5), layout="constrained")
    ax, names = figure.subplots(), []
    for (name, platform), line in points.sort_values("value").groupby(["sweep", "platform"], sort=False):
        ax.loglog(line["run_seconds"], line["error"].clip(lower=1e-16), "o-")
        names.append(f"{name} ({platform})")
    ax.set(xlabel="seconds, compiled", ylabel="error of the posterior means, in posterior sd")
    for text in ax.legend(ax.get_lines(), names, frameon=False).get_texts():
        text.set_parse_math(False)
    return figure
