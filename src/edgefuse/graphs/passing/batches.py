"""What message, reduce and update functions receive."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.engine.core import on_edges, source, target
from edgefuse.engine.topology import SOURCE, TARGET, Topology
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.parts.fields import Fields, LazyFields
from edgefuse.graphs.relations import NID


class EdgeFields(NamedTuple):
    """Edges, and the fields that their messages may read.

    If `topology` holds only some of a graph's edges, or of its targets, `ids` and `target_ids` say which.
    """

    topology: Topology
    src: Fields
    data: Fields
    dst: Fields
    etype: tuple[str, str, str]
    ids: Tensor | None = None
    target_ids: Tensor | None = None
    graph: Any = None

    def reported_target_ids(self) -> Tensor | None:
        """What `nodes.nodes()` calls each target, unless that is its position."""
        if self.target_ids is None and dgl_rules.apply:
            return self.dst.get(NID)
        return self.target_ids


class EdgeBatch:
    """Edges, with the fields of their sources (`src`), their own (`data`) and their targets' (`dst`), all [E, ...]."""

    def __init__(self, edges: EdgeFields) -> None:
        # Code for DGL reads `_graph`.
        self._topology, src, data, dst, self.canonical_etype, self._ids, self._target_ids, self._graph = edges
        self.src = LazyFields("source node", src, partial(source, self._topology))
        self.data = LazyFields("edge", data, partial(on_edges, self._topology), store=data)
        self.dst = LazyFields("target node", dst, partial(target, self._topology))

    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each edge's source, target and id."""
        topology = self._topology
        ids = torch.arange(topology.num_edges, device=topology.device) if self._ids is None else self._ids.clone()
        return topology.ids(SOURCE).clone(), _in_graph(topology.ids(TARGET), self._target_ids), ids

    def batch_size(self) -> int:
        return self._topology.num_edges

    __len__ = batch_size


class NodeBatch:
    """Nodes, with their fields (`data`, [N, ...]) and, in a reducer, their messages (`mailbox`, [N, degree, ...])."""

    def __init__(self, ids: Tensor, data: Fields, mailbox: Fields | None = None, ntype: str = "_N") -> None:
        self.ntype = ntype
        self._ids = ids
        self._graph_ids: Tensor | None = None
        self._mailbox = mailbox
        self.data = data

    @property
    def mailbox(self) -> Fields:
        if self._mailbox is None:
            raise AttributeError("only a reduce function has a mailbox; an update finds the reduced fields in `data`")
        return self._mailbox

    def nodes(self) -> Tensor:
        """Each node's id."""
        return _in_graph(self._ids, self._graph_ids)

    def belong_to(self, edges: EdgeFields) -> None:
        """These nodes are targets of those edges."""
        self.ntype, self._graph_ids = edges.etype[2], edges.reported_target_ids()

    def batch_size(self) -> int:
        return self._ids.shape[0]

    __len__ = batch_size


def _in_graph(positions: Tensor, ids: Tensor | None) -> Tensor:
    return positions.clone() if ids is None else ids[positions]


EdgeFunction = Callable[[EdgeBatch], Fields]
NodeFunction = Callable[[NodeBatch], Fields]
