"""What message, reduce and update functions receive."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from edgefuse.passing.core import on_edges, source, target
from edgefuse.passing.fields import Fields, LazyFields
from edgefuse.topology import SOURCE, TARGET, Topology


class EdgeBatch:
    """Edges, with the fields of their sources (`src`), their own (`data`) and their targets' (`dst`), all [E, ...].

    `ids` names the edges when `topology` holds only some of a graph's.
    """

    def __init__(
        self,
        topology: Topology,
        src: Fields,
        data: Fields,
        dst: Fields,
        ids: Tensor | None,
        canonical_etype: tuple[str, str, str],
    ) -> None:
        self.canonical_etype = canonical_etype
        self._topology = topology
        self._ids = ids
        self.src = LazyFields("source node", src, partial(source, topology))
        self.data = LazyFields("edge", data, partial(on_edges, topology))
        self.dst = LazyFields("target node", dst, partial(target, topology))

    def edges(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each edge's source, target and id."""
        topology = self._topology
        ids = torch.arange(topology.num_edges, device=topology.device) if self._ids is None else self._ids.clone()
        return topology.ids(SOURCE).clone(), topology.ids(TARGET).clone(), ids

    def batch_size(self) -> int:
        return self._topology.num_edges

    __len__ = batch_size


class NodeBatch:
    """Nodes, with their fields (`data`, [N, ...]) and, in a reducer, their messages (`mailbox`, [N, degree, ...])."""

    def __init__(self, ids: Tensor, data: Fields, mailbox: Fields | None = None, ntype: str = "_N") -> None:
        self.ntype = ntype
        self._ids = ids
        self._mailbox = mailbox
        self.data = data

    @property
    def mailbox(self) -> Fields:
        if self._mailbox is None:
            raise AttributeError("only a reduce function has a mailbox; an update finds the reduced fields in `data`")
        return self._mailbox

    def nodes(self) -> Tensor:
        """Each node's id."""
        return self._ids.clone()

    def batch_size(self) -> int:
        return self._ids.shape[0]

    __len__ = batch_size


EdgeFunction = Callable[[EdgeBatch], Fields]
NodeFunction = Callable[[NodeBatch], Fields]
