"""`dgl.traversal`: the nodes or edges of a search in frontiers, and message passing in that order.

A node's edges are followed in the order of their ids; with `reverse`, from target to source.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import SOURCE, TARGET
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.parts.ids import Ids, checked_ids
from edgefuse.graphs.structure import Graph

__all__ = [
    "bfs_edges_generator",
    "bfs_nodes_generator",
    "dfs_edges_generator",
    "dfs_labeled_edges_generator",
    "prop_edges",
    "prop_edges_dfs",
    "prop_nodes",
    "prop_nodes_bfs",
    "prop_nodes_topo",
    "topological_nodes_generator",
]

FORWARD, REVERSE, NONTREE = range(3)
Frontiers = tuple[Tensor, ...]
Steps = list[list[tuple[int, int]]]  # for each node, (neighbour, edge) along each of its edges
Function = Callable[..., Any]


def bfs_nodes_generator(graph: Graph, source: Ids, reverse: bool = False) -> Frontiers:
    """The nodes at each distance from the nodes `source`."""
    return _tensors(graph, _breadth_first(graph, source, reverse)[0])


def bfs_edges_generator(graph: Graph, source: Ids, reverse: bool = False) -> Frontiers:
    """The edges by which the nodes at each distance from `source` are first reached."""
    return _tensors(graph, _breadth_first(graph, source, reverse)[1])


def topological_nodes_generator(graph: Graph, reverse: bool = False) -> Frontiers:
    """Each node in the first frontier after those of all its predecessors."""
    steps, waiting = _steps(graph, reverse), graph.topology.degrees(SOURCE if reverse else TARGET).tolist()
    frontiers = [[node for node, count in enumerate(waiting) if not count]]
    while frontiers[-1]:
        frontiers.append([])
        for node in frontiers[-2]:
            for neighbour, _ in steps[node]:
                waiting[neighbour] -= 1
                if not waiting[neighbour]:
                    frontiers[-1].append(neighbour)
    if any(waiting):
        raise InvalidValueError("the graph has a cycle, so its nodes have no topological order")
    return _tensors(graph, frontiers)


def dfs_edges_generator(graph: Graph, source: Ids, reverse: bool = False) -> Frontiers:
    """Frontier t has the t-th edge of a depth-first search from each of `source`, which must not reach each other."""
    return dfs_labeled_edges_generator(graph, source, reverse, return_labels=False)


def dfs_labeled_edges_generator(
    graph: Graph,
    source: Ids,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    return_labels: bool = True,
) -> Any:
    """The same, and the edges' labels: 0 on the way down, and if asked 1 on the way back and 2 to a visited node."""
    steps, wanted = _steps(graph, reverse), (True, has_reverse_edge, has_nontree_edge)
    traces = [[step for step in _depth_first(steps, root) if wanted[step[1]]] for root in _roots(graph, source)]
    frontiers = [[step for step in at_once if step] for at_once in zip_longest(*traces)]
    edges = _tensors(graph, [[edge for edge, _ in frontier] for frontier in frontiers])
    labels = tuple(torch.tensor([label for _, label in frontier], device=graph.device) for frontier in frontiers)
    return (edges, labels) if return_labels else edges


def prop_nodes(graph: Graph, nodes_generator: Any, *functions: Function, **named: Function) -> None:
    graph.prop_nodes(nodes_generator, *functions, **named)


def prop_edges(graph: Graph, edges_generator: Any, *functions: Function, **named: Function) -> None:
    graph.prop_edges(edges_generator, *functions, **named)


def prop_nodes_bfs(
    graph: Graph,
    source: Ids,
    message_func: Function,
    reduce_func: Function,
    reverse: bool = False,
    apply_node_func: Function | None = None,
) -> None:
    graph.prop_nodes(bfs_nodes_generator(graph, source, reverse), message_func, reduce_func, apply_node_func)


def prop_nodes_topo(
    graph: Graph,
    message_func: Function,
    reduce_func: Function,
    reverse: bool = False,
    apply_node_func: Function | None = None,
) -> None:
    graph.prop_nodes(topological_nodes_generator(graph, reverse), message_func, reduce_func, apply_node_func)


def prop_edges_dfs(
    graph: Graph,
    source: Ids,
    message_func: Function,
    reduce_func: Function,
    reverse: bool = False,
    has_reverse_edge: bool = False,
    has_nontree_edge: bool = False,
    apply_node_func: Function | None = None,
) -> None:
    edges = dfs_labeled_edges_generator(graph, source, reverse, has_reverse_edge, has_nontree_edge, return_labels=False)
    graph.prop_edges(edges, message_func, reduce_func, apply_node_func)


def _breadth_first(graph: Graph, source: Ids, reverse: bool) -> tuple[list[list[int]], list[list[int]]]:
    steps, nodes, edges = _steps(graph, reverse), [_roots(graph, source)], []
    seen = set(nodes[0])
    while nodes[-1]:
        reached: dict[int, int] = {}
        for node in nodes[-1]:
            for neighbour, edge in steps[node]:
                if neighbour not in seen:
                    reached.setdefault(neighbour, edge)
        seen.update(reached)
        nodes.append(list(reached))
        edges.append(list(reached.values()))
    return nodes, edges


def _depth_first(steps: Steps, root: int) -> Iterator[tuple[int, int]]:
    """Each edge with its label, in the order of the search."""
    seen, path = {root}, [(iter(steps[root]), -1)]
    while path:
        for neighbour, edge in path[-1][0]:
            yield edge, NONTREE if neighbour in seen else FORWARD
            if neighbour not in seen:
                seen.add(neighbour)
                path.append((iter(steps[neighbour]), edge))
                break
        else:
            _, edge = path.pop()
            if path:
                yield edge, REVERSE


def _steps(graph: Graph, reverse: bool) -> Steps:
    topology = plain_relation(graph, "a search").topology
    offsets, neighbours, edges = (ids.tolist() for ids in topology.rows(TARGET if reverse else SOURCE))
    pairs = list(zip(neighbours, edges, strict=True))
    return [pairs[start:end] for start, end in pairwise(offsets)]


def _roots(graph: Graph, source: Ids) -> list[int]:
    return checked_ids(source, graph.num_nodes(), "node", graph.device).tolist()


def _tensors(graph: Graph, frontiers: Sequence[Sequence[int]]) -> Frontiers:
    return tuple(torch.tensor(ids, dtype=graph.idtype, device=graph.device) for ids in frontiers if ids)
