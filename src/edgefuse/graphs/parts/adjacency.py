"""Finding edges in a topology by their endpoints, in time that follows the number found."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgefuse.engine.topology import SOURCE, Place, Topology
from edgefuse.engine.torch_internals import is_tracing
from edgefuse.graphs.parts.host import on_threads

MANY = 4096  # for this many nodes or pairs, a method that takes time to set up pays
SHORT_ROW = 256  # up to this many edges of a node, reading them all is quicker than searching sorted pairs


class Edges(NamedTuple):
    """Some edges of a topology. The tensors may be its own."""

    sources: Tensor
    targets: Tensor
    ids: Tensor

    @classmethod
    def of(cls, topology: Topology, ids: Tensor) -> "Edges":
        topology.check()
        return cls(take(topology.sources, ids), take(topology.targets, ids), ids)


def take(values: Tensor, positions: Tensor) -> Tensor:
    return values.index_select(0, positions)


def where(mask: Tensor) -> Tensor:
    """The positions at which a vector is true. NumPy finds them ten times as fast."""
    return torch.from_numpy(mask.numpy().nonzero()[0]) if _is_on_host(mask) else mask.nonzero().squeeze(1)


def repeat(values: Tensor, counts: Tensor) -> Tensor:
    if _is_on_host(values):
        return torch.from_numpy(values.numpy().repeat(counts.numpy()))
    return values.repeat_interleave(counts)


def runs(starts: Tensor, lengths: Tensor) -> Tensor:
    """`lengths[i]` numbers from each `starts[i]`, all in one vector."""
    if _is_on_host(starts):
        counts = lengths.numpy()
        numbers = (starts.numpy() - counts.cumsum() + counts).repeat(counts)
        return torch.from_numpy(np.add(numbers, np.arange(len(numbers)), out=numbers))
    shifts = repeat(starts - lengths.cumsum(0) + lengths, lengths)
    return shifts.add_(torch.arange(len(shifts), device=shifts.device))


def slots_of(topology: Topology, side: Place, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Where the edges of those nodes stand in `topology.rows(side)`, and how many each node has."""
    topology.check()
    starts, degrees = take(topology.rows(side).offsets, nodes), take(topology.degrees(side), nodes)
    return runs(starts, degrees), degrees


def edges_at(topology: Topology, side: Place, nodes: Tensor) -> Edges:
    """The edges that have those nodes as that endpoint: node by node, and then by id."""
    own, others, ids = _along_rows(topology, side, nodes, "neighbours", "edge_ids")
    return Edges(own, others, ids) if side is SOURCE else Edges(others, own, ids)


def ends_at(topology: Topology, side: Place, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The sources and targets of `edges_at`, for less."""
    own, others = _along_rows(topology, side, nodes, "neighbours")
    return (own, others) if side is SOURCE else (others, own)


def _along_rows(topology: Topology, side: Place, nodes: Tensor, *names: str) -> list[Tensor]:
    """For each edge of those nodes, the node, and its entries in the arrays of `Rows` that have those names."""
    is_checked, rows = topology.check(), topology.rows(side)
    columns = [getattr(rows, name) for name in names]
    if len(nodes) < MANY or not (_is_on_host(nodes) and is_checked):
        slots, degrees = slots_of(topology, side, nodes)
        return [repeat(nodes.to(columns[0].dtype), degrees), *(take(column, slots) for column in columns)]
    from edgefuse.graphs.parts import compiled

    arrays, ends = tuple(column.numpy() for column in columns), take(topology.degrees(side), nodes).cumsum(0).numpy()
    found, ids = np.empty((1 + len(arrays), ends[-1]), arrays[0].dtype), nodes.long().contiguous().numpy()
    on_threads(compiled.copy_rows, len(ids), found.shape[1], rows.offsets.numpy(), arrays, ids, ends, found)
    return list(map(torch.from_numpy, found))


def sort_stably(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Keys in [0, bound), sorted, and where each came from."""
    bits = len(keys).bit_length()
    if not _is_on_host(keys) or bound.bit_length() + bits > 63:
        return keys.long().sort(stable=True)
    # NumPy sorts plain numbers several times as fast as anything finds their order, so each key carries its position.
    packed = np.left_shift(keys.numpy(), bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    return torch.from_numpy(packed >> bits), torch.from_numpy(packed & (1 << bits) - 1)


def pair_keys(topology: Topology, sources: Tensor, targets: Tensor) -> Tensor:
    """One number for each pair of nodes, which orders them by source and then by target."""
    return torch.add(targets, sources.long(), alpha=topology.num_targets)


def by_pair(topology: Topology) -> tuple[Tensor, Tensor]:
    """The `pair_keys` of all edges, sorted, and the edge that has each. Parallel edges come in order of id."""

    def build() -> tuple[Tensor, Tensor]:
        topology.check()
        keys = pair_keys(topology, topology.sources, topology.targets)
        return sort_stably(keys, topology.num_sources * topology.num_targets)

    return topology.derived("by pair", build)


def first_between(topology: Topology, sources: Tensor, targets: Tensor) -> Tensor:
    """The lowest id of an edge from each source to its target, or -1."""
    if len(sources) >= MANY and _is_on_host(sources) and topology.degree_bound(SOURCE) <= SHORT_ROW:
        from edgefuse.graphs.parts import compiled

        rows, found = tuple(ids.numpy() for ids in topology.rows(SOURCE)), np.empty(len(sources), np.int64)
        pairs = tuple(ids.long().contiguous().numpy() for ids in (sources, targets))
        on_threads(compiled.first_in_rows, len(found), 3 * len(found), rows, pairs, found)
        return torch.from_numpy(found)
    (keys, ids), wanted = by_pair(topology), pair_keys(topology, sources, targets)
    if not topology.num_edges:
        return torch.full_like(wanted, -1)
    slots = _search(topology, keys, wanted).clamp_(max=len(keys) - 1)
    return take(ids, slots).masked_fill_(take(keys, slots) != wanted, -1)


def all_between(topology: Topology, sources: Tensor, targets: Tensor) -> Edges:
    """Every edge from each source to its target."""
    (keys, ids), wanted = by_pair(topology), pair_keys(topology, sources, targets)
    starts = _search(topology, keys, wanted)
    counts = _search(topology, keys, wanted + 1) - starts
    return Edges(repeat(sources, counts), repeat(targets, counts), take(ids, runs(starts, counts)))


def _search(topology: Topology, keys: Tensor, wanted: Tensor) -> Tensor:
    if len(wanted) < MANY or not _is_on_host(keys):
        return torch.searchsorted(keys, wanted)
    # In sorted order, each search finds the last one's keys in the cache.
    wanted, order = sort_stably(wanted, topology.num_sources * topology.num_targets + 1)
    return torch.empty_like(order).scatter_(0, order, torch.from_numpy(keys.numpy().searchsorted(wanted.numpy())))


def _is_on_host(ids: Tensor) -> bool:
    return ids.is_cpu and not is_tracing()
