"""Residual connections between groups of features, for very deep networks (Li et al., arXiv 2106.07476)."""

import copy

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from edgefuse.graphs.structure import Graph


class GroupRevRes(nn.Module):
    """From [N, d] to [N, d]. The columns are cut into `groups` x_1 to x_C, each with a copy f_c of `gnn_module`:

        y_0 = x_2 + … + x_C,  y_c = x_c + f_c(graph, y_{c−1}, its columns of each further argument)

    The result is the y_c side by side. Backward runs the f_c again, so only the inputs are kept for it.
    """

    def __init__(self, gnn_module: nn.Module, groups: int = 2) -> None:
        super().__init__()
        self.groups = groups
        self.gnn_modules = nn.ModuleList([gnn_module, *(copy.deepcopy(gnn_module) for _ in range(groups - 1))])

    def forward(self, g: Graph, x: Tensor, *args: Tensor) -> Tensor:
        return checkpoint(self._in_turn, g, x, *args, use_reentrant=False)

    def _in_turn(self, g: Graph, x: Tensor, *args: Tensor) -> Tensor:
        parts, *others = (rows.chunk(self.groups, -1) for rows in (x, *args))
        results = [sum(parts[1:], torch.zeros_like(parts[0]))]
        for module, part, *own in zip(self.gnn_modules, parts, *others, strict=True):
            results.append(part + module(g, results[-1], *own))
        return torch.cat(results[1:], -1)
