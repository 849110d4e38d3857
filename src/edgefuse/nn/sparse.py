"""Input features that are mostly zeros, such as the words of documents."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.engine.core import aggregate, on_edges, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_compile import outside_compiler


class SparseFeatures:
    """A matrix X [documents, words], held as an edge from word w to document d for each stored value.

    A product with it is message passing, (X W)_d = Σ_{w→d} X_dw W_w, and dropout acts on the stored values alone.
    It can stand for a dense matrix in `@`, `nn.Linear`, `nn.Dropout` and their functional forms.

    >>> words = ef.nn.SparseFeatures.from_tensor(torch.eye(3))
    >>> torch.nn.Linear(3, 2)(words).shape
    torch.Size([3, 2])
    """

    def __init__(self, topology: Topology, values: Tensor) -> None:
        self.topology = topology
        self.values = values  # one for each edge

    @classmethod
    def from_tensor(cls, matrix: Tensor) -> SparseFeatures:
        """The non-zero entries of a dense or sparse matrix."""
        if matrix.dim() != 2:
            raise ValueError(f"expected a matrix, got shape {tuple(matrix.shape)}")
        entries = matrix.to_sparse_coo().coalesce()
        documents, words = entries.indices()
        return cls(Topology(words, documents, matrix.shape[1], matrix.shape[0]), entries.values().clone())

    @property
    def shape(self) -> tuple[int, int]:
        """(documents, words)"""
        return self.topology.num_targets, self.topology.num_sources

    def to(self, device: torch.device | str) -> SparseFeatures:
        """The same matrix on that device."""
        return SparseFeatures(self.topology.to(device), self.values.to(device))

    def to_dense(self) -> Tensor:
        """X as a tensor, [documents, words]."""
        entries = (self.topology.targets, self.topology.sources)
        return self.values.new_zeros(self.shape).index_put(entries, self.values, accumulate=True)

    def __matmul__(self, weight: Tensor) -> Tensor:
        if weight.dim() != 2 or weight.shape[0] != self.shape[1]:
            raise ValueError(f"expected a weight of shape ({self.shape[1]}, any), got {tuple(weight.shape)}")
        return _product(self.topology, self.values, weight)

    def _linear(self, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        product = self.__matmul__(weight.T)  # torch.compile would take @ for the weight's operator
        return product if bias is None else product + bias

    @outside_compiler
    def _dropout(self, p: float = 0.5, training: bool = True, inplace: bool = False) -> SparseFeatures:
        if not training or p == 0:
            return self
        return SparseFeatures(self.topology, F.dropout(on_edges(self.topology, self.values), p))

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        method = _TORCH_FUNCTIONS.get(function)
        if method is None or not args or not isinstance(args[0], cls):
            raise TypeError(f"SparseFeatures supports @, linear and dropout, not {function.__name__}; use to_dense()")
        return method(*args, **(kwargs or {}))


_TORCH_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    F.linear: SparseFeatures._linear,
    F.dropout: SparseFeatures._dropout,
}


@fused
def _product(topology: Topology, values: Tensor, weight: Tensor) -> Tensor:
    return aggregate(topology, on_edges(topology, values).unsqueeze(1) * source(topology, weight), "sum")


def dense(features: Tensor | SparseFeatures) -> Tensor:
    """The features as a tensor, for any use but a matrix product or dropout."""
    return features.to_dense() if isinstance(features, SparseFeatures) else features


Features = Tensor | SparseFeatures
