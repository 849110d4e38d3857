"""A kernel as an LLVM module."""

from typing import Protocol

import torch
from llvmlite import ir as ll

from edgefuse.engine.backends.cpu.blocks import BlockRenderer
from edgefuse.engine.backends.cpu.rows import RowRenderer
from edgefuse.engine.backends.cpu.target import Target
from edgefuse.engine.backends.cpu.vectors import POINTER, VOID, Vectors
from edgefuse.engine.compiler.plan import Kernel
from edgefuse.engine.topology import EDGE

ENTRY = "kernel"


class Utility(Protocol):
    """A kernel that is written by hand. Its `repr` says all that its code depends on."""

    def render(self, b: Vectors) -> None: ...


def render(kernel: Kernel | Utility, id_dtype: torch.dtype, target: Target) -> ll.Module:
    module = ll.Module()
    module.triple = target.triple
    function = ll.Function(module, ll.FunctionType(VOID, [POINTER]), ENTRY)
    b = Vectors(function, target)
    if isinstance(kernel, Kernel):
        (BlockRenderer if kernel.side is EDGE else RowRenderer)(kernel, id_dtype, b).render()
    else:
        kernel.render(b)
    return module
