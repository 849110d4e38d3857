"""Scores of a knowledge graph's triples (head, relation, tail), which treat a relation as a translation."""

import torch
from torch import Tensor, nn

from edgefuse.graphs.passing.segments import gather_mm


class TransE(nn.Module):
    """−‖h + r − t‖_p, of Bordes et al. (NeurIPS 2013), with a learned r of width `feats` for each of `num_rels`."""

    def __init__(self, num_rels: int, feats: int, p: int = 1) -> None:
        super().__init__()
        self.rel_emb, self.p = nn.Embedding(num_rels, feats), p

    def reset_parameters(self) -> None:
        self.rel_emb.reset_parameters()

    def forward(self, h_head: Tensor, h_tail: Tensor, rels: Tensor) -> Tensor:
        """From h and t, [triples, feats], and the ids of the relations, [triples], to scores [triples]."""
        return -torch.linalg.vector_norm(h_head + self.rel_emb(rels) - h_tail, self.p, -1)


class TransR(nn.Module):
    """−‖(h − t) M + r‖_p, of Lin et al. (AAAI 2015), with a learned r [rfeats] and M [nfeats, rfeats] a relation."""

    def __init__(self, num_rels: int, rfeats: int, nfeats: int, p: int = 1) -> None:
        super().__init__()
        self.rfeats, self.nfeats, self.p = rfeats, nfeats, p
        self.rel_emb, self.rel_project = nn.Embedding(num_rels, rfeats), nn.Embedding(num_rels, nfeats * rfeats)

    def reset_parameters(self) -> None:
        self.rel_emb.reset_parameters()
        self.rel_project.reset_parameters()

    def forward(self, h_head: Tensor, h_tail: Tensor, rels: Tensor) -> Tensor:
        """From h and t, [triples, nfeats], and the ids of the relations, [triples], to scores [triples]."""
        used, kinds = rels.unique(return_inverse=True)
        matrices = self.rel_project(used).unflatten(1, (self.nfeats, self.rfeats))
        gaps = gather_mm(h_head - h_tail, matrices, idx_b=kinds) if len(rels) else 0
        return -torch.linalg.vector_norm(gaps + self.rel_emb(rels), self.p, -1)
