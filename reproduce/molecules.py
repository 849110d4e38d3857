"""The D-MPNN beside Chemprop, on the same splits of MoleculeNet's sets."""

import csv
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from edgefuse.data import LabelledMolecules, load_moleculenet
from edgefuse.dataloading import GraphDataset
from edgefuse.training import GRAPH_RECIPES, GraphRegression, Recipe, evaluate
from reproduce.experiment import Experiment, Result, Row, Workspace, random_splits, train

CONSTRAINTS = Path(__file__).parents[1] / "constraints.txt"


@dataclass(frozen=True)
class DirectedBonds(Experiment):
    data: str
    recipe: Recipe

    @property
    def protocol(self) -> str:
        return f"Random 80/10/10, {self.recipe.schedule.epochs} epochs"

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = _load(self.data, cell, workspace)
        task = GraphRegression(
            GraphDataset(data.graphs, data.targets),
            splits,
            batch_size=self.recipe.batch_size,
            edge_field="feat",
            device=workspace.device,
        )
        widths = data.featuriser.node_width, data.featuriser.edge_width, 1
        model, _ = train(self.recipe, widths, task, cell, workspace)
        return {split: evaluate(model, task, split)["rmse"] for split in ("validation", "test")}


@dataclass(frozen=True)
class Chemprop(Experiment):
    """`chemprop train` with its defaults. It pins an older RDKit, so it gets a virtual environment of its own."""

    data: str
    version: str = "2.3.1"

    @property
    def protocol(self) -> str:
        return f"The same splits, the defaults of {self.version}"

    def prepare(self, workspace: Workspace) -> None:
        environment = workspace.store / "chemprop"
        if not (environment / "bin" / "pip").exists():
            subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        install = ["install", "--quiet", "--disable-pip-version-check", "--constraint", CONSTRAINTS]
        subprocess.run([environment / "bin" / "pip", *install, f"chemprop=={self.version}"], check=True)

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = _load(self.data, cell, workspace)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with (folder / "data.csv").open("w", newline="") as file:
                rows = zip(data.sources, data.targets[:, 0].tolist(), strict=True)
                csv.writer(file).writerows([("smiles", "y"), *rows])
            ids = {"train": splits["train"], "val": splits["validation"], "test": splits["test"]}
            (folder / "splits.json").write_text(json.dumps([ids], default=Tensor.tolist))
            command = [workspace.store / "chemprop" / "bin" / "chemprop", "train", "--data-path", "data.csv"]
            command += ["--splits-file", "splits.json", "--output-dir", "out", "--pytorch-seed", str(cell)]
            command += ["--accelerator", torch.device(workspace.device).type]
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if ended.returncode:
                raise RuntimeError(f"Chemprop failed:\n{ended.stderr}")
            with (folder / "out" / "model_0" / "test_predictions.csv").open(newline="") as file:
                predicted = {row["smiles"]: float(row["y"]) for row in csv.DictReader(file)}
        test = splits["test"].tolist()
        errors = torch.tensor([predicted[data.sources[i]] for i in test]) - data.targets[test, 0]
        return {"test": float(errors.square().mean().sqrt())}


def _load(name: str, seed: int, workspace: Workspace) -> tuple[LabelledMolecules, dict[str, Tensor]]:
    data = load_moleculenet(name, workspace.folder("moleculenet"))
    return data, random_splits(torch.arange(len(data.graphs)), seed, "validation", "test")


SMALL = GRAPH_RECIPES["dmpnn"]
LARGE = replace(SMALL, model=partial(SMALL.model, depth=4), schedule=replace(SMALL.schedule, epochs=50))

ROWS = [
    row
    for name, recipe in (("esol", SMALL), ("freesolv", SMALL), ("lipophilicity", LARGE))
    for row in (
        Row(f"dmpnn/{name}", DirectedBonds(name, recipe), 3, below=f"chemprop/{name}", digits=3),
        Row(f"chemprop/{name}", Chemprop(name), 3, digits=3),
    )
]
