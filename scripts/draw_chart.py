"""Draw docs/speed.svg, the README's chart, from the whole epochs in docs/results/epochs.csv.

python scripts/draw_chart.py
"""

from pathlib import Path

import matplotlib
import pandas
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
MODELS = {"sage": "GraphSAGE", "gilmer": "Gilmer's network", "texting": "TextING"}
DATA = {"pubmed": "PubMed", "nci1": "NCI1", "qm9": "QM9", "mr": "MR"}


def label(job: str) -> str:
    model, data = job.split("/")
    return f"{MODELS.get(model, model.upper())} on {DATA.get(data, data.title())}"


def main() -> None:
    jobs = pandas.read_csv(DOCS / "results" / "epochs.csv").sort_values("speed_up", kind="stable")
    jobs = jobs[~jobs["job"].str.startswith("own-loop/")]  # a user's script, and none of our models
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(jobs["job"].map(label), jobs["speed_up"], color="#2f6db3"), fmt="%.3gx", padding=3)
    axes.axvline(1, color="#555555", linestyle="--", linewidth=1)
    axes.set_xlabel("Speed-up of a training epoch over the fastest of DGL and PyG")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.12, y=0.01)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "edgefuse"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
