"""Exact inference over a whole graph, one layer at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from edgefuse.dataloading.neighbours import MultiLayerFullNeighborSampler
from edgefuse.dataloading.taken import gather
from edgefuse.dataloading.typed import host_ids
from edgefuse.engine.topology import TARGET
from edgefuse.formats.disk_graphs.paging import zeros_on_disk
from edgefuse.graphs.parts.fields import check_rows
from edgefuse.graphs.parts.host import on_host
from edgefuse.graphs.parts.ids import Ids
from edgefuse.graphs.structure import Graph

Layer = Callable[[Graph, Tensor], Tensor]


@torch.no_grad()
def infer_by_layer(
    g: Graph,
    layers: Iterable[Layer],
    features: Tensor,
    nodes: Ids | None = None,
    *,
    batch_edges: int = 1 << 18,
    device: torch.device | str | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Tensor:
    """What `h = layer(g, h)` for each layer in turn gives, on a graph that is too large for one pass.

    `features` is [N, ...]. The result has a row for each node, or for each of `nodes`. Modules run in eval mode.
    Each layer must pass messages once. It sees blocks of about `batch_edges` edges, on `device`, and every edge once.
    Only two layers' results exist at a time: where `features` is, or in nameless files in `folder`.

    >>> g, model = ef.graph(([0, 1], [1, 2])), ef.models.GraphSAGE(4, 2)
    >>> ef.dataloading.infer_by_layer(g, model.layers, torch.randn(3, 4)).shape
    torch.Size([3, 2])
    """
    if not g.is_homogeneous:
        raise ValueError(f"expected a graph with one type of node and of edge, got {g.canonical_etypes}")
    check_rows("features", features, g.num_nodes(), "node")
    layers, everyone = list(layers), np.arange(g.num_nodes())
    wanted = everyone if nodes is None else host_ids(nodes, g.num_nodes(), "node")
    if not layers:
        raise ValueError("expected at least one layer")
    modes = {part: part.training for layer in layers if isinstance(layer, nn.Module) for part in layer.modules()}
    try:
        for part in modes:
            part.training = False
        for depth, layer in enumerate(layers, 1):
            targets = wanted if depth == len(layers) else everyone
            parts = _parts(g, targets, batch_edges)
            features = _apply(g, layer, features, targets, parts, device=device or features.device, folder=folder)
    finally:
        for part, was_training in modes.items():
            part.training = was_training
    return features


def _apply(
    g: Graph, layer: Layer, h: Tensor, targets: ndarray, parts: Iterable[slice], *, device: Any, folder: Any
) -> Tensor:
    sampler, result = MultiLayerFullNeighborSampler(1), None
    for part in parts:
        sources, _, [block] = sampler.plan(g, 0, targets[part])()
        block.topology.stands_for = g.topology
        rows = layer(block.to(device), gather(h, sources.to(h.device)).to(device))
        check_rows("result of a layer", rows, block.num_dst_nodes(), "target node")
        if result is None:
            shape = (len(targets), *rows.shape[1:])
            result = (
                h.new_empty(shape, dtype=rows.dtype) if folder is None else zeros_on_disk(shape, rows.dtype, folder)
            )
        result[part] = rows
    assert result is not None
    return result


def _parts(g: Graph, targets: ndarray, batch_edges: int) -> Iterator[slice]:
    """Cuts `targets` into at least one slice. Each has up to `batch_edges` nodes and edges, or is one node."""
    offsets = on_host(g.topology).rows(TARGET).offsets.numpy()
    work = np.concatenate([[0], (offsets[1:][targets] - offsets[targets] + 1).cumsum()])
    start = 0
    while True:
        stop = max(int(work.searchsorted(work[start] + batch_edges, "right")) - 1, start + 1)
        yield slice(start, stop)
        if (start := stop) >= len(targets):
            return
