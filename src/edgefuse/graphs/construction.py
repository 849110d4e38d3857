"""Making a Graph from the endpoints of its edges."""

from collections.abc import Mapping

import torch
from torch import Tensor

from edgefuse.deferred.compiling import outside_compiler
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.structure import EdgeType, Graph, Relation
from edgefuse.passing.options import choose
from edgefuse.passing.subsets import Ids, as_ids
from edgefuse.topology import Topology

Endpoints = tuple[Ids, Ids]
Device = torch.device | str | None

UNTYPED: EdgeType = ("_N", "_E", "_N")


def graph(
    data: Endpoints, *, num_nodes: int | None = None, idtype: torch.dtype | None = None, device: Device = None
) -> Graph:
    """A graph whose edge i runs from `data[0][i]` to `data[1][i]`. It keeps its own copy of the ids.

    `num_nodes` defaults to the largest id plus one, which leaves out any isolated nodes after it.
    """
    return heterograph({UNTYPED: data}, None if num_nodes is None else {UNTYPED[0]: num_nodes}, idtype, device)


@outside_compiler
def heterograph(
    data_dict: Mapping[EdgeType, Endpoints],
    num_nodes_dict: Mapping[str, int] | None = None,
    idtype: torch.dtype | None = None,
    device: Device = None,
) -> Graph:
    """A graph of one relation, `{(source type, name, target type): (sources, targets)}`; bipartite for two types."""
    if len(data_dict) != 1:
        raise ValueError(f"expected exactly one relation, got {list(data_dict)}")
    [(etype, data)] = data_dict.items()
    source_type, _, target_type = etype
    sources, targets = _endpoints(data, device)
    if num_nodes_dict is None:
        num_nodes_dict = {source_type: _fewest_nodes(sources), target_type: _fewest_nodes(targets)}
        if source_type == target_type:
            num_nodes_dict = {source_type: _fewest_nodes(sources, targets)}
    num_sources, num_targets = (choose(num_nodes_dict, ntype, "a node type") for ntype in (source_type, target_type))
    topology = Topology(sources, targets, num_sources, num_targets)
    counts = {**num_nodes_dict, source_type: topology.num_sources, target_type: topology.num_targets}
    frames = {ntype: Frame("node", counts[ntype], topology.device) for ntype in sorted(counts)}
    return Graph([_relation(etype, topology)], frames, idtype=_idtype(idtype, sources))


@outside_compiler
def create_block(
    data_dict: Endpoints,
    num_src_nodes: int | None = None,
    num_dst_nodes: int | None = None,
    idtype: torch.dtype | None = None,
    device: Device = None,
) -> Graph:
    """A bipartite graph whose targets stand for its first `num_dst_nodes` sources, as in neighbour sampling."""
    sources, targets = _endpoints(data_dict, device)
    topology = Topology(
        sources,
        targets,
        _fewest_nodes(sources) if num_src_nodes is None else num_src_nodes,
        _fewest_nodes(targets) if num_dst_nodes is None else num_dst_nodes,
    )
    return Graph(
        [_relation(UNTYPED, topology)],
        {UNTYPED[0]: Frame("source node", topology.num_sources, topology.device)},
        {UNTYPED[2]: Frame("target node", topology.num_targets, topology.device)},
        _idtype(idtype, sources),
    )


def _endpoints(data: Endpoints, device: Device) -> tuple[Tensor, Tensor]:
    # A list is refused: [(0, 1), (2, 3)] could as well mean two edges.
    if not isinstance(data, tuple) or len(data) != 2:
        got = f"a tuple of {len(data)}" if isinstance(data, tuple) else type(data).__name__
        raise TypeError(f"expected the edges as a tuple (sources, targets), got {got}")
    return as_ids(data[0], "source", device), as_ids(data[1], "target", device)


def _fewest_nodes(*ids: Tensor) -> int:
    return max([0] + [int(side.long().max()) + 1 for side in ids if side.shape[0]])


def _relation(etype: EdgeType, topology: Topology) -> Relation:
    return Relation(etype, topology, Frame("edge", topology.num_edges, topology.device))


def _idtype(asked: torch.dtype | None, ids: Tensor) -> torch.dtype:
    if asked not in (None, torch.int32, torch.int64):
        raise ValueError(f"idtype must be torch.int32 or torch.int64, got {asked}")
    return asked or (torch.int32 if ids.dtype == torch.int32 else torch.int64)
