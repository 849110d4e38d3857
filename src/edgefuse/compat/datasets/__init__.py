"""`dgl.data`: the data sets of DGL's tutorials and examples, with its names for their fields."""

from edgefuse.compat.datasets.archives import LegacyPPIDataset, PPIDataset, RedditDataset
from edgefuse.compat.datasets.arguments import load_data, register_data_args
from edgefuse.compat.datasets.base import DGLBuiltinDataset
from edgefuse.compat.datasets.citations import (
    CitationGraphDataset,
    CiteseerGraphDataset,
    CoraGraphDataset,
    PubmedGraphDataset,
    load_citeseer,
    load_cora,
    load_pubmed,
)
from edgefuse.compat.datasets.graph_sets import GINDataset, LegacyTUDataset, TUDataset
from edgefuse.compat.datasets.tasks import AsGraphPredDataset, AsLinkPredDataset, AsNodePredDataset, add_nodepred_split

__all__ = [
    "AsGraphPredDataset",
    "AsLinkPredDataset",
    "AsNodePredDataset",
    "CitationGraphDataset",
    "CiteseerGraphDataset",
    "CoraGraphDataset",
    "DGLBuiltinDataset",
    "GINDataset",
    "LegacyPPIDataset",
    "LegacyTUDataset",
    "PPIDataset",
    "PubmedGraphDataset",
    "RedditDataset",
    "TUDataset",
    "add_nodepred_split",
    "load_citeseer",
    "load_cora",
    "load_data",
    "load_pubmed",
    "register_data_args",
]
