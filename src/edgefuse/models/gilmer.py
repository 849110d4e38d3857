"""The networks for quantum chemistry of Gilmer et al. (arXiv 1704.01212)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edgefuse.graphs.readouts import sum_nodes
from edgefuse.graphs.structure import Graph
from edgefuse.models.mpnn import MPNN, State
from edgefuse.nn import GatedSumPooling, GRUUpdate, Set2Set
from edgefuse.nn.inputs import check_option, edge_rows, one_hot, zero_padded
from edgefuse.nn.nn_conv import edge_network
from edgefuse.nn.pooling import broadcast
from edgefuse.nn.updates import mlp


class GilmerMPNN(MPNN):
    """From atoms x [N, in_feats] and edges e to [molecules, out_feats]. With d = `hidden_feats`,

        h⁰ = x padded with zeros, or projected if it is wider than d
        m_i = Σ_{j→i} A(e_ji) h_j + b,  h'_i = GRU(h_i, m_i),  with the same weights in every round
        output = head(readout(hᵀ ‖ x))

    e is features [E, edge_feats], such as a distance and a one-hot bond type, or integer labels [E] below `edge_feats`,
    such as bond types, virtual edges and distance bins. A is 2d × d: the paper's matrices for incoming and outgoing
    edges, which in a molecule join the same atoms.

        message="edge_network"   A is an MLP of e, with `edge_layers` hidden layers of `edge_hidden_feats`
        message="matrix"         A is a matrix for each label, or linear in features
        readout="set2set"        Set2Set(Linear(·)) with `set2set_steps`, and an MLP as the head
        readout="gated"          Σ_i σ(MLP(·)) ⊙ MLP(·), and a Linear as the head
        master_feats > 0         a master node of that width, with its own GRU, hears and tells every atom
        towers > 1               each slice of h has its own A and GRU; one MLP mixes the slices after a round
    """

    def __init__(
        self,
        in_feats: int,
        edge_feats: int,
        out_feats: int,
        hidden_feats: int = 50,
        rounds: int = 6,
        message: str = "edge_network",
        readout: str = "set2set",
        towers: int = 1,
        master_feats: int = 0,
        edge_hidden_feats: int = 50,
        edge_layers: int = 4,
        set2set_steps: int = 12,
        output_hidden_feats: int = 200,
    ) -> None:
        d, wide = hidden_feats, output_hidden_feats
        if towers < 1 or d % towers:
            raise ValueError(f"towers must divide hidden_feats={d} into equal slices, got {towers}")
        has_network = check_option(("edge_network", "matrix"), message, "message") == "edge_network"
        code_widths = [edge_feats] + [edge_hidden_feats] * (edge_layers if has_network else 0)
        bonds: nn.Module = _Bonds(d, towers, code_widths[-1], has_network)
        update: nn.Module = GRUUpdate(d, 2 * d, bias=False) if towers == 1 else _Towers(d, towers)
        if master_feats:
            bonds, update = _MasterMessage(bonds, d, master_feats), _MasterUpdate(update, master_feats)
        pooling: nn.Module
        if check_option(("set2set", "gated"), readout, "readout") == "set2set":
            pooling, head = _ProjectedSet2Set(d + in_feats, d, set2set_steps), mlp(2 * d, wide, out_feats)
        else:
            pooling, head = GatedSumPooling(*(mlp(d + in_feats, wide, wide) for _ in range(2))), mlp(wide, out_feats)
        super().__init__(
            encoder=nn.Linear(in_feats, d) if in_feats > d else None,
            message=bonds,
            update=update,
            rounds=rounds,
            readout=pooling,
            head=head,
        )
        self.edge_feats, self.hidden_feats, self.master_feats = edge_feats, d, master_feats
        # All of the edge network but its last Linear, which never runs on the edges.
        self.edge_code = mlp(*code_widths).append(nn.ReLU()) if len(code_widths) > 1 else nn.Identity()

    def start(self, graph: Graph, x: Tensor, e: Tensor | None) -> tuple[State, Tensor]:
        if e is not None and e.dim() == 1 and not e.is_floating_point():
            e = one_hot(e, self.edge_feats, x.dtype)
        code = self.edge_code(edge_rows(graph, e, self.edge_feats))
        h = zero_padded(self.encoder(x), self.hidden_feats)
        return _WithMaster(h, h.new_zeros(graph.batch_size, self.master_feats)) if self.master_feats else h, code

    def read_nodes(self, graph: Graph, x: Tensor, states: list[State]) -> Tensor:
        return torch.cat([states[-1].atoms if self.master_feats else states[-1], x], 1)


class _Bonds(nn.Module):
    """m_i = Σ_{j→i} Linear(code_ji) h_j + b in each tower: from [N, d] to [N, 2d]."""

    def __init__(self, width: int, towers: int, code_feats: int, matrix_bias: bool) -> None:
        super().__init__()
        part = width // towers
        # Scaled so that a message starts no larger than a state, whatever the widths.
        weight = torch.randn(towers, part * 2 * part, code_feats) * (part * (code_feats if matrix_bias else 1)) ** -0.5
        self.weight = nn.Parameter(weight)
        self.matrix_bias = nn.Parameter(torch.zeros(weight.shape[:2])) if matrix_bias else None
        self.bias = nn.Parameter(torch.zeros(2 * width))

    def forward(self, graph: Graph, h: Tensor, code: Tensor) -> Tensor:
        towers = len(self.weight)
        biases = [None] * towers if self.matrix_bias is None else self.matrix_bias.unbind()
        parts = zip(h.chunk(towers, 1), self.weight.unbind(), biases, strict=True)
        received = [edge_network(graph.topology, part, code, weight, bias) for part, weight, bias in parts]
        return torch.cat(received, 1) + self.bias


class _Towers(nn.Module):
    def __init__(self, width: int, towers: int) -> None:
        super().__init__()
        self.grus = nn.ModuleList(GRUUpdate(width // towers, 2 * width // towers, bias=False) for _ in range(towers))
        self.mix = mlp(width, width, width)

    def forward(self, h: Tensor, m: Tensor) -> Tensor:
        parts = zip(self.grus, h.chunk(len(self.grus), 1), m.chunk(len(self.grus), 1), strict=True)
        return self.mix(torch.cat([gru(state, message) for gru, state, message in parts], 1))


class _WithMaster(NamedTuple):
    atoms: Tensor
    master: Tensor  # a row for each molecule


class _MasterMessage(nn.Module):
    """The master's edges are of one type, so its matrix moves out of the sum over the atoms."""

    def __init__(self, bonds: nn.Module, width: int, master_feats: int) -> None:
        super().__init__()
        self.bonds = bonds
        self.to_atoms, self.to_master = nn.Linear(master_feats, 2 * width, bias=False), nn.Linear(width, master_feats)

    def forward(self, graph: Graph, h: _WithMaster, code: Tensor) -> _WithMaster:
        atoms = self.bonds(graph, h.atoms, code) + broadcast(graph, self.to_atoms(h.master))
        return _WithMaster(atoms, self.to_master(sum_nodes(graph, h.atoms)))


class _MasterUpdate(nn.Module):
    def __init__(self, atoms: Callable[[Tensor, Tensor], Tensor], master_feats: int) -> None:
        super().__init__()
        self.atoms, self.master = atoms, GRUUpdate(master_feats, master_feats, bias=False)

    def forward(self, h: _WithMaster, m: _WithMaster) -> _WithMaster:
        return _WithMaster(self.atoms(h.atoms, m.atoms), self.master(h.master, m.master))


class _ProjectedSet2Set(nn.Module):
    def __init__(self, in_feats: int, width: int, steps: int) -> None:
        super().__init__()
        self.project, self.set2set = nn.Linear(in_feats, width), Set2Set(width, steps, 1)

    def forward(self, graph: Graph, s: Tensor) -> Tensor:
        return self.set2set(graph, self.project(s))
