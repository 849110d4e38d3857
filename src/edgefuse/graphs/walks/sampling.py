"""Random walks from some nodes. `torch.manual_seed` decides them."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import SOURCE, send, with_slack
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.access.schema import get_ntype_id, plain_relation, relations_along
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.parts.adjacency import by_pair, take
from edgefuse.graphs.parts.host import as_weights, bad_weight, draw_key, on_host, on_threads
from edgefuse.graphs.parts.ids import Ids, checked_ids
from edgefuse.graphs.relations import Etype, Relation

_EQUAL_WEIGHTS = np.zeros(0, np.float32)


@outside_compiler
def random_walk(
    g: BareGraph,
    nodes: Ids,
    *,
    metapath: Sequence[Etype] | None = None,
    length: int | None = None,
    prob: str | None = None,
    restart_prob: float | Tensor | None = None,
    return_eids: bool = False,
) -> tuple[Tensor, ...]:
    """A walk of `length` edges from each of `nodes`; on a typed graph, along the relations `metapath` in turn.

    Each step takes an edge out of the node, with equal chance or in proportion to the edge field `prob`, where its
    relation has that. Before each step a walk stops with the chance `restart_prob`: a number, or one for each step.

    Returns:
        The nodes visited, [walks, steps + 1], with -1 once a walk has stopped or found no edge; with `return_eids`, the
        edges taken, [walks, steps]; and the position in `ntypes` of the type of the nodes at each step, [steps + 1].

    >>> ef.sampling.random_walk(ef.graph(([0, 1], [1, 2])), [0, 1], length=2)[0].tolist()
    [[0, 1, 2], [1, 2, -1]]
    """
    from edgefuse.graphs.walks import compiled

    relations = _relation_of_each_step(g, metapath, length)
    first_type = relations[0].etype[0] if relations else None
    _check_field(g, prob)
    stops = _chances_to_stop(restart_prob, len(relations))
    walks, edges, keys = _start(g, nodes, first_type, len(relations), return_eids)
    types, step = np.full(len(walks), get_ntype_id(g, first_type)), 0
    for etype, run in itertools.groupby(relations, operator.attrgetter("etype")):
        end, exits = step + len(list(run)), _exits(g.relation(etype), prob)
        _walk(compiled.take_steps, exits, keys[step:end], stops[step:end], walks[step : end + 1], edges[step:end])
        types[step + 1 : end + 1], step = g.ntypes.index(etype[2]), end
    return tuple(_by_walk(g, ids) for ids in ((walks, edges, types) if return_eids else (walks, types)))


@outside_compiler
def node2vec_random_walk(
    g: BareGraph, nodes: Ids, p: float, q: float, walk_length: int, prob: str | None = None, return_eids: bool = False
) -> Any:
    """The walks of node2vec (arXiv 1607.00653): `walk_length` edges from each of `nodes`, as [walks, walk_length + 1].

    An edge's weight, which is its field `prob` or 1, is divided by `p` if it leads back to the node before, and by `q`
    if it leads to a node that has no edge to that one. With `return_eids` the result is (nodes, edges), as for
    `random_walk`.
    """
    from edgefuse.graphs.walks import compiled

    relation = plain_relation(g, "node2vec_random_walk")
    if not (0 < p < np.inf and 0 < q < np.inf):
        raise InvalidValueError(f"p and q must be above 0, got {p} and {q}")
    _check_field(g, prob)
    exits, biases = _exits(relation, prob, by_target=True), min(p, 1, q) / np.array([p, 1, q], float)
    walks, edges, keys = _start(g, nodes, None, _checked_length(walk_length), return_eids)
    _walk(compiled.take_biased_steps, exits, keys, biases, walks, edges)
    return (_by_walk(g, walks), _by_walk(g, edges)) if return_eids else _by_walk(g, walks)


def pack_traces(traces: Tensor, types: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """What `random_walk` gave, without the padding: (all nodes, their types, each walk's length, where each starts)."""
    from edgefuse.graphs.walks import compiled

    if traces.dim() != 2 or types.shape != traces.shape[1:]:
        raise InvalidValueError(f"expected walks [n, k] and types [k], got {tuple(traces.shape)}, {tuple(types.shape)}")
    walks, kinds = traces.cpu().numpy(), types.cpu().numpy()
    nodes, node_types = np.empty(walks.size, walks.dtype), np.empty(walks.size, kinds.dtype)
    lengths, starts = np.empty(len(walks), walks.dtype), np.empty(len(walks), walks.dtype)
    count = compiled.pack(walks, kinds, nodes, node_types, lengths, starts)
    parts = nodes[:count], node_types[:count], lengths, starts
    return tuple(torch.from_numpy(part).to(traces.device) for part in parts)  # type: ignore[return-value]


def _relation_of_each_step(g: BareGraph, metapath: Sequence[Etype] | None, length: int | None) -> list[Relation]:
    if metapath is None:
        if length is None:
            raise InvalidValueError("a random walk needs a length or a metapath")
        return [plain_relation(g, "a random walk without a metapath")] * _checked_length(length)
    g.node_frames()  # refuses a block, whose targets are not its sources
    return relations_along(g, metapath)


def _checked_length(length: int) -> int:
    if operator.index(length) < 0:
        raise InvalidValueError(f"the length of a walk must be at least 0, got {length}")
    return length


def _check_field(g: BareGraph, prob: str | None) -> None:
    shapes = [tuple(edata[prob].shape) for _, _, edata in g.relations if prob is not None and prob in edata]
    if prob is not None and {len(shape) for shape in shapes} != {1}:
        raise InvalidValueError(f"prob must name an edge field of shape [edges], but {prob!r} has {shapes or 'none'}")


def _exits(relation: Relation, prob: str | None, by_target: bool = False) -> Any:
    from edgefuse.graphs.walks.compiled import Exits

    host, edata = on_host(relation.topology), relation.edata
    offsets, targets, ids = host.rows(SOURCE)
    if by_target:
        order = by_pair(host)[1]
        targets, ids = host.derived(
            "exits by target", lambda: (with_slack(take(host.targets, order)), order.to(ids.dtype))
        )
    weights = as_weights(edata[prob]) if prob is not None and prob in edata else _EQUAL_WEIGHTS
    return Exits(offsets.numpy(), targets.numpy(), ids.numpy(), weights)


def _start(g: BareGraph, nodes: Ids, ntype: str | None, steps: int, with_edges: bool) -> tuple[ndarray, ...]:
    """Room for the nodes and the edges, step by step, and each step's key for random numbers."""
    starts = checked_ids(nodes, g.node_frame(ntype).num_rows, "node", torch.device("cpu")).numpy()
    walks = np.empty((steps + 1, len(starts)), np.int64)
    walks[0] = starts
    key = draw_key()
    keys = np.arange(key, key + steps, dtype=np.uint64)
    return walks, np.empty((steps, len(starts) * with_edges), np.int64), keys


def _by_walk(g: BareGraph, by_step: ndarray) -> Tensor:
    ids = by_step.T.astype(np.int32 if g.idtype is torch.int32 else np.int64, order="C")
    return send(torch.from_numpy(ids), g.device)


def _chances_to_stop(restart_prob: float | Tensor | None, steps: int) -> ndarray:
    if restart_prob is None:
        return np.zeros(steps)
    chances = torch.as_tensor(restart_prob, dtype=torch.float64, device="cpu").detach().numpy()
    if chances.shape not in ((), (steps,)) or not ((chances >= 0) & (chances <= 1)).all():
        raise InvalidValueError(f"restart_prob must be a chance, or one for each of {steps} steps; got {chances}")
    return np.full(steps, chances)


def _walk(loop: Any, exits: Any, keys: ndarray, options: ndarray, walks: ndarray, edges: ndarray) -> None:
    if (bad := max(on_threads(loop, walks.shape[1], walks.size, exits, keys, options, walks, edges))) >= 0:
        raise bad_weight(exits.weights, bad)
