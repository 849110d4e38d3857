"""Products of many rows and a weight, in our own kernel on the processors where that beats PyTorch's."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from edgefuse.engine.backends.cpu import products
from edgefuse.engine.node_pass import node_pass
from edgefuse.engine.torch_internals import constant_when_compiled

LEAST_PRODUCT = 12 << 20  # multiplications; a smaller product gains less than a launch costs


def is_quicker_in_kernels(x: Any, outputs: int) -> bool:
    return type(x) is Tensor and x.is_cpu and x.numel() * max(outputs, 32) >= LEAST_PRODUCT and _has_own_products()


@node_pass
def linear_in_kernels(x: Tensor, *, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(x, weight, bias)


@constant_when_compiled
def _has_own_products() -> bool:
    return products.beats_blas()
