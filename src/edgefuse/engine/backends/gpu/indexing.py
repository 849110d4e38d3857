"""Which element of a row each lane of a block holds.

A view moves no data: it changes the index at which its argument is read. Indices stay sums of multiples of a block's
axes wherever they can, because then Triton sees which loads are contiguous, and a value that doesn't vary along an
axis is computed once for it.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgefuse.engine.backends.gpu.terms import Axis, Term, Terms
from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node, power_of_two


class Variable(NamedTuple):
    """An integer below `length` in the lanes where all of `valid` hold. The others pad a block to a power of two."""

    term: Term
    length: int
    valid: tuple[Term, ...]
    derived: bool = False  # by arithmetic on others


@dataclass(frozen=True)
class Index:
    """A position in a flattened row: an offset plus a multiple of each variable, the largest first."""

    parts: tuple[tuple[int, Variable], ...] = ()
    offset: int = 0

    @staticmethod
    def of(variable: Variable) -> Index:
        return Index(((1, variable),) if variable.length > 1 else ())

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.parts, self.offset + other)
        return Index(tuple(sorted(self.parts + other.parts, key=lambda part: -part[0])), self.offset + other.offset)

    def __mul__(self, factor: int) -> Index:
        return Index(tuple((stride * factor, variable) for stride, variable in self.parts), self.offset * factor)

    @property
    def highest(self) -> int:
        return self.offset + sum(stride * (variable.length - 1) for stride, variable in self.parts)

    @property
    def valid(self) -> tuple[Term, ...]:
        return tuple(mask for _, variable in self.parts for mask in variable.valid)

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset(axis for _, variable in self.parts for axis in variable.term.axes)

    @property
    def derived(self) -> bool:
        return any(variable.derived for _, variable in self.parts)


class Cover(NamedTuple):
    """An index that visits a whole row once, over `tiles` programs."""

    index: Index  # type: ignore[assignment]
    tiles: int
    valid: tuple[Term, ...]


class Indexing:
    """`cuts` says which lengths are laid out as two axes, by the length of the inner. It gains those that help."""

    def __init__(self, terms: Terms, cuts: dict[int, int]) -> None:
        self.terms, self._cuts, self.cuts = terms, cuts, dict(cuts)
        self._tiled: set[Variable] = set()
        self._axes: dict[tuple[int, int], list[Axis]] = {}

    # Laying rows out

    def cover(self, size: int, most_lanes: int, beside: Index | None = None) -> Cover:
        lengths, tiles = self.factors(size), 1
        layout = []
        for length in reversed(lengths):
            lanes = min(power_of_two(length), most_lanes)
            layout.append((length, lanes, tiles if lanes < length else 0))
            most_lanes //= lanes
            tiles *= -(-length // lanes)
        index, tile = Index(), self.terms("tl.program_id(1)")
        for length, lanes, stride in reversed(layout):
            start = self.terms(f"{{}} // {stride} % {-(-length // lanes)} * {lanes}", tile) if stride else None
            variable = self.variable(self.axis(length, lanes, index + (beside or 0)), length, start)
            index = index * length + Index.of(variable)
            self._tiled.update([variable] if stride else [])
        return Cover(index, tiles, (self.terms(f"{{}} < {tiles}", tile), *index.valid))

    def is_in_one_tile(self, index: Index) -> bool:
        """Whether no other program computes these same elements."""
        return self._tiled.issubset(variable for _, variable in index.parts)

    def factors(self, length: int) -> list[int]:
        if inner := self._cuts.get(length):
            return self.factors(length // inner) + self.factors(inner)
        return [length] * (length > 1)

    def axis(self, length: int, lanes: int, beside: Index) -> Axis:
        """An axis like an earlier one is that one again, so that the values along it are shared.

        Axes that never meet share a dimension. Triton may give one block the layout of another, and if that layout
        spread the threads along some other dimension, each thread would hold the whole block.
        """
        taken = {axis.position for axis in beside.axes}
        alike = self._axes.setdefault((length, lanes), [])
        if all(axis.position in taken for axis in alike):
            alike.append(Axis(next(position for position in itertools.count(1) if position not in taken), lanes))
        return next(axis for axis in alike if axis.position not in taken)

    def variable(self, axis: Axis, length: int, start: Term | None = None) -> Variable:
        term = self.terms("{} + {}", start, self.terms.lane(axis)) if start else self.terms.lane(axis)
        return Variable(term, length, (self.terms(f"{{}} < {length}", term),) if length % axis.lanes else ())

    # Arithmetic

    def term(self, index: Index) -> Term:
        if not index.parts:
            return self.terms(f"tl.full([], {index.offset}, tl.int32)")
        addends = ["{}" if stride == 1 else f"{{}} * {stride}" for stride, _ in index.parts]
        template = " + ".join(addends + [str(index.offset)] * bool(index.offset))
        terms = [variable.term for _, variable in index.parts]
        return terms[0] if template == "{}" else self.terms(template, *terms)

    def divide(self, index: Index, divisor: int) -> tuple[Index, Index]:
        """The quotient and the remainder."""
        whole = tuple((stride // divisor, variable) for stride, variable in index.parts if stride % divisor == 0)
        quotient = Index(whole, index.offset // divisor)
        rest = Index(tuple(part for part in index.parts if part[0] % divisor), index.offset % divisor)
        if rest.highest < divisor:
            return quotient, rest
        for stride, variable in rest.parts:
            inner, uneven = divmod(divisor, stride)
            if not (variable.derived or uneven or variable.length % inner) and inner < variable.length:
                self.cuts.setdefault(variable.length, inner)
        high = self._derived(f"{{}} // {divisor}", rest, rest.highest // divisor + 1)
        return quotient + high, self._derived(f"{{}} % {divisor}", rest, divisor)

    def digits(self, index: Index, lengths: Sequence[int]) -> list[Index]:
        """The position along each axis of a shape."""
        digits: list[Index] = []
        for length in reversed(lengths):
            index, digit = self.divide(index, length)
            digits.insert(0, digit)
        return digits

    def _derived(self, template: str, index: Index, length: int) -> Index:
        return Index.of(Variable(self.terms(template, self.term(index)), length, index.valid, derived=True))

    # From an element of a node to the one of its argument

    def operand(self, node: Node, arg: Node, index: Index) -> Index:
        if node.op == "permute":
            strides = [math.prod(arg.shape[axis + 1 :]) for axis in node.params]
            return sum(map(Index.__mul__, self.digits(index, node.shape), strides), Index())
        if node.op == "narrow":
            axis, start = node.params
            inner = math.prod(node.shape[axis + 1 :])
            outer, rest = self.divide(index, node.shape[axis] * inner)
            return outer * (arg.shape[axis] * inner) + rest + start * inner
        return index if arg.size == node.size else self._repeated(node.shape, arg.shape, index)

    def _repeated(self, shape: ir.Shape, own: ir.Shape, index: Index) -> Index:
        axes = [
            (length, kept > 1) for length, kept in zip(shape, ir.padded(own, len(shape)), strict=True) if length > 1
        ]
        runs = [(kept, math.prod(axis[0] for axis in run)) for kept, run in itertools.groupby(axes, lambda a: a[1])]
        result = Index()
        for (kept, length), digit in zip(runs, self.digits(index, [length for _, length in runs]), strict=True):
            result = result * length + digit if kept else result
        return result

    def parts(self, node: Node, index: Index) -> list[tuple[Node, Index, Term]]:
        """The parts of a concatenation that an index can reach: where it reads each, and whether it ends before."""
        sizes = [math.prod(part.shape[node.params[0] :]) for part in node.args]
        starts = [0, *itertools.accumulate(sizes)]
        only = bisect.bisect_right(starts, index.offset) - 1
        if only < len(sizes) and index.highest < starts[only + 1]:
            return [(node.args[only], index + -starts[only], self.terms("True"))]
        unit = math.gcd(*sizes)
        outer, along, inner = self.digits(index, [node.size // sum(sizes), sum(sizes) // unit, unit])
        reached, end = [], 0
        for part, size in zip(node.args, sizes, strict=True):
            start, end = end, end + size // unit
            if along.highest >= start and along.offset < end:
                own = along + -start
                if own.offset < 0 or along.highest >= end:  # the lanes of other parts read something harmless
                    own = self._derived(f"tl.minimum(tl.maximum({{}}, 0), {end - start - 1})", own, end - start)
                reached.append((part, outer * size + own * unit + inner, self.terms(f"{{}} < {end}", self.term(along))))
        return reached
