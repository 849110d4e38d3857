"""The networks for quantum chemistry of Gilmer et al. (arXiv 1704.01212)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, on_edges, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.readouts import broadcast_nodes, sum_nodes
from edgefuse.graphs.structure import Graph
from edgefuse.models.mpnn import MPNN, Message, State
from edgefuse.nn import GatedSumPooling, GRUUpdate, Set2Set
from edgefuse.nn.dense import FusedSequential, Linear, is_stock_mlp, linear
from edgefuse.nn.inputs import check_option, edge_rows, zero_padded
from edgefuse.nn.typed_sources import AllTypedSources, checked_types
from edgefuse.nn.updates import mlp

Receiver = Callable[[Tensor], Tensor]  # from the states h to the messages m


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

    There are `rounds` rounds. The MLPs of the readout and the head are `output_hidden_feats` wide.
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
        receive: Message = _receive
        update: nn.Module = GRUUpdate(d, 2 * d, bias=False) if towers == 1 else _Towers(d, towers)
        if master_feats:
            receive, update = _MasterMessage(d, master_feats), _MasterUpdate(update, master_feats)
        pooling: nn.Module
        if check_option(("set2set", "gated"), readout, "readout") == "set2set":
            pooling, head = _ProjectedSet2Set(d + in_feats, d, set2set_steps), mlp(2 * d, wide, out_feats)
        else:
            pooling, head = GatedSumPooling(*(mlp(d + in_feats, wide, wide) for _ in range(2))), mlp(wide, out_feats)
        super().__init__(
            encoder=Linear(in_feats, d) if in_feats > d else None,
            message=receive,
            update=update,
            rounds=rounds,
            readout=pooling,
            head=head,
        )
        self.hidden_feats, self.master_feats = d, master_feats
        hidden_widths = [edge_hidden_feats] * edge_layers if has_network else []
        self.matrices = _EdgeMatrices([edge_feats, *hidden_widths], d, towers)

    def start(self, graph: Graph, x: Tensor, e: Tensor | None) -> tuple[State, Receiver]:
        h = zero_padded(self.encoder(x), self.hidden_feats)
        state = _WithMaster(h, h.new_zeros(graph.batch_size, self.master_feats)) if self.master_feats else h
        return state, self.matrices(graph, e)

    def read_nodes(self, graph: Graph, x: Tensor, states: list[State]) -> Tensor:
        return torch.cat([states[-1].atoms if self.master_feats else states[-1], x], 1)


class _EdgeMatrices(nn.Module):
    """A(e) = Σ_k code_k(e) basis_k in each tower, which is an MLP of e with its last Linear spelt out.

    So Σ_j A(e_ji) h_j = Σ_k basis_k (Σ_j code_k(e_ji) h_j): no edge holds a matrix, and each node takes one product.
    The compiler derives the same from the plain equation, as in `NNConv`, but on graphs of 18 nodes its messages
    measured 20 to 50% slower, forward and backward.
    """

    def __init__(self, code_widths: list[int], width: int, towers: int) -> None:
        super().__init__()
        self.edge_feats, part, is_deep = code_widths[0], width // towers, len(code_widths) > 1
        with_one = nn.ConstantPad1d((0, 1), 1.0)  # which stands for the last Linear's bias
        self.code: nn.Module = nn.Identity()
        if is_deep:
            self.code = nn.Sequential(FusedSequential(*mlp(*code_widths), nn.ReLU()), with_one)
        terms = code_widths[-1] + is_deep
        self.basis = nn.Parameter(torch.randn(towers, terms, part, 2 * part) / (terms * part) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(2 * width))

    def forward(self, graph: Graph, e: Tensor | None) -> Receiver:
        """All that depends on the edges alone is done here, once for all rounds."""
        g = graph.topology
        if e is None or e.is_floating_point():
            return self._by_code(g, self.code(edge_rows(graph, e, self.edge_feats)))
        one_hot = torch.eye(self.edge_feats, dtype=self.basis.dtype, device=self.basis.device)
        if not is_stock_mlp(self.code):
            return self._by_code(g, self.code(one_hot[checked_types(g, e, self.edge_feats)]))
        edges = AllTypedSources(g, e, self.edge_feats, slices=len(self.basis))
        if isinstance(self.code, nn.Identity):
            matrices = edges.zero_unused(self.basis.transpose(0, 1)).permute(1, 0, 3, 2)
        else:  # one code serves all the edges of a label
            matrices = torch.einsum("lk,tkab->tlba", self.code(edges.zero_unused(one_hot)), self.basis)
        weights = matrices.flatten(1, 2)
        return lambda h: edges.sums(h, weights) + self.bias

    def _by_code(self, g: Topology, code: Tensor) -> Receiver:
        weights = self.basis.flatten(1, 2)

        def receive(h: Tensor) -> Tensor:
            sums = _sums_by_code(g, code, h)
            if len(weights) == 1:
                return linear(sums.flatten(1), weights.squeeze(0).T, self.bias)
            by_tower = sums.unflatten(2, (len(weights), -1)).permute(2, 0, 1, 3).flatten(2)
            return torch.bmm(by_tower, weights).transpose(0, 1).flatten(1) + self.bias

        return receive


@fused
def _sums_by_code(g: Topology, code: Tensor, h: Tensor) -> Tensor:
    return aggregate(g, on_edges(g, code).unsqueeze(2) * source(g, h).unsqueeze(1))


def _receive(graph: Graph, h: Tensor, receive: Receiver) -> Tensor:
    return receive(h)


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

    def __init__(self, width: int, master_feats: int) -> None:
        super().__init__()
        self.to_atoms, self.to_master = Linear(master_feats, 2 * width, bias=False), Linear(width, master_feats)

    def forward(self, graph: Graph, h: _WithMaster, receive: Receiver) -> _WithMaster:
        atoms = receive(h.atoms) + broadcast_nodes(graph, self.to_atoms(h.master))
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
        self.project, self.set2set = Linear(in_feats, width), Set2Set(width, steps, 1)

    def forward(self, graph: Graph, s: Tensor) -> Tensor:
        return self.set2set(graph, self.project(s))
