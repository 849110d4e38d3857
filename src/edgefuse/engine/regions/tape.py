"""The record of one run of a function: its calls, and the guards under which another run would make the same ones.

Calls are grouped into *levels*. A level's Python calls run first, and then its kernel calls, together, as one region.
A Python call that reads a kernel's result is therefore one level further up.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from edgefuse.engine.execution.programs import Formula
from edgefuse.engine.torch_internals import no_torch_function

ANYTHING = object()


@dataclass(eq=False)
class Value:
    """A tensor, a number or a graph that differs from run to run. In this run it is `example`, or has its shape."""

    example: Any
    level: int = 0
    maker: KernelCall | None = None

    @property
    def level_when_stored(self) -> int:
        return self.level + (self.maker is not None)


@dataclass(eq=False)
class PythonCall:
    """A call that every run repeats. Its arguments and its result hold values, perhaps in lists, tuples and dicts."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    result: Any = None
    name: str = ""  # of PyTorch's function
    is_look_up: bool = False  # it is cheap and changes nothing, so it may be left out if its result isn't used
    expected: Any = ANYTHING  # else it is a guard: a run in which it gives something else needs another tape

    def __post_init__(self) -> None:
        self.operands = list(values_in((self.args, self.kwargs)))
        self.level = max((value.level_when_stored for value in self.operands), default=0)


@dataclass(eq=False)
class KernelCall:
    """A formula with a value for each leaf, on a topology.

    One that `is_row_wise` treats each row by itself, or takes statistics of them all. It can move to any place with as
    many rows. Until then it stands on the targets of a topology without edges.
    """

    formula: Formula
    operands: Sequence[Value]
    topology: Value
    is_row_wise: bool
    level: int
    results: list[Value] = field(default_factory=list)


class Tape:
    def __init__(self) -> None:
        self.calls: list[PythonCall | KernelCall] = []
        self.stand_ins: list[weakref.ref[Any]] = []  # all that the function was given, or has computed
        self.effects: list[PythonCall] = []  # changes to what the caller holds, which wait until all guards have passed
        self._looked_up: dict[Hashable, PythonCall] = {}
        self._equal: dict[Value, Value] = {}

    @property
    def python_calls(self) -> list[PythonCall]:
        return [call for call in self.calls if isinstance(call, PythonCall)]

    @property
    def kernel_calls(self) -> list[KernelCall]:
        return [call for call in self.calls if isinstance(call, KernelCall)]

    def end_regions_at(self, visible: Collection[Value]) -> None:
        """Let no region read one of those that it makes itself: autograd would see no path through that value."""
        height, shift = 1 + max((call.level for call in self.calls), default=0), 0
        for call in self.calls:
            if isinstance(call, PythonCall) and not call.level and not any(x.level for x in call.operands):
                continue  # it reads no kernel's result
            if any(x in visible and x.maker and x.level == call.level + shift for x in call.operands):
                shift += height  # this call and all later ones now come after all earlier ones
            call.level += shift
            for value in call.results if isinstance(call, KernelCall) else values_in(call.result):
                value.level = call.level

    def forget_examples(self, arguments: Sequence[Value]) -> None:
        """Values and calls refer to each other, and would keep this run's graphs and tensors until a collection."""
        for call in (*self.calls, *self.effects):
            for value in call.results if isinstance(call, KernelCall) else values_in(call.result):
                value.example = None
        for value in arguments:
            value.example = None

    def look_up(self, function: Callable[..., Any], *args: Any) -> Value:
        """The result of a pure function of values and constants."""
        return self._look_up(function, args).result

    def expect(self, function: Callable[..., Any], *args: Any) -> Any:
        """What a pure function gives now, which every run with this tape must find too."""
        call = self._look_up(function, args)
        call.expected = call.result.example
        return call.expected

    def compare(self, relation: Callable[[Any, Any], bool], left: Any, right: Any) -> bool:
        """Of numbers or their values. Two values that are found equal are one from then on."""
        left, right = self.canonical(left), self.canonical(right)
        if left is right:
            return relation(0, 0)
        holds = self.expect(relation, left, right)
        if relation is (operator.eq if holds else operator.ne) and isinstance(left, Value) and isinstance(right, Value):
            earlier, later = sorted((left, right), key=lambda value: value.level)
            self._equal[later] = earlier
        return holds

    def canonical(self, value: Any) -> Any:
        while isinstance(value, Value) and value in self._equal:
            value = self._equal[value]
        return value

    def _look_up(self, function: Callable[..., Any], args: Sequence[Any]) -> PythonCall:
        args = tuple(map(self.canonical, args))
        key = function, args, tuple(map(type, args))
        if key not in self._looked_up:
            call = PythonCall(function, args, is_look_up=True)
            with no_torch_function():
                call.result = Value(function(*[getattr(x, "example", x) for x in args]), call.level)
            self._looked_up[key] = call
            self.calls.append(call)
        return self._looked_up[key]


def values_in(tree: Any) -> Iterator[Value]:
    return (leaf for leaf in leaves_of(tree) if isinstance(leaf, Value))


def leaves_of(tree: Any) -> Iterator[Any]:
    if isinstance(tree, slice):
        tree = tree.start, tree.stop, tree.step
    elif type(tree) is dict:
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from leaves_of(branch)
    else:
        yield tree


def with_leaves(convert: Callable[[Any], Any], tree: Any) -> Any:
    """Nested lists, tuples, dicts and slices, with `convert` applied to all else in them."""
    if isinstance(tree, slice):
        return slice(*with_leaves(convert, (tree.start, tree.stop, tree.step)))
    if type(tree) is dict:
        return {key: with_leaves(convert, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        return builder_for(type(tree))([with_leaves(convert, branch) for branch in tree])
    return convert(tree)


def builder_for(kind: Any) -> Callable[[Sequence[Any]], Any]:
    """What makes a list, a tuple or a named tuple from its items."""
    return getattr(kind, "_make", kind)
