"""An epoch of GIN on batches of small molecules: batching, forward, backward and Adam."""

import copy
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import edgefuse as ef
from benchmarks.epochs import peer_models
from benchmarks.epochs.peer_graphs import PygGraph
from benchmarks.graphs import Graph
from benchmarks.measure import OURS, Step
from edgefuse.dataloading import GraphDataLoader, GraphDataset

ELEMENTS, FEWEST_ATOMS, MOST_ATOMS = 37, 10, 50
WORKERS = 4  # that collate PyG's batches beside a GPU

Batch = tuple[tuple[Any, ...], Tensor]  # a model's arguments, and the labels
Forward = Callable[..., Tensor]  # of the model and those arguments


class Epoch(Step):
    """Each call trains a copy of the model for an epoch. What is compared is its output before any training."""

    def __init__(
        self, model: nn.Module, forward: Forward, batches: Callable[[bool], Iterable[Batch]], compiled: bool = False
    ) -> None:
        self._model, self._batches = copy.deepcopy(model), batches
        self.inputs = list(self._model.parameters())
        self.forward = torch.compile(forward, dynamic=True) if compiled else forward
        self._optimiser = torch.optim.Adam(self.inputs, 1e-3, fused=True)
        with torch.no_grad():
            self._first_output = forward(self._model.eval(), *next(iter(batches(False)))[0])
        self._model.train()

    def __call__(self) -> tuple[Tensor, ...]:
        for arguments, labels in self._batches(True):
            self._optimiser.zero_grad()
            F.cross_entropy(self.forward(self._model, *arguments), labels).backward()
            self._optimiser.step()
        return (self._first_output,)


def epoch(batch_size: int, graph: Graph, width: int) -> dict[str, Step]:
    molecules, device = _molecules(graph), graph.device
    dataset = GraphDataset(map(_as_graph, molecules), torch.cat([own.y for own in molecules])).to(device)
    beside = {"num_workers": WORKERS, "persistent_workers": True, "pin_memory": True} if graph.on_gpu else {}
    loaders = {False: DataLoader(molecules, batch_size), True: DataLoader(molecules, batch_size, True, **beside)}

    def ours(shuffle: bool) -> Iterable[Batch]:
        loader = GraphDataLoader(dataset, batch_size=batch_size, shuffle=shuffle)
        return (((g, g.ndata["x"]), labels) for g, labels in loader)

    def in_pyg(shuffle: bool) -> Iterable[Batch]:
        for batch in loaders[shuffle]:
            batch = batch.to(device, non_blocking=True)
            yield (PygGraph(batch.edge_index, batch.batch, batch.num_graphs), batch.x), batch.y

    model = ef.models.GIN(ELEMENTS, 2, width).to(device)
    return {
        OURS: Epoch(model, nn.Module.__call__, ours),
        "pyg": Epoch(model, peer_models.gin, in_pyg),
        "pyg-compiled": Epoch(model, peer_models.gin, in_pyg, compiled=True),
    }


def _molecules(graph: Graph) -> list[Data]:
    """Runs of the graph's nodes, each with the edges inside it, random elements and a random label."""
    edges, found, start = graph.edge_index.cpu(), [], 0
    for atoms in itertools.cycle((FEWEST_ATOMS + torch.randperm(MOST_ATOMS - FEWEST_ATOMS + 1)).tolist()):
        if start + atoms > graph.num_nodes:
            break
        first, last = torch.searchsorted(edges[1], torch.tensor([start, start + atoms])).tolist()
        own = edges[:, first:last] - start
        x = F.one_hot(torch.randint(ELEMENTS, (atoms,)), ELEMENTS).float()
        found.append(Data(x, own[:, (own[0] >= 0) & (own[0] < atoms)], y=torch.randint(2, (1,))))
        start += atoms
    return found


def _as_graph(molecule: Data) -> ef.Graph:
    g = ef.graph(tuple(molecule.edge_index), num_nodes=len(molecule.x))
    g.ndata["x"] = molecule.x
    return g
