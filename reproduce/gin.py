"""GIN under its paper's protocol, which picks the epoch on the folds that it reports."""

from dataclasses import dataclass, replace
from functools import partial

import torch

from edgefuse.data import load_gin
from edgefuse.dataloading import GraphDataset
from edgefuse.models import GIN
from edgefuse.training import GRAPH_RECIPES, GraphClassification, Recipe, WarmCosine
from reproduce.experiment import Experiment, Result, Row, Workspace, stratified_fold, train

EPOCH_BATCHES = 50


@dataclass(frozen=True)
class TenFolds(Experiment):
    data: str
    recipe: Recipe

    @property
    def protocol(self) -> str:
        return f"GIN's: best of {self.recipe.schedule.epochs} epochs on the held-out folds"

    def run(self, cell: int, workspace: Workspace) -> Result:
        data = load_gin(self.data, workspace.folder("gin"))
        rest, held_out = stratified_fold(data.labels, cell)
        task = GraphClassification(
            GraphDataset(data.graphs, data.labels),
            {"train": rest, "validation": held_out},
            batch_size=self.recipe.batch_size,
            epoch_batches=EPOCH_BATCHES,
            device=workspace.device,
        )
        _, curve = train(self.recipe, (data.graphs.ndata["feat"].shape[1], len(data.classes)), task, cell, workspace)
        return {"curve": [100 * metrics["accuracy"] for metrics in curve]}

    def scores(self, results: list[Result]) -> list[float]:
        """Each fold's accuracy in the epoch at which their mean is highest."""
        curves = torch.tensor([result["curve"] for result in results], dtype=torch.float64)
        return curves[:, curves.mean(0).argmax()].tolist()


BIOLOGICAL = replace(GRAPH_RECIPES["gin"], model=partial(GIN, hidden_feats=32))
SOCIAL = replace(GRAPH_RECIPES["gin"], model=partial(GIN, readout="mean"))
LARGE = replace(
    BIOLOGICAL,
    model=partial(GIN, hidden_feats=32, dropout=0.0),
    schedule=replace(BIOLOGICAL.schedule, epochs=70, rate=WarmCosine()),
    batch_size=64,
)

ROWS = [
    Row("gin/mutag", TenFolds("MUTAG", BIOLOGICAL), 10, "89.4 ± 5.6"),
    Row("gin/proteins", TenFolds("PROTEINS", BIOLOGICAL), 10, "76.2 ± 2.8"),
    Row("gin/imdb-b", TenFolds("IMDBBINARY", SOCIAL), 10, "75.1 ± 5.1"),
    Row("gin/nci1", TenFolds("NCI1", LARGE), 10, "82.7 ± 1.7"),
]
