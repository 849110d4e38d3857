"""Choosing the endpoints for an expression that gathers by any number of indices.

A kernel knows two. The scatter's index gives the targets, and the index with the most to gather gives the sources.
Rows that a further index picks are gathered by a step of their own, for as long as the kernels need them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import torch

from edgefuse.engine.compiler import ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.indices import Index, OpenEdges, runs_of_edges
from edgefuse.engine.topology import EDGE, SOURCE, TARGET, Place, Topology


class Table(Node):
    """An input whose rows an index picks. It stands on the sources until the endpoints are chosen."""

    __slots__ = ("index",)

    def __init__(self, shape: ir.Shape, dtype: torch.dtype, index: Index) -> None:
        super().__init__("input", (), shape, dtype, SOURCE)
        self.index = index


class Endpoints:
    """An expression restated on a `topology`. `nodes` has the new form of each of its nodes.

    The `further` leaves are on the edges. Their values are still the tables, to be gathered by those indices.
    """

    def __init__(self, roots: Sequence[Node], edges: Topology) -> None:
        gathers = {
            node: table for node in ir.walk(roots) if node.op == "gather" and isinstance(table := node.args[0], Table)
        }
        self.topology, sides = _chosen(list(gathers.values()), edges)
        self.nodes: dict[Node, Node] = {}
        self.further: dict[Node, Index] = {}
        for node, table in gathers.items():
            leaf = self.nodes[table] = ir.input_(table.shape, table.dtype, sides.get(table.index) or EDGE)
            self.nodes[node] = ir.alias(leaf) if leaf.place is EDGE else ir.gather(leaf)
            if leaf.place is EDGE:
                self.further[leaf] = table.index
        self.roots = ir.transform(roots, known=self.nodes)


def are_open(leaves: Iterable[Node], edges: Topology) -> bool:
    """Whether an expression needs its endpoints chosen."""
    return type(edges) is OpenEdges or Table in map(type, leaves)


def _chosen(tables: Sequence[Table], edges: Topology) -> tuple[Topology, dict[Index, Place | None]]:
    if not isinstance(edges, OpenEdges):
        return edges, {index: index.side_in(edges) for index in {table.index for table in tables}}
    saved: Counter[Index] = Counter()  # elements that needn't be copied, or worked on for each edge
    for table in tables:
        saved[table.index] += table.size * (2 * edges.num_edges - table.index.count)
    ranked = [index for index, _ in saved.most_common() if index is not edges.target]
    ranked = [edges.target, *ranked] if edges.target else ranked or [runs_of_edges(edges.num_edges, edges.device)]
    target, source = ranked[0], ranked[:2][-1]
    return target.topology_from(source), {source: SOURCE, target: TARGET}
