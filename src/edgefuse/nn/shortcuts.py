"""When a layer may take a short cut through its equation.

A layer reads a sub-module's weights, or calls it on other rows than the equation gives it, only if the module is
*stock*: of the very class that the short cut was written for, with no hook and no `forward` of its own. Any other
module is called as the equation says. That is what makes hooks, adapters, pruning and parametrisations work.
"""

from typing import Any

from torch import Tensor, nn
from torch.overrides import handle_torch_function

from edgefuse.engine.execution import programs
from edgefuse.engine.regions.stand_ins import Traced
from edgefuse.engine.torch_internals import has_hooks, is_tracing


def is_stock(module: Any, *classes: type[nn.Module]) -> bool:
    """Whether calling `module` would run the `forward` of one of `classes`, and nothing else."""
    return type(module) in classes and "forward" not in module.__dict__ and not has_hooks(module)


def is_inspectable(x: Tensor) -> bool:
    """Whether the values of `x` can be read without waiting for a device or breaking a trace."""
    return x.is_cpu and not is_tracing()


def has_overflowed(x: Tensor) -> bool:
    """Whether a short cut's `x` is seen to hold an infinity or a NaN, which the plain equation might not have.

    In the trace of an `ef.fused` function the answer is no, and every replay checks it. One that finds otherwise is
    dropped, and the function runs its Python.
    """
    if isinstance(x, Traced):
        if x.is_cpu:
            handle_torch_function(_require_finite, (x,), x)
        return False
    return is_inspectable(x) and programs.has_overflowed([x])


def _require_finite(x: Tensor) -> None:
    if has_overflowed(x):
        raise ValueError("a layer's short cut gave an infinity or a NaN")
