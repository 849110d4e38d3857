"""The energy and forces of silicon from a model of SevenNet-0's shape, written in e3nn, with random weights."""

import copy
import itertools
import math
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import edgefuse as ef
from benchmarks.graphs import Graph
from benchmarks.measure import OURS, Step

CUTOFF, BASIS, NEIGHBOURS, LAYERS = 5.0, 8, 28, 5


class Interaction(nn.Module):
    """A convolution between two mixings of the channels, a skip connection, and a gate."""

    def __init__(self, given: str, wanted: str) -> None:
        from e3nn import o3
        from e3nn.nn import FullyConnectedNet, Gate

        super().__init__()
        inputs, outputs, harmonics = o3.Irreps(given), o3.Irreps(wanted), o3.Irreps("0e+1e+2e")
        gates = o3.Irreps([(channels, "0e") for channels, _ in outputs[1:]])
        self.gate = Gate(outputs[:1], [F.silu], gates, [F.silu] * len(gates), outputs[1:])
        paths = sorted(
            (out, i, j)
            for (i, x), (j, y) in itertools.product(enumerate(inputs), enumerate(harmonics))
            for out in x.ir * y.ir
            if out in outputs
        )
        messages = o3.Irreps([(inputs[i].mul, out) for out, i, _ in paths])
        instructions = [(i, j, k, "uvu", True) for k, (_, i, j) in enumerate(paths)]
        self.product = o3.TensorProduct(inputs, harmonics, messages, instructions, shared_weights=False)
        self.filter = FullyConnectedNet([BASIS, 64, 64, self.product.weight_numel], F.silu)
        self.before, self.skip = o3.Linear(inputs, inputs), o3.Linear(inputs, self.gate.irreps_in)
        self.after = o3.Linear(messages.simplify(), self.gate.irreps_in)

    def forward(self, x: Tensor, pairs: Tensor, harmonics: Tensor, basis: Tensor) -> Tensor:
        messages = self.product(self.before(x)[pairs[0]], harmonics, self.filter(basis))
        total = messages.new_zeros(len(x), messages.shape[1]).index_add_(0, pairs[1], messages)
        return self.gate(self.after(total / NEIGHBOURS**0.5) + self.skip(x))


class Potential(nn.Module):
    def __init__(self, width: int, layers: int = LAYERS) -> None:
        from e3nn import o3

        super().__init__()
        scalars, hidden = f"{width}x0e", f"{width}x0e+{width // 2}x1e+{width // 4}x2e"
        irreps = [scalars, *[hidden] * (layers - 1), scalars]
        self.interactions = nn.ModuleList(itertools.starmap(Interaction, itertools.pairwise(irreps)))
        self.embedding, self.readout = nn.Embedding(1, width), o3.Linear(scalars, "0e")
        self.harmonics = o3.SphericalHarmonics([0, 1, 2], True, "component", "1e")
        self.frequencies = nn.Buffer(torch.arange(1, BASIS + 1) * math.pi / CUTOFF)

    def forward(self, elements: Tensor, pairs: Tensor, vectors: Tensor) -> Tensor:
        """Each atom's energy, from the vector along each edge."""
        distances = vectors.norm(dim=1, keepdim=True)
        envelope = 0.5 * (torch.cos(distances * (math.pi / CUTOFF)) + 1)
        basis, harmonics = torch.sin(distances * self.frequencies) * (envelope / distances), self.harmonics(vectors)
        x = self.embedding(elements)
        for interaction in self.interactions:
            x = interaction(x, pairs, harmonics, basis)
        return self.readout(x)


@cache
def _model(width: int, device: torch.device) -> nn.Module:
    return Potential(width).to(device).requires_grad_(False)


def forces(graph: Graph, width: int) -> dict[str, Step]:
    """The edges' lengths are drawn at random, which changes no cost."""
    elements = torch.zeros(graph.num_nodes, dtype=torch.int64, device=graph.device)
    directions = F.normalize(torch.randn(graph.num_edges, 3, device=graph.device))
    vectors = (directions * torch.empty_like(directions[:, :1]).uniform_(2.3, 4.6)).requires_grad_()
    model = _model(width, graph.device)
    models = {OURS: ef.accelerate(copy.deepcopy(model)), "e3nn": model}
    return {
        name: Step(lambda own=own: own(elements, graph.edge_index, vectors), [vectors]) for name, own in models.items()
    }
