"""`dgl.transforms`: edits as objects, which a data set calls on each of its graphs. Each acts on every relation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

import edgefuse as ef
from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import Topology
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.relations import EdgeType, Relation
from edgefuse.graphs.structure import Graph

__all__ = [
    "AddReverse",
    "AddSelfLoop",
    "BaseTransform",
    "Compose",
    "DropEdge",
    "DropNode",
    "RemoveSelfLoop",
    "ToSimple",
]


class BaseTransform:
    def __call__(self, g: Graph) -> Graph:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(g)")


@dataclass(eq=False)
class Compose(BaseTransform):
    transforms: Sequence[Callable[[Graph], Graph]]

    def __call__(self, g: Graph) -> Graph:
        for transform in self.transforms:
            g = transform(g)
        return g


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
