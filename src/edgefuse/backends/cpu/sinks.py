"""Where values end up: in a running reduction, or in memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from edgefuse.backends.cpu.lanes import Lanes
from edgefuse.backends.cpu.primitives import primitive
from edgefuse.backends.cpu.values import Values
from edgefuse.backends.cpu.vectors import Address, Value, splat
from edgefuse.backends.plain import identity
from edgefuse.compiler import ir
from edgefuse.compiler.ir import Node


class Sink(NamedTuple):
    source: Node
    take: Callable[[Lanes], None]


def drain(values: Values, sinks: Sequence[Sink]) -> None:
    """Sinks of one shape take each vector in turn, so that what they share is computed once and used at once."""
    values.prepare([sink.source for sink in sinks])
    by_shape = defaultdict(list)
    for sink in sinks:
        by_shape[sink.source.size if values.is_narrow(sink.source) else sink.source.shape].append(sink)
    for group in by_shape.values():
        for lanes in values.cover(group[0].source):
            for sink in group:
                sink.take(lanes)


def store(values: Values, source: Node, address: Address, merging: str | None = None) -> Sink:
    """Write a value to memory or, given a kind of reduction, merge it with what is there."""

    def take(lanes: Lanes) -> None:
        before = values.walker.load(address, lanes) if merging else None
        values.walker.store(values.combine(merging or "", before, source, lanes), address, lanes)

    return Sink(source, take)


class Accumulator:
    """A value that a loop updates: in registers when it is narrow, otherwise in memory."""

    def __init__(self, values: Values, value: Node, start: float, address: Address | None = None) -> None:
        self.values, self.value = values, value
        self.address = address or (None if values.is_narrow(value) else values.new_buffer(value))
        self._slots: dict[int, Value] = {}
        for lanes in values.cover(value):
            vector = values.b.constant([start] * lanes.count, value.dtype)
            if self.address:
                values.walker.store(vector, self.address, lanes)
            else:
                self._slots[lanes.index[0]] = values.b.variable(vector)

    def get(self, lanes: Lanes) -> Value:
        return (
            self.values.walker.load(self.address, lanes)
            if self.address
            else self.values.b.load(self._slots[lanes.index[0]])
        )

    def set(self, lanes: Lanes, vector: Value) -> None:
        if self.address:
            self.values.walker.store(vector, self.address, lanes)
        else:
            self.values.b.store(vector, self._slots[lanes.index[0]])

    def final(self) -> Node:
        if self.address:
            self.values.bind_address(self.value, self.address)
        else:
            self.values.bind_registers(self.value, [self.values.b.load(slot) for slot in self._slots.values()])
        return self.value


class Total:
    """A running reduction, with separate totals for the `packing` edges of a group until it is finished."""

    def __init__(self, values: Values, node: Node, packing: int, tie_count: Node | None = None) -> None:
        self.values, self.node, self.packing, self.kind = values, node, packing, node.params[0]
        self._total = self._accumulator(node, identity(self.kind, node.dtype))
        self._tie_count = tie_count
        self._ties = tie_count and self._accumulator(tie_count, 0)

    def sink(self, group: Node, remaining: Value | None = None, first: int = 0) -> Sink:
        """Take in a group that starts at edge `first` of a bundle, of which only `remaining` edges are the node's."""
        values, b = self.values, self.values.b

        def if_ours(lanes: Lanes, ours: Value, padding: Value) -> Value:
            if remaining is None or first + self.packing == 1:
                return ours
            edges = b.constant((first + lanes.index // self.node.size).tolist(), torch.int32)
            return b.select(b.icmp_signed("<", edges, b.repeated(remaining, lanes.count)), ours, padding)

        def add(lanes: Lanes) -> None:
            before = self._total.get(lanes)
            self._total.set(lanes, if_ours(lanes, values.combine(self.kind, before, group, lanes), before))

        def compete(lanes: Lanes) -> None:
            # Masking the candidate, not the result, keeps the chain from one edge to the next short.
            before, loser = (
                self._total.get(lanes),
                b.constant([identity(self.kind, group.dtype)] * lanes.count, group.dtype),
            )
            x = if_ours(lanes, values.read(group, lanes), loser)
            self._total.set(lanes, values.merge(self.kind, group.dtype, before, x))
            if self._ties:
                count, dtype = self._ties.get(lanes), self._ties.value.dtype
                beats = primitive(b, "gt" if self.kind == "max" else "lt", group.dtype, x, before)
                tied = primitive(b, "add", dtype, count, if_ours(lanes, splat(count, 1), splat(count, 0)))
                count = b.select(primitive(b, "eq", group.dtype, x, before), tied, count)
                self._ties.set(lanes, b.select(beats, splat(count, 1), count))

        return Sink(group, compete if self.kind in ("max", "min") else add)

    def finish(self) -> None:
        totals = self._total.final()
        result = ir.fold(self.kind, totals, 0)
        self.values.bind_like(self.node, result)
        if self._ties and self._tie_count:
            counts = ir.where(totals.equals(result), self._ties.final(), 0)
            self.values.bind_like(self._tie_count, ir.fold("sum", counts, 0))

    def _accumulator(self, node: Node, start: float) -> Accumulator:
        return Accumulator(self.values, ir.input_((self.packing, *node.shape), node.dtype, node.place), start)
