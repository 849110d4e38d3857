"""Running the modules of a model that is given a graph from their traces, as if each `forward` were `ef.fused`.

Such a model passes its messages through the graph, so they fuse already. Most of what remains is its own work on the
rows, such as linear layers, norms and dropout, and its Python. The outermost module that can be traced is; nobody asked
for that, so one with side effects can't.
"""

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from torch import nn

from edgefuse.engine.capture.calls import run_captured
from edgefuse.engine.modes import state
from edgefuse.engine.regions.fused import replayed
from edgefuse.engine.regions.replay import MISS
from edgefuse.engine.torch_internals import is_tracing
from edgefuse.graphs.bare import BareGraph

_was_given_a_graph = ContextVar("was_given_a_graph", default=False)  # some module whose call is under way


def run_replayed(module: nn.Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The method of the module's class. Where it isn't replayed, it is watched for plain indexing."""
    if is_tracing() or state.tracer or not (_was_given_a_graph.get() or _has_graph((*args, *kwargs.values()))):
        return run_captured(module, name, *args, **kwargs)
    earlier = _was_given_a_graph.set(True)
    try:
        result = _from_traces(getattr(type(module), name))(module, *args, **kwargs)
        return run_captured(module, name, *args, **kwargs) if result is MISS else result
    finally:
        _was_given_a_graph.reset(earlier)


def _has_graph(arguments: Iterable[Any]) -> bool:
    """On a CPU, also in a list or a tuple. A GPU's own operators are quick with rows."""
    items = (x for argument in arguments for x in (argument[:1] if type(argument) in (list, tuple) else [argument]))
    return any(isinstance(x, BareGraph) and x.device.type == "cpu" for x in items)


@functools.lru_cache(1024)
def _from_traces(method: Callable[..., Any]) -> Callable[..., Any]:
    return replayed(method, lambda *args, **kwargs: MISS, transparent=True)
