"""Gilmer's network on a sample of QM9, with and without distances, beside ridge regression on counts."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor

import edgefuse as ef
from edgefuse.data import QM9_ACCURACY, LabelledMolecules, MoleculeFeaturiser, read_qm9
from edgefuse.dataloading import GraphDataset
from edgefuse.training import GRAPH_RECIPES, GraphRegression, Recipe
from reproduce.experiment import Experiment, Result, Row, Workspace, random_splits, train

SAMPLE = "qm9/qm9_10k.sdf.gz"
ELEMENTS = 5  # the first columns of an atom's features


@dataclass(frozen=True)
class Gilmer(Experiment):
    edges: str  # "bonds" or "distances"
    recipe: Recipe

    @property
    def protocol(self) -> str:
        return f"Random 80/10/10, {self.recipe.schedule.epochs} epochs"

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = _load(self.edges, cell, workspace)
        featuriser, labelled = data.featuriser, self.edges == "bonds"
        # Most molecules have nine heavy atoms. From raw targets and bonds alone, the network learns the rest badly.
        by_elements = _linear_fit(_element_counts(data.graphs.batch()), data.targets, splits["train"])
        task = GraphRegression(
            GraphDataset(data.graphs, data.targets - by_elements),
            splits,
            batch_size=self.recipe.batch_size,
            edge_field="type" if labelled else "feat",
            device=workspace.device,
            criterion=torch.abs,
        )
        edge_width = featuriser.num_edge_types if labelled else featuriser.edge_width
        model, _ = train(self.recipe, (featuriser.node_width, edge_width, len(QM9_ACCURACY)), task, cell, workspace)
        return _errors(data, splits, lambda split: by_elements[splits[split]] + task.predict(model, split).cpu())


@dataclass(frozen=True)
class Ridge(Experiment):
    """On the number of atoms of each element, and of bonds of each type between each pair of elements."""

    @property
    def protocol(self) -> str:
        return "The same split"

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = _load("bonds", cell, workspace)
        g = data.graphs.batch()
        atoms, (sources, targets) = g.ndata["feat"][:, :ELEMENTS], g.edges()
        bonds = torch.einsum("ea,eb,et->eabt", atoms[sources], atoms[targets], g.edata["feat"]).flatten(1)
        predicted = _linear_fit(
            torch.cat([_element_counts(g), ef.sum_edges(g, bonds)], 1), data.targets, splits["train"]
        )
        return _errors(data, splits, lambda split: predicted[splits[split]])


def _element_counts(g: ef.Graph) -> Tensor:
    return ef.sum_nodes(g, g.ndata["feat"][:, :ELEMENTS])


def _linear_fit(counts: Tensor, targets: Tensor, train: Tensor) -> Tensor:
    """Every molecule's targets, by ridge regression on the training ones."""
    ridge, x = RidgeCV((1e-3, 1e-2, 0.1, 1, 10), alpha_per_target=True), counts.double()
    return torch.from_numpy(ridge.fit(x[train].numpy(), targets[train].numpy()).predict(x.numpy())).float()


def _load(edges: str, seed: int, workspace: Workspace) -> tuple[LabelledMolecules, dict[str, Tensor]]:
    data = read_qm9(workspace.file(SAMPLE), MoleculeFeaturiser("gilmer", edges, hydrogens=True))
    return data, random_splits(torch.arange(len(data.graphs)), seed, "validation", "test")


def _errors(data: LabelledMolecules, splits: dict[str, Tensor], predict: Callable[[str], Tensor]) -> Result:
    """For each split, each target's MAE ÷ its chemical accuracy, and their mean."""
    accuracy, result = torch.tensor([QM9_ACCURACY[name] for name in data.target_names]), {}
    for split in ("validation", "test"):
        ratios = (predict(split) - data.targets[splits[split]]).abs().mean(0) / accuracy
        result |= {
            split: float(ratios.mean()),
            f"{split} by target": dict(zip(data.target_names, ratios.tolist(), strict=True)),
        }
    return result


ROWS = [
    Row("ridge/qm9", Ridge(), 1, digits=2),
    Row("gilmer-bonds/qm9", Gilmer("bonds", GRAPH_RECIPES["gilmer"]), 1, "2.57", digits=2),
    Row(
        "gilmer-distances/qm9",
        Gilmer("distances", GRAPH_RECIPES["gilmer"]),
        1,
        "0.68",
        digits=2,
    ),
]
