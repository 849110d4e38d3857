"""Many graphs as the parts of one, and back."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from edgefuse.deferred.compiling import outside_compiler
from edgefuse.graphs.arrays import numpy_ids
from edgefuse.graphs.boundaries import check_boundaries, partitions
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.partition import Partition
from edgefuse.graphs.structure import Graph, Relation
from edgefuse.passing.fields import Fields
from edgefuse.passing.subsets import Ids
from edgefuse.topology import SOURCE, TARGET, Topology

ALL = "__ALL__"  # DGL's word for every field


@outside_compiler
def batch(graphs: Iterable[Graph], ndata: Collection[str] | None = ALL, edata: Collection[str] | None = ALL) -> Graph:
    """One graph whose parts are `graphs`: the nodes and edges of the first, then those of the second, and so on.

    `ndata` and `edata` name the fields to keep. A batch among the graphs counts as the graphs in it.
    """
    graphs = list(graphs)
    relations, by_type = _parts(graphs)
    etypes, topologies, edge_frames = zip(*relations, strict=True)
    node_frames = {ntype: [own[ntype] for own in by_type] for ntype in by_type[0]}
    frames = {ntype: _join_frames(parts, ndata) for ntype, parts in node_frames.items()}
    edges, (source_type, _, target_type) = _join_frames(edge_frames, edata), etypes[0]
    if all(map(Frame.are_single, (edge_frames, *node_frames.values()))):
        sizes = frames[source_type].partition, edges.partition, frames[target_type].partition
    else:
        sizes = _sizes_of_batches(graphs)
    idtype = torch.int32 if all(g.idtype == torch.int32 for g in graphs) else torch.int64
    return Graph([Relation(etypes[0], _join_topologies(topologies, *sizes), edges)], frames, idtype=idtype)


@outside_compiler
def unbatch(g: Graph, node_split: Ids | None = None, edge_split: Ids | None = None) -> list[Graph]:
    """The graphs of a batch, with copies of their features. The splits stand in for its node and edge counts."""
    if node_split is not None or edge_split is not None:
        g = g.local_var()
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


def _parts(graphs: Sequence[Graph]) -> tuple[list[Relation], list[Mapping[str, Frame]]]:
    """The relation and the node frames of each graph, once the graphs are known to be of one kind."""
    if not graphs:
        raise ValueError("expected at least one graph to batch")
    for position, g in enumerate(graphs):
        if not isinstance(g, Graph):
            raise TypeError(f"expected graphs to batch, but item {position} is a {type(g).__name__}")
    relations, by_type = [g.relation() for g in graphs], [g.node_frames() for g in graphs]
    etype, ntypes, device = relations[0].etype, by_type[0].keys(), graphs[0].device
    for position, (own_etype, topology, _) in enumerate(relations):
        if own_etype != etype or topology.device != device or by_type[position].keys() != ntypes:
            raise ValueError(
                f"graph {position} has the relation {own_etype} and the node types {list(by_type[position])} on "
                f"{topology.device}; expected {etype} and {list(ntypes)} on {device}, like graph 0"
            )
        if not topology.checked:
            topology.check()
    return relations, by_type


def _sizes_of_batches(graphs: Sequence[Graph]) -> tuple[Partition, Partition, Partition]:
    """The sources, edges and targets of each, whatever graphs it holds."""
    counts = np.array([[partition.num_rows for partition in partitions(g)] for g in graphs], np.int64)
    sources, edges, targets = (Partition(column.copy(), graphs[0].device) for column in counts.T)
    return sources, edges, targets


def _join_topologies(parts: Sequence[Topology], sources: Partition, edges: Partition, targets: Partition) -> Topology:
    dtype = numpy_ids(sources.num_rows, edges.num_rows, targets.num_rows)
    source_starts = edges.spread(sources.starts.astype(dtype))
    target_starts = source_starts if targets is sources else edges.spread(targets.starts.astype(dtype))
    # On the host the bounds are cheaper to find later, for the whole batch.
    sides = () if source_starts.is_cpu else (SOURCE, TARGET)
    return Topology.trusted(
        torch.cat([part.sources for part in parts]) + source_starts,
        torch.cat([part.targets for part in parts]) + target_starts,
        sources.num_rows,
        targets.num_rows,
        degree_bounds={side: max(part.degree_bound(side) for part in parts) for side in sides},
    )


def _join_frames(frames: Sequence[Frame], names: Collection[str] | None) -> Frame:
    kind, partition = frames[0].kind, Partition(_counts(frames), frames[0].device)
    # A graph without rows needs no fields.
    fields = {position: frame.snapshot() for position, frame in enumerate(frames) if frame.num_rows}
    fields = fields or {position: frame.snapshot() for position, frame in enumerate(frames) if frame}
    if names == ALL:
        names = dict.fromkeys(chain.from_iterable(fields.values()))
    elif isinstance(names, str):
        names = [names]
    return Frame.of(kind, partition, {name: _join_field(fields, name, kind) for name in names or ()})


def _counts(frames: Sequence[Frame]) -> np.ndarray:
    if Frame.are_single(frames):
        return np.array([frame.num_rows for frame in frames], np.int64)
    return np.concatenate([frame.partition.counts for frame in frames])


def _join_field(fields: Mapping[int, Fields], name: str, kind: str) -> Tensor:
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
        _split((ids - edges.spread(nodes.starts)).to(ids.dtype), edges.counts.tolist())
        for ids, nodes in ((g.topology.sources, sources), (g.topology.targets, targets))
    )
    return list(map(Topology.trusted, own_sources, own_targets, sources.counts.tolist(), targets.counts.tolist()))


def _split_frame(frame: Frame) -> list[Frame]:
    counts = frame.partition.counts.tolist()
    fields = {name: _split(rows, counts) for name, rows in frame.items()}
    frames = [Frame(frame.kind, count, frame.device) for count in counts]
    for i, own in enumerate(frames):
        own.restore({name: parts[i] for name, parts in fields.items()})
    return frames


def _split(rows: Tensor, counts: list[int]) -> Sequence[Tensor]:
    """Copies, because saving a view saves all that it is a view of."""
    return torch.ops.aten.split_with_sizes_copy(rows, counts)
