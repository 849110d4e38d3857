"""Draw docs/speed.svg, the README's chart, from the table of whole epochs in docs/benchmarks.md.

python scripts/draw_chart.py
"""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
MODELS = {"sage": "GraphSAGE", "gilmer": "Gilmer's network", "texting": "TextING"}
DATA = {"pubmed": "PubMed", "nci1": "NCI1", "qm9": "QM9", "mr": "MR"}


def main() -> None:
    rows = re.findall(r"(?m)^\| (\w+)/(\w+) +\| ([\d.]+)x", (DOCS / "benchmarks.md").read_text(encoding="utf-8"))
    rows.sort(key=lambda row: float(row[2]))
    names = [f"{MODELS.get(model, model.upper())} on {DATA.get(data, data.title())}" for model, data, _ in rows]
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, [float(ratio) for *_, ratio in rows], color="#2f6db3"), fmt="%.3gx", padding=3)
    axes.axvline(1, color="#555555", linestyle="--", linewidth=1)
    axes.set_xlabel("Speed-up of a training epoch over the fastest of DGL and PyG")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.12, y=0.01)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "edgefuse"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
