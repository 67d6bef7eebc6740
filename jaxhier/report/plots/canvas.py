"""What the plots share: axes, colours, and marks whose cost does not grow with the data."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, NullLocator

from jaxhier.errors import InputError
from jaxhier.report.plots.lettering import literal
from jaxhier.report.scales import Scale

T = TypeVar("T")
Side = Literal["x", "y"]

BLUE, ORANGE, GREY, INK = "#1f6aa5", "#d55e00", "#8c949b", "#22282d"
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a51a3", INK)
SMALL = 8  # points, for ticks and notes
MOST_DOTS = 20_000
_MOST_VECTORS = 500  # more marks than this are drawn as an image, which bounds the size of an SVG or a PDF


def expect(result: Any, kind: type[T], maker: str) -> T:
    if not isinstance(result, kind):
        raise InputError(f"This plot takes a result of {maker}, not a {type(result).__name__}.")
    return result


def prepare(ax: Axes | None, x: str = "", y: str = "", height: float = 4.0) -> Axes:
    """Labelled axes with few ticks, on a new pyplot figure unless `ax` is given."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(6.4, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=SMALL)
    for axis, label in (ax.xaxis, x), (ax.yaxis, y):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
        text, style = literal([label], 70)
        axis.set_label_text(text[0], fontsize=SMALL + 1, **style)
    return ax


def heading(ax: Axes, text: str) -> None:
    """A note above the axes. Giving `y` spares Matplotlib a search for room, which measures every tick."""
    (text,), style = literal([text], 100)
    ax.set_title(text, fontsize=SMALL + 1, y=1, pad=5, **style)


def name_rows(ax: Axes, side: Side, labels: Sequence[str], positions: Any = None, most: int = 30) -> None:
    texts, style = literal(labels, most)
    axis = getattr(ax, f"{side}axis")
    axis.set_ticks(np.arange(len(texts)) if positions is None else positions, texts, **style)
    ax.tick_params(side, length=0)


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    # Matplotlib drops labels that start with an underscore, so the real ones go in afterwards.
    box = ax.legend(handles, ["x"] * len(handles), loc="upper left", fontsize=SMALL, edgecolor="none")
    texts, style = literal(labels, 40)
    for entry, text in zip(box.get_texts(), texts, strict=True):
        entry.set(text=text, **style)


class _RatioLocator(Locator):
    """A few round numbers on a logarithmic axis of any span."""

    def __call__(self) -> Any:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        if high < 4 * low:
            return [tick for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high) if tick > 0]
        decades = np.arange(np.floor(np.log10(low)), np.log10(high))
        if high < 300 * low:
            return np.outer(10**decades, [1, 2, 5]).ravel()
        return 10 ** decades[decades % (len(decades) // 6 + 1) == 0]


def logarithmic(ax: Axes, side: Side) -> None:
    """Matplotlib's own labels for such an axis would load its parser of mathematics."""
    ax.set(**{f"{side}scale": "log"})
    axis = getattr(ax, f"{side}axis")
    axis.set_major_locator(_RatioLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def use_scale(ax: Axes, scale: Scale, *sides: Side) -> None:
    for side in sides if scale.forward is np.exp else ():
        logarithmic(ax, side)


def dots(ax: Axes, x: Any, y: Any, **style: Any) -> Any:
    """Points that get smaller and fainter as they grow many."""
    crowd = max(len(x) / 100, 1)
    look = {
        "s": max(20 / crowd**0.6, 1.5),
        "alpha": max(0.9 / crowd**0.3, 0.3),
        "color": BLUE,
        "linewidths": 0,
    }
    return ax.scatter(x, y, rasterized=len(x) > _MOST_VECTORS, **look | style)


def bars(ax: Axes, along: Side, at: Any, lower: Any, upper: Any, **style: Any) -> LineCollection:
    """Intervals that run `along` one axis, at places on the other."""
    segments = np.stack(np.broadcast_arrays(lower, at, upper, at), axis=-1).reshape(-1, 2, 2)
    return lines(ax, segments if along == "x" else segments[..., ::-1], **style)


def lines(ax: Axes, curves: Any, **style: Any) -> LineCollection:
    look: dict[str, Any] = {"colors": BLUE, "linewidths": 1.0}
    collection = LineCollection(curves, **look | style)
    ax.add_collection(collection)
    ax.autoscale_view()
    return collection


def spaced(values: np.ndarray, most: int) -> np.ndarray:
    """Indices of up to `most` values at evenly spaced ranks, in ascending order, both extremes included."""
    order = np.argsort(values, kind="stable")
    return order if len(order) <= most else order[np.linspace(0, len(order) - 1, most).round().astype(int)]


def share_shown(shown: int, total: int) -> str:
    return f"{total:,} groups" if shown == total else f"{shown:,} of {total:,} groups"


def bulk(values: np.ndarray) -> np.ndarray:
    """The values without the furthest-flung, so that a heavy tail does not squash the rest into one bar."""
    values = values[np.isfinite(values)]
    if not len(values):
        return values
    least, low, high, most = np.quantile(values, [0.002, 0.1, 0.9, 0.998], method="nearest")
    if high > low:
        least, most = max(least, low - 1.5 * (high - low)), min(most, high + 1.5 * (high - low))
    return values[(least <= values) & (values <= most)]


def span(values: Any, margin: float = 0.05) -> tuple[float, float]:
    """Limits around the finite values, which differ even if those do not."""
    finite = np.ravel(values)[np.isfinite(np.ravel(values))]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    room = margin * (high - low) if high - low > 1e-13 * abs(high) else 0.05 * abs(high) or 0.5
    return float(low - room), float(high + room)
