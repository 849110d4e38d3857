"""The PyTorch functions that can be recorded, under all their spellings."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.compiler.ir import Node
from edgefuse.deferred.modes import Unsupported
from edgefuse.deferred.recording import Recording

# A recorder takes the recording and then the call's own arguments. It returns a node or a tuple of nodes; or a tensor,
# where PyTorch would hand back its argument.
Recorder = TypeVar("Recorder", bound=Callable[..., Any])
RECORDERS: dict[Any, Callable[..., Any]] = {}


def records(*names: str, among: tuple[Any, ...] = (torch, Tensor, F)) -> Callable[[Recorder], Recorder]:
    def register(recorder: Recorder) -> Recorder:
        for name in names:
            spaces = [Tensor] if name.startswith("__") else among  # modules have operators too
            functions = [getattr(namespace, name) for namespace in spaces if hasattr(namespace, name)]
            assert functions, name
            assert RECORDERS.keys().isdisjoint(functions) or RECORDERS[functions[0]] is recorder, name
            RECORDERS.update(dict.fromkeys(functions, recorder))
        return recorder

    return register


def record(
    recording: Recording, function: Any, args: Any, kwargs: dict[str, Any], wrap: Callable[[Node], Tensor]
) -> Any:
    """The call's result, with each node wrapped as a tensor. Whatever is wrong with a call, PyTorch is left to say."""
    if function not in RECORDERS:
        raise Unsupported("it is not in the table of operations")
    if kwargs.get("inplace") or kwargs.get("out") is not None:
        raise Unsupported("it writes in place")
    kwargs = {_NUMPY_NAMES.get(name, name): value for name, value in kwargs.items() if name not in ("inplace", "out")}
    try:
        result = RECORDERS[function](recording, *args, **kwargs)
    except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        raise Unsupported(f"these arguments are not supported ({error})") from error
    if isinstance(result, tuple):
        return type(result)([wrap(node) for node in [recording.finished(node) for node in result]])
    return wrap(recording.finished(result)) if isinstance(result, Node) else result


def floating(x: Node) -> Node:
    if not x.dtype.is_floating_point:
        raise Unsupported(f"it is not defined for {x.dtype}")
    return x


def same_dtype(*tensors: Any) -> None:
    """For the functions that don't promote. Numbers are always welcome."""
    if len({tensor.dtype for tensor in tensors if isinstance(tensor, Tensor)}) > 1:
        raise Unsupported("it mixes precisions")


_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
