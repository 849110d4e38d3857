"""A graph's types, and the fields that each type has."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from edgefuse.common.errors import InvalidValueError
from edgefuse.graphs.bare import BareGraph, of_type
from edgefuse.graphs.frames import Frame, Initializer
from edgefuse.graphs.relations import EdgeType, Etype, Relation


class Scheme(NamedTuple):
    """What each row of a field is."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def etypes(g: BareGraph) -> list[str]:
    """The name of each relation. Relations between different types may share one."""
    return [relation.etype[1] for relation in g.relations]


def srctypes(g: BareGraph) -> list[str]:
    """The types of the source nodes. Unless the graph `is_unibipartite`, those are all its types."""
    return sorted(g.source_frames()) if g.is_unibipartite else g.ntypes


def dsttypes(g: BareGraph) -> list[str]:
    """The types of the target nodes. Unless the graph `is_unibipartite`, those are all its types."""
    return sorted(g.target_frames()) if g.is_unibipartite else g.ntypes


def is_homogeneous(g: BareGraph) -> bool:
    """Whether the graph has one type of node and one relation."""
    return len(g.ntypes) == len(g.relations) == 1


def plain_relation(g: BareGraph, who_needs: str) -> Relation:
    """The relation of a graph that must have one type of node and one of edge."""
    if not is_homogeneous(g):
        raise InvalidValueError(f"{who_needs} needs a graph of one node type and one relation, got {g}")
    return g.relations[0]


def within_one_type(g: BareGraph, etype: Etype, who_needs: str) -> Relation:
    """That relation, whose sources and targets must be the same nodes."""
    relation = g.relation(etype)
    src, _, dst = g.frames_of(relation)
    if src is not dst:
        got = "a block" if g.is_block else relation.etype
        raise InvalidValueError(f"{who_needs} edges whose sources and targets are the same nodes, got {got}")
    return relation


def relations_along(g: BareGraph, metapath: Sequence[Etype]) -> list[Relation]:
    """The relations that a metapath names, which must follow on from each other."""
    relations = [g.relation(etype) for etype in metapath]
    if any(before.etype[2] != after.etype[0] for before, after in pairwise(relations)):
        etypes = [relation.etype for relation in relations]
        raise InvalidValueError(f"each relation of a metapath must start where the last one ends, got {etypes}")
    return relations


def to_canonical_etype(g: BareGraph, etype: Etype) -> EdgeType:
    """(source type, name, target type) of the relation of that name."""
    return g.relation(etype).etype


def get_ntype_id(g: BareGraph, ntype: str | None) -> int:
    """The position of a type in `ntypes`. "SRC/" or "DST/" before its name picks a side."""
    return _position(g, g.node_frame(ntype))


def get_ntype_id_from_src(g: BareGraph, ntype: str | None) -> int:
    """The position in `ntypes` of that type of source node."""
    return _position(g, of_type(g.source_frames(), ntype))


def get_ntype_id_from_dst(g: BareGraph, ntype: str | None) -> int:
    """The position in `ntypes` of that type of target node."""
    return _position(g, of_type(g.target_frames(), ntype))


def _position(g: BareGraph, frame: Frame) -> int:
    return next(position for position, own in enumerate(g.all_node_frames()) if own is frame)


def metagraph(g: BareGraph) -> Any:
    """A NetworkX multigraph with a node for each node type, and an edge for each relation whose key is its name."""
    import networkx

    network = networkx.MultiDiGraph()
    network.add_edges_from((source, target, name, {}) for source, name, target in g.canonical_etypes)
    return network


def node_attr_schemes(g: BareGraph, ntype: str | None = None) -> dict[str, Scheme]:
    """For each node field, the `shape` of one row and its `dtype`."""
    return schemes(g.node_frame(ntype))


def edge_attr_schemes(g: BareGraph, etype: Etype = None) -> dict[str, Scheme]:
    """For each edge field, the `shape` of one row and its `dtype`."""
    return schemes(g.relation(etype).edata)


def schemes(frame: Frame) -> dict[str, Scheme]:
    return {name: Scheme(tuple(rows.shape[1:]), rows.dtype) for name, rows in frame.items()}


def set_n_initializer(
    g: BareGraph, initializer: Initializer, field: str | None = None, ntype: str | None = None
) -> None:
    """Have `initializer(shape, dtype, device, id_range)` fill what would be zeros, in one node field or in all.

    Those are the rows of new nodes, of the nodes that a new field leaves out, and of those that a custom reducer skips.
    """
    g.node_frame(ntype).set_initializer(initializer, field)


def set_e_initializer(g: BareGraph, initializer: Initializer, field: str | None = None, etype: Etype = None) -> None:
    """As `set_n_initializer`, for the rows of new edges and of those that a new field leaves out."""
    g.relation(etype).edata.set_initializer(initializer, field)


def describe(g: BareGraph) -> str:
    sides = {"num_nodes": ("ndata", g.source_frames())}
    if g.is_unibipartite:
        sides = {"num_src_nodes": ("srcdata", g.source_frames()), "num_dst_nodes": ("dstdata", g.target_frames())}
    parts: dict[str, tuple[str, dict[Any, Frame]]] = {**sides}
    parts["num_edges"] = "edata", {etype: edata for etype, _, edata in g.relations}

    def shown(by_type: dict[Any, Any]) -> Any:
        return by_type if len(g.relations) > 1 or len(by_type) > 1 else next(iter(by_type.values()))

    sizes, fields = [], []
    for count, (data, frames) in parts.items():
        sizes.append(f"{count}={shown({name: frame.num_rows for name, frame in frames.items()})}")
        fields.append(f"{data}={shown({name: frame.feature_shapes() for name, frame in frames.items()})}")
    return f"Graph({', '.join(sizes + fields)})"
