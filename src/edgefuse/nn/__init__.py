"""Layers and readouts, with DGL's arguments and parameter names."""

from edgefuse.nn import functional
from edgefuse.nn.adjacency_convs import DenseChebConv, DenseGraphConv, DenseSAGEConv
from edgefuse.nn.atomic_conv import AtomicConv
from edgefuse.nn.cf_conv import CFConv, ShiftedSoftplus
from edgefuse.nn.dense import Dropout, Linear
from edgefuse.nn.dgn_conv import DGNConv
from edgefuse.nn.diffusion import EdgeWeightNorm
from edgefuse.nn.dot_attention import AGNNConv, DotGatConv
from edgefuse.nn.edge_conv import EdgeConv
from edgefuse.nn.edge_gat_conv import EdgeGATConv
from edgefuse.nn.edge_message import EdgeMessage
from edgefuse.nn.edge_predictor import EdgePredictor
from edgefuse.nn.egat_conv import EGATConv
from edgefuse.nn.egnn_conv import EGNNConv
from edgefuse.nn.factory import KNNGraph, RadiusGraph, SegmentedKNNGraph
from edgefuse.nn.gat_conv import GATConv
from edgefuse.nn.gated_gcn_conv import GatedGCNConv
from edgefuse.nn.gated_graph_conv import GatedGraphConv
from edgefuse.nn.gatv2_conv import GATv2Conv
from edgefuse.nn.gin_conv import GINConv, GINEConv
from edgefuse.nn.gmm_conv import GMMConv
from edgefuse.nn.gnn_explainer import GNNExplainer, HeteroGNNExplainer
from edgefuse.nn.graph_conv import GraphConv
from edgefuse.nn.graph_transformers import BiasedMHA, EGTLayer, GraphormerLayer
from edgefuse.nn.group_rev_res import GroupRevRes
from edgefuse.nn.hetero import HeteroEmbedding, HeteroGraphConv, HeteroLinear
from edgefuse.nn.hgt_conv import HGTConv
from edgefuse.nn.jumping_knowledge import JumpingKnowledge
from edgefuse.nn.nn_conv import NNConv
from edgefuse.nn.pna_conv import PNAConv
from edgefuse.nn.polynomials import ChebConv, TAGConv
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
from edgefuse.nn.propagation import APPNPConv, GCN2Conv, LabelPropagation, SGConv
from edgefuse.nn.rel_graph_conv import RelGraphConv
from edgefuse.nn.sage_conv import SAGEConv
from edgefuse.nn.sequential import Sequential
from edgefuse.nn.set_transformer import SetTransformerDecoder, SetTransformerEncoder
from edgefuse.nn.sort_pooling import SortPooling
from edgefuse.nn.sparse import SparseFeatures
from edgefuse.nn.structure_encoders import DegreeEncoder, LapPosEncoder, PathEncoder, SpatialEncoder, SpatialEncoder3d
from edgefuse.nn.triple_scores import TransE, TransR
from edgefuse.nn.typed_linear import TypedLinear, WeightBasis
from edgefuse.nn.updates import GRUUpdate
from edgefuse.nn.walk_embeddings import DeepWalk, MetaPath2Vec
from edgefuse.pyg.message_passing import MessagePassing

__all__ = [
    "AGNNConv",
    "APPNPConv",
    "AtomicConv",
    "AvgPooling",
    "BiasedMHA",
    "CFConv",
    "ChebConv",
    "DGNConv",
    "DeepWalk",
    "DegreeEncoder",
    "DenseChebConv",
    "DenseGraphConv",
    "DenseSAGEConv",
    "DotGatConv",
    "Dropout",
    "EGATConv",
    "EGNNConv",
    "EGTLayer",
    "EdgeConv",
    "EdgeGATConv",
    "EdgeMessage",
    "EdgePredictor",
    "EdgeWeightNorm",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GINConv",
    "GINEConv",
    "GMMConv",
    "GNNExplainer",
    "GRUUpdate",
    "GatedGCNConv",
    "GatedGraphConv",
    "GatedMeanMaxPooling",
    "GatedSumPooling",
    "GlobalAttentionPooling",
    "GraphConv",
    "GraphormerLayer",
    "GroupRevRes",
    "HGTConv",
    "HeteroEmbedding",
    "HeteroGNNExplainer",
    "HeteroGraphConv",
    "HeteroLinear",
    "JumpingKnowledge",
    "KNNGraph",
    "LabelPropagation",
    "LapPosEncoder",
    "Linear",
    "MaxPooling",
    "MessagePassing",
    "MetaPath2Vec",
    "NNConv",
    "PNAConv",
    "PathEncoder",
    "RadiusGraph",
    "RelGraphConv",
    "SAGEConv",
    "SGConv",
    "SegmentedKNNGraph",
    "SelfAttentionPooling",
    "Sequential",
    "Set2Set",
    "SetTransformerDecoder",
    "SetTransformerEncoder",
    "ShiftedSoftplus",
    "SortPooling",
    "SparseFeatures",
    "SpatialEncoder",
    "SpatialEncoder3d",
    "SumPooling",
    "TAGConv",
    "TransE",
    "TransR",
    "TypedLinear",
    "WeightAndSum",
    "WeightBasis",
    "functional",
]
