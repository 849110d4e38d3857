"""Mini-batches: of small graphs, or sampled from a large one."""

from edgefuse.dataloading import negative_sampler
from edgefuse.dataloading.dataset import GraphDataset
from edgefuse.dataloading.inference import infer_by_layer
from edgefuse.dataloading.links import EdgePredictionSampler, as_edge_prediction_sampler
from edgefuse.dataloading.loader import GraphDataLoader
from edgefuse.dataloading.neighbours import MultiLayerFullNeighborSampler, NeighborSampler
from edgefuse.dataloading.sampled_loader import DataLoader
from edgefuse.dataloading.samplers import BlockSampler, Sampler
from edgefuse.dataloading.subgraphs import SAINTSampler, ShaDowKHopSampler
from edgefuse.formats.disk_graphs.opening import open_disk_graph
from edgefuse.formats.disk_graphs.writing import write_disk_graph
from edgefuse.graphs.packed import PackedGraphs

MultiLayerNeighborSampler = NeighborSampler  # its older name in DGL

__all__ = [
    "BlockSampler",
    "DataLoader",
    "EdgePredictionSampler",
    "GraphDataLoader",
    "GraphDataset",
    "MultiLayerFullNeighborSampler",
    "MultiLayerNeighborSampler",
    "NeighborSampler",
    "PackedGraphs",
    "SAINTSampler",
    "Sampler",
    "ShaDowKHopSampler",
    "as_edge_prediction_sampler",
    "infer_by_layer",
    "negative_sampler",
    "open_disk_graph",
    "write_disk_graph",
]
