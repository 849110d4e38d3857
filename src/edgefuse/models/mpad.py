"""The message-passing attention network for documents, of Nikolentzos et al. (arXiv 1908.06267)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import TARGET, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.building import construction
from edgefuse.graphs.parts.partition import Partition
from edgefuse.graphs.readouts import broadcast_nodes, mean_nodes, membership, sum_nodes
from edgefuse.graphs.structure import Graph
from edgefuse.models.mpnn import MPNN
from edgefuse.nn import GRUUpdate, SelfAttentionPooling
from edgefuse.nn.dense import Dropout, Linear
from edgefuse.nn.inputs import check_option, edge_weights
from edgefuse.nn.updates import BatchNorm, mlp


class MPAD(MPNN):
    """From word vectors x [N, in_feats] to [documents, out_feats].

        H⁰ = Linear(dropout(x)),  Hᵗ = GRU_t(Hᵗ⁻¹, MLP_t(D⁻¹ A Hᵗ⁻¹))
        document = ReLU(Linear(BN(‖ over t ≥ 1 of SelfAttentionPooling_t(words' Hᵗ) ‖ master's Hᵗ)))
        output = Linear(dropout(document))

    A holds the weights e [E], by default ones, and D their sums into each node. The model adds a master node to each
    document, which starts at zero and is joined both ways to every word with weight 1. In a state, the masters' rows
    follow the words'.

    There are `rounds` rounds, and all states are `hidden_feats` wide.
    """

    def __init__(
        self, in_feats: int, out_feats: int, hidden_feats: int = 64, rounds: int = 2, dropout: float = 0.5
    ) -> None:
        if rounds < 1:
            raise ValueError(f"rounds must be at least 1, got {rounds}")
        d = hidden_feats
        super().__init__(
            encoder=Linear(in_feats, d),
            message=_mean_with_master,
            update=[_Update(d) for _ in range(rounds)],
            rounds=rounds,
            readout=_ReadEveryRound(d, rounds, extra_feats=rounds * d),
            head=nn.Sequential(Dropout(dropout), Linear(d, out_feats)),
        )
        self.dropout = Dropout(dropout)

    def forward(self, graph: Graph, x: Tensor, e: Tensor | None = None, *, with_head: bool = True) -> Tensor:
        """Without the head it gives the documents' embeddings, as the first level of `HierarchicalMPAD`."""
        return super().forward(graph, x, e) if with_head else self.embed_graphs(graph, x, e)

    def start(self, graph: Graph, x: Tensor, e: Tensor | None) -> tuple[Tensor, Tensor]:
        words = self.encoder(self.dropout(x))
        return F.pad(words, (0, 0, 0, graph.batch_size)), edge_weights(graph, e, x)

    def read_nodes(self, graph: Graph, x: Tensor, states: list[Tensor]) -> Tensor:
        return _words_and_masters(graph, states[-1])[0].clone()  # a view would hold the masters' rows too

    def read_graphs(self, graph: Graph, x: Tensor, states: list[Tensor]) -> Tensor:
        words, masters = zip(*(_words_and_masters(graph, state) for state in states[1:]), strict=True)
        return self.readout(graph, words, *masters)


class HierarchicalMPAD(nn.Module):
    """MPAD on each sentence, then a second level that makes documents of the sentences' embeddings. By `variant`:

        sentence-att   ReLU(Linear(SelfAttentionPooling(sentences)))
        clique         MPAD's rounds and readout without a master; each sentence hears all the others
        path           the same; each sentence hears the one before it

    The batch has a graph for each sentence, in order. `sentences` says how many each document has; keep it on the host.

    It maps word vectors x [N, in_feats] to [documents, out_feats]. The other arguments are those of `MPAD`.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        variant: str = "sentence-att",
        hidden_feats: int = 64,
        rounds: int = 2,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        d = hidden_feats
        self.words = MPAD(in_feats, out_feats, d, rounds, dropout)
        self.documents: nn.Module
        if check_option(("sentence-att", "clique", "path"), variant, "variant") == "sentence-att":
            attention, dense = SelfAttentionPooling(d), nn.Sequential(Linear(d, d), nn.ReLU())
            self.documents = MPNN(message=[], update=[], rounds=0, readout=attention, head=dense)
        else:
            self.documents = MPNN(
                message=_mean_of_others if variant == "clique" else _previous,
                update=[_Update(d) for _ in range(rounds)],
                rounds=rounds,
                join=_after_each_round,
                readout=_ReadEveryRound(d, rounds),
            )

    def forward(self, graph: Graph, x: Tensor, e: Tensor | None, sentences: Tensor | Sequence[int]) -> Tensor:
        return self.words.head(self.embed_graphs(graph, x, e, sentences))

    def embed(self, graph: Graph, x: Tensor, e: Tensor | None = None) -> Tensor:
        """The words' embeddings, [N, hidden_feats]."""
        return self.words.embed(graph, x, e)

    def embed_graphs(self, graph: Graph, x: Tensor, e: Tensor | None, sentences: Tensor | Sequence[int]) -> Tensor:
        """The documents' embeddings, [documents, hidden_feats]. `self.words.embed_graphs` gives the sentences'."""
        return self.documents(_sentences_as_nodes(graph, sentences), self.words(graph, x, e, with_head=False))


class _Update(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp, self.gru = mlp(width, width, width, batch_norm=True), GRUUpdate(width, width)

    def forward(self, h: Tensor, m: Tensor) -> Tensor:
        return self.gru(h, self.mlp(m))


class _ReadEveryRound(nn.Module):
    """From the nodes' states [N, d] after each round, and `extra_feats` more values for each graph, to [graphs, d]."""

    def __init__(self, width: int, rounds: int, extra_feats: int = 0) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(SelfAttentionPooling(width) for _ in range(rounds))
        joined = rounds * width + extra_feats
        self.dense = nn.Sequential(BatchNorm(joined), Linear(joined, width), nn.ReLU())

    def forward(self, graph: Graph, states: Sequence[Tensor], *extra: Tensor) -> Tensor:
        pooled = [attention(graph, h) for attention, h in zip(self.attentions, states, strict=True)]
        return self.dense(torch.cat([*pooled, *extra], 1))


def _after_each_round(states: list[Tensor]) -> list[Tensor]:
    return states[1:]


def _words_and_masters(graph: Graph, state: Tensor) -> tuple[Tensor, ...]:
    return state.split([graph.num_nodes(), graph.batch_size])


def _mean_with_master(graph: Graph, state: Tensor, weights: Tensor) -> Tensor:
    words, masters = _words_and_masters(graph, state)
    to_words = _weighted_mean(graph.topology, words, weights, broadcast_nodes(graph, masters))
    return torch.cat([to_words, mean_nodes(graph, words)])


@fused
def _weighted_mean(g: Topology, h: Tensor, weights: Tensor, master: Tensor) -> Tensor:
    return (aggregate(g, source(g, h) * weights) + master) / (aggregate(g, weights) + 1)


@outside_compiler
def _sentences_as_nodes(graph: Graph, sentences: Tensor | Sequence[int]) -> Graph:
    """A batch of documents. It needs no edges: a clique's would grow with the square of the sentences."""
    counts = Partition.of(sentences, "sentence", graph.device)
    if counts.num_rows != graph.batch_size:
        raise ValueError(f"the documents have {counts.num_rows} sentences, but the batch has {graph.batch_size} graphs")
    none = torch.empty(0, dtype=torch.int64, device=graph.device)
    documents = construction.graph((none, none), num_nodes=graph.batch_size)
    documents.ndata.partition = counts
    return documents


def _mean_of_others(documents: Graph, h: Tensor) -> Tensor:
    members = membership(documents)
    others = (members.degrees(TARGET)[members.ids(TARGET)] - 1).clamp(min=1)
    return (broadcast_nodes(documents, sum_nodes(documents, h)) - h) / others.unsqueeze(1)


def _previous(documents: Graph, h: Tensor) -> Tensor:
    owners = membership(documents).ids(TARGET)
    is_first = owners.diff(prepend=owners[:1] - 1) > 0
    return h.roll(1, 0).masked_fill(is_first.unsqueeze(1), 0)
