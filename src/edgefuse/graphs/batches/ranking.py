"""The first k rows of each graph of a batch, in order of their features."""

import numpy as np
import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import send
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.parts.adjacency import MANY, take
from edgefuse.graphs.parts.fields import Field
from edgefuse.graphs.parts.host import as_weights
from edgefuse.graphs.parts.partition import Partition
from edgefuse.graphs.relations import Etype


@outside_compiler
def topk_nodes(
    graph: BareGraph,
    feat: Field,
    k: int,
    *,
    descending: bool = True,
    sortby: int | None = None,
    ntype: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Each graph's `k` largest values of `feat` [nodes, d], as [graphs, k, d], and their nodes' ids within the graph.

    Each feature is sorted apart, and the ids are [graphs, k, d]. With `sortby`, that feature orders whole rows, and
    the ids are [graphs, k]. A graph with fewer nodes is padded with zeros, whose ids count on past its last.
    Without `descending` it takes the smallest values.
    """
    return _topk(graph.node_frame(ntype), feat, k, descending, sortby)


@outside_compiler
def topk_edges(
    graph: BareGraph, feat: Field, k: int, *, descending: bool = True, sortby: int | None = None, etype: Etype = None
) -> tuple[Tensor, Tensor]:
    """`topk_nodes` for `feat` [edges, d]: each graph's `k` largest values, and their edges' ids within the graph."""
    return _topk(graph.relation(etype).edata, feat, k, descending, sortby)


def _topk(frame: Frame, feat: Field, k: int, descending: bool, sortby: int | None) -> tuple[Tensor, Tensor]:
    rows, partition = frame.rows_of(feat, "feat"), frame.partition
    if rows.dim() != 2 or k < 0:
        raise InvalidValueError(f"expected features [rows, d] and k of at least 0, got {tuple(rows.shape)} and {k}")
    keys = rows.detach() if sortby is None else rows.detach()[:, sortby].unsqueeze(1)
    starts = send(torch.from_numpy(partition.starts), rows.device).unsqueeze(1)
    chosen = _leading(keys, partition, starts, k, descending)
    padded = rows if len(rows) else torch.cat([rows, rows.new_zeros(1, rows.shape[1])])
    values = padded.gather(0, chosen.flatten(0, 1)) if sortby is None else take(padded, chosen.flatten())
    values, ids = values.view(len(partition), k, rows.shape[1]), chosen - starts.unsqueeze(2)
    if min(partition.counts.tolist(), default=k) < k:
        ranks = torch.arange(k, device=rows.device).unsqueeze(1)
        is_padding = ranks >= partition.device_counts().view(-1, 1, 1)
        values, ids = values.masked_fill(is_padding, 0), torch.where(is_padding, ranks, ids)
    return dgl_rules.reduced(values, "max"), ids if sortby is None else ids.squeeze(2)


def _leading(keys: Tensor, partition: Partition, starts: Tensor, k: int, descending: bool) -> Tensor:
    """[graphs, k, columns]: each graph's first rows by each column of `keys`. Any row stands for one it lacks."""
    if not len(keys):
        return starts.new_zeros(len(partition), k, keys.shape[1])
    if keys.shape[1] == 1 and len(keys) >= MANY and keys.is_cpu and keys.is_floating_point() and not keys.isnan().any():
        from edgefuse.graphs.parts.compiled import pick_ranked

        firsts, ends, offsets = partition.starts, partition.offsets[1:], k * np.arange(len(partition) + 1)
        positions = np.zeros(len(partition) * k, np.int64)
        pick_ranked(firsts, ends, np.arange(len(keys)), as_weights(keys), -1 if descending else 1, offsets, positions)
        return torch.from_numpy(positions).view(len(partition), k, 1)
    # Two sorts of all rows, by value and then by graph: padding to the largest graph could take quadratic memory.
    order = keys.T.argsort(dim=1, descending=descending, stable=True)
    order = order.gather(1, partition.owners()[order].argsort(dim=1, stable=True)).T
    return order[(starts + torch.arange(k, device=keys.device)).clamp_(max=len(keys) - 1)]
