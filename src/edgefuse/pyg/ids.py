"""Checking and counting the node ids that users pass."""

import torch
from torch import Tensor

from edgefuse.engine.topology import Topology


class UncheckedTopology(Topology):
    """Edges that only PyTorch's own operators read. Those check the ids on the device, without the host waiting."""

    def check(self) -> bool:
        return False


def check_edge_index(edge_index: Tensor) -> None:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        found = edge_index.layout if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise TypeError(f"edge_index must be a dense tensor of shape [2, edges], got {found}")
    _check_integers(edge_index, "edge_index")
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape [2, edges], got {list(edge_index.shape)}")


def check_index(index: Tensor) -> None:
    _check_integers(index, "index")
    if index.dim() != 1:
        raise ValueError(f"index must have one dimension, but its shape is {list(index.shape)}")


def count_nodes(ids: Tensor, given: int | None = None) -> int:
    """`given`, or else the fewest nodes for which all of `ids` are valid."""
    if given is not None:
        return given
    return int(ids.amax()) + 1 if ids.numel() else 0


def ids_from_offsets(offsets: Tensor) -> Tensor:
    """The group of every row, given where each group starts and the last one ends."""
    return torch.repeat_interleave(offsets.diff())


def _check_integers(ids: Tensor, name: str) -> None:
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise TypeError(f"{name} must hold integers, but it is {ids.dtype}")
