"""Running Chemprop's command. It pins an older RDKit, so it gets a virtual environment of its own."""

import csv
import json
import math
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from torch import Tensor

from edgefuse.data import LabelledMolecules

VERSION = "2.3.1"
CONSTRAINTS = Path(__file__).parents[1] / "constraints.txt"
TEST_PREDICTIONS = "chemprop/model_0/test_predictions.csv"


def install(store: Path, version: str = VERSION) -> None:
    environment = store / "chemprop"
    if not (environment / "bin" / "pip").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    options = ["--quiet", "--disable-pip-version-check", "--constraint", CONSTRAINTS]
    subprocess.run([environment / "bin" / "pip", "install", *options, f"chemprop=={version}"], check=True)


def program(store: Path) -> Path:
    return store.absolute() / "chemprop" / "bin" / "chemprop"


def train_command(store: Path, seed: int, device: str = "cpu") -> list[str | Path]:
    """With its defaults, on what `write_inputs` wrote."""
    inputs = ["--data-path", "data.csv", "--target-columns", "y", "--splits-file", "splits.json"]
    settings = ["--pytorch-seed", str(seed), "--accelerator", device]
    return [program(store), "train", *inputs, "--output-dir", "chemprop", *settings]


def write_inputs(folder: Path, data: LabelledMolecules, splits: dict[str, Tensor]) -> None:
    """data.csv, with the columns smiles, y and split, and the same split as splits.json."""
    ids = {"val" if name == "validation" else name: rows.tolist() for name, rows in splits.items()}
    part = {row: name for name, rows in ids.items() for row in rows}
    with (folder / "data.csv").open("w", newline="") as file:
        rows = zip(data.sources, data.targets[:, 0].tolist(), map(part.get, range(len(part))), strict=True)
        csv.writer(file).writerows([("smiles", "y", "split"), *rows])
    (folder / "splits.json").write_text(json.dumps([ids]))


def run(command: list[str | Path], folder: Path) -> None:
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"{command} failed:\n{ended.stderr}")


def read_predictions(file: Path, column: str = "y") -> list[tuple[str, float]]:
    with file.open(newline="") as lines:
        return [(row["smiles"], float(row[column])) for row in csv.DictReader(lines)]


def rmse(predictions: list[tuple[str, float]], data: LabelledMolecules, test: Tensor) -> float:
    predicted = dict(predictions)
    return math.sqrt(fmean((predicted[data.sources[i]] - float(data.targets[i, 0])) ** 2 for i in test.tolist()))
