"""Transforms that write fields. As in DGL, all but `NodeShuffle` set them on the graph that they are given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

import edgefuse as ef
from edgefuse.compat.transforms.base import BaseTransform
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.structure import Graph

Names = Sequence[str] | None


@dataclass(eq=False)
class RowFeatNormalizer(BaseTransform):
    """Divides each row of those fields by its sum, if that is above 1; with `subtract_min`, less the field's least."""

    subtract_min: bool = False
    node_feat_names: Names = None
    edge_feat_names: Names = None

    def row_normalize(self, feat: Tensor) -> Tensor:
        feat = feat - feat.min() if self.subtract_min and feat.numel() else feat
        return feat / feat.sum(-1, keepdim=True).clamp(min=1)

    def __call__(self, g: Graph) -> Graph:
        for frame, name in _fields(g, self.node_feat_names, self.edge_feat_names):
            frame[name] = self.row_normalize(frame[name])
        return g


@dataclass(eq=False)
class FeatMask(BaseTransform):
    """Zeroes each column of those fields with the chance `p`, in a copy: other graphs may share the tensor."""

    p: float = 0.5
    node_feat_names: Names = None
    edge_feat_names: Names = None

    def __call__(self, g: Graph) -> Graph:
        for frame, name in _fields(g, self.node_feat_names, self.edge_feat_names):
            is_masked = torch.distributions.Bernoulli(self.p).sample(frame[name].shape[-1:])
            frame[name] = frame[name].masked_fill(is_masked.to(g.device, torch.bool), 0)
        return g


class NodeShuffle(BaseTransform):
    """Deals the nodes' fields out among the nodes of their type at random. The edges stay."""

    def __call__(self, g: Graph) -> Graph:
        g = g.local_var()
        for frame in g.all_node_frames():
            frame.write(dict(frame.read(torch.randperm(frame.num_rows, device=g.device))))
        return g


@dataclass(eq=False)
class RandomWalkPE(BaseTransform):
    k: int
    feat_name: str = "PE"
    eweight_name: str | None = None

    def __call__(self, g: Graph) -> Graph:
        g.ndata[self.feat_name] = ef.random_walk_pe(g, self.k, self.eweight_name)
        return g


@dataclass(eq=False)
class LapPE(BaseTransform):
    """With `eigval_name`, every node also gets the eigenvalues."""

    k: int
    feat_name: str = "PE"
    eigval_name: str | None = None
    padding: bool = False

    def __call__(self, g: Graph) -> Graph:
        g.ndata[self.feat_name], values = ef.lap_pe(g, self.k, self.padding, return_eigval=True)
        if self.eigval_name is not None:
            g.ndata[self.eigval_name] = values.repeat(g.num_nodes(), 1)
        return g


LaplacianPE = LapPE


@dataclass(eq=False)
class SVDPE(BaseTransform):
    k: int
    feat_name: str = "svd_pe"
    padding: bool = False
    random_flip: bool = True

    def __call__(self, g: Graph) -> Graph:
        g.ndata[self.feat_name] = ef.svd_pe(g, self.k, self.padding, self.random_flip)
        return g


def _fields(g: Graph, node_names: Names, edge_names: Names) -> Iterator[tuple[Frame, str]]:
    """Each of those fields, in every type that has it. Some type must."""
    for frames, names in (g.all_node_frames(), node_names), ([own.edata for own in g.relations], edge_names):
        for name in names or ():
            yield from ((frame, name) for frame in [own for own in frames if name in own] or frames)
