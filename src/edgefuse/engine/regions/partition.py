"""Group kernel calls into steps, each of which is one formula on one topology, and decide what is stored between them.

Every reduction onto nodes anchors a step. Work on the edges is inlined into the steps that reduce it. Work on the nodes
joins the step that uses it, or else the step that made its operands. A value with users in several steps is stored if
that is cheaper than computing it in each.
"""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.execution import macros
from edgefuse.engine.execution.planner import LONGEST_INLINED, is_quicker_stored
from edgefuse.engine.regions.tape import KernelCall, Value
from edgefuse.engine.topology import EDGE, SHARED, TARGET, Place


@dataclass(eq=False)
class Group:
    """The calls that become one step, as an expression from `inputs` to `outputs`."""

    topology: Value
    level: int
    inputs: dict[Node, Value] = field(default_factory=dict)
    outputs: dict[Value, Node] = field(default_factory=dict)


Spot = tuple[Group, Place]


def partition(
    calls: Sequence[KernelCall], needed: Collection[Value], fits: Callable[[KernelCall], bool]
) -> list[Group]:
    """Steps that give the `needed` values, in an order in which they can run.

    `fits` says whether the results of a call on the edges are small enough to be stored for speed alone.
    """
    return _Partition(_live(calls, needed), needed, fits).steps()


def _live(calls: Sequence[KernelCall], needed: Collection[Value]) -> list[KernelCall]:
    live = {value.maker for value in needed}
    for call in reversed(calls):
        if call in live:
            live.update(value.maker for value in call.operands)
    return [call for call in calls if call in live]


class _Partition:
    def __init__(self, calls: list[KernelCall], needed: Collection[Value], fits: Callable[[KernelCall], bool]) -> None:
        self._calls, self._needed, self._fits = calls, needed, fits
        self._anchored: list[Group] = []
        self._edges_of: dict[KernelCall, Value] = {}  # the topology of each call whose results are on the edges
        self._nearest: dict[KernelCall, Group] = {}  # of the others: the last step whose results on the nodes they read
        self._length: dict[KernelCall, int] = {}
        self._homes: dict[KernelCall, Spot] = {}  # of the calls that are computed in one step alone
        self._spots: dict[KernelCall, list[Spot]] = {}
        self._anchor()
        self._place()

    def _anchor(self) -> None:
        latest: dict[KernelCall, int] = {}  # the last of the anchored steps that each call depends on
        for call in self._calls:
            makers = [maker for _, maker in _makers(call, of_rows=True)]
            latest[call] = max((latest[maker] for _, maker in _makers(call)), default=-1)
            self._length[call] = 1 + max((self._length[maker] % LONGEST_INLINED for maker in makers), default=0)
            if call.is_row_wise:
                on_edges = [self._edges_of[maker] for maker in makers if maker in self._edges_of]
                nearby = [self._nearest[maker] for maker in makers if maker in self._nearest]
                if on_edges:
                    self._edges_of[call] = on_edges[0]
                elif nearby := [step for step in nearby if step.level == call.level]:
                    self._nearest[call] = max(nearby, key=self._anchored.index)
            elif call.formula.roots[0].place is EDGE:
                self._edges_of[call] = call.topology
            else:
                step = self._nearest[call] = self._step_for(call, latest[call])
                self._homes[call], latest[call], self._length[call] = (step, TARGET), self._anchored.index(step), 0

    def _step_for(self, call: KernelCall, after: int) -> Group:
        for step in self._anchored[after + 1 :]:
            if step.topology is call.topology and step.level == call.level:
                return step
        self._anchored.append(Group(call.topology, call.level))
        return self._anchored[-1]

    def _place(self) -> None:
        """From the last call to the first, so that each knows where it is used. None stands for a use in memory."""
        uses: dict[KernelCall | None, dict[Spot | None, None]] = defaultdict(dict)
        for value in self._needed:
            if value.maker and value.maker.formula.roots[value.maker.results.index(value)].place is not SHARED:
                uses[value.maker][None] = None
        for call in reversed(self._calls):
            if call not in self._homes and (home := self._home(call, list(uses[call]))):
                self._homes[call] = home
            self._spots[call] = [self._homes[call]] if call in self._homes else [spot for spot in uses[call] if spot]
            for step, place in self._spots[call]:
                for leaf, maker in _makers(call):
                    uses[maker][None if leaf.place is SHARED else (step, _place_of(leaf, call, place))] = None

    def _home(self, call: KernelCall, uses: list[Spot | None]) -> Spot | None:
        """Where its results are computed to be stored, or None if it is inlined into each of its uses."""
        spots = [spot for spot in uses if spot]
        is_inlinable = bool(spots) and len(spots) == len(uses)
        if topology := self._edges_of.get(call):
            is_inlinable &= all(step.topology is topology and place is EDGE for step, place in spots)
            own = Group(topology, call.level), EDGE
        elif call in self._nearest:
            return None if is_inlinable and [place for _, place in spots] == [TARGET] else (self._nearest[call], TARGET)
        else:
            own = Group(call.topology, call.level), TARGET
        return None if is_inlinable and (len(spots) == 1 or not self._is_worth_storing(call, len(spots))) else own

    def _is_worth_storing(self, call: KernelCall, uses: int) -> bool:
        takes_a_pass = call.is_row_wise and any(node.op in ("linear", "reduce") for node in ir.walk(call.formula.roots))
        if takes_a_pass or self._length[call] == LONGEST_INLINED:
            return True
        # Each use computes it in forward, and again in both passes of backward.
        return is_quicker_stored(call.formula, 3 * uses - 2) and (call not in self._edges_of or self._fits(call))

    def steps(self) -> list[Group]:
        nodes: dict[tuple[Value, Group, Place], Node] = {}
        before: dict[Group, dict[Group, None]] = defaultdict(dict)

        def store(value: Value) -> Group:
            assert value.maker
            step, place = self._spots[value.maker][0]
            step.outputs[value] = nodes[value, step, place]
            return step

        def operand(value: Value, like: Node, step: Group, place: Place) -> Node:
            if (value, step, place) not in nodes:
                leaf = nodes[value, step, place] = Node(like.op, (), like.shape, like.dtype, place, like.params)
                step.inputs[leaf] = value
                if value.maker:
                    before[step][store(value)] = None
            return nodes[value, step, place]

        for call in self._calls:
            for step, place in self._spots[call]:
                pairs = zip(call.operands, call.formula.leaves, strict=True)
                args = [operand(value, leaf, step, _place_of(leaf, call, place)) for value, leaf in pairs]
                roots = macros.instance(call.formula, args, place if call.is_row_wise else TARGET)
                nodes.update(((value, step, place), root) for value, root in zip(call.results, roots, strict=True))
        for value in self._needed:
            if value.maker:
                before.setdefault(store(value), {})
        return list(graphlib.TopologicalSorter(before).static_order())


def _makers(call: KernelCall, of_rows: bool = False) -> list[tuple[Node, KernelCall]]:
    pairs = zip(call.formula.leaves, call.operands, strict=True)
    return [(leaf, value.maker) for leaf, value in pairs if value.maker and not (of_rows and leaf.place is SHARED)]


def _place_of(leaf: Node, call: KernelCall, place: Place) -> Place:
    """Of one of a call's leaves, when its results are at `place`."""
    return place if call.is_row_wise and leaf.place is not SHARED else leaf.place
