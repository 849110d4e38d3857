"""New graphs made from a graph. They share its feature tensors, but not its frames."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from edgefuse.deferred.compiling import outside_compiler
from edgefuse.passing.core import aggregate
from edgefuse.passing.fields import lookup
from edgefuse.passing.subsets import select_edges
from edgefuse.topology import Topology

if TYPE_CHECKING:
    from edgefuse.graphs.structure import Graph


@outside_compiler
def add_self_loop(g: Graph, edge_feat_names: Collection[str] | None = None, fill_data: float | str = 1.0) -> Graph:
    """`g` with one more edge from each node to itself, after the others, even where there is one already.

    The loops' fields `edge_feat_names` (by default all) hold `fill_data`: a number, or the "sum", "mean", "max" or
    "min" over the node's incoming edges. Their other fields hold zeros.
    """
    old = _loopable_topology(g)
    filled = g.edata if edge_feat_names is None else {name: lookup(g.edata, name, "edge") for name in edge_feat_names}

    def extended(name: str, rows: Tensor) -> Tensor:
        fill = fill_data if name in filled else 0
        if isinstance(fill, str):
            return torch.cat([rows, aggregate(old, rows, fill).to(rows.dtype)])
        return torch.cat([rows, rows.new_full((old.num_targets, *rows.shape[1:]), fill)])

    nodes = torch.arange(old.num_targets, device=old.device)
    new = Topology(torch.cat([old.sources, nodes]), torch.cat([old.targets, nodes]), old.num_sources, old.num_targets)
    return g.with_edges(new, {name: extended(name, rows) for name, rows in g.edata.items()})


@outside_compiler
def remove_self_loop(g: Graph) -> Graph:
    """`g` without the edges from a node to itself. The others keep their order and features."""
    old = _loopable_topology(g)
    kept = (old.sources != old.targets).nonzero().squeeze(1)
    return g.with_edges(select_edges(old, kept), g.edata.read(kept))


def _loopable_topology(g: Graph) -> Topology:
    if g.srcdata is not g.dstdata:
        raise ValueError(f"self loops need a graph whose sources and targets are the same nodes, got {g}")
    return g.topology
