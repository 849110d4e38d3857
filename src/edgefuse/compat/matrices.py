"""Products and sums of weighted graphs, which are those of their adjacency matrices. Weights keep their gradients."""

import functools
import operator
from collections.abc import Sequence

import edgefuse as ef
from edgefuse.common.errors import InvalidValueError
from edgefuse.graphs.sparse.matrix import SparseMatrix
from edgefuse.graphs.structure import EdgeType, Graph

__all__ = ["adj_product_graph", "adj_sum_graph"]


def adj_product_graph(A: Graph, B: Graph, weight_name: str, etype: str = "_E") -> Graph:
    product = _matrix(A, weight_name) @ _matrix(B, weight_name)
    return _graph(product, (A.canonical_etypes[0][0], etype, B.canonical_etypes[0][2]), weight_name, like=A)


def adj_sum_graph(graphs: Sequence[Graph], weight_name: str) -> Graph:
    if not graphs:
        raise InvalidValueError("expected at least one graph to add up")
    total = functools.reduce(operator.add, (_matrix(g, weight_name) for g in graphs)).coalesce()
    return _graph(total, graphs[0].canonical_etypes[0], weight_name, like=graphs[0])


def _matrix(g: Graph, weight_name: str) -> SparseMatrix:
    return SparseMatrix(g.topology.reversed(), g.edata[weight_name])


def _graph(matrix: SparseMatrix, etype: EdgeType, weight_name: str, like: Graph) -> Graph:
    g = ef.heterograph({etype: matrix.coo()}, dict(zip(etype[::2], matrix.shape, strict=True)), like.idtype)
    g.edata[weight_name] = matrix.val
    return g
