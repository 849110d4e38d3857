"""The D-MPNN beside Chemprop, on the same splits of MoleculeNet's sets."""

import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from edgefuse.data import LabelledMolecules, load_moleculenet
from edgefuse.dataloading import GraphDataset
from edgefuse.runs.kinds.recipes import MOLECULE_RECIPES
from edgefuse.training import GRAPH_RECIPES, GraphRegression, Recipe, evaluate
from reproduce import chemprop
from reproduce.experiment import Experiment, Result, Row, Workspace, random_splits, train


@dataclass(frozen=True)
class DirectedBonds(Experiment):
    data: str
    recipe: Recipe

    @property
    def protocol(self) -> str:
        return f"Random 80/10/10, {self.recipe.schedule.epochs} epochs"

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = load_split(self.data, cell, workspace)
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
    """`chemprop train` with its defaults."""

    data: str
    version: str = chemprop.VERSION

    @property
    def protocol(self) -> str:
        return f"The same splits, the defaults of {self.version}"

    def prepare(self, workspace: Workspace) -> None:
        chemprop.install(workspace.store, self.version)

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = load_split(self.data, cell, workspace)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            chemprop.write_inputs(folder, data, splits)
            chemprop.run(chemprop.train_command(workspace.store, cell, torch.device(workspace.device).type), folder)
            predictions = chemprop.read_predictions(folder / chemprop.TEST_PREDICTIONS)
        return {"test": chemprop.rmse(predictions, data, splits["test"])}


def load_split(name: str, seed: int, workspace: Workspace) -> tuple[LabelledMolecules, dict[str, Tensor]]:
    data = load_moleculenet(name, workspace.folder("moleculenet"))
    return data, random_splits(torch.arange(len(data.graphs)), seed, "validation", "test")


SMALL = GRAPH_RECIPES["dmpnn"]
LARGE = replace(SMALL, model=partial(SMALL.model, depth=4), schedule=replace(SMALL.schedule, epochs=50))
ATTENTIVE = MOLECULE_RECIPES["attentive"]  # the command's default

ROWS = [
    Row("dmpnn/esol", DirectedBonds("esol", SMALL), 3, digits=3),
    Row("chemprop/esol", Chemprop("esol"), 3, digits=3),
    Row("dmpnn/freesolv", DirectedBonds("freesolv", SMALL), 3, digits=3),
    Row("chemprop/freesolv", Chemprop("freesolv"), 3, digits=3),
    Row("dmpnn/lipophilicity", DirectedBonds("lipophilicity", LARGE), 3, digits=3),
    Row("dmpnn-attentive/lipophilicity", DirectedBonds("lipophilicity", ATTENTIVE), 3, digits=3),
    Row("chemprop/lipophilicity", Chemprop("lipophilicity"), 3, digits=3),
]
