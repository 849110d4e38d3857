"""Finding that the input of a network on the edges has few distinct rows, as the types of bonds have."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.tabulation import tabulated, widest_network
from edgefuse.engine.execution.programs import PROGRAMS, Formula
from edgefuse.engine.modes import PLAIN_TYPES
from edgefuse.engine.topology import EDGE, SHARED, Topology

LEAST_WORK = 1 << 24  # multiplications in the network's widest product; with fewer, looking costs more than it saves
FEWEST_ROWS, MOST_ROWS = 4, 32  # of a table
SAMPLED_ROWS = 1024  # from all over, since a batch's first graph may have few kinds of edge


def with_table(
    formula: Formula, leaves: Sequence[Node], values: Sequence[Any], topology: Topology
) -> tuple[Formula, Sequence[Node], Sequence[Any]]:
    """The same, or an equal formula that runs its network once per distinct row, if that is much less work."""
    if topology.num_edges < fewest_edges(formula):
        return formula, leaves, values
    position, code, _ = _network_of(formula)
    rows = values[position]
    can_look = rows.is_cpu and type(rows) in PLAIN_TYPES  # on a GPU the host would have to wait for the answer
    found = can_look and not rows.requires_grad and _distinct_rows(rows, min(MOST_ROWS, code // 2))
    if not found:
        return formula, leaves, values
    formula, added, order = _tabulated(formula, len(found[0]))
    leaves, values = [*leaves, *added], [*values, *found]
    return formula, [leaves[i] for i in order], [values[i] for i in order]


def fewest_edges(formula: Formula, wanted: Sequence[bool] = ()) -> float:
    """From which on a table is worth looking for. There is none for a leaf whose gradient is known to be `wanted`."""
    position, code, weight = _network_of(formula)
    return LEAST_WORK / weight if code >= 2 * FEWEST_ROWS and not (wanted and wanted[position]) else math.inf


@functools.lru_cache(PROGRAMS)
def _network_of(formula: Formula) -> tuple[int, int, int]:
    """The position of its leaf, and the sizes of what its widest product takes; zeros if there is none."""
    network = widest_network(formula.roots)
    if network is None:
        return 0, 0, 0
    code, weight = network.product.args
    return formula.leaves.index(network.leaf), code.size, weight.size


@functools.lru_cache(PROGRAMS)
def _tabulated(formula: Formula, count: int) -> tuple[Formula, list[Node], list[int]]:
    """With it come the leaves for the table and the index, and the order to put the old and these new leaves in."""
    network = widest_network(formula.roots)
    assert network is not None
    added = [ir.input_((count, *network.leaf.shape), network.leaf.dtype, SHARED), ir.input_((), torch.int32, EDGE)]
    cheaper, given = Formula(tabulated(formula.roots, network, *added)), [*formula.leaves, *added]
    return cheaper, added, [given.index(leaf) for leaf in cheaper.leaves]


def _distinct_rows(rows: Tensor, limit: int) -> tuple[Tensor, Tensor] | None:
    """A table of them and each edge's entry. Repeats pad it to a power of two, so that few kernels are compiled."""
    bits = rows.contiguous().view(-1).view(torch.uint8).view(len(rows), -1)
    words = bits.numpy().view(f"u{min(rows.itemsize, 4)}")
    if len(np.unique(_hashes(words[:: len(rows) // SAMPLED_ROWS + 1]))) > limit:  # most that have too many end here
        return None
    distinct = np.unique(hashes := _hashes(words))
    if len(distinct) > limit:
        return None
    index, examples = distinct.searchsorted(hashes), np.empty(len(distinct), np.int64)
    examples[index] = np.arange(len(rows))
    if not np.array_equal(words, words[examples].take(index, 0)):  # two rows share a hash
        return None
    count = max(FEWEST_ROWS, ir.power_of_two(len(examples)))
    table = rows[torch.from_numpy(np.resize(examples, count))]
    # Every edge multiplies every entry, if only by 0.
    return (table, torch.from_numpy(index).int()) if table.isfinite().all() else None


def _hashes(words: np.ndarray) -> np.ndarray:
    return np.einsum("ij,j->i", words, _multipliers(words.shape[1]))


@functools.lru_cache(PROGRAMS)
def _multipliers(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 64, size=count, dtype=np.uint64)
