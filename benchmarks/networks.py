"""Test scores of `edgefuse train nodes` with default options, on public graphs that are given to it as CSV files.

The graphs are read from the folders heterophilous, tolokers and planetoid of the one that EDGEFUSE_DATA names.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas

from benchmarks.report import saved_table
from edgefuse import runs
from edgefuse.data import load_planetoid

HETEROPHILOUS = {
    "minesweeper": "heterophilous/minesweeper.npz",
    "tolokers": "tolokers/tolokers.npz",
    "actor": "heterophilous/actor.npz",
    "chameleon": "heterophilous/chameleon_filtered.npz",
}
GRAPHS = (*HETEROPHILOUS, "cora", "citeseer", "pubmed")
PEERS = ("sage", "MLP", "trees on means")
HEADER = ["graph", "score", "run", "network", "boosting", *PEERS, "seconds", "CPU seconds", "chosen"]


def load(name: str, split: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The edges, and each node's features, label and part. The citation graphs have one published split."""
    data = Path(os.environ["EDGEFUSE_DATA"])
    if name in HETEROPHILOUS:
        arrays = np.load(data / HETEROPHILOUS[name])
        edges, features, labels = arrays["edges"], arrays["node_features"], arrays["node_labels"]
        rows = [arrays[f"{part}_masks"][split] for part in ("train", "val", "test")]
    else:
        papers = load_planetoid(name, data / "planetoid")
        edges, labels = np.column_stack(papers.graph.edges()), papers.labels.numpy()
        features, rows = papers.features.to_dense().numpy(), [nodes.numpy() for nodes in papers.splits.values()]
        features = features if name == "pubmed" else (features > 0).astype(int)  # the words as they are published
    parts = np.full(len(labels), "", object)
    for part, chosen in zip(("train", "val", "test"), rows, strict=True):
        parts[chosen] = part
    return edges, features, labels, parts


def as_files(name: str, split: int, folder: Path) -> runs.Nodes:
    edges, features, labels, parts = load(name, split)
    pandas.DataFrame(edges, columns=["source", "target"]).to_csv(folder / "edges.csv", index=False)
    nodes = pandas.DataFrame(features).add_prefix("x").assign(label=[f"c{x}" if x >= 0 else "" for x in labels])
    nodes.assign(split=parts).to_csv(folder / "nodes.csv", index_label="id")
    return runs.Nodes(folder / "edges.csv", folder / "nodes.csv")


def peers(name: str, split: int, score: str) -> dict[str, float]:
    """A plain MLP at its best validation epoch, and LightGBM on a node's features and its neighbours' means."""
    import lightgbm
    from scipy import sparse
    from sklearn.metrics import accuracy_score, roc_auc_score
    from sklearn.neural_network import MLPClassifier

    edges, x, y, parts = load(name, split)
    train, validation, test = (parts == part for part in ("train", "val", "test"))

    def scored(model: Any, features: np.ndarray, rows: np.ndarray) -> float:
        chances = model.predict_proba(features[rows])
        return roc_auc_score(y[rows], chances[:, 1]) if score == "auc" else accuracy_score(y[rows], chances.argmax(1))

    mlp, epochs = MLPClassifier([64], random_state=split), []
    for _ in range(60):
        mlp.partial_fit(x[train], y[train], classes=np.unique(y[train]))
        epochs.append((scored(mlp, x, validation), scored(mlp, x, test)))
    links = sparse.coo_array((np.ones(len(edges)), edges.T), (len(x), len(x)))
    links = ((links + links.T) > 0).astype(np.float32)
    both = np.hstack([x, links @ x / links.sum(1).clip(1)[:, None], links.sum(1)[:, None]])
    trees = lightgbm.LGBMClassifier(n_estimators=1000, learning_rate=0.05, colsample_bytree=0.5, n_jobs=1, verbose=-1)
    stopping = lightgbm.early_stopping(50, verbose=False)
    trees.fit(both[train], y[train], eval_X=both[validation], eval_y=y[validation], callbacks=[stopping])
    return {"MLP": max(epochs, key=lambda scores: scores[0])[1], "trees on means": scored(trees, both, test)}


def measure(name: str, split: int, with_peers: bool, time_budget: float | None) -> dict[str, Any]:
    score = "auc" if name in ("minesweeper", "tolokers") else "accuracy"
    with tempfile.TemporaryDirectory() as scratch:
        kind, start = as_files(name, split, Path(scratch)), time.process_time()
        result = runs.train(kind, out=Path(scratch, "run"), seed=split, time_budget=time_budget).result
        found = {"graph": name, "score": score, "run": result["test"][score], "seconds": result["seconds"]}
        found |= {member: scores["test"][score] for member, scores in result["members"].items()}
        found["CPU seconds"] = time.process_time() - start
        found["chosen"] = next(trial["name"] for trial in result["tried"] if trial["chosen"])
        if with_peers:
            found["sage"] = runs.train(kind, out=Path(scratch, "sage"), seed=split, model="sage").result["test"][score]
            found |= peers(name, split, score) if name in HETEROPHILOUS else {}
    return found


def cells(row: dict[str, Any]) -> list[str]:
    def cell(key: str, value: Any) -> str:
        return value if isinstance(value, str) else f"{value:.0f}" if "seconds" in key else f"{100 * value:.1f}"

    return [cell(key, row.get(key, "")) for key in HEADER]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS, help=", ".join(GRAPHS))
    parser.add_argument("--splits", type=int, nargs="+", default=[0, 1, 2], help="each is the seed too")
    parser.add_argument("--peers", action="store_true", help="also score GraphSAGE alone, an MLP and plain boosting")
    parser.add_argument("--time-budget", type=float, help="raise it on a busy machine, so that no network is cut short")
    arguments, means = parser.parse_args(), []
    for name in arguments.graphs:
        found = []
        for split in arguments.splits:
            found.append(measure(name, split, arguments.peers, arguments.time_budget))
            print("; ".join(cells(found[-1])), file=sys.stderr)
        columns = {key: [row[key] for row in found] for key in found[0]}
        means.append(
            {key: ", ".join(dict.fromkeys(x)) if isinstance(x[0], str) else fmean(x) for key, x in columns.items()}
        )
    print(saved_table("networks", HEADER, list(map(cells, means))))


if __name__ == "__main__":
    main()
