"""What samplers, which run on the CPU, need there: the edges, their weights, and a key for random numbers."""

import torch
from numpy import ndarray
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import Topology

READS_PER_THREAD = 100_000


def on_host(topology: Topology) -> Topology:
    """The edges on the CPU, where sampling runs. Those of another device are copied once."""
    if not topology.check():
        raise InvalidValueError("a graph can't be sampled while PyTorch traces the code, or on the meta device")
    return topology if topology.sources.is_cpu else topology.derived("on host", lambda: topology.to("cpu"))


def as_weights(weights: Tensor) -> ndarray:
    if weights.numel() != len(weights):
        raise InvalidValueError(f"expected one sampling weight for each edge, got shape {tuple(weights.shape)}")
    is_half = weights.is_floating_point() and weights.itemsize < 4
    return (weights.float() if is_half else weights).numpy(force=True).ravel()


def bad_weight(weights: ndarray, edge: int) -> Exception:
    return InvalidValueError(f"edge {edge} has the weight {weights[edge]}; expected a finite number, at least 0")


def draw_key(generator: torch.Generator | None = None) -> int:
    """The one number that a sample takes from PyTorch's generator."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def threads_for(reads: int) -> int:
    """How many of PyTorch's threads it pays to start for that many reads from all over memory."""
    return min(torch.get_num_threads(), reads // READS_PER_THREAD)
