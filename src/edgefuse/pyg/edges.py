"""From the edges and node features that a layer passes to `propagate`, to a topology."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.deferred import report
from edgefuse.passing.core import on_edges, source, target
from edgefuse.pyg.cache import cached_topology
from edgefuse.pyg.groups import is_first
from edgefuse.pyg.ids import count_nodes, ids_from_offsets
from edgefuse.topology import SOURCE, TARGET, Place, Topology, is_tracing

Size = Sequence[int | None] | None

SIDES = {"_j": SOURCE, "_i": TARGET}

# Where each side is in everything that comes in twos: the rows of an edge_index, a size, a pair of features.
FLOWS = {"source_to_target": {SOURCE: 0, TARGET: 1}, "target_to_source": {SOURCE: 1, TARGET: 0}}


def node_counts(names: Iterable[str], data: Mapping[str, Any], size: Size, flow: str, dim: int) -> list[int | None]:
    """`size`, completed from the entries of `data` that the arguments `names` gather."""
    counts: list[int | None] = [None, None] if size is None else list(size)
    if len(counts) != 2:
        raise ValueError(f"size must be a pair of node counts, got {size!r}")
    for name in names:
        if name[-2:] not in SIDES:
            continue
        value: Any = data.get(name[:-2])
        is_pair = isinstance(value, tuple | list)
        if is_pair and len(value) != 2:
            raise ValueError(f"{name[:-2]!r} must be a tensor or a pair, but it has {len(value)} entries")
        for position, features in enumerate(value) if is_pair else [(FLOWS[flow][SIDES[name[-2:]]], value)]:
            if not isinstance(features, Tensor):
                continue
            if counts[position] is None:
                counts[position] = features.size(dim)
            elif counts[position] != features.size(dim):
                raise ValueError(
                    f"{name[:-2]!r} has shape {list(features.shape)}, but expected {counts[position]} nodes "
                    f"along dimension {dim}"
                )
    return counts


def topology_between(ends: Sequence[Tensor], counts: Sequence[int | None], flow: str, reduces: bool) -> Topology:
    """The topology of the two rows of an edge_index.

    A side whose count is unknown has as many nodes as the other. It has more if its ids need that, unless its count
    is the number of rows that the step `reduces` to.
    """
    j, i = FLOWS[flow][SOURCE], FLOWS[flow][TARGET]

    def count(own: int, other: int, may_grow: bool) -> int:
        known, assumed = counts[own], counts[other]
        if known is not None or assumed is None:
            return count_nodes(ends[own], known)
        return max(assumed, count_nodes(ends[own])) if may_grow and not is_tracing() else assumed

    return cached_topology(ends[j], ends[i], count(j, i, may_grow=True), count(i, j, may_grow=not reduces))


def sparse_entries(adjacency: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The columns, rows and values of a sparse matrix."""
    if adjacency.layout == torch.sparse_coo:
        adjacency = adjacency.coalesce()
        return adjacency.indices()[1], adjacency.indices()[0], adjacency.values()
    if adjacency.layout == torch.sparse_csr:
        return adjacency.col_indices(), ids_from_offsets(adjacency.crow_indices()), adjacency.values()
    if adjacency.layout == torch.sparse_csc:
        return ids_from_offsets(adjacency.ccol_indices()), adjacency.row_indices(), adjacency.values()
    raise TypeError(f"a sparse adjacency must be COO, CSR or CSC, got {adjacency.layout}")


def gather(topology: Topology, side: Place, features: Tensor, dim: int) -> Tensor:
    if is_first(dim, features):
        return (source if side is SOURCE else target)(topology, features)
    report.note("eager", f"nodes run along dimension {dim} of shape {list(features.shape)}, not along the first")
    return features.index_select(dim, topology.ids(side))


def defer_if_on_edges(topology: Topology, value: Any) -> Any:
    """Deferral changes no result, so it does no harm if a tensor has a row per edge only by chance."""
    if isinstance(value, Tensor) and not is_tracing() and value.layout == torch.strided:
        on_its_edges = value.shape[:1] == (topology.num_edges,) and value.device == topology.device
        return on_edges(topology, value) if on_its_edges else value
    return value
