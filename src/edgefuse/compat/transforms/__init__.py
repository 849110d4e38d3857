"""`dgl.transforms`: edits as objects, which a data set calls on each of its graphs."""

from edgefuse.compat.transforms.base import BaseTransform, Compose
from edgefuse.compat.transforms.diffusion import GDC, PPR, GCNNorm, HeatKernel, SIGNDiffusion
from edgefuse.compat.transforms.edits import (
    AddEdge,
    AddMetaPaths,
    AddReverse,
    AddSelfLoop,
    DropEdge,
    DropNode,
    KHopGraph,
    LineGraph,
    RemoveSelfLoop,
    ToLevi,
    ToSimple,
)
from edgefuse.compat.transforms.features import (
    SVDPE,
    FeatMask,
    LaplacianPE,
    LapPE,
    NodeShuffle,
    RandomWalkPE,
    RowFeatNormalizer,
)

__all__ = [
    "GDC",
    "PPR",
    "SVDPE",
    "AddEdge",
    "AddMetaPaths",
    "AddReverse",
    "AddSelfLoop",
    "BaseTransform",
    "Compose",
    "DropEdge",
    "DropNode",
    "FeatMask",
    "GCNNorm",
    "HeatKernel",
    "KHopGraph",
    "LapPE",
    "LaplacianPE",
    "LineGraph",
    "NodeShuffle",
    "RandomWalkPE",
    "RemoveSelfLoop",
    "RowFeatNormalizer",
    "SIGNDiffusion",
    "ToLevi",
    "ToSimple",
]
