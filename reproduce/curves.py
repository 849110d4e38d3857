"""The learning curves of the rows that train for a fixed time."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from reproduce.experiment import Result


def draw_curves(results: Mapping[str, list[Result]], file: Path) -> None:
    """From the first cell of each such row. Without any, nothing is drawn."""
    curves = {name: cells[0]["by minute"] for name, cells in results.items() if "by minute" in cells[0]}
    if not curves:
        return
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(*zip(*curve, strict=True), marker=".", label=name)
    axes.set(xlabel="Minutes on one core", ylabel="Error ratio on the validation set", yscale="log")
    axes.set_yticks(ticks := [1, 1.5, 2, 3, 5, 10], map(str, ticks))
    axes.minorticks_off()
    axes.grid(axis="y", color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "edgefuse"}):
        figure.savefig(file, metadata={"Date": None})
