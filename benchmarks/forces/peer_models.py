"""The same models on the peers' primitives. Each takes one of ours for its weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.epochs.peer_graphs import PygGraph
from benchmarks.forces.models import ForceField, TripletModel, envelope


class IndexedGraph(PygGraph):
    """`index_select` and `index_add_` alone."""

    def sum_edges(self, e: Tensor) -> Tensor:
        return e.new_zeros(self.owners.shape[0], *e.shape[1:]).index_add_(0, self.targets, e)

    def pool(self, h: Tensor, reduce: str) -> Tensor:
        assert reduce == "sum"
        if self.num_graphs == 1:  # `torch.compile` fails on a scatter into a single element
            return h.sum(0, keepdim=True)
        return h.new_zeros(self.num_graphs, *h.shape[1:]).index_add_(0, self.owners, h)


def force_field(model: ForceField, g: Any, elements: Tensor, positions: Tensor) -> Tensor:
    distances = g.both_ends("sub", positions, positions).norm(dim=1, keepdim=True)
    basis, fading = torch.exp(model.sharpness * (distances - model.centres) ** 2), envelope(distances)
    h = model.embedding(elements)
    for layer in model.interactions:
        h = h + layer.update(g.sum(layer.before(h), layer.filter(basis) * fading))
    return g.pool(model.readout(h), "sum")


def triplet_model(model: TripletModel, g: Any, lines: Any, elements: Tensor, positions: Tensor) -> Tensor:
    vectors = g.both_ends("sub", positions, positions)
    distances = vectors.norm(dim=1, keepdim=True)
    radial, directions = model.radial_basis(distances), vectors / distances
    cosines = lines.both_ends("mul", directions, directions).sum(1, keepdim=True)
    spherical = model.spherical_basis(lines.at_sources(radial), cosines)
    ends = g.both_ends("add", model.sender(elements), model.receiver(elements))
    m, energies = F.silu(ends + model.of_length(radial)), 0
    for block in model.blocks:
        m = block.updated(m, lines.sum(block.sent(m, radial), block.of_angle(spherical)))
        energies = energies + block.readout(g.sum_edges(m * block.gate(radial)))
    return g.pool(energies, "sum")
