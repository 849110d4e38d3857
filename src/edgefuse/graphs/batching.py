"""Many graphs as the parts of one, and back."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from edgefuse.deferred.compiling import outside_compiler
from edgefuse.graphs.boundaries import check_boundaries, partitions
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.partition import Partition
from edgefuse.graphs.structure import Graph, Relation
from edgefuse.passing.subsets import Ids
from edgefuse.topology import SOURCE, TARGET, Topology

ALL = "__ALL__"  # DGL's word for every field


@outside_compiler
def batch(graphs: Iterable[Graph], ndata: Collection[str] | None = ALL, edata: Collection[str] | None = ALL) -> Graph:
    """One graph whose parts are `graphs`: the nodes and edges of the first, then those of the second, and so on.

    `ndata` and `edata` name the fields to keep. A batch among the graphs counts as the graphs in it.
    """
    graphs = list(graphs)
    _check_alike(graphs)
    relations = [g.relation() for g in graphs]
    by_type = [g.node_frames() for g in graphs]
    frames = {ntype: _join_frames([own[ntype] for own in by_type], ndata) for ntype in by_type[0]}
    edges = _join_frames([relation.edata for relation in relations], edata)
    topology = _join_topologies([relation.topology for relation in relations])
    idtype = torch.int32 if all(g.idtype == torch.int32 for g in graphs) else torch.int64
    return Graph([Relation(relations[0].etype, topology, edges)], frames, idtype=idtype)


@outside_compiler
def unbatch(g: Graph, node_split: Ids | None = None, edge_split: Ids | None = None) -> list[Graph]:
    """The graphs of a batch, with copies of their features. The splits stand in for its node and edge counts."""
    if node_split is not None or edge_split is not None:
        g = batch([g])
        if node_split is not None:
            g.set_batch_num_nodes(node_split)
        if edge_split is not None:
            g.set_batch_num_edges(edge_split)
    frames = {ntype: _split_frame(frame) for ntype, frame in g.node_frames().items()}
    check_boundaries(g)
    etype, topologies, edges = g.relation().etype, _split_topology(g), _split_frame(g.edata)
    return [
        Graph([Relation(etype, topology, edges[i])], {ntype: own[i] for ntype, own in frames.items()}, idtype=g.idtype)
        for i, topology in enumerate(topologies)
    ]


def _check_alike(graphs: Sequence[Graph]) -> None:
    if not graphs:
        raise ValueError("expected at least one graph to batch")
    expected = None
    for position, g in enumerate(graphs):
        if not isinstance(g, Graph):
            raise TypeError(f"expected graphs to batch, but item {position} is a {type(g).__name__}")
        etype, topology, edges = g.relation()
        frames = g.node_frames()
        kind = list(frames), etype, topology.device
        if kind != (expected := expected or kind):
            raise ValueError(f"graph {position} has the node types, relation and device {kind}; expected {expected}")
        if frames[etype[0]].num_graphs != 1 or edges.num_graphs != 1:
            partitions(g)


def _join_topologies(parts: Sequence[Topology]) -> Topology:
    device = parts[0].device
    for part in parts:
        part.check()
    sizes = np.array([(part.num_edges, part.num_sources, part.num_targets) for part in parts], np.int64).T
    edges, sources, targets = (Partition(np.ascontiguousarray(counts), device) for counts in sizes)
    # On the host the bounds are cheaper to find later, for the whole batch.
    sides = () if device.type == "cpu" else (SOURCE, TARGET)
    return Topology.trusted(
        torch.cat([part.sources for part in parts]) + edges.spread(sources.offsets),
        torch.cat([part.targets for part in parts]) + edges.spread(targets.offsets),
        sources.num_rows,
        targets.num_rows,
        degree_bounds={side: max(part.degree_bound(side) for part in parts) for side in sides},
    )


def _join_frames(frames: Sequence[Frame], names: Collection[str] | None) -> Frame:
    kind, device = frames[0].kind, frames[0].device
    if all(frame.num_graphs == 1 for frame in frames):
        counts = np.array([frame.num_rows for frame in frames], np.int64)
    else:
        counts = np.concatenate([frame.partition.counts for frame in frames])
    fields = {position: frame.snapshot() for position, frame in enumerate(frames)}
    # A graph without rows needs no fields.
    filled = {position: own for position, own in fields.items() if frames[position].num_rows}
    fields = filled or {position: own for position, own in fields.items() if own}
    if names == ALL:
        names = {name: None for own in fields.values() for name in own}
    elif isinstance(names, str):
        names = [names]
    return Frame.of(kind, Partition(counts, device), {name: _join_field(fields, name, kind) for name in names or ()})


def _join_field(fields: dict[int, dict[str, Tensor]], name: str, kind: str) -> Tensor:
    """The rows of one field, given the fields of each graph by its position."""
    parts = [own[name] for own in fields.values() if name in own]
    if not parts or len(parts) < len(fields):
        position = next((position for position, own in fields.items() if name not in own), 0)
        raise KeyError(f"graph {position} has no {kind} field {name!r}; graphs in a batch need the same fields")
    if len({part.dtype for part in parts}) > 1:  # `cat` would promote them
        _check_same_rows(dict(zip(fields, parts, strict=True)), f"{kind} field {name!r}")
    try:
        return torch.cat(parts)
    except RuntimeError:
        _check_same_rows(dict(zip(fields, parts, strict=True)), f"{kind} field {name!r}")
        raise


def _check_same_rows(parts: dict[int, Tensor], what: str) -> None:
    (first, expected), *others = ((position, f"{x.dtype} {tuple(x.shape[1:])}") for position, x in parts.items())
    for position, found in others:
        if found != expected:
            raise ValueError(f"{what} has rows of {found} in graph {position}, but of {expected} in graph {first}")


def _split_topology(g: Graph) -> list[Topology]:
    sources, edges, targets = partitions(g)
    own_sources, own_targets = (
        torch.split_with_sizes_copy((ids - edges.spread(nodes.offsets)).to(ids.dtype), edges.counts.tolist())
        for ids, nodes in ((g.topology.sources, sources), (g.topology.targets, targets))
    )
    return list(map(Topology.trusted, own_sources, own_targets, sources.counts.tolist(), targets.counts.tolist()))


def _split_frame(frame: Frame) -> list[Frame]:
    counts = frame.partition.counts.tolist()
    # Copies, because saving a view saves all that it is a view of.
    fields = {name: torch.split_with_sizes_copy(rows, counts) for name, rows in frame.items()}
    frames = [Frame(frame.kind, count, frame.device) for count in counts]
    for i, own in enumerate(frames):
        own.restore({name: parts[i] for name, parts in fields.items()})
    return frames
