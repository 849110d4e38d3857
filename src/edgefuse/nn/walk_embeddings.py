"""Embeddings of nodes, learned like those of words, with random walks for sentences.

Give a module's `sample` to a `DataLoader` of node ids as its `collate_fn`, and call the module for each batch's loss.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import Topology
from edgefuse.graphs.parts.ids import Ids
from edgefuse.graphs.passing.operators import gsddmm
from edgefuse.graphs.relations import Etype
from edgefuse.graphs.structure import Graph
from edgefuse.graphs.walks.sampling import random_walk


class _SkipGram(nn.Module):
    def __init__(self, count: int, emb_dim: int, window_size: int, negative_size: int, sparse: bool) -> None:
        super().__init__()
        self.emb_dim, self.window_size, self.negative_size = emb_dim, window_size, negative_size
        self.node_embed, self.context_embed = (nn.Embedding(count, emb_dim, sparse=sparse) for _ in "nc")
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.uniform_(self.node_embed.weight, -1 / self.emb_dim, 1 / self.emb_dim)
        nn.init.zeros_(self.context_embed.weight)

    def _nearby(self, walks: Tensor) -> tuple[Tensor, ...]:
        """Every two nodes that are within a window of each other, both ways, as positions in the flattened walks."""
        steps = torch.arange(walks.shape[1], device=walks.device)
        gaps = (steps - steps.unsqueeze(1)).abs()
        pairs = ((gaps > 0) & (gaps <= self.window_size)).nonzero()
        starts = torch.arange(len(walks), device=walks.device).view(-1, 1, 1) * walks.shape[1]
        positions = (starts + pairs).flatten(0, 1)
        return positions[(walks.flatten()[positions] >= 0).all(1)].unbind(1)


class DeepWalk(_SkipGram):
    """The embeddings of Perozzi et al. (arXiv 1403.6652) for the nodes of `g`, in `node_embed`, `emb_dim` wide.

    With z for those and c for `context_embed`, the loss is the mean of

        −log σ(z_u·c_v) − neg_weight Σ_w log σ(−z_u·c_w)

    over the nodes u and v within `window_size` steps on a walk of `walk_length` nodes. The `negative_size` nodes w are
    drawn from the batch's walks with `fast_neg`, and otherwise from the graph. A product counts as at most ±6. With
    `sparse`, gradients are sparse, for `torch.optim.SparseAdam`.

    >>> model = ef.nn.DeepWalk(ef.graph(([0, 1], [1, 0])), emb_dim=4, walk_length=3, window_size=1)
    >>> model(model.sample([0, 1])).backward()
    """

    def __init__(
        self,
        g: Graph,
        emb_dim: int = 128,
        walk_length: int = 40,
        window_size: int = 5,
        neg_weight: float = 1,
        negative_size: int = 5,
        fast_neg: bool = True,
        sparse: bool = True,
    ) -> None:
        if walk_length <= window_size:
            raise InvalidValueError(f"walk_length must be above window_size={window_size}, got {walk_length}")
        super().__init__(g.num_nodes(), emb_dim, window_size, negative_size, sparse)
        self.g, self.walk_length, self.neg_weight, self.fast_neg = g, walk_length, neg_weight, fast_neg

    def sample(self, indices: Ids) -> Tensor:
        """A walk from each of those nodes, [walks, walk_length]."""
        return random_walk(self.g, indices, length=self.walk_length - 1)[0]

    def forward(self, batch_walk: Tensor) -> Tensor:
        nodes, (centres, others) = batch_walk.flatten().clamp(min=0), self._nearby(batch_walk)
        z, c = self.node_embed(nodes), self.context_embed(nodes)
        attraction, count = _log_chances(z, centres, c, others), len(centres) * self.negative_size
        if self.fast_neg:
            strangers = others[torch.randint(max(len(others), 1), (count,), device=nodes.device)]
        else:
            drawn = torch.randint(self.context_embed.num_embeddings, (count,), device=nodes.device)
            distinct, strangers = drawn.unique(return_inverse=True)
            c = self.context_embed(distinct)
        repulsion = _log_chances(-z, centres.repeat_interleave(self.negative_size), c, strangers)
        return -(attraction + self.neg_weight * repulsion) / max(len(centres), 1)


class MetaPath2Vec(_SkipGram):
    """`DeepWalk` for a typed graph (Dong et al., KDD 2017), with walks that follow the relations `metapath` once.

    `node_embed` has a row for every node, type after type, and `local_to_global_nid[ntype]` lists a type's rows. The
    negative nodes are drawn by how often walks visit them, to the power 3/4. A product counts as at most ±10.
    """

    def __init__(
        self,
        g: Graph,
        metapath: Sequence[Etype],
        window_size: int,
        emb_dim: int = 128,
        negative_size: int = 5,
        sparse: bool = True,
    ) -> None:
        if len(metapath) + 1 < window_size:
            raise InvalidValueError(f"window_size={window_size} is more than the {len(metapath) + 1} nodes of a walk")
        super().__init__(g.num_nodes(), emb_dim, window_size, negative_size, sparse)
        self.hg, self.metapath = g, metapath
        self._starts = list(accumulate(map(g.num_nodes, g.ntypes), initial=0))
        self.local_to_global_nid = {ntype: list(range(*self._starts[i : i + 2])) for i, ntype in enumerate(g.ntypes)}
        visits = self._walks(g.nodes(g.to_canonical_etype(metapath[0])[0])).cpu().numpy()
        weights = np.bincount(visits[visits >= 0], minlength=g.num_nodes()) ** 0.75
        self.neg_prob = torch.from_numpy(weights / weights.sum())
        self._running_sum = self.neg_prob.cumsum(0)

    def sample(self, indices: Ids) -> tuple[Tensor, Tensor, Tensor]:
        """From walks that start at those nodes: (u [pairs], v [pairs], w [pairs, negative_size]), as rows."""
        walks = self._walks(indices)
        u, v = (walks.flatten()[positions] for positions in self._nearby(walks))
        draws = torch.rand(len(u), self.negative_size, dtype=torch.float64, device="cpu") * self._running_sum[-1]
        return u, v, torch.searchsorted(self._running_sum, draws).to(u.device)

    def forward(self, pos_u: Tensor, pos_v: Tensor, neg_v: Tensor) -> Tensor:
        centres, u = pos_u.unique(return_inverse=True)
        contexts, others = torch.cat([pos_v.unsqueeze(1), neg_v], 1).unique(return_inverse=True)
        z, c = self.node_embed(centres), self.context_embed(contexts)
        repulsion = _log_chances(-z, u.repeat_interleave(neg_v.shape[1]), c, others[:, 1:].flatten(), limit=10)
        return -(_log_chances(z, u, c, others[:, 0], limit=10) + repulsion) / max(len(u), 1)

    def _walks(self, nodes: Ids) -> Tensor:
        walks, types = random_walk(self.hg, nodes, metapath=self.metapath)
        return torch.where(walks < 0, -1, walks + torch.tensor(self._starts, device=walks.device)[types])


def _log_chances(z: Tensor, u: Tensor, c: Tensor, v: Tensor, limit: float = 6) -> Tensor:
    """Σ log σ(z_u·c_v). As edges, the pairs need no rows of their own."""
    return F.logsigmoid(gsddmm(Topology(u, v, len(z), len(c)), "dot", z, c).clamp(-limit, limit)).sum()
