"""GCN and GAT on the citation graphs, and on PubMed the same GAT made of DGL's and PyG's layers."""

from dataclasses import dataclass, replace
from functools import partial

from edgefuse.data import LabelledGraph, load_planetoid
from edgefuse.models import GAT
from edgefuse.training import RECIPES, NodeClassification, Recipe, Task, evaluate
from reproduce.experiment import Experiment, Result, Row, Workspace, train
from reproduce.peer_gat import PeerGAT, TwoHops


@dataclass(frozen=True)
class Planetoid(Experiment):
    data: str
    recipe: Recipe

    @property
    def protocol(self) -> str:
        return f"Standard split, up to {self.recipe.schedule.epochs:,} epochs"

    def run(self, cell: int, workspace: Workspace) -> Result:
        data = load_planetoid(self.data, workspace.folder("planetoid"))
        recipe, task = self.training(data, workspace.device)
        model, curve = train(recipe, (data.features.shape[1], len(data.classes)), task, cell, workspace)
        scores = {split: 100 * evaluate(model, task, split)["accuracy"] for split in ("validation", "test")}
        return scores | {"epochs": len(curve)}

    def training(self, data: LabelledGraph, device: str) -> tuple[Recipe, Task]:
        return self.recipe, NodeClassification(data, device)


@dataclass(frozen=True)
class OnPeer(Planetoid):
    peer: str  # "dgl" or "pyg"

    @property
    def protocol(self) -> str:
        return "The same recipe and starting weights"

    def training(self, data: LabelledGraph, device: str) -> tuple[Recipe, Task]:
        recipe = replace(self.recipe, model=lambda *widths: PeerGAT(self.recipe.model(*widths), self.peer))
        return recipe, TwoHops(data, device)


AUTHORS_GAT = replace(RECIPES["gat"], model=partial(GAT, message_dropout=0.6))
GAT_FOR_PUBMED = replace(AUTHORS_GAT, model=partial(AUTHORS_GAT.model, num_output_heads=8), learning_rate=0.01, l2=1e-3)

ROWS = [
    Row("gcn/cora", Planetoid("cora", RECIPES["gcn"]), 10, "81.5"),
    Row("gcn/citeseer", Planetoid("citeseer", RECIPES["gcn"]), 10, "70.3"),
    Row("gcn/pubmed", Planetoid("pubmed", RECIPES["gcn"]), 10, "79.0"),
    Row("gat/cora", Planetoid("cora", AUTHORS_GAT), 10, "83.0 ± 0.7"),
    Row("gat/citeseer", Planetoid("citeseer", AUTHORS_GAT), 10, "72.5 ± 0.7"),
    Row("gat/pubmed", Planetoid("pubmed", GAT_FOR_PUBMED), 30, "79.0 ± 0.3"),
    Row("gat-dgl/pubmed", OnPeer("pubmed", GAT_FOR_PUBMED, "dgl"), 30),
    Row("gat-pyg/pubmed", OnPeer("pubmed", GAT_FOR_PUBMED, "pyg"), 30),
]
