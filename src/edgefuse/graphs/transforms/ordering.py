"""The same graph with its nodes and edges in another order."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.common.options import choose
from edgefuse.engine.topology import SOURCE, TARGET
from edgefuse.graphs.access.copies import local_var
from edgefuse.graphs.access.matrices import adj_external
from edgefuse.graphs.access.queries import all_edges
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.bare import BareGraph, G
from edgefuse.graphs.endpoints import inverse_permutation
from edgefuse.graphs.parts.adjacency import Edges
from edgefuse.graphs.parts.ids import as_ids
from edgefuse.graphs.relations import NID
from edgefuse.graphs.transforms import subgraphs


def reorder_graph(
    g: BareGraph[G],
    node_permute_algo: str | None = None,
    edge_permute_algo: str = "src",
    store_ids: bool = True,
    permute_config: Mapping[str, Any] | None = None,
) -> G:
    """`g` with its nodes reordered, and then its edges. `store_ids` keeps the old ids as `NID` and `EID`.

    `node_permute_algo` is None, "rcmk" (reverse Cuthill–McKee), or "custom" for `permute_config["nodes_perm"]`.
    `edge_permute_algo` is "src" or "dst", to sort by that end, or "custom" for `permute_config["edges_perm"]`.
    """
    (_, topology, _), device = plain_relation(g, "reorder_graph"), g.device
    side = choose({"src": SOURCE, "dst": TARGET, "custom": None}, edge_permute_algo, "edge_permute_algo")
    if node_permute_algo == "metis":
        raise InvalidValueError('edgefuse has no METIS; "rcmk" also puts neighbours near each other')
    choose(dict.fromkeys([None, "rcmk", "custom"]), node_permute_algo, "node_permute_algo")
    g = local_var(g)
    if store_ids:
        for frame in g.all_frames():
            frame[NID] = torch.arange(frame.num_rows, dtype=g.idtype, device=device)
    if node_permute_algo is not None:
        is_given = node_permute_algo == "custom"
        g = _renumbered(g, _given(permute_config, "nodes_perm", topology.num_targets, device) if is_given else _rcmk(g))
    edges = g.topology.rows(side).edge_ids if side else _given(permute_config, "edges_perm", topology.num_edges, device)
    return subgraphs.edge_subgraph(g, edges, relabel_nodes=False, store_ids=False)


def _renumbered(g: BareGraph, order: Tensor) -> BareGraph:
    (etype, topology, _), nodes = g.relation(), {g.ntypes[0]: order}
    ends = subgraphs.renumbered(etype, topology.sources, topology.targets, subgraphs.numbering(g, nodes))
    return subgraphs.assembled(g, nodes, {etype: Edges(*ends, all_edges(g, "eid"))}, store_ids=False)


def _rcmk(g: BareGraph) -> Tensor:
    from scipy.sparse.csgraph import reverse_cuthill_mckee  # slow to import

    order = reverse_cuthill_mckee(adj_external(g, scipy_fmt="csr")) if g.topology.num_targets else []
    return g.node_frame().graph_by_graph(as_ids(order, "node", g.device).long())


def _given(config: Mapping[str, Any] | None, key: str, count: int, device: torch.device) -> Tensor:
    if key not in (config or {}):
        raise InvalidValueError(f'a "custom" order must be given as permute_config[{key!r}]')
    ids = as_ids((config or {})[key], key, device)
    inverse_permutation(ids, count, key)
    return ids.long()
