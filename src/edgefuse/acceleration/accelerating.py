"""`ef.accelerate`."""

import inspect
from types import FunctionType
from typing import TypeVar

import torch
from torch import nn

from edgefuse.acceleration.recognition import is_recognised, run_recognised
from edgefuse.acceleration.replaying import run_replayed
from edgefuse.engine.capture.calls import run_captured
from edgefuse.engine.capture.shadows import shadow
from edgefuse.pyg.acceleration import accelerate_layers

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Make the message passing in any PyTorch model run as fused kernels, in place, and return the model.

    It finds plain indexing such as `x[j]` and `index_add_`, PyG's layers, and e3nn's tensor products. In a model that
    is given an edgefuse graph, it also fuses the work on the rows between the steps. Parameters and results stay the
    same. What can't fuse runs as before, and so do small graphs and all other instances. `ef.explain()` tells what
    fuses.

    >>> class Layer(torch.nn.Module):
    ...     def forward(self, x, i, j):
    ...         return torch.zeros_like(x).index_add_(0, i, (x[j] - x[i]).relu())
    >>> layer = ef.accelerate(Layer())
    >>> with ef.explain() as report:
    ...     result = layer(torch.randn(3, 4), torch.tensor([0, 1, 1, 2]), torch.tensor([1, 0, 2, 1]))
    >>> report.fused
    True
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate expects a torch.nn.Module, got {type(model).__name__}")
    accelerate_layers(model)
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule):
            continue
        if is_recognised(module):
            shadow(module, {"forward": run_recognised})
        elif module is model and _library_of(type(module)) != "edgefuse":
            shadow(module, {"forward": run_replayed, **dict.fromkeys(_own_methods(module), run_captured)})
        elif _library_of(type(module).forward) not in ("torch", "edgefuse", "e3nn"):
            shadow(module, {"forward": run_replayed})
    return model


def _own_methods(module: nn.Module) -> list[str]:
    """The public ones. A message-passing layer's are only called by its own `forward`."""
    if hasattr(module, "propagate"):
        return []
    names = (name for name in dir(type(module)) if not name.startswith("_") and not hasattr(nn.Module, name))
    return [name for name in names if isinstance(inspect.getattr_static(type(module), name), FunctionType)]


def _library_of(function: object) -> str:
    return (getattr(function, "__module__", None) or "").partition(".")[0]
