"""Grouping edges by one endpoint, for a graph that a kernel meets first. On a small one, that is most of a step."""

import ctypes
from dataclasses import dataclass

import torch

from edgefuse.engine.backends.cpu.arguments import word
from edgefuse.engine.backends.cpu.vectors import I32, I64, POINTER, Address, Value, Vectors
from edgefuse.engine.topology import SLACK

Words = ctypes.c_int64 * 7


@dataclass(frozen=True)
class CountingSort:
    """Words: (edges, nodes, keys, neighbours, and then the three arrays of `Rows`). Ids are int32."""

    def render(self, b: Vectors) -> None:
        edges, nodes = word(b, 0, I64), word(b, 1, I64)
        keys, others, neighbours, edge_ids = (Address(word(b, at, POINTER), torch.int32) for at in (2, 3, 5, 6))
        offsets = Address(word(b, 4, POINTER), torch.int64)

        def put(array: Address, position: Value, value: Value) -> None:
            b.store(b.trunc(value, I32) if array.dtype is torch.int32 else value, b.advance(array, position).pointer)

        def moved(node: Value, by: Value) -> Value:
            put(offsets, node, after := b.add(b.index_at(offsets, node), by))
            return after

        with b.loop(I64(0), b.add(nodes, I64(1))) as node:
            put(offsets, node, I64(0))
        with b.loop(I64(0), edges) as edge:
            moved(b.index_at(keys, edge), I64(1))
        with b.loop(I64(0), nodes) as node:  # now each is the end of its node's edges
            moved(b.add(node, I64(1)), b.index_at(offsets, node))
        with b.loop(I64(1), b.add(edges, I64(1))) as from_the_end:
            edge = b.sub(edges, from_the_end)
            position = moved(b.index_at(keys, edge), I64(-1))
            put(neighbours, position, b.index_at(others, edge))
            put(edge_ids, position, edge)
        with b.loop(edges, b.add(edges, I64(SLACK))) as position:
            put(neighbours, position, I64(0))
            put(edge_ids, position, I64(0))
        b.ret_void()
