"""DGL's further spellings of sampling."""

from typing import Any

import torch
from torch import Tensor

import edgefuse as ef
from edgefuse.dataloading.neighbours import Fanout
from edgefuse.dataloading.samplers import Sampler, moved
from edgefuse.dataloading.typed import TypedIds, edge_ids
from edgefuse.engine.topology import Topology
from edgefuse.graphs.relations import NID, Relation
from edgefuse.graphs.structure import Graph

__all__ = ["choice", "sample_neighbors", "sample_neighbors_fused"]


def sample_neighbors(g: Graph, *args: Any, _dist_training: bool = False, **kwargs: Any) -> Graph:
    """In DGL the last two arguments may come by position too, after one that is for its own use."""
    kwargs.update(zip(["exclude_edges", "output_device"], args[8:], strict=False))
    return ef.sampling.sample_neighbors(g, *args[:7], **kwargs)


def sample_neighbors_fused(
    g: Graph,
    nodes: TypedIds,
    fanout: Fanout,
    edge_dir: str = "in",
    prob: str | None = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    exclude_edges: TypedIds | None = None,
    mapping: object = None,  # DGL's scratch memory
) -> Graph:
    """`sample_neighbors` as a block. With `edge_dir="out"`, both of its sides hold `nodes` and then those reached."""
    sampler = ef.dataloading.NeighborSampler([fanout], edge_dir, prob, replace=replace)
    [block] = sampler.sample_blocks(g, nodes, exclude_edges)[2]
    for frame in block.all_frames():
        if not (copy_edata if frame.kind == "edge" else copy_ndata):
            frame.restore({NID: frame[NID]})
    if edge_dir == "in":
        return block
    frames, relations = block.source_frames(), []
    for etype, topology, edata in block.relations:
        counts = frames[etype[2]].num_rows, frames[etype[0]].num_rows
        relations.append(Relation(etype[::-1], Topology.trusted(topology.targets, topology.sources, *counts), edata))
    return block.with_parts(relations, frames, {ntype: frame.copy() for ntype, frame in frames.items()})


def find_exclude_eids(
    g: Graph,
    seed_edges: TypedIds,
    exclude: Any,
    reverse_eids: TypedIds | None = None,
    reverse_etypes: Any = None,
    output_device: torch.device | None = None,
) -> TypedIds | None:
    """The edges that an `EdgePredictionSampler` with those arguments keeps out of the blocks."""
    sampler = ef.dataloading.EdgePredictionSampler(Sampler(), exclude, reverse_eids, reverse_etypes)
    return None if exclude is None else moved(sampler.excluded(g, edge_ids(g, seed_edges)), output_device)


def choice(a: int | Tensor, size: int | tuple[int, ...], replace: bool = True, prob: Tensor | None = None) -> Tensor:
    """Draws from a vector, or from the numbers below `a`, with equal chances or in proportion to `prob`."""
    shape, population = torch.Size([size] if isinstance(size, int) else size), torch.as_tensor(a)
    population = population if population.dim() else torch.arange(int(a))
    weights = torch.ones(len(population)) if prob is None else torch.as_tensor(prob).double()
    return population[weights.multinomial(shape.numel(), replace)].view(shape)
