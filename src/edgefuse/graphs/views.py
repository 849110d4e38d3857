"""`g.nodes` and `g.edges`: call one for ids, or index it by type for features."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from edgefuse.graphs.frames import Frame
from edgefuse.passing.options import choose

if TYPE_CHECKING:
    from edgefuse.graphs.structure import EdgeType, Graph


class Typed(NamedTuple):
    """The nodes or edges of one type."""

    data: Frame


class NodeView:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(self, ntype: str | None = None) -> Tensor:
        """The ids of all nodes."""
        return torch.arange(self[ntype].data.num_rows, dtype=self._graph.idtype, device=self._graph.device)

    def __getitem__(self, ntype: str | None) -> Typed:
        return Typed(self._graph.node_frame(ntype))


class EdgeView:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(
        self, form: str = "uv", order: str | None = "eid", etype: str | EdgeType | None = None
    ) -> Tensor | tuple[Tensor, ...]:
        """All edges, as (sources, targets) for "uv", ids for "eid", or (sources, targets, ids) for "all".

        They come in order of id ("eid"), or of source and then target ("srcdst").
        """
        topology = self._graph.relation(etype).topology
        columns = choose({"uv": (0, 1), "eid": (2,), "all": (0, 1, 2)}, form, "form")
        ids = torch.arange(topology.num_edges, device=topology.device)
        if choose({"eid": False, "srcdst": True}, order or "eid", "order"):
            ids = topology.targets.argsort(stable=True)
            ids = ids[topology.sources[ids].argsort(stable=True)]
        table = (topology.sources[ids], topology.targets[ids], ids)  # indexing copies, which protects the topology
        chosen = tuple(table[column].to(self._graph.idtype) for column in columns)
        return chosen[0] if form == "eid" else chosen

    def __getitem__(self, etype: str | EdgeType | None) -> Typed:
        return Typed(self._graph.relation(etype).edata)
