"""Triton code as a graph of expressions, in which equal ones are merged."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Axis(NamedTuple):
    """A dimension of Triton's blocks. A block has all of its kernel's dimensions, with length 1 where it repeats."""

    position: int
    lanes: int


@dataclass(frozen=True, eq=False)
class Term:
    """A template, whose `{}` stand for the arguments."""

    template: str = ""
    args: tuple[Term, ...] = ()
    axes: frozenset[Axis] = frozenset()  # that it varies along
    loops: frozenset[Loop] = frozenset()  # that it changes in
    after: Loop | None = None  # the loop that leaves it behind


class Carried(NamedTuple):
    """A variable that a loop updates."""

    start: Term
    before: Term
    after: Term
    result: Term


class Loop:
    """A `for` statement over the range that `bounds` give."""

    def __init__(self, *bounds: Term, overlaps_loads: bool = False) -> None:
        self.bounds, self.overlaps_loads = bounds, overlaps_loads
        self.counter = self.variable(frozenset())
        self.carried: list[Carried] = []
        self.effects: list[Term] = []

    def variable(self, axes: frozenset[Axis]) -> Term:
        return Term(axes=axes, loops=frozenset([self]))

    def carry(self, start: Term, before: Term, after: Term) -> Carried:
        outer = after.loops.union(start.loops, *(bound.loops for bound in self.bounds)) - {self}
        self.carried.append(Carried(start, before, after, Term(axes=before.axes, loops=outer, after=self)))
        return self.carried[-1]

    def statement(self) -> Term:
        return Term(loops=frozenset().union(*(bound.loops for bound in self.bounds)), after=self)


class Terms:
    """Makes terms whose blocks have `rank` dimensions."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self._made: dict[tuple[object, ...], Term] = {}

    def __call__(self, template: str, *args: Term, axes: Iterable[Axis] | None = None) -> Term:
        """It varies along the axes of its arguments, unless others are given."""
        spanned = frozenset((axis for arg in args for axis in arg.axes) if axes is None else axes)
        loops = frozenset(loop for arg in args for loop in arg.loops)
        return self._made.setdefault((template, args, spanned), Term(template, args, spanned, loops))

    def made(self) -> Iterable[Term]:
        return self._made.values()

    def widest(self) -> int:
        """The most lanes that a block has."""
        return max(lanes_of(term.axes) for term in self.made())

    def rank_needed(self) -> int:
        return 1 + max(axis.position for term in self.made() for axis in term.axes)

    def shape(self, axes: Iterable[Axis]) -> list[int]:
        lengths = dict(axes)
        return [
            lengths.get(position, 1) for position in range(max(self.rank, *(position + 1 for position in lengths), 1))
        ]

    def lane(self, axis: Axis) -> Term:
        place = ", ".join(":" if position == axis.position else "None" for position in range(self.rank))
        return self(f"tl.arange(0, {axis.lanes})[{place}]", axes=[axis])

    def broadcast(self, x: Term, axes: Iterable[Axis]) -> Term:
        spanned = x.axes.union(axes)
        return x if spanned == x.axes else self(f"tl.broadcast_to({{}}, {self.shape(spanned)})", x, axes=spanned)

    def all_of(self, *masks: Term) -> Term:
        distinct = dict.fromkeys(masks)
        return masks[0] if len(distinct) == 1 else self(" & ".join(["{}"] * len(distinct)), *distinct)


def lanes_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.lanes for axis in axes)
