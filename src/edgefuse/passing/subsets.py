"""Some of a graph's nodes or edges, picked by ids that a user gave."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edgefuse.topology import Topology

Ids = Tensor | np.ndarray | Sequence[int] | int


def as_ids(ids: Ids, kind: str, device: torch.device | str | None = None) -> Tensor:
    """`ids` as a vector of integers."""
    tensor = torch.as_tensor(ids, device=device)
    if tensor.dim() == 0:
        tensor = tensor.unsqueeze(0)
    if tensor.dim() != 1:
        raise ValueError(f"{kind} ids must have one dimension, but their shape is {tuple(tensor.shape)}")
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        if tensor.shape[0] > 0:
            raise TypeError(f"{kind} ids must be integers, but they are {tensor.dtype}")
        return tensor.long()  # an empty list reads as floats
    return tensor


def checked_ids(ids: Ids, count: int, kind: str, device: torch.device) -> Tensor:
    """`ids` as an int64 vector, each in [0, count)."""
    tensor = as_ids(ids, kind, device).long()
    outside = tensor[(tensor < 0) | (tensor >= count)]
    if len(outside):
        raise ValueError(f"{kind} id {int(outside[0])} is out of range: expected ids in [0, {count})")
    return tensor


def select_edges(topology: Topology, ids: Tensor) -> Topology:
    """Those edges, in that order, between the same nodes."""
    topology.check()
    return Topology.trusted(topology.sources[ids], topology.targets[ids], topology.num_sources, topology.num_targets)
