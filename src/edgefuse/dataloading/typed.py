"""Arguments that are one value for a plain graph, and a dict by type for a typed one."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from edgefuse.common.errors import InvalidTypeError
from edgefuse.engine.topology import send
from edgefuse.graphs.parts.ids import Ids, as_ids, checked_ids
from edgefuse.graphs.structure import EdgeType, Graph

T = TypeVar("T")
TypedIds = Ids | Mapping[Any, Ids]
Nodes = dict[str, ndarray]
Edges = dict[EdgeType, ndarray]

_CPU = torch.device("cpu")


def node_ids(g: Graph, nodes: TypedIds) -> Nodes:
    """Checked copies of the ids, for every type of node."""
    frames = g.node_frames()
    if not isinstance(nodes, Mapping):
        nodes = {_only(list(frames), "node"): nodes}
    for ntype in nodes:
        g.node_frame(ntype)
    return {ntype: host_ids(nodes.get(ntype, []), frame.num_rows, "node") for ntype, frame in frames.items()}


def edge_ids(g: Graph, edges: TypedIds) -> Edges:
    """Checked copies of the ids, for every type of edge."""
    given = by_edge_type(g, edges)
    return {etype: host_ids(given.get(etype, []), g.num_edges(etype), "edge") for etype in g.canonical_etypes}


def by_edge_type(g: Graph, values: Any) -> dict[EdgeType, Any]:
    if not isinstance(values, Mapping):
        return {_only(g.canonical_etypes, "edge"): values}
    return {g.relation(etype).etype: value for etype, value in values.items()}


def host_ids(ids: Ids, count: int, kind: str) -> ndarray:
    """An int64 copy of `ids`, each in [0, count)."""
    array = as_ids(ids, kind, _CPU).numpy().astype(np.int64)
    unsigned = array.view(np.uint64)  # so a negative id is out of range too
    if len(array) and unsigned.item(unsigned.argmax()) >= count:
        checked_ids(array, count, kind, _CPU)
    return array


def as_given(g: Graph, ids: Mapping[Any, ndarray]) -> Tensor | dict[Any, Tensor]:
    """Copies of the ids in the form that users give them: a tensor if there is one type, else a dict by type."""
    tensors = {name: ids_tensor(array, g.idtype, g.device) for name, array in ids.items()}
    return tensors if len(tensors) > 1 else next(iter(tensors.values()))


def ids_tensor(ids: ndarray, idtype: torch.dtype, device: torch.device) -> Tensor:
    """The ids as a new tensor. NumPy copies them, because PyTorch would wake a team of threads for each worker."""
    return send(torch.from_numpy(ids.astype(np.int32 if idtype is torch.int32 else np.int64)), device)


def _only(types: list[T], kind: str) -> T:
    if len(types) != 1:
        raise InvalidTypeError(f"expected a dict by {kind} type, because the graph has several: {types}")
    return types[0]
