"""Running one of a model's methods under a `Capture`."""

import functools
import itertools
import operator
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from edgefuse.engine import report
from edgefuse.engine.caches import on_release
from edgefuse.engine.capture.mode import Capture
from edgefuse.engine.deferred.tensor import Deferred
from edgefuse.engine.indices import Index, OpenEdges
from edgefuse.engine.modes import state, why_nothing_is_recorded
from edgefuse.engine.recording.scope import Recorded
from edgefuse.engine.regions.tape import builder_for
from edgefuse.engine.torch_internals import around_scripted_functions, is_tracing, no_overrides

GROWTH = 1.25  # of the arguments, after which a model that had nothing to defer is looked at again
CALLS_BETWEEN_LOOKS = 256  # since the edges can grow without the arguments
DEEPEST_ARGUMENT, MOST_ITEMS = 3, 64


@dataclass
class _Memory:
    """Of a method's earlier calls."""

    indices: list[Index] = field(default_factory=list)
    too_small: float = -1  # arguments of up to this many elements had nothing to defer
    calls_left: int = 0


_memories: weakref.WeakKeyDictionary[nn.Module, dict[str, _Memory]] = weakref.WeakKeyDictionary()
on_release(_memories.clear)


def run_captured(module: nn.Module, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """The method of the module's class. Watching a call slows it a little, so small ones go unwatched."""
    method = getattr(type(module), name)
    if is_tracing() or state.watching is not None or state.tracer or state.recording:
        return method(module, *args, **kwargs)
    state.watching = False
    try:
        memory = _memories.setdefault(module, {}).setdefault(name, _Memory())
        with no_overrides():
            tensors = list(_tensors_in([*args, *kwargs.values()], DEEPEST_ARGUMENT))
            size = sum(x.numel() for x in tensors)
        memory.calls_left -= 1
        if why_nothing_is_recorded() or (size <= memory.too_small and memory.calls_left > 0 and not state.reports):
            if state.reports:
                report.note("eager", why_nothing_is_recorded() or "")
            return method(module, *args, **kwargs)
        with no_overrides():
            capture, events = Capture(memory.indices, tensors), report.count_events()
        result = _run(capture, functools.partial(method, module, *args, **kwargs))
        memory.indices = capture.indices.used
        if capture.has_helped:
            memory.too_small = min(memory.too_small, size / GROWTH)
        else:
            memory.too_small, memory.calls_left = size * GROWTH, CALLS_BETWEEN_LOOKS
        if state.reports and report.count_events() == events:
            report.note("python", f"{type(module).__name__}.{name} neither gathers nor scatters floating-point rows")
        return result
    finally:
        state.watching = None


def _run(capture: Capture, call: functools.partial[Any]) -> Any:
    _let_scripted_functions_fuse()
    state.capture = state.watching = capture
    try:
        with capture:
            result = call()
    finally:
        state.capture = None
    with no_overrides():
        return _stored(result, DEEPEST_ARGUMENT) if capture.has_helped else result


@functools.cache
def _let_scripted_functions_fuse() -> None:
    around_scripted_functions(lambda args: bool(state.capture) and any(isinstance(x, Recorded) for x in args))


def _tensors_in(tree: Any, depth: int) -> Iterator[Tensor]:
    """In containers, and in the attributes of objects such as PyG's `Data`."""
    branches: Iterable[Any]
    if isinstance(tree, list | tuple):
        branches = tree
    elif isinstance(tree, nn.Module):
        return
    else:
        branches = tree.values() if isinstance(tree, Mapping) else getattr(tree, "__dict__", {}).values()
    for branch in itertools.islice(branches, MOST_ITEMS):
        if isinstance(branch, Tensor):
            yield branch
        elif depth and not isinstance(branch, str | int | float | None):
            yield from _tensors_in(branch, depth - 1)


def _stored(result: Any, depth: int) -> Any:
    """With data in each deferred value. Lists and dicts are changed in place, as the caller may hold them."""
    if isinstance(result, Deferred):
        return result.as_result() if type(result.topology) is OpenEdges else result
    if depth and isinstance(result, dict | list):
        for key in list(result) if isinstance(result, dict) else range(len(result)):
            if (item := _stored(result[key], depth - 1)) is not result[key]:
                result[key] = item
    elif depth and isinstance(result, tuple):
        items = [_stored(item, depth - 1) for item in result]
        if any(map(operator.is_not, items, result)):
            return builder_for(type(result))(items)
    return result
