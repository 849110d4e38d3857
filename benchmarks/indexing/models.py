"""Each model with its inputs, at a size from 0 to 2. All but the attention layer are their packages' own."""

import contextlib
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import torch
from torch import Tensor, nn
from torch_geometric.nn import models as pyg_models
from torch_geometric.utils import scatter, softmax

import edgefuse as ef
from benchmarks.forces import systems
from benchmarks.graphs import random_pairs, undirected
from benchmarks.peers import use_packages_kept_apart

use_packages_kept_apart("models")

MOLECULES = (1, 32, 128)
NODES_AND_DEGREE = ((100, 3), (5_000, 5), (20_000, 25))
CELLS = (1, 2, 3)
CHEMPROP_DEFAULTS = {"DEFAULT_ATOM_FDIM": 72, "DEFAULT_BOND_FDIM": 14, "DEFAULT_HIDDEN_DIM": 300}


class Case(NamedTuple):
    model: nn.Module
    call: Callable[[Any], Any]  # of the model, or of a copy
    edges: int


def _molecules(size: int, triplets: bool = False) -> systems.Batch:
    return systems.molecules(triplets, MOLECULES[size], batches=1)[0]


def _graph(size: int) -> tuple[int, Tensor]:
    graph = undirected("random", random_pairs(*NODES_AND_DEGREE[size], skew=0))
    return graph.num_nodes, graph.edge_index


def _schnetpack(representation: str, size: int) -> Case:
    """Trained on forces."""
    sys.modules["torch.utils.data.dataloader"].T_co = typing.TypeVar("T_co")  # a name that PyTorch has dropped
    import schnetpack as spk

    basis = {"radial_basis": spk.nn.GaussianRBF(20, 5.0), "cutoff_fn": spk.nn.CosineCutoff(5.0)}
    model = spk.model.NeuralNetworkPotential(
        getattr(spk.representation, representation)(n_atom_basis=128, n_interactions=3, **basis),
        input_modules=[spk.atomistic.PairwiseDistances()],
        output_modules=[spk.atomistic.Atomwise(128, output_key="energy"), spk.atomistic.Forces()],
    )
    (edges,), elements, positions = _molecules(size)
    names, (j, i) = spk.properties, edges.index
    inputs = {names.Z: elements, names.idx_i: i, names.idx_j: j, names.idx_m: edges.owners}
    inputs |= {names.offsets: torch.zeros(len(i), 3), names.n_atoms: edges.sizes}
    return Case(model, lambda own: tuple(own(inputs | {names.R: positions.clone()}).values()), len(i))


def sevennet(size: int) -> Case:
    """SevenNet-0, trained on forces."""
    from sevenn.atom_graph_data import AtomGraphData
    from sevenn.train.dataload import unlabeled_atoms_to_graph

    from benchmarks import potentials

    calculator, model = potentials.sevennet()
    graph = unlabeled_atoms_to_graph(potentials.silicon(CELLS[size], seed=0), calculator.cutoff)

    def call(own: nn.Module) -> tuple[Tensor, ...]:
        result = own(AtomGraphData.from_numpy_dict(graph))
        return result["inferred_total_energy"], result["inferred_force"]

    return Case(model.train().requires_grad_(), call, graph["edge_index"].shape[1])


def orb(size: int) -> Case:
    """Two of its blocks, each of which updates the edges and sends them to both ends."""
    from orb_models.forcefield.gns import AttentionInteractionNetwork

    class Blocks(nn.ModuleList):
        def forward(self, nodes: Tensor, edges: Tensor, index: Tensor, cutoff: Tensor) -> Tensor:
            for block in self:
                nodes, edges = block(nodes, edges, index[0], index[1], cutoff)
            return nodes

    ((index, *_),), elements, _ = _molecules(size)
    count = index.shape[1]
    inputs = torch.randn(len(elements), 64), torch.randn(count, 64), index, torch.rand(count, 1)
    model = Blocks(AttentionInteractionNetwork(64, 1, 128, distance_cutoff=True, activation="silu") for _ in range(2))
    return Case(model, lambda own: own(*inputs), count)


def chemprop(size: int) -> Case:
    for name in ("data", "data.collate", "featurizers", "models", "uncertainty"):  # they pin another RDKit
        sys.modules.setdefault(f"chemprop.{name}", MagicMock())
    sys.modules.setdefault("chemprop.conf", SimpleNamespace(**CHEMPROP_DEFAULTS))
    from chemprop.nn.message_passing import BondMessagePassing

    count = 25 * (1, 64, 512)[size]  # atoms, in a chain
    first = torch.arange(count - 1)
    index = torch.stack([torch.stack([first, first + 1], 1).flatten(), torch.stack([first + 1, first], 1).flatten()])
    reverse = torch.arange(index.shape[1]) ^ 1
    graph = SimpleNamespace(V=torch.randn(count, 72), E=torch.randn(len(reverse), 14))
    graph.edge_index, graph.rev_edge_index = index, reverse
    return Case(BondMessagePassing(), lambda own: own(graph), len(reverse))


class Attention(nn.Module):
    """A graph transformer's layer, as people write it with PyG's `softmax` and `scatter`."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.project = heads, nn.Linear(width, 3 * width)

    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        (j, i), (q, k, v) = index, self.project(x).view(len(x), 3, self.heads, -1).unbind(1)
        weights = softmax((q[i] * k[j]).sum(-1) / q.shape[-1] ** 0.5, i, num_nodes=len(x))
        return scatter(weights.unsqueeze(-1) * v[j], i, dim_size=len(x)).flatten(1)


def attention(size: int) -> Case:
    count, index = _graph(size)
    x = torch.randn(count, 64)
    return Case(Attention(64, 4), lambda own: own(x, index), index.shape[1])


def pna(size: int) -> Case:
    batch = _molecules(size)
    index, x = batch.graphs[0].index, torch.randn(len(batch.elements), 64)
    options = {"aggregators": ["mean", "min", "max", "std"], "scalers": ["identity", "amplification", "attenuation"]}
    model = pyg_models.PNA(64, 64, 3, deg=index[1].bincount().bincount(), **options)
    return Case(model, lambda own: own(x, index), index.shape[1])


def _with_given_edges(model: nn.Module, batch: systems.Batch, **functions: Any) -> Case:
    """PyG's own neighbour search needs compiled extensions, so the model's module is handed the lists."""
    module, owners = sys.modules[type(model).__module__], batch.graphs[0].owners
    vars(module).update(functions)
    edges = functions["radius_graph"]().shape[1]
    return Case(model, lambda own: own(batch.elements, batch.positions, owners), edges)


def schnet(size: int) -> Case:
    batch = _molecules(size)
    return _with_given_edges(pyg_models.SchNet(cutoff=5.0), batch, radius_graph=lambda *_, **__: batch.graphs[0].index)


def visnet(size: int) -> Case:
    batch = _molecules(size)
    index = torch.cat([batch.graphs[0].index, torch.arange(len(batch.elements)).expand(2, -1)], 1)
    case = _with_given_edges(pyg_models.ViSNet(num_layers=3), batch, radius_graph=lambda *_, **__: index)
    return case._replace(call=lambda own: case.call(own)[0])


def dimenet(size: int) -> Case:
    batch = systems.molecules(False, (1, 8, 32)[size], batches=1)[0]
    j, i = index = batch.graphs[0].index
    kj, ji = ef.graph((j, i)).line_graph(backtracking=False).edges()
    kj, ji = kj[ji.argsort(stable=True)], ji.sort().values
    with contextlib.redirect_stdout(sys.stderr):
        model = pyg_models.DimeNetPlusPlus(128, 1, 4, 64, 8, 256, 7, 6, output_initializer="glorot_orthogonal")
    triplets = i, j, i[ji], j[ji], j[kj], kj, ji
    return _with_given_edges(model, batch, radius_graph=lambda *_, **__: index, triplets=lambda *_, **__: triplets)


TRAINED_ON_FORCES = {"sevennet": sevennet, "painn": lambda size: _schnetpack("PaiNN", size)}
OTHERS = {
    "schnetpack-schnet": lambda size: _schnetpack("SchNet", size),
    "orb": orb,
    "chemprop": chemprop,
    "attention": attention,
    "pyg-schnet": schnet,
    "pyg-dimenet++": dimenet,
    "pyg-visnet": visnet,
    "pyg-pna": pna,
}
CASES: dict[str, Callable[[int], Case]] = TRAINED_ON_FORCES | OTHERS
