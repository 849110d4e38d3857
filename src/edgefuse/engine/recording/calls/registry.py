"""The PyTorch functions that can be recorded, under all their spellings."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording.arguments import Arguments, Keywords
from edgefuse.engine.recording.calls.autocast import autocast_arguments
from edgefuse.engine.recording.operands import Recording
from edgefuse.engine.recording.scope import Recorded, Scope
from edgefuse.engine.recording.templates import template_for
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_internals import as_overrides_see_it, is_any_autocast_enabled

# A recorder takes the recording and then the call's own arguments. It returns a node or a tuple of nodes; or a tensor,
# where PyTorch would hand back its argument.
Recorder = TypeVar("Recorder", bound=Callable[..., Any])
RECORDERS: dict[Any, Callable[..., Any]] = {}
IN_PLACE: dict[Any, Any] = {}  # to the function that returns what it writes
# For the calls whose arguments must be restated before they can be part of a template's key.
PREPARERS: dict[Any, Callable[[Scope, Arguments, Keywords], tuple[Arguments, Keywords]]] = {}


def records(*names: str, among: tuple[Any, ...] = (torch, Tensor, F)) -> Callable[[Recorder], Recorder]:
    def register(recorder: Recorder) -> Recorder:
        for name in names:
            spaces = [Tensor] if name.startswith("__") else among  # modules have operators too
            functions = [as_overrides_see_it(space, name) for space in spaces if hasattr(space, name)]
            assert functions, name
            assert RECORDERS.keys().isdisjoint(functions) or RECORDERS[functions[0]] is recorder, name
            RECORDERS.update(dict.fromkeys(functions, recorder))
            writing = [space for space in spaces if hasattr(space, name) and hasattr(space, f"{name}_")]
            IN_PLACE.update({getattr(space, f"{name}_"): getattr(space, name) for space in writing})
        return recorder

    return register


def record(scope: Scope, function: Any, args: Arguments, kwargs: Keywords, wrap: Callable[[Node, Any], Tensor]) -> Any:
    """The call's result, with each node wrapped as a tensor. Whatever is wrong with a call, PyTorch is left to say."""
    if function in IN_PLACE or kwargs.get("inplace"):
        if not (args and isinstance(args[0], Recorded) and args[0].can_be_overwritten(scope)):
            raise Unsupported("it writes in place, where the write must reach another tensor or autograd")
        function, wrap = IN_PLACE.get(function, function), args[0].overwrite
    elif is_any_autocast_enabled():
        args, kwargs = autocast_arguments(function, scope.topology.device, args, kwargs)
    if function not in RECORDERS:
        raise Unsupported("it is not in the table of operations")
    if function in PREPARERS:
        args, kwargs = PREPARERS[function](scope, args, kwargs)
    template, tensors = template_for(_WORK_OUT[scope.mailbox], function, scope.topology, args, kwargs)
    if template.returned is not None:
        return tensors[template.returned]
    nodes = template.nodes(scope, template.values(tensors))
    return template.container([wrap(node, scope) for node in nodes]) if template.container else wrap(nodes[0], scope)


def _work_out(
    mailbox: bool, function: Any, topology: Topology, args: Arguments, kwargs: Keywords
) -> tuple[Any, dict[Node, Any]]:
    if kwargs.get("out") is not None:
        raise Unsupported("it writes in place")
    kwargs = {_NUMPY_NAMES.get(name, name): value for name, value in kwargs.items() if name not in ("inplace", "out")}
    r = Recording(topology, mailbox)
    try:
        result = RECORDERS[function](r, *args, **kwargs)
    except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
        raise Unsupported(f"these arguments are not supported ({error})") from error
    if isinstance(result, tuple):
        return type(result)([r.finished(node) for node in result]), r.sources
    return r.finished(result) if isinstance(result, Node) else result, r.sources


def floating(x: Node) -> Node:
    if not x.dtype.is_floating_point:
        raise Unsupported(f"it is not defined for {x.dtype}")
    return x


def same_dtype(*tensors: Any) -> None:
    """For the functions that don't promote. Numbers are always welcome."""
    if len({tensor.dtype for tensor in tensors if isinstance(tensor, Tensor)}) > 1:
        raise Unsupported("it mixes precisions")


_WORK_OUT = [functools.partial(_work_out, mailbox) for mailbox in (False, True)]
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
