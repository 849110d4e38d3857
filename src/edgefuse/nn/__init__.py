"""Layers, with DGL's arguments and parameter names."""

from edgefuse.nn import functional
from edgefuse.nn.gat_conv import GATConv
from edgefuse.nn.graph_conv import GraphConv
from edgefuse.nn.sparse import SparseFeatures
from edgefuse.pyg.message_passing import MessagePassing

__all__ = ["GATConv", "GraphConv", "MessagePassing", "SparseFeatures", "functional"]
