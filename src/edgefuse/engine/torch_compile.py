"""Message passing under `torch.compile`: a break in its graph where one is allowed, else plain PyTorch to trace."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from torch.compiler import is_dynamo_compiling

from edgefuse.engine.modes import state
from edgefuse.engine.torch_internals import needs_whole_graph, never_compiled

P = ParamSpec("P")
T = TypeVar("T")


def outside_compiler(function: Callable[P, T]) -> Callable[P, T]:
    """Run a step of message passing uncompiled, and so fused, unless the compiler must capture all of it."""

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if is_dynamo_compiling() and (state.eager or needs_whole_graph()):
            return function(*args, **kwargs)
        return _uncompiled(function, *args, **kwargs)

    # The compiler keeps its results, and a limit on their number, per code object.
    call.__code__ = call.__code__.replace(co_name=function.__name__)
    return functools.wraps(function)(call)


@never_compiled
def _uncompiled(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    if (capture := state.capture) is None:
        return function(*args, **kwargs)
    with capture.paused():  # the library's own steps know their graph
        return function(*args, **kwargs)
