"""A graph as a sparse matrix, with a row for each source and a column for each target."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.common.options import choose
from edgefuse.engine.topology import SOURCE, TARGET
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.access.copies import local_var
from edgefuse.graphs.access.queries import all_edges
from edgefuse.graphs.access.schema import within_one_type
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.endpoints import Device
from edgefuse.graphs.parts.adjacency import where
from edgefuse.graphs.relations import Etype
from edgefuse.graphs.sparse.conversions import of_edges

_FORMATS = {"coo": None, "csr": SOURCE, "csc": TARGET}


def adj(g: BareGraph, etype: Etype = None, eweight_name: str | None = None) -> Any:
    """The adjacency matrix as PyTorch's sparse tensor, of ones or of an edge field. Parallel edges add up.

    After `install_as_dgl()` it is an `edgefuse.sparse.SparseMatrix`, with an entry for each edge.
    """
    _, topology, edata = g.relation(etype)
    values = None if eweight_name is None else edata[eweight_name]
    if dgl_rules.apply:
        return of_edges(topology.reversed(), values)
    return _sparse(topology.sources, topology.targets, topology.num_sources, topology.num_targets, values).coalesce()


def adj_external(
    g: BareGraph, transpose: bool = False, ctx: Device = "cpu", scipy_fmt: str | None = None, etype: Etype = None
) -> Any:
    """The adjacency matrix with a 1 for each edge: PyTorch's sparse tensor on `ctx`, or SciPy's matrix in a format."""
    topology = g.relation(etype).topology
    topology = topology.reversed() if transpose else topology
    shape = topology.num_sources, topology.num_targets
    if scipy_fmt is None:
        return _sparse(topology.sources, topology.targets, *shape).to(ctx)
    from scipy import sparse  # slow to import

    def copied(*ids: Tensor) -> tuple[np.ndarray, ...]:
        return tuple(own.cpu().numpy().copy() for own in ids)

    ones = np.ones(topology.num_edges, np.int64)
    if (side := choose(_FORMATS, scipy_fmt, "scipy_fmt")) is None:
        return sparse.coo_matrix((ones, copied(topology.sources, topology.targets)), shape)
    offsets, neighbours, _ = topology.rows(side)
    return getattr(sparse, f"{scipy_fmt}_matrix")((ones, *copied(neighbours, offsets)), shape)


def adj_tensors(g: BareGraph, fmt: str, etype: Etype = None) -> tuple[Tensor, ...]:
    """(sources, targets) for "coo"; (offsets, neighbours, edge ids) by source for "csr", and by target for "csc"."""
    if (side := choose(_FORMATS, fmt, "fmt")) is None:
        return all_edges(g, etype=etype)
    return tuple(ids.to(g.idtype, copy=True) for ids in g.relation(etype).topology.rows(side))


def inc(g: BareGraph, typestr: str, ctx: Device = "cpu", etype: Etype = None) -> Tensor:
    """The sparse incidence matrix [nodes, edges]: 1 at each edge's target ("in") or source ("out").

    For "both" it has -1 at the source and 1 at the target, and nothing for a self loop.
    """
    topology = g.relation(etype).topology
    if side := choose({"in": TARGET, "out": SOURCE, "both": None}, typestr, "typestr"):
        edges = torch.arange(topology.num_edges, device=g.device)
        return _sparse(topology.ids(side), edges, topology.count(side), topology.num_edges).to(ctx)
    within_one_type(g, etype, "a signed incidence matrix needs")
    edges = where(topology.sources != topology.targets)
    nodes = torch.cat([topology.sources[edges], topology.targets[edges]])
    signs = torch.tensor([-1.0, 1.0], device=g.device).repeat_interleave(len(edges))
    return _sparse(nodes, edges.repeat(2), topology.num_sources, topology.num_edges, signs).to(ctx)


def formats(g: BareGraph, formats: str | Iterable[str] | None = None) -> Any:
    """A copy of the graph if `formats` are given. Every graph has all three, and sorts its edges when it needs to."""
    if formats is None:
        return {"created": list(_FORMATS), "not created": []}
    for name in [formats] if isinstance(formats, str) else formats:
        choose(_FORMATS, name, "a format")
    return local_var(g)


def create_formats_(g: BareGraph) -> None:
    """Sort the edges now, so that forked workers share the result."""
    for relation in g.relations:
        for side in (SOURCE, TARGET):
            relation.topology.rows(side)


def _sparse(rows: Tensor, columns: Tensor, height: int, width: int, values: Tensor | None = None) -> Tensor:
    values = torch.ones(len(rows), device=rows.device) if values is None else values
    ids, shape = torch.stack([rows.long(), columns.long()]), (height, width, *values.shape[1:])
    return torch.sparse_coo_tensor(ids, values, shape, check_invariants=False)
