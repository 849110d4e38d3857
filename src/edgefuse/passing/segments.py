"""Reductions over runs of consecutive rows, as message passing from each row to its run."""

import torch
from torch import Tensor

from edgefuse.passing.core import aggregate, edge_softmax
from edgefuse.passing.subsets import as_ids
from edgefuse.topology import Topology


def segment_reduce(seglen: Tensor, value: Tensor, reducer: str = "sum") -> Tensor:
    """The sum, mean, max or min of each run of `seglen[i]` rows of `value`; zeros for an empty run."""
    return aggregate(_rows_to_segments(seglen, value), value, reducer)


def segment_softmax(seglen: Tensor, value: Tensor) -> Tensor:
    """Softmax over each run of `seglen[i]` rows of `value`."""
    return edge_softmax(_rows_to_segments(seglen, value), value)


def _rows_to_segments(seglen: Tensor, value: Tensor) -> Topology:
    lengths, rows = as_ids(seglen, "segment", value.device), value.shape[0]
    if (lengths < 0).any():
        raise ValueError(f"segment lengths must be at least 0, got {int(lengths.min())}")
    if lengths.sum() != rows:
        raise ValueError(f"segment lengths add up to {int(lengths.sum())}, but expected {rows}, the rows of the value")
    return Topology(torch.arange(rows, device=value.device), torch.repeat_interleave(lengths), rows, len(lengths))
