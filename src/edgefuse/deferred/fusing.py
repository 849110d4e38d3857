"""The library's own functions, recorded once as a whole and then only given new tensors.

No value escapes from such a function, so it needs no wrapper, autograd node or copy for its intermediate results.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor

from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node
from edgefuse.deferred import autograd
from edgefuse.deferred.compiling import outside_compiler
from edgefuse.deferred.execution import Formula
from edgefuse.deferred.modes import Unsupported, no_overrides, setting, state, why_eager, why_no_kernel_reads
from edgefuse.deferred.recording import Recorded, Recording, draw_seeds
from edgefuse.deferred.symbol import Abandon, Symbol
from edgefuse.deferred.tensor import Deferred
from edgefuse.topology import EDGE, SHARED, Topology

P = ParamSpec("P")
T = TypeVar("T")

TEMPLATES = 256  # per function


def fused(function: Callable[Concatenate[Topology, P], T]) -> Callable[Concatenate[Topology, P], T]:
    """Compile a pure function of a topology, tensors and plain options as one, its work on the nodes included.

    It returns a tensor or a tuple of them; one on the edges comes back deferred. It must not branch on the size of the
    graph. If it can't be recorded whole, it runs as any user's function would.
    """
    templates: dict[Hashable, _Template] = {}

    def template_for(topology: Topology, arguments: Sequence[Any], names: tuple[str, ...]) -> _Template:
        key = (names, *_settings(), *map(_kind, arguments))
        template = templates.get(key)
        if template is None or not template.fits(topology, arguments):
            if len(templates) >= TEMPLATES:
                templates.clear()
            template = templates[key] = _Template(function, topology, arguments, names)
        return template

    @functools.wraps(function)
    def call(topology: Topology, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if not why_eager(topology) and state.recording is None:
            arguments = (*args, *kwargs.values())
            try:
                with no_overrides():
                    return template_for(topology, arguments, tuple(kwargs)).apply(topology, arguments)
            except (Unsupported, Abandon):
                pass
        return function(topology, *args, **kwargs)

    return outside_compiler(call)


def _settings() -> tuple[Hashable, ...]:
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return torch.is_grad_enabled(), autocast, torch.get_default_dtype()


def _kind(argument: Any) -> Hashable:
    """All that a recording may depend on."""
    if argument is None or type(argument) is str:
        return argument
    if isinstance(argument, Tensor):
        if reason := why_no_kernel_reads(argument):
            raise Unsupported(reason)
        return argument.dtype, argument.dim(), argument.shape[1:]
    if not isinstance(argument, int | float):
        raise Unsupported(f"it takes a {type(argument).__name__}")
    return argument


class _Template:
    """What a function computes from arguments of one kind, and where each leaf's value comes from."""

    def __init__(
        self, function: Callable[..., Any], topology: Topology, arguments: Sequence[Any], names: tuple[str, ...]
    ) -> None:
        blanks = [_blank(argument) if isinstance(argument, Tensor) else argument for argument in arguments]
        positional = len(blanks) - len(names)
        recording = Recording(topology)
        with setting("recording", recording), torch._C._EnableTorchFunction(), torch.random.fork_rng(devices=[]):
            result = function(topology, *blanks[:positional], **dict(zip(names, blanks[positional:], strict=True)))
        self._returns_tuple = isinstance(result, tuple)
        results = result if self._returns_tuple else [result]
        if not all(isinstance(symbol, Symbol) for symbol in results):
            raise Unsupported("it returns something that wasn't recorded")
        self._formula = Formula([symbol.node for symbol in results])
        self._is_on_nodes = all(root.place is not EDGE for root in self._formula.roots)
        positions = {id(blank): position for position, blank in enumerate(blanks) if isinstance(blank, Tensor)}
        self._tensors = {
            leaf: positions[id(value)] for leaf, value in recording.bindings.items() if id(value) in positions
        }
        self._getters = [self._getter(leaf, recording) for leaf in self._formula.leaves]

    def _getter(self, leaf: Node, recording: Recording) -> Callable[[Sequence[Any]], Any]:
        value, device = recording.bindings[leaf], recording.topology.device
        if leaf in self._tensors:
            return itemgetter(self._tensors[leaf])
        if leaf in recording.draws:
            return lambda arguments: draw_seeds(device)
        if leaf.op == "number":
            return lambda arguments: value
        raise Unsupported("it reads a tensor that is not one of its arguments")

    def fits(self, topology: Topology, arguments: Sequence[Any]) -> bool:
        """Whether the tensors have the right numbers of rows, which their kinds leave out."""
        return all(
            arguments[position].shape == leaf.shape
            if leaf.place is SHARED
            else arguments[position].shape[0] == topology.count(leaf.place)
            for leaf, position in self._tensors.items()
        )

    def apply(self, topology: Topology, arguments: Sequence[Any]) -> Any:
        values = [getter(arguments) for getter in self._getters]
        if self._is_on_nodes and not any(isinstance(value, Recorded) for value in values):
            results = autograd.compute(self._formula, values, topology, {})
        else:
            results = self._continuing(Recording(topology), values)
        return tuple(results) if self._returns_tuple else results[0]

    def _continuing(self, recording: Recording, values: Sequence[Any]) -> list[Tensor]:
        """Join the expressions of deferred arguments, and defer the results that are on the edges."""
        leaves = self._formula.leaves
        entered = {leaf: _enter(recording, leaf, value) for leaf, value in zip(leaves, values, strict=True)}
        roots = ir.transform(self._formula.roots, known=entered)
        on_nodes = [root for root in roots if root.place is not EDGE]
        computed = iter(recording.evaluate(on_nodes) if on_nodes else ())
        return [Deferred.of(root, recording) if root.place is EDGE else next(computed) for root in roots]


def _blank(tensor: Tensor) -> Tensor:
    return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)


def _enter(recording: Recording, leaf: Node, value: Any) -> Node:
    if leaf.op == "number":
        return recording.number(value, leaf.dtype)
    return recording.shared(value) if leaf.place is SHARED else recording.rows(value, leaf.place)
