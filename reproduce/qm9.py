"""Gilmer's network on all of QM9, with and without distances, beside compiled PyG and ridge regression on counts."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn

import edgefuse as ef
from edgefuse.data import QM9_ACCURACY, LabelledMolecules, MoleculeFeaturiser, read_qm9
from edgefuse.dataloading import GraphDataset
from edgefuse.models import GilmerMPNN
from edgefuse.training import GraphRegression, Metrics, Muon, Schedule, Task, WarmCosine, fit
from reproduce.experiment import Experiment, Result, Row, Workspace, random_splits
from reproduce.qm9_files import write_files

HELD_OUT = 10_000  # to validate, and as many to test, as in the paper
ELEMENTS = 5  # the first columns of an atom's features
GAUSSIANS, NEAREST, FARTHEST = 32, 0.9, 9.0  # in ångström
SLICES = 30  # of the time. After each, the model is validated and the learning rate moves on


class OnQM9(Experiment):
    def prepare(self, workspace: Workspace) -> None:
        if not _file(workspace).exists():
            write_files(_file(workspace))


@dataclass(frozen=True)
class Gilmer(OnQM9):
    edges: str  # "bonds" or "distances"
    model: Callable[..., GilmerMPNN]
    minutes: float  # of CPU time, compiling and validating included
    in_pyg: bool = False
    batch_size: int = 64
    learning_rate: float = 2e-3

    @property
    def protocol(self) -> str:
        return f"The paper's split sizes, {self.minutes:g} minutes"

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = _load(self.edges, cell, workspace)
        # Most molecules have nine heavy atoms. From raw targets and bonds alone, the network learns the rest badly.
        by_elements = _linear_fit(_element_counts(data), data.targets, splits["train"])
        residuals = data.targets - by_elements
        # With these weights on the standardised errors, the loss is the error ratio itself.
        weights = (residuals[splits["train"]].std(0, correction=0) / _accuracy(data)).to(workspace.device)
        task = GraphRegression(
            GraphDataset(data.graphs, residuals),
            splits,
            batch_size=self.batch_size,
            edge_field="feat",
            device=workspace.device,
            criterion=lambda errors: errors.abs() * weights,
        )
        torch.manual_seed(cell)
        model = ScaledInputs(self.model, data, self.in_pyg).to(workspace.device)
        groups = [{"params": list(model.parameters())}]
        optimizer = Muon(groups, self.learning_rate, self.learning_rate, stacks=[model.network.matrices.basis])
        timed = Timed(task, 60 * self.minutes / SLICES)
        history = fit(model, timed, optimizer, Schedule(epochs=SLICES, rate=WarmCosine(), max_gradient_norm=1))
        errors = _errors(data, splits, lambda split: by_elements[splits[split]] + task.predict(model, split))
        curve = [(self.minutes * done / SLICES, found["loss"]) for done, found in enumerate(history.validation, 1)]
        return errors | {"epochs": timed.steps / len(task), "by minute": curve}


@dataclass(frozen=True)
class Ridge(OnQM9):
    """On the number of atoms of each element, and of bonds of each type between each pair of elements."""

    @property
    def protocol(self) -> str:
        return "The same split"

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = _load("bonds", cell, workspace)
        g = data.graphs.batch()
        atoms, (sources, targets) = g.ndata["feat"][:, :ELEMENTS], g.edges()
        bonds = torch.einsum("ea,eb,et->eabt", atoms[sources], atoms[targets], g.edata["feat"]).flatten(1)
        counts = torch.cat([_element_counts(data), ef.sum_edges(g, bonds)], 1)
        predicted = _linear_fit(counts, data.targets, splits["train"])
        return _errors(data, splits, lambda split: predicted[splits[split]])


class ScaledInputs(nn.Module):
    """The network, on standardised atom features and with each distance also spread over Gaussians.

    Those are evenly spaced in the logarithm, so they are finest at the lengths of bonds.
    """

    def __init__(self, network: Callable[..., GilmerMPNN], data: LabelledMolecules, in_pyg: bool) -> None:
        super().__init__()
        atoms, self.has_distances = data.graphs.ndata["feat"], data.featuriser.edges == "distances"
        self.mean, self.scale = nn.Buffer(atoms.mean(0)), nn.Buffer(atoms.std(0).clamp(min=0.3))
        edge_width = data.featuriser.edge_width + (GAUSSIANS if self.has_distances else 0)
        self.network = network(data.featuriser.node_width, edge_width, len(data.target_names))
        self._run = _in_compiled_pyg() if in_pyg else nn.Module.__call__

    def forward(self, graph: ef.Graph, x: Tensor, e: Tensor) -> Tensor:
        if self.has_distances:
            distances, bonds = e[:, :1], e[:, 1:]
            position = (distances / NEAREST).log() * ((GAUSSIANS - 1) / math.log(FARTHEST / NEAREST))
            # The limit keeps clear of subnormal numbers, which are slow.
            squares = (position - torch.arange(GAUSSIANS, device=e.device)).square_().clamp_(max=30)
            e = torch.cat([distances / 4, bonds, squares.mul_(-0.5).exp_()], 1)
        return self._run(self.network, graph, (x - self.mean) / self.scale, e)


class Timed:
    """A task whose epochs each end after so many seconds of CPU time, wherever in the data that is."""

    def __init__(self, task: Task, seconds: float) -> None:
        self._task, self._losses, self.steps = task, None, 0
        self._ends = itertools.count(time.process_time() + seconds, seconds)

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        self._losses = self._losses or itertools.chain.from_iterable(map(self._task.losses, itertools.repeat(model)))
        end = next(self._ends)
        for loss in self._losses:
            self.steps += 1
            yield loss
            if time.process_time() >= end:
                return

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        return self._task.metrics(model, split)


def _in_compiled_pyg() -> Callable[..., Tensor]:
    """The benchmarks' form of the network for PyG. It still gets our batches, which are quicker to make."""
    from benchmarks.epochs.peer_graphs import PygGraph
    from benchmarks.epochs.peer_models import gilmer

    compiled = torch.compile(gilmer, dynamic=True)

    def run(network: GilmerMPNN, graph: ef.Graph, x: Tensor, e: Tensor) -> Tensor:
        owners = torch.repeat_interleave(graph.batch_num_nodes())
        return compiled(network, PygGraph(torch.stack(graph.edges()), owners, graph.batch_size), x, e)

    return run


def _file(workspace: Workspace) -> Path:
    return workspace.store / "qm9" / "qm9.sdf"


def _load(edges: str, seed: int, workspace: Workspace) -> tuple[LabelledMolecules, dict[str, Tensor]]:
    data = read_qm9(_file(workspace), MoleculeFeaturiser("gilmer", edges, hydrogens=True))
    return data, random_splits(torch.arange(len(data.graphs)), seed, "validation", "test", size=HELD_OUT)


def _element_counts(data: LabelledMolecules) -> Tensor:
    return torch.segment_reduce(data.graphs.ndata["feat"][:, :ELEMENTS], "sum", lengths=data.graphs.batch_num_nodes())


def _linear_fit(counts: Tensor, targets: Tensor, train: Tensor) -> Tensor:
    """Every molecule's targets, by ridge regression on the training ones."""
    ridge, x = RidgeCV((1e-3, 1e-2, 0.1, 1, 10), alpha_per_target=True), counts.double()
    return torch.from_numpy(ridge.fit(x[train].numpy(), targets[train].numpy()).predict(x.numpy())).float()


def _accuracy(data: LabelledMolecules) -> Tensor:
    return torch.tensor([QM9_ACCURACY[name] for name in data.target_names])


def _errors(data: LabelledMolecules, splits: dict[str, Tensor], predict: Callable[[str], Tensor]) -> Result:
    """For each split, each target's MAE ÷ its chemical accuracy, and their mean."""
    result = {}
    for split in ("validation", "test"):
        ratios = (predict(split) - data.targets[splits[split]]).abs().mean(0) / _accuracy(data)
        result |= {
            split: float(ratios.mean()),
            f"{split} by target": dict(zip(data.target_names, ratios.tolist(), strict=True)),
        }
    return result


_GATED = partial(GilmerMPNN, readout="gated", output_hidden_feats=128)
BY_BONDS = partial(_GATED, hidden_feats=96, rounds=5, message="matrix")
BY_DISTANCES = partial(_GATED, hidden_feats=64, rounds=4, edge_hidden_feats=23, edge_layers=1)

ROWS = [
    Row("ridge/qm9", Ridge(), 1, digits=2),
    Row("gilmer-bonds/qm9", Gilmer("bonds", BY_BONDS, 5), 1, "2.57", digits=2),
    Row("gilmer-distances/qm9", Gilmer("distances", BY_DISTANCES, 60), 1, "0.68", digits=2),
    Row("gilmer-pyg/qm9", Gilmer("distances", BY_DISTANCES, 60, in_pyg=True), 1, digits=2),
]
