"""Transforms that give a graph with other nodes or edges. Those that take a typed graph act on every relation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

import edgefuse as ef
from edgefuse.common.errors import InvalidValueError
from edgefuse.compat.transforms.base import BaseTransform
from edgefuse.engine.topology import Topology
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.relations import EdgeType, Etype, Relation
from edgefuse.graphs.structure import Graph


class RemoveSelfLoop(BaseTransform):
    def __call__(self, g: Graph) -> Graph:
        for etype in _within_a_type(g):
            g = ef.remove_self_loop(g, etype=etype)
        return g


@dataclass(eq=False)
class AddSelfLoop(BaseTransform):
    """One loop on each node, in place of any that it has unless `allow_duplicate`.

    With `new_etypes`, each type of node also gets a relation "self" of loops. The rest is as for `add_self_loop`.
    """

    allow_duplicate: bool = False
    new_etypes: bool = False
    edge_feat_names: Sequence[str] | None = None
    fill_data: float | str = 1.0

    def __call__(self, g: Graph) -> Graph:
        g = g if self.allow_duplicate else RemoveSelfLoop()(g)
        for etype in _within_a_type(g):
            g = ef.add_self_loop(g, self.edge_feat_names, self.fill_data, etype)
        if not self.new_etypes:
            return g
        loops = []
        for ntype, frame in g.node_frames().items():
            if (ntype, "self", ntype) not in g.canonical_etypes:
                nodes = torch.arange(frame.num_rows, device=g.device)
                topology = Topology(nodes, nodes, frame.num_rows, frame.num_rows)
                loops.append(Relation((ntype, "self", ntype), topology, Frame.of("edge", frame.partition, {})))
        return _with_more_relations(g, loops)


@dataclass(eq=False)
class AddReverse(BaseTransform):
    """An edge back for each edge. Its fields are those of its edge with `copy_edata`, and otherwise zeros.

    Between two types of node, or with `sym_new_etype` always, the new edges form a relation of their own,
    "rev_" + name, which has fields only with `copy_edata`.
    """

    copy_edata: bool = False
    sym_new_etype: bool = False

    def __call__(self, g: Graph) -> Graph:
        new_relations = []
        for etype, topology, edata in g.relations:
            source_type, name, target_type = etype
            back = edata.copy(self.copy_edata)
            if source_type == target_type and not self.sym_new_etype:
                g = ef.add_edges(g, topology.targets, topology.sources, back, etype)
            else:
                new_relations.append(Relation((target_type, f"rev_{name}", source_type), topology.reversed(), back))
        return _with_more_relations(g, new_relations)


@dataclass(eq=False)
class ToSimple(BaseTransform):
    return_counts: str = "count"
    aggregator: str = "arbitrary"

    def __call__(self, g: Graph) -> Graph:
        return ef.to_simple(g, self.return_counts, copy_edata=True, aggregator=self.aggregator)


@dataclass(eq=False)
class DropEdge(BaseTransform):
    p: float = 0.5

    def __call__(self, g: Graph) -> Graph:
        for etype in g.canonical_etypes:
            g = ef.remove_edges(g, _drawn(g.num_edges(etype), self.p), etype)
        return g


@dataclass(eq=False)
class DropNode(BaseTransform):
    p: float = 0.5

    def __call__(self, g: Graph) -> Graph:
        for ntype in g.ntypes:
            g = ef.remove_nodes(g, _drawn(g.num_nodes(ntype), self.p), ntype)
        return g


@dataclass(eq=False)
class AddEdge(BaseTransform):
    """Adds `ratio` times as many edges as there are, between random nodes."""

    ratio: float = 0.2

    def __call__(self, g: Graph) -> Graph:
        for etype, topology, _ in g.relations:
            size = [int(self.ratio * topology.num_edges)]
            ends = (torch.randint(max(count, 1), size) for count in (topology.num_sources, topology.num_targets))
            g = ef.add_edges(g, next(ends), next(ends), etype=etype)
        return g


@dataclass(eq=False)
class AddMetaPaths(BaseTransform):
    """Adds a relation for each of `metapaths`, by name, as `metapath_reachable_graph` makes it."""

    metapaths: Mapping[str, Sequence[Etype]]
    keep_orig_edges: bool = True

    def __call__(self, g: Graph) -> Graph:
        relations = []
        for name, metapath in self.metapaths.items():
            [((source_type, _, target_type), topology, edata)] = ef.metapath_reachable_graph(g, metapath).relations
            relations.append(Relation((source_type, name, target_type), topology, edata))
        return _with_more_relations(g if self.keep_orig_edges else g.with_parts([], g.node_frames()), relations)


@dataclass(eq=False)
class LineGraph(BaseTransform):
    backtracking: bool = True

    def __call__(self, g: Graph) -> Graph:
        return ef.line_graph(g, self.backtracking, shared=True)


@dataclass(eq=False)
class KHopGraph(BaseTransform):
    k: int

    def __call__(self, g: Graph) -> Graph:
        return ef.khop_graph(g, self.k)


class ToLevi(BaseTransform):
    """Makes each edge a node of the type "edge", with its fields, between two of the type "node"."""

    def __call__(self, g: Graph) -> Graph:
        plain_relation(g, "ToLevi")
        sources, targets, ids = g.edges("all")
        edges = {("node", "n2e", "edge"): (sources, ids), ("edge", "e2n", "node"): (ids, targets)}
        levi = ef.heterograph(edges, {"node": g.num_nodes(), "edge": g.num_edges()})
        levi.nodes["node"].data.update(g.ndata)
        levi.nodes["edge"].data.update(g.edata)
        return levi


def _within_a_type(g: Graph) -> list[EdgeType]:
    return [etype for etype in g.canonical_etypes if etype[0] == etype[2]]


def _with_more_relations(g: Graph, more: list[Relation]) -> Graph:
    for relation in more:
        if relation.etype in g.canonical_etypes:
            raise InvalidValueError(f"cannot add the relation {relation.etype}, as the graph already has it")
    g = g.local_var()
    return g.with_parts(sorted([*g.relations, *more], key=lambda relation: relation.etype), g.node_frames())


def _drawn(count: int, p: float) -> torch.Tensor:
    """Ids below `count`, each with probability `p`."""
    return torch.distributions.Bernoulli(p).sample((count,)).nonzero().flatten()
