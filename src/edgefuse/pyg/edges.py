"""From the edges and node features that a layer passes to `propagate`, to a topology."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from edgefuse.engine.core import on_edges, source, target
from edgefuse.engine.modes import state
from edgefuse.engine.topology import SOURCE, TARGET, Place, Topology, is_capturing
from edgefuse.engine.torch_internals import is_tracing
from edgefuse.pyg.cache import cached_topology
from edgefuse.pyg.groups import is_first
from edgefuse.pyg.ids import count_nodes, ids_from_offsets
from edgefuse.pyg.other_axis import EdgesOnAxis

Size = Sequence[int | None] | None

SIDES = {"_j": SOURCE, "_i": TARGET}

# Where each side is in everything that comes in twos: the rows of an edge_index, a size, a pair of features.
FLOWS = {"source_to_target": {SOURCE: 0, TARGET: 1}, "target_to_source": {SOURCE: 1, TARGET: 0}}


class Layer(Protocol):
    """A subclass of `MessagePassing`, PyG's or ours."""

    flow: str
    node_dim: int


def gathered_features(names: Iterable[str], data: Mapping[str, Any], flow: str) -> Iterator[tuple[str, int, Tensor]]:
    """The tensors in `data` that the parameters `names` gather from, each with its key and its position in a pair."""
    for name in names:
        key, side = name[:-2], SIDES.get(name[-2:])
        value = None if side is None else data.get(key)
        if isinstance(value, tuple | list):
            if len(value) != 2:
                raise ValueError(f"{key!r} must be a tensor or a pair, but it has {len(value)} entries")
            yield from ((key, position, part) for position, part in enumerate(value) if isinstance(part, Tensor))
        elif side is not None and isinstance(value, Tensor):
            yield key, FLOWS[flow][side], value


def node_counts(layer: Layer, names: Iterable[str], data: Mapping[str, Any], size: Size) -> list[int | None]:
    """`size`, completed from the features that are gathered."""
    counts: list[int | None] = [None, None] if size is None else list(size)
    if len(counts) != 2:
        raise ValueError(f"size must be a pair of node counts, got {size!r}")
    dim = layer.node_dim
    for key, position, features in gathered_features(names, data, layer.flow):
        if counts[position] is None:
            counts[position] = features.size(dim)
        elif counts[position] != features.size(dim):
            raise ValueError(
                f"{key!r} has shape {list(features.shape)}, but expected {counts[position]} nodes along dimension {dim}"
            )
    return counts


def topology_between(layer: Layer, ends: Sequence[Tensor], counts: Sequence[int | None], reduces: bool) -> Topology:
    """The topology of the two rows of an edge_index.

    A side whose count is unknown has as many nodes as the other. It has more if its ids need that, unless its count
    is the number of rows that the step `reduces` to.
    """
    j, i = FLOWS[layer.flow][SOURCE], FLOWS[layer.flow][TARGET]

    def count(own: int, other: int, may_grow: bool) -> int:
        known, assumed = counts[own], counts[other]
        if known is not None or assumed is None:
            return count_nodes(ends[own], known)
        can_read_ids = may_grow and not is_tracing() and not is_capturing(ends[own].device)
        return max(assumed, count_nodes(ends[own])) if can_read_ids else assumed

    num_sources, num_targets = count(j, i, may_grow=True), count(i, j, may_grow=not reduces)
    if not is_tracing() and (tracer := state.tracer):
        return tracer.look_up(cached_topology, *tracer.as_values((ends[j], ends[i], num_sources, num_targets)))
    return cached_topology(ends[j], ends[i], num_sources, num_targets, layer=layer)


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
    onto_edges = source if side is SOURCE else target
    if is_first(dim, features):
        return onto_edges(topology, features)
    return EdgesOnAxis.of(onto_edges(topology, features.movedim(dim, 0)), dim)


def defer_if_on_edges(topology: Topology, value: Any) -> Any:
    """Deferral changes no result, so it does no harm if a tensor has a row per edge only by chance."""
    if isinstance(value, Tensor) and not is_tracing() and value.layout == torch.strided:
        on_its_edges = value.shape[:1] == (topology.num_edges,) and value.device == topology.device
        return on_edges(topology, value) if on_its_edges else value
    return value
