"""Layers and readouts, with DGL's arguments and parameter names."""

from edgefuse.nn import functional
from edgefuse.nn.edge_message import EdgeMessage
from edgefuse.nn.gat_conv import GATConv
from edgefuse.nn.gated_graph_conv import GatedGraphConv
from edgefuse.nn.gatv2_conv import GATv2Conv
from edgefuse.nn.gin_conv import GINConv, GINEConv
from edgefuse.nn.graph_conv import GraphConv
from edgefuse.nn.jumping_knowledge import JumpingKnowledge
from edgefuse.nn.nn_conv import NNConv
from edgefuse.nn.pooling import (
    AvgPooling,
    GatedMeanMaxPooling,
    GatedSumPooling,
    GlobalAttentionPooling,
    MaxPooling,
    SelfAttentionPooling,
    Set2Set,
    SumPooling,
    WeightAndSum,
)
from edgefuse.nn.sage_conv import SAGEConv
from edgefuse.nn.sparse import SparseFeatures
from edgefuse.nn.updates import GRUUpdate
from edgefuse.pyg.message_passing import MessagePassing

__all__ = [
    "AvgPooling",
    "EdgeMessage",
    "GATConv",
    "GATv2Conv",
    "GINConv",
    "GINEConv",
    "GRUUpdate",
    "GatedGraphConv",
    "GatedMeanMaxPooling",
    "GatedSumPooling",
    "GlobalAttentionPooling",
    "GraphConv",
    "JumpingKnowledge",
    "MaxPooling",
    "MessagePassing",
    "NNConv",
    "SAGEConv",
    "SelfAttentionPooling",
    "Set2Set",
    "SparseFeatures",
    "SumPooling",
    "WeightAndSum",
    "functional",
]
