"""Making a Graph from the endpoints of its edges."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import has_torch_function

from edgefuse.common.errors import InvalidTypeError
from edgefuse.engine.topology import INT32_LIMIT, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.engine.torch_internals import is_tracing
from edgefuse.graphs.endpoints import Counts, Device, checked_idtype, parts_of
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.relations import UNTYPED, EdgeType, Relation
from edgefuse.graphs.structure import Graph

SMALL_EDGES = 4096
_ID_HOLDERS = (Tensor, np.ndarray, list)
_IDTYPES = {np.dtype(np.int32): torch.int32, np.dtype(np.int64): torch.int64}
_UNSIGNED = {torch.int32: np.uint32, torch.int64: np.uint64}


def graph(
    data: Any,
    *,
    num_nodes: int | None = None,
    idtype: torch.dtype | None = None,
    device: Device = None,
    row_sorted: bool = False,
    col_sorted: bool = False,
) -> Graph:
    """A graph whose edge i runs from `data[0][i]` to `data[1][i]`. It keeps its own copy of the ids.

    `data` may also be `("csr", (offsets, targets, edge ids))`, the same for "csc", or a list of pairs. `num_nodes`
    defaults to the largest id plus one, which leaves out any isolated nodes after it. `row_sorted` and `col_sorted` are
    hints for DGL, and have no effect.

    >>> g = ef.graph(([0, 1, 1], [2, 2, 0]), num_nodes=4)
    >>> g.in_degrees().tolist()
    [1, 0, 2, 0]
    """
    if isinstance(data, list) and len(data) == 2:  # [(0, 1), (2, 3)] could mean two edges, or sources and targets
        raise InvalidTypeError("expected the edges as a tuple (sources, targets), got list")
    if device is None and (g := _small_graph(data, num_nodes)) is not None:
        g.idtype = g.idtype if idtype is None else checked_idtype(idtype)
        return g
    return heterograph({UNTYPED: data}, None if num_nodes is None else {UNTYPED[0]: num_nodes}, idtype, device)


@outside_compiler
def heterograph(
    data_dict: Mapping[EdgeType, Any],
    num_nodes_dict: Counts | None = None,
    idtype: torch.dtype | None = None,
    device: Device = None,
) -> Graph:
    """A graph with several types of node or edge, from `{(source type, name, target type): (sources, targets)}`.

    Each type numbers its nodes, or edges, from 0. A type that `num_nodes_dict` lacks has its largest id plus one nodes.
    The types are kept in sorted order.

    >>> g = ef.heterograph({("user", "plays", "game"): ([0, 1, 2], [0, 0, 1])})
    >>> g.ntypes, g.num_nodes("user")
    (['game', 'user'], 3)
    """
    return Graph(*parts_of(data_dict, num_nodes_dict or {}, None, idtype, device))


@outside_compiler
def create_block(
    data_dict: Any,
    num_src_nodes: int | Counts | None = None,
    num_dst_nodes: int | Counts | None = None,
    idtype: torch.dtype | None = None,
    device: Device = None,
) -> Graph:
    """A bipartite graph whose targets stand for its first `num_dst_nodes` sources, as in neighbour sampling.

    The edges are as for `graph` or, with counts by type, as for `heterograph`.
    """
    data = data_dict if isinstance(data_dict, Mapping) else {UNTYPED: data_dict}
    counts = (
        _by_type(count, {etype[end] for etype in data}) for count, end in ((num_src_nodes, 0), (num_dst_nodes, 2))
    )
    return Graph(*parts_of(data, next(counts), next(counts), idtype, device))


def block_to_graph(block: Graph) -> Graph:
    """A block as an ordinary graph, with its fields. Its source types end in "_src" and its target types in "_dst"."""
    frames = {f"{ntype}_src": frame.copy() for ntype, frame in block.source_frames().items()}
    frames |= {f"{ntype}_dst": frame.copy() for ntype, frame in block.target_frames().items()}
    relations = [
        Relation((f"{source}_src", name, f"{target}_dst"), topology, edata.copy())
        for (source, name, target), topology, edata in block.relations
    ]
    return block.with_parts(relations, frames)


def _small_graph(data: Any, num_nodes: int | None) -> Graph | None:
    """A molecule's graph in a few of NumPy's calls, which cost a fraction of PyTorch's.

    None for all that is unusual or wrong: `heterograph` takes that, and says what is wrong.
    """
    if is_tracing() or type(data) is not tuple or has_torch_function(data) or torch.is_inference_mode_enabled():
        return None
    try:
        sources, targets = data
        if type(sources) is not type(targets) or len(sources) > SMALL_EDGES or type(sources) not in _ID_HOLDERS:
            return None
        ends = np.array((sources.numpy(), targets.numpy()) if type(sources) is Tensor else data)
        idtype = _IDTYPES[ends.dtype]
        if ends.ndim != 2 or (type(sources) is not list and sources.dtype != targets.dtype):
            return None
        ids = ends.ravel().view(_UNSIGNED[idtype])  # so a negative id is out of range too
        fewest = ids.item(ids.argmax()) + 1
    except (TypeError, ValueError, KeyError, RuntimeError):
        return None
    count = fewest if num_nodes is None else num_nodes
    if type(count) is not int or not fewest <= count < INT32_LIMIT:
        return None
    ends = ends.astype(np.int32)
    topology = Topology.trusted(torch.from_numpy(ends[0]), torch.from_numpy(ends[1]), count, count)
    return Graph([Relation.of(UNTYPED, topology)], {UNTYPED[0]: Frame("node", count, topology.device)}, None, idtype)


def _by_type(count: int | Counts | None, ntypes: set[str]) -> Counts:
    if count is None or isinstance(count, Mapping):
        return count or {}
    if len(ntypes) > 1:
        raise InvalidTypeError(f"expected a dict of node counts for the types {sorted(ntypes)}, got {count!r}")
    return dict.fromkeys(ntypes, count)
