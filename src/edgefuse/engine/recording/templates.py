"""A call is worked out once for each kind of arguments. Repeating it takes a look-up and its new tensors."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Mapping, Sequence
from operator import itemgetter
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import Tensor

from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.polynomials import Polynomial
from edgefuse.engine.execution import macros
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording.arguments import Arguments, Keywords
from edgefuse.engine.recording.operands import SEEDS, Derived
from edgefuse.engine.recording.randomness import draw_seeds
from edgefuse.engine.recording.scope import Recorded, Scope
from edgefuse.engine.topology import EDGE, SHARED, Topology
from edgefuse.engine.torch_internals import is_any_autocast_enabled

TEMPLATES = 4096
FUNCTIONS = FunctionType, BuiltinFunctionType
_OPTIONS = frozenset({type(None), str, torch.dtype, torch.device, torch.memory_format, Polynomial, *FUNCTIONS})

Getter = Callable[[Sequence[Tensor]], Any]

# Works out a call: its result, in nodes, and what each of their leaves stands for.
WorkOut = Callable[[Any, Topology, Arguments, Keywords], tuple[Any, Mapping[Node, Any]]]


class Template:
    """What a call computes from arguments of one kind, and where the value of each leaf comes from."""

    def __init__(self, result: Any, sources: Mapping[Node, Any], tensors: Sequence[Tensor], topology: Topology) -> None:
        positions = {id(tensor): position for position, tensor in enumerate(tensors)}
        self.container = type(result) if isinstance(result, tuple) else None
        self.returned = positions.get(id(result))  # PyTorch may hand back an argument
        roots = [] if self.returned is not None else result if self.container else [result]
        self.formula, leaves = macros.formula_of(roots)
        self.is_on_nodes = all(root.place is not EDGE for root in roots)
        self._build = macros.builder_of(self.formula)
        self._getters = [_getter(leaf, sources[leaf], positions, topology.device) for leaf in leaves]
        # A weight may have as many rows as the graph by chance, and then its kind leaves that number out.
        weights = [source for leaf, source in sources.items() if leaf.place is SHARED]
        self.sizes = _sizes_left_out(weights, tensors, topology)

    def values(self, tensors: Sequence[Tensor]) -> list[Any]:
        """A tensor or a number for each of the formula's leaves."""
        return [getter(tensors) for getter in self._getters]

    def nodes(self, scope: Scope, values: Sequence[Any]) -> list[Node]:
        """The call's results, recorded in that scope."""
        return macros.macro(self._build, tuple(map(scope.enter, self.formula.leaves, values)), self.formula.roots)


class _Refusal:
    """A call that can't be recorded. It holds for the very sizes that it was found for."""

    def __init__(self, reason: str, tensors: Sequence[Tensor], topology: Topology) -> None:
        self.reason, self.sizes = reason, _sizes_left_out(tensors, tensors, topology)


_known: dict[Hashable, Template | _Refusal] = {}


def template_for(
    work_out: WorkOut, function: Any, topology: Topology, args: Arguments, kwargs: Keywords
) -> tuple[Template, list[Tensor]]:
    """The template for a call, and the distinct tensors among its arguments."""
    tensors: list[Tensor] = []
    device = topology.device
    key = (
        work_out,
        function,
        device,
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
        is_any_autocast_enabled() and _autocast(device),
        _kinds(args, tensors, topology),
        (*kwargs, _kinds(kwargs.values(), tensors, topology)) if kwargs else None,
    )
    found = _known.get(key)
    if found is None or (found.sizes and any(tensors[position].shape[0] != n for position, n in found.sizes)):
        try:
            found = Template(*work_out(function, topology, args, kwargs), tensors, topology)
        except Unsupported as why:
            found = _Refusal(str(why), tensors, topology)
        if len(_known) >= TEMPLATES:
            _known.clear()
        _known[key] = found
    if isinstance(found, _Refusal):
        raise Unsupported(found.reason)
    return found, tensors


def _autocast(device: torch.device) -> torch.dtype | None:
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def _kinds(arguments: Any, tensors: list[Tensor], topology: Topology) -> Hashable:
    """All that a call's meaning may depend on, which the size of the graph is no part of. It collects the tensors."""
    kinds: list[Any] = []
    for value in arguments:
        kind = type(value)
        if isinstance(value, Tensor):
            for position, seen in enumerate(tensors):
                if seen is value:
                    kinds.append(position)
                    break
            else:
                if value.is_nested:
                    raise Unsupported("it takes a nested tensor")
                tensors.append(value)
                shape: list[Any] = [*value.shape]
                if shape and True in (matches := _matches(shape[0], topology)):
                    shape[0] = matches
                place = value.place if isinstance(value, Recorded) else None
                kinds.append((kind, value.dtype, value.device, value.layout, place, *shape))
        elif kind in _OPTIONS:
            kinds.append(value)
        elif kind is int or kind is float or isinstance(value, numbers.Real):
            kinds.append((kind, value or repr(value)))  # 0.0 equals -0.0
        elif isinstance(value, list | tuple):
            kinds.append((kind, _kinds(value, tensors, topology)))
        else:
            raise Unsupported(f"it takes a {kind.__name__}")
    return tuple(kinds)


def _matches(rows: int, topology: Topology) -> tuple[bool, bool, bool]:
    return rows == topology.num_edges, rows == topology.num_sources, rows == topology.num_targets


def _sizes_left_out(some: Sequence[Any], tensors: Sequence[Tensor], topology: Topology) -> list[tuple[int, int]]:
    """For those of `some` whose kind hides their number of rows: the position among all tensors, and that number."""
    return [
        (position, tensor.shape[0])
        for position, tensor in enumerate(tensors)
        if any(tensor is other for other in some) and tensor.dim() and any(_matches(tensor.shape[0], topology))
    ]


def _getter(leaf: Node, source: Any, positions: Mapping[int, int], device: torch.device) -> Getter:
    if leaf.op == "number":
        return lambda tensors: source
    if leaf.params == SEEDS:
        return lambda tensors: draw_seeds(device)
    tensor, derive = source if isinstance(source, Derived) else (source, None)
    if (position := positions.get(id(tensor))) is None:
        raise Unsupported("it reads a tensor that is not one of its arguments")
    return itemgetter(position) if derive is None else lambda tensors: derive(tensors[position])
