"""Finding edges in a topology by their endpoints, in time that follows the number found."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from edgefuse.topology import SOURCE, Place, Topology


class Edges(NamedTuple):
    """Some edges of a topology. The tensors may be its own."""

    sources: Tensor
    targets: Tensor
    ids: Tensor

    @classmethod
    def of(cls, topology: Topology, ids: Tensor) -> "Edges":
        topology.check()
        return cls(take(topology.sources, ids), take(topology.targets, ids), ids)

    def at(self, positions: Tensor) -> "Edges":
        return Edges(*(take(column, positions) for column in self))


def take(values: Tensor, positions: Tensor) -> Tensor:
    return values.index_select(0, positions)


def where(mask: Tensor) -> Tensor:
    """The positions at which a vector is true."""
    return mask.nonzero().squeeze(1)


def runs(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """`lengths[i]` numbers from each `starts[i]`, all in one vector; and for each of them, its i."""
    owners = torch.repeat_interleave(lengths)
    shifts = starts - lengths.cumsum(0) + lengths
    return take(shifts, owners).add_(torch.arange(len(owners), device=owners.device)), owners


def slots_of(topology: Topology, side: Place, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Where the edges of those nodes stand in `topology.rows(side)`; and for each, its node's position in `nodes`."""
    topology.check()
    return runs(take(topology.rows(side).offsets, nodes), take(topology.degrees(side), nodes))


def edges_at(topology: Topology, side: Place, nodes: Tensor) -> Edges:
    """The edges that have those nodes as that endpoint: node by node, and then by id."""
    slots, owners = slots_of(topology, side, nodes)
    _, neighbours, ids = topology.rows(side)
    own, others = take(nodes, owners), take(neighbours, slots)
    return Edges(*((own, others) if side is SOURCE else (others, own)), take(ids, slots))


def sort_stably(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Keys in [0, bound), sorted, and where each came from."""
    bits = len(keys).bit_length()
    if not keys.is_cpu or bound.bit_length() + bits > 63:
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
    (keys, ids), wanted = by_pair(topology), pair_keys(topology, sources, targets)
    if not topology.num_edges:
        return torch.full_like(wanted, -1)
    slots = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
    return take(ids, slots).masked_fill_(take(keys, slots) != wanted, -1)


def all_between(topology: Topology, sources: Tensor, targets: Tensor) -> Edges:
    """Every edge from each source to its target."""
    (keys, ids), wanted = by_pair(topology), pair_keys(topology, sources, targets)
    starts = torch.searchsorted(keys, wanted)
    slots, owners = runs(starts, torch.searchsorted(keys, wanted, right=True) - starts)
    return Edges(take(sources, owners), take(targets, owners), take(ids, slots))
