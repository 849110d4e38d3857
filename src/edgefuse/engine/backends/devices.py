"""Which back end runs kernels on a device."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from edgefuse.engine.backends.pieces import Piece
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Kernel, Procedure
from edgefuse.engine.topology import Topology


class Linked(Protocol):
    """A procedure that runs as one call. Unless it must run at `any_size`, it may give None for large graphs."""

    def __call__(
        self, values: Sequence[Any], topologies: Sequence[Topology], any_size: bool
    ) -> list[Tensor] | None: ...


class Backend(Protocol):
    KERNEL_PRODUCT_LIMIT: int  # elements of a weight that kernels over blocks of edges apply; 0 if it has none
    PLANS_FOR_THE_GRAPH: bool  # whether dense graphs, and those with a huge hub, get plans of their own
    LEAST_DEFERRED_BYTES: int  # of a tensor on the edges; PyTorch is done with a smaller one before it is recorded
    STORED_BYTES: int  # up to here, a step stores its products on the edges, and doesn't repeat them in backward

    def link(self, procedure: Procedure) -> Linked | None: ...

    def why_unavailable(self, device: torch.device) -> str | None: ...

    def tile_edges(self, row_bytes: int) -> int: ...

    def allocate(self, node: Node, rows: int, device: torch.device) -> Tensor:
        """An uninitialised buffer for `rows` rows of a node's value, or for the whole of a shared one."""

    def linear(self, x: Tensor, weight: Tensor) -> Tensor: ...

    def outer(self, left: Tensor, right: Tensor) -> Tensor: ...

    def launch(
        self, kernel: Kernel, topology: Topology, piece: Piece | None, inputs: Sequence[Any], outputs: Sequence[Tensor]
    ) -> None:
        """Fill `outputs`. With a piece, the kernel is partial and sees only its edges."""


BACKENDS = {"cpu": "cpu", "cuda": "gpu"}  # a package for each type of device, imported on first use


@functools.cache
def backend_for(device: torch.device) -> Backend:
    return importlib.import_module(f"{__package__}.{BACKENDS[device.type]}")


@functools.cache
def why_no_backend(device: torch.device) -> str | None:
    if device.type not in BACKENDS:
        return f"there is no back end for {device.type}"
    return backend_for(device).why_unavailable(device)
