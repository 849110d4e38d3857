"""`edgefuse train` and `edgefuse predict` beside Chemprop's commands, each with its defaults, from start to exit."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

from benchmarks.report import saved_table
from reproduce import chemprop
from reproduce.experiment import Workspace
from reproduce.molecules import load_split

EDGEFUSE = [sys.executable, "-m", "edgefuse"]
HEADER = ["job", "ours_s", "chemprop_s", "speed_up", "ours_rmse", "chemprop_rmse"]


def race(name: str, seed: int, molecules: int, workspace: Workspace) -> Iterator[list[str]]:
    """Trains on one split and then, for the models that this gives, predicts this many of Lipophilicity's molecules."""
    data, splits = load_split(name, seed, workspace)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        chemprop.write_inputs(folder, data, splits)
        ours = ["train", "molecules", "data.csv", "--target", "y", "--split-column", "split", "--out", "run"]
        seconds = _time(folder, [*ours, "--seed", str(seed)], chemprop.train_command(workspace.store, seed))
        tested = _predictions(folder / "run/test_predictions.csv", folder / chemprop.TEST_PREDICTIONS)
        errors = [f"{chemprop.rmse(predictions, data, splits['test']):.3f}" for predictions in tested]
        yield [f"train on {name}, split {seed}", *seconds, *errors]
        if molecules:
            yield [f"predict {molecules:,} molecules", *_predict(folder, molecules, workspace), "", ""]


def _predict(folder: Path, molecules: int, workspace: Workspace) -> list[str]:
    """Neither program notices that molecules repeat."""
    smiles = list(islice(cycle(load_split("lipophilicity", 0, workspace)[0].sources), molecules))
    (folder / "new.csv").write_text("\n".join(["smiles", *smiles]))
    theirs = [chemprop.program(workspace.store), "predict", "--test-path", "new.csv", "--model-paths", "chemprop"]
    theirs += ["--preds-path", "theirs.csv", "--accelerator", "cpu"]
    seconds = _time(folder, ["predict", "run", "new.csv", "--out", "ours.csv"], theirs)
    for predictions in _predictions(folder / "ours.csv", folder / "theirs.csv"):
        assert [source for source, _ in predictions] == smiles
    return seconds


def _predictions(ours: Path, theirs: Path) -> list[list[tuple[str, float]]]:
    return [chemprop.read_predictions(ours, "predicted_y"), chemprop.read_predictions(theirs)]


def _time(folder: Path, ours: list[str], theirs: list[str | Path]) -> list[str]:
    seconds = []
    for command in ([*EDGEFUSE, *ours, "--device", "cpu"], theirs):
        start = time.perf_counter()
        chemprop.run(command, folder)
        seconds.append(time.perf_counter() - start)
    return [*(f"{taken:.1f}" for taken in seconds), f"{seconds[1] / seconds[0]:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["esol", "lipophilicity"], help="MoleculeNet's, for regression")
    parser.add_argument("--splits", type=int, nargs="+", default=[0], help="the seeds of the reproduction's splits")
    parser.add_argument("--molecules", type=int, default=100_000, help="how many to predict, with the first models")
    parser.add_argument("--store", type=Path, default=Path(".reproduce"), help="where Chemprop is installed")
    arguments = parser.parse_args()
    data = os.environ.get("EDGEFUSE_DATA")
    workspace, rows = Workspace(Path(data) if data else None, arguments.store), []
    if not chemprop.program(workspace.store).exists():
        chemprop.install(workspace.store)
    for name in arguments.sets:
        for seed in arguments.splits:
            for row in race(name, seed, 0 if rows else arguments.molecules, workspace):
                print("; ".join(row), file=sys.stderr)
                rows.append(row)
    print(saved_table("command", HEADER, rows))


if __name__ == "__main__":
    main()
