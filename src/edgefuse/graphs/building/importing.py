"""A Graph from a SciPy matrix or a NetworkX graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.common.errors import InvalidTypeError, InvalidValueError, MissingKeyError
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.building.construction import graph, heterograph
from edgefuse.graphs.endpoints import Device, inverse_permutation, networkx_edges
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.parts.ids import as_ids
from edgefuse.graphs.relations import UNTYPED, EdgeType
from edgefuse.graphs.structure import Graph

Names = Iterable[str] | None


def from_scipy(
    sp_mat: Any, eweight_name: str | None = None, idtype: torch.dtype | None = None, device: Device = None
) -> Graph:
    """A graph with an edge from i to j for each stored entry [i, j] of a square SciPy sparse matrix.

    With `eweight_name`, the entries become the edge field of that name.
    """
    return bipartite_from_scipy(sp_mat, *UNTYPED, eweight_name, idtype, device)


def bipartite_from_scipy(
    sp_mat: Any,
    utype: str,
    etype: str,
    vtype: str,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device = None,
) -> Graph:
    """`from_scipy`, for a matrix whose rows are nodes of `utype` and whose columns are nodes of `vtype`."""
    if not hasattr(sp_mat, "tocoo"):
        raise InvalidTypeError(f"expected a SciPy sparse matrix, got {type(sp_mat).__name__}")
    if len(sp_mat.shape) != 2 or (utype == vtype and sp_mat.shape[0] != sp_mat.shape[1]):
        raise InvalidValueError(f"expected a square matrix for one type of node, got shape {sp_mat.shape}")
    matrix = sp_mat.tocoo()
    ends, (height, width), idtype = (matrix.row, matrix.col), matrix.shape, idtype or torch.int64
    if (utype, etype, vtype) == UNTYPED:
        g = graph(ends, num_nodes=height, idtype=idtype, device=device)
    else:
        g = _one_relation((utype, etype, vtype), ends, {utype: height, vtype: width}, idtype=idtype, device=device)
    if eweight_name is not None:
        g.edata[eweight_name] = torch.tensor(matrix.data, device=g.device)
    return g


def from_networkx(
    nx_graph: Any,
    node_attrs: Names = None,
    edge_attrs: Names = None,
    edge_id_attr_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device = None,
) -> Graph:
    """The graph of a NetworkX one, with the attributes `node_attrs` and `edge_attrs` as fields.

    Nodes are numbered in sorted order. An undirected edge becomes one each way. Edges come in NetworkX's order, or have
    the ids in their attribute `edge_id_attr_name`.
    """
    if not nx_graph.is_directed() and (edge_attrs or edge_id_attr_name):
        raise InvalidValueError("an undirected graph can't give edge attributes or ids; call its to_directed() first")
    ends, nodes = networkx_edges(nx_graph), {UNTYPED[0]: (sorted(nx_graph), node_attrs)}
    return _of_network(nx_graph, UNTYPED, ends, nodes, edge_attrs, edge_id_attr_name, idtype=idtype, device=device)


def bipartite_from_networkx(
    nx_graph: Any,
    utype: str,
    etype: str,
    vtype: str,
    u_attrs: Names = None,
    e_attrs: Names = None,
    v_attrs: Names = None,
    edge_id_attr_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Device = None,
) -> Graph:
    """`from_networkx`, for edges that run from nodes whose attribute "bipartite" is 0 to those where it is 1.

    Those get the types `utype` and `vtype`, and their attributes `u_attrs` and `v_attrs` become fields, as do the
    edges' `e_attrs`.
    """
    sides = dict(nx_graph.nodes(data="bipartite"))
    if not nx_graph.is_directed() or utype == vtype:
        raise InvalidValueError("expected a directed graph, and two different node types")
    if strays := [label for label, side in sides.items() if side not in (0, 1)]:
        raise InvalidValueError(f"node {strays[0]!r} needs the attribute 'bipartite', as 0 or 1")
    if strays := [(u, v) for u, v in nx_graph.edges() if (sides[u], sides[v]) != (0, 1)]:
        raise InvalidValueError(f"edge {strays[0]} must run from a node with bipartite=0 to one with bipartite=1")
    sources, targets = (sorted(label for label, own in sides.items() if own == side) for side in (0, 1))
    number = {label: i for labels in (sources, targets) for i, label in enumerate(labels)}
    ends = tuple(np.array([number[edge[end]] for edge in nx_graph.edges()], np.int64) for end in (0, 1))
    nodes = {utype: (sources, u_attrs), vtype: (targets, v_attrs)}
    return _of_network(
        nx_graph, (utype, etype, vtype), ends, nodes, e_attrs, edge_id_attr_name, idtype=idtype, device=device
    )


def _of_network(
    network: Any,
    etype: EdgeType,
    ends: tuple[np.ndarray, ...],
    nodes: Mapping[str, tuple[Sequence[Any], Names]],
    edge_attrs: Names,
    id_attr: str | None,
    **options: Any,
) -> Graph:
    """`nodes` has the labels of each type, and the attributes to take."""
    edges = [own for _, _, own in network.edges(data=True)] if edge_attrs or id_attr else []
    if id_attr is not None:
        ids = as_ids(_column(edges, id_attr, "edge").flatten(), "edge")
        order = inverse_permutation(ids, len(edges), f"the edge attribute {id_attr!r}").numpy()
        ends, edges = tuple(end[order] for end in ends), [edges[position] for position in order]
    g = _one_relation(etype, ends, {ntype: len(labels) for ntype, (labels, _) in nodes.items()}, **options)
    for ntype, (labels, names) in nodes.items():
        _store(g.node_frame(ntype), [network.nodes[label] for label in labels] if names else [], names)
    _store(g.edata, edges, edge_attrs)
    return g


def _one_relation(etype: EdgeType, ends: tuple[np.ndarray, ...], counts: dict[str, int], **options: Any) -> Graph:
    g = heterograph({etype: ends}, counts, **options)
    if dgl_rules.apply:  # the sources' type comes first, whatever its name
        return g.with_parts(g.relations, {ntype: g.node_frame(ntype) for ntype in counts})
    return g


def _store(frame: Frame, attributes: Sequence[Mapping[str, Any]], names: Names) -> None:
    frame.write({name: _column(attributes, name, frame.kind).to(frame.device) for name in names or ()})


def _column(attributes: Sequence[Mapping[str, Any]], name: str, kind: str) -> Tensor:
    values = [own[name] for own in attributes if name in own]
    if len(values) < len(attributes):
        raise MissingKeyError(
            f"{len(attributes) - len(values)} of {len(attributes)} {kind}s lack the attribute {name!r}"
        )
    try:
        if any(isinstance(value, Tensor) for value in values):
            return torch.stack([torch.as_tensor(value) for value in values])
        return torch.as_tensor(np.stack(values) if values and isinstance(values[0], np.ndarray) else values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidTypeError(f"the {kind} attribute {name!r} must be numbers of one shape: {error}") from None
