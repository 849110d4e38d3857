"""`ef.fused` for work on each node's own row, when there is enough of it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from edgefuse.engine.regions.fused import fused

Function = TypeVar("Function", bound=Callable[..., Any])

LEAST_ELEMENTS = 4096  # PyTorch is done with fewer before a kernel has started
WIDEST_ROW = 4096


def node_pass(function: Function) -> Function:
    """Fuse a pure function whose positional arguments have a row for each node. Weights and options go by keyword.

    That is for matrices on a CPU. A GPU's own operators are quick, and take less Python to launch.
    """

    in_kernels = fused(function)

    @functools.wraps(function)
    def call(*rows: Tensor, **shared: Any) -> Any:
        return (in_kernels if _repay_a_kernel(rows) else function)(*rows, **shared)

    return cast(Function, call)


def _repay_a_kernel(rows: tuple[Tensor, ...]) -> bool:
    for x in rows:
        if type(x) is not Tensor or not x.is_cpu or x.dim() != 2:
            return False
        count, width = x.shape
        if count != rows[0].shape[0] or width > WIDEST_ROW:
            return False
    return count * width >= LEAST_ELEMENTS and not torch.is_autocast_enabled("cpu")
