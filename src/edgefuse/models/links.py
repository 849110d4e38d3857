"""Whether two nodes are linked, from their embeddings and from the neighbours that they share."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from edgefuse.engine.topology import TARGET, Topology
from edgefuse.graphs.parts.adjacency import runs
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import is_stock_mlp
from edgefuse.nn.sparse import Features
from edgefuse.nn.updates import mlp

OVERLAP_FEATS = 7
WORK_AT_ONCE = 1 << 21  # neighbours that are looked up
PAIRS_AT_ONCE = 1 << 16


class LinkPredictor(nn.Module):
    """From pairs of nodes [P, 2] to [P, out_feats], on a graph that has each edge once each way, and no self loop.

        z = encoder(graph with self loops, x),  output(u, v) = output(v, u) = MLP(z_u ⊙ z_v, overlap(u, v))

    `encoder` is any model of nodes that gives [N, embed_feats]. Embeddings can't tell which neighbours two nodes share,
    so `overlap` has their number, plain and weighted by 1 / log(degree) and by 1 / degree, and the two nodes' degrees.

    The MLP has one hidden layer of `hidden_feats`.

    >>> g = ef.graph(([0, 1, 1, 2], [1, 0, 2, 1]))
    >>> model = ef.models.LinkPredictor(ef.models.GCN(8, 16), embed_feats=16)
    >>> model(g, torch.randn(3, 8), torch.tensor([[0, 2]])).shape
    torch.Size([1, 2])
    """

    def __init__(self, encoder: nn.Module, embed_feats: int, out_feats: int = 2, hidden_feats: int = 64) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = mlp(embed_feats + OVERLAP_FEATS, hidden_feats, out_feats)

    def embed_pairs(self, graph: Graph, features: Features, pairs: Tensor) -> Tensor:
        """What the MLP reads for each pair, [P, embed_feats + 7]."""
        return torch.cat(list(self._embedded_parts(graph, features, pairs)))

    def forward(self, graph: Graph, features: Features, pairs: Tensor) -> Tensor:
        if not is_stock_mlp(self.head):
            return self.head(self.embed_pairs(graph, features, pairs))
        return torch.cat([self.head(part) for part in self._embedded_parts(graph, features, pairs)])

    def _embedded_parts(self, graph: Graph, features: Features, pairs: Tensor) -> Iterator[Tensor]:
        z = self.encoder(graph.add_self_loop(), features)
        overlaps = _overlap(graph.topology, pairs).to(z.dtype)
        for part, overlap in zip(pairs.split(PAIRS_AT_ONCE), overlaps.split(PAIRS_AT_ONCE), strict=True):
            yield torch.cat([z.index_select(0, part[:, 0]) * z.index_select(0, part[:, 1]), overlap], 1)


def common_neighbours(g: Topology, pairs: Tensor, weights: Tensor) -> Tensor:
    """For each pair, the sum of `weights` [N, d] over the nodes from which both have an edge."""
    size, degrees = g.num_targets, g.degrees(TARGET).long()
    edges = (g.targets.long() * size + g.sources).sort().values
    starts, neighbours = degrees.cumsum(0) - degrees, edges % size

    def of_part(part: Tensor) -> Tensor:
        near, far = part.unbind(1)
        counts = degrees[near]
        pair = torch.repeat_interleave(counts)
        candidates = neighbours[runs(starts[near], counts)]
        found = is_among(far[pair] * size + candidates, edges)
        return weights.new_zeros(len(part), weights.shape[1]).index_add_(0, pair[found], weights[candidates[found]])

    pairs = pairs.gather(1, degrees[pairs].argsort(1))  # so that a hub's neighbours are looked up, not gone through
    sizes = (degrees[pairs[:, 0]].cumsum(0) // WORK_AT_ONCE).unique_consecutive(return_counts=True)[1]
    return torch.cat([of_part(part) for part in pairs.split(sizes.tolist() or [0])])


def is_among(values: Tensor, ordered: Tensor) -> Tensor:
    """`torch.isin`, without sorting either again."""
    if not len(ordered):
        return torch.zeros_like(values, dtype=torch.bool)
    return ordered[torch.searchsorted(ordered, values).clamp(max=len(ordered) - 1)] == values


def _overlap(g: Topology, pairs: Tensor) -> Tensor:
    degrees = g.degrees(TARGET).float()
    weights = torch.stack([torch.ones_like(degrees), 1 / degrees.clamp(min=2).log(), 1 / degrees.clamp(min=1)], 1)
    common, ends = common_neighbours(g, pairs, weights), degrees[pairs].sort(1).values
    return torch.cat([common.log1p(), common[:, :1] > 0, ends.log1p(), ends[:, :1] == 0], 1)
