"""PyTorch's Linear and Dropout, with the same arguments and state, in kernels where those are faster."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.backends.cpu.products import beats_blas
from edgefuse.deferred.compiling import constant_when_compiled
from edgefuse.passing.node_pass import node_pass

LEAST_PRODUCT = 8 << 20  # multiplications; a smaller product gains less than a launch costs


class Linear(nn.Linear):
    """y = x Wᵀ + b, from [..., in_features] to [..., out_features]."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Dropout(nn.Dropout):
    """On a CPU it draws its mask many times faster than PyTorch, and stores none. The mask is another one."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.p and not self.inplace:
            return _dropout(input, p=self.p)
        return super().forward(input)


def linear(x: Any, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, of a tensor or of anything else that it takes."""
    is_large = type(x) is Tensor and x.is_cpu and x.numel() * max(weight.shape[0], 32) >= LEAST_PRODUCT
    return _linear(x, weight=weight, bias=bias) if is_large and _has_own_products() else F.linear(x, weight, bias)


@constant_when_compiled
def _has_own_products() -> bool:
    return beats_blas()


@node_pass
def _linear(x: Tensor, *, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x, weight, bias)


@node_pass
def _dropout(x: Tensor, *, p: float) -> Tensor:
    return F.dropout(x, p)
