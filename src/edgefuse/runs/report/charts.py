"""Plots, as addresses of SVG images. They hold none of the user's text: the page sets that around them."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from edgefuse.runs.positives import from_likeliest_down
from edgefuse.runs.report.contents import Outcome
from edgefuse.training.progress import History

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#5f6b7a"
MOST_DOTS = 5000  # more are drawn as a density
STYLE: Any = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "axes.edgecolor": "#c5ccd6",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "grid.color": "#edf0f4",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "svg.fonttype": "none",
    "svg.hashsalt": "edgefuse",  # the same run gives the same page
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], GREY),
}


def learning_curve(histories: Sequence[History], metric: str) -> str:
    """A line for each history, with a dot at the epoch that it kept."""
    with _axes("epoch", height=2.7) as axes:
        style: Any = {"alpha": 1 if len(histories) == 1 else 0.55}
        for history in histories:
            epochs = np.arange(1, history.epochs + 1)
            scores = [validation.get(metric, np.nan) for validation in history.validation]
            lines = axes.plot(epochs, scores, color=BLUE, label="validation", **style)
            axes.plot(history.kept, scores[history.kept - 1], "o", color=BLUE, markeredgecolor="white")
            if metric == "loss":
                dots = "o" if history.epochs == 1 else ""
                lines += axes.plot(epochs, history.losses, color=ORANGE, marker=dots, label="training", **style)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        if metric == "loss":
            axes.legend(handles=lines, loc="upper right")
        _look_past_the_start(axes)
        return _address(axes)


def parity(outcome: Outcome) -> str:
    points = np.stack([outcome.actual, outcome.predicted]).astype(float)
    is_finite = np.isfinite(points).all(0)
    points, bounds = points[:, is_finite], 0 if outcome.bounds is None else outcome.bounds[is_finite]
    low, high = (points.min(), points.max()) if points.size else (0, 0)
    margin = 0.04 * (high - low) or 0.04 * abs(high) or 1
    span = (low - margin, high + margin)
    with _axes("actual", height=3.9) as axes:
        if points.shape[1] <= MOST_DOTS:
            size = 4.5 if points.shape[1] <= 500 else 2.5
            style: Any = {"alpha": 0.55, "markersize": size, "markeredgewidth": 0, "rasterized": size < 4}
            for bound, marker, colour in ((0, "o", BLUE), (-1, "<", GREY), (1, ">", GREY)):
                axes.plot(*points[:, np.broadcast_to(bounds == bound, points.shape[1])], marker, color=colour, **style)
        else:
            counts = np.histogram2d(points[1], points[0], bins=120, range=[span, span])[0]
            shades = LinearSegmentedColormap.from_list("", ["#a9c6e8", "#0b2f5c"])
            axes.grid(False)
            axes.imshow(counts, shades, LogNorm(), aspect="auto", interpolation="none", origin="lower", extent=span * 2)
        axes.plot(span, span, color=ORANGE, linewidth=1)
        axes.set(xlim=span, ylim=span, ylabel="predicted")
        return _address(axes)


def ranking_curves(outcome: Outcome) -> tuple[str, str]:
    """Precision against recall, and the ROC curve, each with a line for chance. The rows must have both classes."""
    is_positive = outcome.actual[outcome.known] == outcome.positive
    _, flagged, found = from_likeliest_down(outcome.chances[outcome.known], is_positive)
    shown = np.unique(np.geomspace(1, len(found), MOST_DOTS).round().astype(int) - 1)
    found, flagged = found[shown], flagged[shown]
    recall, precision = np.append(0, found / found[-1]), found / flagged
    limits: Any = {"xlim": (-0.02, 1.02), "ylim": (-0.02, 1.02)}
    with _axes("recall", height=3.2) as axes:
        axes.step(recall, np.append(precision[0], precision), color=BLUE)
        axes.axhline(is_positive.mean(), color=ORANGE, linewidth=1)
        axes.set(ylabel="precision", **limits)
        first = _address(axes)
    with _axes("share of the negatives that are flagged", height=3.2) as axes:
        axes.plot(np.append(0, (flagged - found) / (~is_positive).sum()), recall, color=BLUE)
        axes.plot([0, 1], [0, 1], color=ORANGE, linewidth=1)
        axes.set(ylabel="recall", **limits)
        return first, _address(axes)


def _look_past_the_start(axes: Axes) -> None:
    """The first epochs can be so bad that they would flatten the rest."""
    curves = [np.ma.masked_invalid(line.get_ydata()).compressed() for line in axes.lines]
    later = np.concatenate([curve[len(curve) // 10 :] for curve in curves])
    if later.size and (spread := np.ptp(later)):
        low, high = np.clip(axes.dataLim.intervaly, later.min() - 2 * spread, later.max() + 2 * spread)
        axes.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


@contextmanager
def _axes(xlabel: str, height: float) -> Iterator[Axes]:
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # a user's own settings may ask for LaTeX
        matplotlib.rcParams.update(STYLE)
        axes = Figure(figsize=(4.1, height)).add_axes((0.16, 0.45 / height, 0.81, 1 - 0.63 / height), xlabel=xlabel)
        axes.locator_params(nbins=6)
        axes.tick_params(length=0)
        yield axes


def svg_address(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _address(axes: Axes) -> str:
    svg, figure = io.StringIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", dpi=150, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return svg_address(svg.getvalue())
