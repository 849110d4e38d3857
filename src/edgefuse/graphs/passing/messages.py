"""Message passing on a Graph: on one relation or several, along all edges or some."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidTypeError, InvalidValueError
from edgefuse.engine.modes import eager
from edgefuse.engine.topology import SOURCE, TARGET, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.access.queries import EdgeChoice, named_edges
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.parts.adjacency import Edges, edges_at, take, where
from edgefuse.graphs.parts.fields import Fields, LazyFields
from edgefuse.graphs.parts.ids import Ids, checked_ids, is_all, select_edges
from edgefuse.graphs.passing import across, steps
from edgefuse.graphs.passing.batches import EdgeBatch, EdgeFields, NodeBatch, NodeFunction
from edgefuse.graphs.passing.builtins import BuiltinReduce
from edgefuse.graphs.passing.steps import Message, Reduce
from edgefuse.graphs.relations import Etype, Relation


@outside_compiler
def update_all(
    g: BareGraph,
    message_func: Message,
    reduce_func: Reduce,
    apply_node_func: NodeFunction | None = None,
    etype: Etype = None,
) -> None:
    """Send a message along every edge, reduce each node's messages, and store the result in `dstdata`.

    Each function is a built-in of `edgefuse.function`, or your own, which returns a dict of tensors.
    `message_func(edges)` reads `edges.src`, `edges.dst` and `edges.data`, all [edges, ...]. `reduce_func(nodes)` reads
    `nodes.mailbox`, [nodes, degree, ...]. With `apply_node_func(nodes)`, which finds the reduced fields in
    `nodes.data`, its result is stored instead.

    A node without messages gets zeros. If there are no edges at all, a custom reducer is not called and stores nothing.
    Without `etype`, a built-in reducer takes the messages of all relations together.

    >>> g = ef.graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.update_all(lambda edges: {"m": edges.dst["h"] - edges.src["h"]}, ef.function.max("m", "gap"))
    >>> g.ndata["gap"].tolist()
    [0.0, 0.0, 3.0]
    """
    if etype is not None or len(g.relations) == 1:
        relation = g.relation(etype)
        fields = _step(g, _edges(g, relation), message_func, reduce_func, apply_node_func)
        g.frames_of(relation)[2].write(_as_stored(fields, reduce_func))
        return
    if not isinstance(reduce_func, BuiltinReduce):
        raise InvalidValueError("a custom reducer takes one relation at a time: give etype, or use multi_update_all")
    is_mean = reduce_func.name == "mean"
    reduce = reduce_func._replace(name="sum") if is_mean else reduce_func
    combine = across.mean_of_messages if is_mean else across.reducer(reduce.name)
    arrivals = across.by_target((own, _step(g, _edges(g, own), message_func, reduce)) for own in g.relations)
    frames = g.target_frames()
    reduced = {ntype: _as_stored(across.combined(own, combine), reduce) for ntype, own in arrivals.items()}
    updated = {ntype: _updated(frames[ntype], ntype, fields, apply_node_func) for ntype, fields in reduced.items()}
    for ntype, fields in updated.items():
        frames[ntype].write(fields)


@outside_compiler
def multi_update_all(
    g: BareGraph,
    etype_dict: Mapping[Any, Sequence[Any]],
    cross_reducer: str | Callable[[list[Tensor]], Tensor],
    apply_node_func: NodeFunction | None = None,
) -> None:
    """Pass messages along several relations, each with its own functions, and combine what reaches each node.

    `etype_dict` is `{etype: (message, reduce[, update])}`, with functions as for `update_all`; all read the fields as
    they are now. `cross_reducer` is "sum", "mean", "max", "min", "stack" or a function of a list of tensors, which
    isn't called for a type that one relation reaches. The combined fields are stored, and then whatever
    `apply_node_func` makes of them.
    """
    for etype, functions in etype_dict.items():
        if not isinstance(functions, Sequence) or len(functions) not in (2, 3):
            raise InvalidTypeError(f"expected (message, reduce) or (message, reduce, update) for {etype!r}")
    extremes = [own[1] for own in etype_dict.values() if _is_extreme(own[1])]
    combine = across.reducer(cross_reducer, skip_silent=not dgl_rules.apply or len(extremes) == len(etype_dict))
    etypes = sorted(etype_dict, key=g.get_etype_id) if cross_reducer == "stack" else etype_dict
    results = [(g.relation(etype), _step(g, _edges(g, g.relation(etype)), *etype_dict[etype])) for etype in etypes]
    frames = g.target_frames()
    for ntype, own in across.by_target(results).items():
        fields = own[0][1] if len(own) == 1 and cross_reducer != "stack" else across.combined(own, combine)
        fields = _as_stored(fields, extremes[0]) if extremes else fields
        frames[ntype].write({**fields, **_updated(frames[ntype], ntype, fields, apply_node_func)})


@outside_compiler
def apply_edges(g: BareGraph, func: Message, edges: EdgeChoice | None = None, etype: Etype = None) -> None:
    """Compute fields of the edges with a message function, as for `update_all`, and store them in `edata`.

    `edges` picks some, as ids or as (sources, targets); by default all.

    >>> g = ef.graph(([0, 1], [2, 2]))
    >>> g.ndata["h"] = torch.tensor([1.0, 2.0, 4.0])
    >>> g.apply_edges(ef.function.u_mul_v("h", "h", "score"))
    >>> g.edata["score"].tolist()
    [4.0, 8.0]
    """
    if not is_all(edges):
        relation = g.relation(etype)
        ids = named_edges(relation.topology, edges)  # type: ignore[arg-type]
        relation.edata.write(steps.apply_edges(_edges(g, relation, ids), func), ids)
        return
    relations = g.relations if etype is None else [g.relation(etype)]
    for edata, fields in [(own.edata, steps.apply_edges(_edges(g, own), func)) for own in relations]:
        edata.write(fields)


def apply_nodes(g: BareGraph, func: NodeFunction, v: Ids | None = None, ntype: str | None = None) -> None:
    """Store in `ndata` the dict of tensors that `func(nodes)` makes of `nodes.data`, for all nodes or the ids `v`."""
    frame = g.node_frame(ntype)
    ids = _some_nodes(frame, v)
    frame.write(steps.apply_nodes(_nodes(frame, ntype or g.ntypes[0], ids), func), ids)


@outside_compiler
def send_and_recv(
    g: BareGraph,
    edges: EdgeChoice,
    message_func: Message,
    reduce_func: Reduce,
    apply_node_func: NodeFunction | None = None,
    etype: Etype = None,
) -> None:
    """`update_all` along some `edges` alone, given as ids or as (sources, targets). Only their targets change."""
    relation = g.relation(etype)
    if len(ids := named_edges(relation.topology, edges)):
        sources, targets, _ = Edges.of(relation.topology, ids)
        nodes, positions = _ranked(targets, relation.topology.num_targets)
        _update_some(g, relation, Edges(sources, positions, ids), nodes, (message_func, reduce_func, apply_node_func))


@outside_compiler
def pull(
    g: BareGraph,
    v: Ids,
    message_func: Message,
    reduce_func: Reduce,
    apply_node_func: NodeFunction | None = None,
    etype: Etype = None,
) -> None:
    """`update_all` along the edges into the nodes `v`. Only those nodes change."""
    relation = g.relation(etype)
    if len(nodes := checked_ids(v, relation.topology.num_targets, "node", g.device).unique()):
        sources, targets, ids = edges_at(relation.topology, TARGET, nodes)
        edges = Edges(sources, torch.searchsorted(nodes, targets), ids)
        _update_some(g, relation, edges, nodes, (message_func, reduce_func, apply_node_func))


@outside_compiler
def push(
    g: BareGraph,
    u: Ids,
    message_func: Message,
    reduce_func: Reduce,
    apply_node_func: NodeFunction | None = None,
    etype: Etype = None,
) -> None:
    """`send_and_recv` along the edges out of the nodes `u`."""
    topology = g.relation(etype).topology
    edges = edges_at(topology, SOURCE, checked_ids(u, topology.num_sources, "node", g.device))
    send_and_recv(g, edges.ids, message_func, reduce_func, apply_node_func, etype)


def prop_nodes(g: BareGraph, nodes_generator: Iterable[Ids], *args: Any, **kwargs: Any) -> None:
    """`pull`, with its other arguments, for each set of node ids in turn. Each sees what those before it got."""
    for nodes in nodes_generator:
        pull(g, nodes, *args, **kwargs)


def prop_edges(g: BareGraph, edges_generator: Iterable[EdgeChoice], *args: Any, **kwargs: Any) -> None:
    """`send_and_recv` for each set of edges in turn. The other arguments are as for `send_and_recv`."""
    for edges in edges_generator:
        send_and_recv(g, edges, *args, **kwargs)


@outside_compiler
def filter_nodes(
    g: BareGraph, predicate: Callable[[NodeBatch], Tensor], nodes: Ids | None = None, ntype: str | None = None
) -> Tensor:
    """The ids of the nodes, among all or among `nodes`, where `predicate(nodes)` gives true in its mask [nodes]."""
    frame = g.node_frame(ntype)
    ids = _some_nodes(frame, nodes)
    return _kept(g, predicate, _nodes(frame, ntype or g.ntypes[0], ids), ids)


@outside_compiler
def filter_edges(
    g: BareGraph, predicate: Callable[[EdgeBatch], Tensor], edges: EdgeChoice | None = None, etype: Etype = None
) -> Tensor:
    """The ids of the edges, among all or among `edges`, where `predicate(edges)` gives true in its mask [edges]."""
    relation = g.relation(etype)
    ids = None if is_all(edges) else named_edges(relation.topology, edges)  # type: ignore[arg-type]
    return _kept(g, predicate, EdgeBatch(_edges(g, relation, ids)), ids)


def _kept(g: BareGraph, predicate: Callable[[Any], Tensor], batch: NodeBatch | EdgeBatch, ids: Tensor | None) -> Tensor:
    with eager():  # a kernel would take longer to compile than a predicate takes to run
        mask = predicate(batch)
    if not isinstance(mask, Tensor) or mask.shape[:1] != (len(batch),) or mask.numel() != len(batch):
        got = f"shape {tuple(mask.shape)}" if isinstance(mask, Tensor) else type(mask).__name__
        raise InvalidValueError(f"the predicate must return a mask of shape ({len(batch)},), got {got}")
    positions = where(mask.reshape(-1).bool())
    return (positions if ids is None else take(ids, positions)).to(g.idtype)


def _edges(g: BareGraph, relation: Relation, ids: Tensor | None = None) -> EdgeFields:
    """All edges, or those `ids`."""
    src, data, dst = g.frames_of(relation)
    if ids is None:
        return EdgeFields(relation.topology, src, data, dst, relation.etype, graph=g)
    return EdgeFields(select_edges(relation.topology, ids), src, data.read(ids), dst, relation.etype, ids, graph=g)


def _some_nodes(frame: Frame, nodes: Any) -> Tensor | None:
    return None if is_all(nodes) else checked_ids(nodes, frame.num_rows, "node", frame.device)


def _nodes(frame: Frame, ntype: str, ids: Tensor | None, new: Fields | None = None) -> NodeBatch:
    """All nodes or those `ids`, with their fields and, beside or instead of them, the `new` ones."""
    fields = frame if ids is None else frame.read(ids)
    # The function gets copies, as in DGL: it may write into them, or return one as another field.
    own = torch.clone if ids is None else lambda rows: rows
    rows = LazyFields("node", fields, own, fields) if new is None else LazyFields("node", {**fields, **new}, own)
    return NodeBatch(torch.arange(frame.num_rows, device=frame.device) if ids is None else ids, rows, ntype=ntype)


def _step(
    g: BareGraph, edges: EdgeFields, message: Message, reduce: Reduce, update: NodeFunction | None = None
) -> Fields:
    """The new fields of the targets of `edges`."""
    fields = steps.reduce_messages(edges, message, reduce)
    if update is None and isinstance(reduce, BuiltinReduce):
        return fields
    dst = g.frames_of(g.relation(edges.etype))[2]
    if dst.initializers and not isinstance(reduce, BuiltinReduce):
        reached = where(edges.topology.degrees(TARGET) > 0)
        fields = {name: dst.blank(name, x, 0, len(x)).index_copy(0, reached, x[reached]) for name, x in fields.items()}
    if update is None:
        return fields
    data = LazyFields("node", {**edges.dst, **fields}, lambda rows: rows)
    nodes = NodeBatch(torch.arange(edges.topology.num_targets, device=dst.device), data)
    nodes.belong_to(edges)
    return steps.apply_nodes(nodes, update)


def _updated(frame: Frame, ntype: str, fields: Fields, update: NodeFunction | None) -> Fields:
    return fields if update is None else steps.apply_nodes(_nodes(frame, ntype, None, fields), update)


def _is_extreme(reduce: Reduce) -> bool:
    return isinstance(reduce, BuiltinReduce) and reduce.name in ("max", "min")


def _as_stored(fields: Fields, reduce: Reduce) -> Fields:
    if dgl_rules.apply and isinstance(reduce, BuiltinReduce):
        return {name: dgl_rules.reduced(rows, reduce.name) for name, rows in fields.items()}
    return fields


def _ranked(ids: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The distinct ones among ids below `count`, sorted, and the position there of each id."""
    distinct = where(ids.new_zeros(count, dtype=torch.bool).index_fill_(0, ids.long(), True))
    ranks = ids.new_empty(count).index_copy_(
        0, distinct, torch.arange(len(distinct), dtype=ids.dtype, device=ids.device)
    )
    return distinct, take(ranks, ids)


def _update_some(g: BareGraph, relation: Relation, edges: Edges, nodes: Tensor, functions: tuple[Any, ...]) -> None:
    """A step along those edges, whose targets are positions in `nodes`."""
    (src, data, dst), ids = g.frames_of(relation), edges.ids.long()
    topology = Topology.trusted(edges.sources, edges.targets, src.num_rows, len(nodes))
    fields = EdgeFields(topology, src, data.read(ids), dst.read(nodes), relation.etype, ids, nodes, g)
    dst.write(_step(g, fields, *functions), nodes)
