"""Operations on tensors that know a graph's types: they take the name of a relation, or a dict by relation."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine import core
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.parts.fields import check_rows
from edgefuse.graphs.parts.ids import Ids, checked_ids, is_all, select_edges
from edgefuse.graphs.passing import operators
from edgefuse.graphs.relations import Etype
from edgefuse.graphs.transforms.homogeneous import to_homogeneous
from edgefuse.graphs.transforms.type_subgraphs import edge_type_subgraph


@outside_compiler
def edge_softmax(graph: Any, logits: Any, eids: Ids | None = None, norm_by: str = "dst") -> Any:
    """Softmax of `logits` [E, ...] over the edges that share a target ("dst") or a source ("src").

    With `eids`, only those edges take part, and `logits` has a row for each of them. With a dict of logits by relation,
    the edges of those relations compete together, and the result is such a dict.
    """
    if not isinstance(logits, Mapping):
        topology = graph.topology
        if eids is not None and not is_all(eids):
            topology = select_edges(topology, checked_ids(eids, topology.num_edges, "edge", topology.device))
        return core.edge_softmax(topology, logits, norm_by)
    if not is_all(eids):
        raise InvalidValueError("eids can't be given with a dict of logits; take an edge_subgraph first")
    part = edge_type_subgraph(graph, logits)
    for relation, rows in zip(part.relations, logits.values(), strict=True):
        check_rows("logits", rows, relation.edata.num_rows, "edge")
    plain, _, sizes = to_homogeneous(part, store_type=False, return_count=True)
    weights = core.edge_softmax(plain.topology, torch.cat(list(logits.values())), norm_by)
    return dict(zip(part.canonical_etypes, [rows.clone() for rows in weights.split(sizes)], strict=True))


def copy_u(g: BareGraph, x_node: Tensor, etype: Etype = None) -> Tensor:
    """Give each edge the row of its source: [sources, ...] to [edges, ...]."""
    return core.source(g.relation(etype).topology, x_node)


def copy_v(g: BareGraph, x_node: Tensor, etype: Etype = None) -> Tensor:
    """Give each edge the row of its target: [targets, ...] to [edges, ...]."""
    return core.target(g.relation(etype).topology, x_node)


def _binary(op: str) -> Callable[..., Tensor]:
    def operation(g: BareGraph, x_node: Tensor, y_node: Tensor, etype: Etype = None) -> Tensor:
        return operators.gsddmm(g.relation(etype).topology, op, x_node, y_node)

    operation.__name__ = operation.__qualname__ = f"u_{op}_v"
    operation.__doc__ = f"{op}(x_node[u], y_node[v]) for each edge from u to v: [nodes, ...] twice to [edges, ...]."
    return operation


u_add_v, u_sub_v, u_mul_v, u_div_v, u_dot_v = map(_binary, ["add", "sub", "mul", "div", "dot"])
