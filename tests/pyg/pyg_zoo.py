"""Every layer of torch_geometric.nn.conv that runs without compiled extras, and inputs for each."""

import torch
from torch import nn

NODES, EDGES, WIDTH, EDGE_WIDTH, TYPES = 20, 90, 8, 3, 3
W = WIDTH


def mlp(inputs, outputs=W):
    return nn.Sequential(nn.Linear(inputs, W), nn.Tanh(), nn.Linear(W, outputs))


def make_inputs():
    """The edges are distinct, so no maximum is tied. Some are loops, and the last two nodes receive none."""
    keys = torch.randperm(NODES * (NODES - 2))[:EDGES]
    edges = torch.stack([keys % NODES, keys // NODES])

    def features(*shape):
        return torch.randn(shape, dtype=torch.float64, requires_grad=True)

    return {
        "edges": edges,
        "x": features(NODES, W),
        "x0": features(NODES, W),
        "pair": (features(NODES, W), features(NODES - 1, W)),
        "batched": features(2, NODES, W),
        "history": features(NODES, 2, W),
        "pos": features(NODES, 3),
        "normal": features(NODES, 3),
        "attr": features(EDGES, EDGE_WIDTH),
        "wide_attr": features(EDGES, W),
        "weight": (torch.rand(EDGES, dtype=torch.float64) + 0.5).requires_grad_(),
        "types": torch.randint(TYPES, (EDGES,)),
        "node_types": torch.randint(TYPES, (NODES,)),
        "mesh": torch.stack([torch.randint(NODES, (4 * NODES,)), torch.arange(NODES).repeat_interleave(4)]),
        "x_dict": {"a": features(NODES, W), "b": features(NODES - 1, W)},
        "edge_dict": {("a", "to", "b"): edges, ("b", "to", "a"): edges.flip(0)},
    }


METADATA = (["a", "b"], [("a", "to", "b"), ("b", "to", "a")])
PNA = {
    "aggregators": ["mean", "min", "max", "std"],
    "scalers": ["identity", "amplification"],
    "deg": torch.tensor([2, 3, 5, 6, 4]),
}

# name: (how to build it from a namespace of layers, the inputs that it takes)
LAYERS = {
    "AGNNConv": (lambda c: c.AGNNConv(), "x edges"),
    "APPNP": (lambda c: c.APPNP(2, 0.1), "x edges weight"),
    "ARMAConv": (lambda c: c.ARMAConv(W, W, num_stacks=2, num_layers=2), "x edges"),
    "AntiSymmetricConv": (lambda c: c.AntiSymmetricConv(W, c.GCNConv(W, W)), "x edges"),
    "CGConv": (lambda c: c.CGConv(W, EDGE_WIDTH), "x edges attr"),
    "ChebConv": (lambda c: c.ChebConv(W, W, 3), "x edges"),
    "ClusterGCNConv": (lambda c: c.ClusterGCNConv(W, W, 0.5), "x edges"),
    "DNAConv": (lambda c: c.DNAConv(W, heads=2, groups=2), "history edges"),
    "DirGNNConv": (lambda c: c.DirGNNConv(c.SAGEConv(W, W)), "x edges"),
    "EGConv": (lambda c: c.EGConv(W, W, ["symnorm", "max", "std"], num_heads=2, num_bases=2), "x edges"),
    "EdgeConv": (lambda c: c.EdgeConv(mlp(2 * W)), "x edges"),
    "EdgeConv-batch-norm": (lambda c: c.EdgeConv(nn.Sequential(nn.Linear(2 * W, W), nn.BatchNorm1d(W))), "x edges"),
    "FAConv": (lambda c: c.FAConv(W), "x x0 edges"),
    "FastRGCNConv": (lambda c: c.FastRGCNConv(W, W, TYPES), "x edges types"),
    "FeaStConv": (lambda c: c.FeaStConv(W, W, heads=2), "x edges"),
    "FiLMConv": (lambda c: c.FiLMConv(W, W, TYPES), "x edges types"),
    "GATConv": (lambda c: c.GATConv(W, 4, heads=2), "x edges"),
    "GATConv-bipartite": (lambda c: c.GATConv((W, W), 4, heads=2), "pair edges"),
    "GATConv-edges": (lambda c: c.GATConv(W, 4, heads=2, edge_dim=EDGE_WIDTH), "x edges attr"),
    "GATv2Conv": (lambda c: c.GATv2Conv(W, 4, heads=2), "x edges"),
    "GATv2Conv-edges": (lambda c: c.GATv2Conv(W, 4, heads=2, edge_dim=EDGE_WIDTH), "x edges attr"),
    "GCN2Conv": (lambda c: c.GCN2Conv(W, 0.1), "x x0 edges"),
    "GCNConv": (lambda c: c.GCNConv(W, W), "x edges weight"),
    "GCNConv-batched": (lambda c: c.GCNConv(W, W), "batched edges"),
    "GCNConv-reversed": (lambda c: c.GCNConv(W, W, flow="target_to_source"), "x edges"),
    "GENConv": (lambda c: c.GENConv(W, W, learn_t=True, edge_dim=EDGE_WIDTH), "x edges attr"),
    "GENConv-powermean": (lambda c: c.GENConv(W, W, aggr="powermean", p=2.0), "x edges"),
    "GINConv": (lambda c: c.GINConv(mlp(W), train_eps=True), "x edges"),
    "GINEConv": (lambda c: c.GINEConv(mlp(W)), "x edges wide_attr"),
    "GMMConv": (lambda c: c.GMMConv(W, W, EDGE_WIDTH, 2), "x edges attr"),
    "GPSConv": (lambda c: c.GPSConv(W, c.GCNConv(W, W)), "x edges"),
    "GatedGraphConv": (lambda c: c.GatedGraphConv(W, 2), "x edges weight"),
    "GeneralConv": (lambda c: c.GeneralConv(W, W, EDGE_WIDTH, heads=2, attention=True), "x edges attr"),
    "GraphConv": (lambda c: c.GraphConv(W, W, aggr="max"), "x edges weight"),
    "HANConv": (lambda c: c.HANConv(W, W, METADATA, heads=2), "x_dict edge_dict"),
    "HEATConv": (lambda c: c.HEATConv(W, W, TYPES, TYPES, 2, EDGE_WIDTH, 2), "x edges node_types types attr"),
    "HGTConv": (lambda c: c.HGTConv(W, W, METADATA, heads=2), "x_dict edge_dict"),
    "HeteroConv": (lambda c: c.HeteroConv({kind: c.SAGEConv(W, W) for kind in METADATA[1]}), "x_dict edge_dict"),
    "HypergraphConv": (lambda c: c.HypergraphConv(W, W), "x edges"),
    "LEConv": (lambda c: c.LEConv(W, W), "x edges weight"),
    "LGConv": (lambda c: c.LGConv(), "x edges"),
    "MFConv": (lambda c: c.MFConv(W, W), "x edges"),
    "MeshCNNConv": (lambda c: c.MeshCNNConv(W, W), "x mesh"),
    "MixHopConv": (lambda c: c.MixHopConv(W, W), "x edges"),
    "NNConv": (lambda c: c.NNConv(W, W, mlp(EDGE_WIDTH, W * W)), "x edges attr"),
    "PDNConv": (lambda c: c.PDNConv(W, W, EDGE_WIDTH, W), "x edges attr"),
    "PNAConv": (lambda c: c.PNAConv(W, W, **PNA, edge_dim=EDGE_WIDTH, towers=2), "x edges attr"),
    "PPFConv": (lambda c: c.PPFConv(mlp(W + 4)), "x pos normal edges"),
    "PointGNNConv": (lambda c: c.PointGNNConv(mlp(W, 3), mlp(W + 3), mlp(W)), "x pos edges"),
    "PointNetConv": (lambda c: c.PointNetConv(mlp(W + 3)), "x pos edges"),
    "PointTransformerConv": (lambda c: c.PointTransformerConv(W, W), "x pos edges"),
    "RGATConv": (lambda c: c.RGATConv(W, W, TYPES, heads=2), "x edges types"),
    "RGCNConv": (lambda c: c.RGCNConv(W, W, TYPES), "x edges types"),
    "ResGatedGraphConv": (lambda c: c.ResGatedGraphConv(W, W), "x edges"),
    "SAGEConv": (lambda c: c.SAGEConv(W, W), "x edges"),
    "SAGEConv-bipartite": (lambda c: c.SAGEConv((W, W), W), "pair edges"),
    "SAGEConv-median": (lambda c: c.SAGEConv(W, W, aggr=c.aggr.MedianAggregation()), "x edges"),
    "SAGEConv-several": (lambda c: c.SAGEConv(W, W, aggr=c.aggr.MultiAggregation(["mean", "max", "std"])), "x edges"),
    "SGConv": (lambda c: c.SGConv(W, W, K=2), "x edges"),
    "SSGConv": (lambda c: c.SSGConv(W, W, 0.1, K=2), "x edges"),
    "SignedConv": (lambda c: c.SignedConv(W, W, first_aggr=True), "x edges mesh"),
    "SimpleConv": (lambda c: c.SimpleConv(aggr="mul"), "x edges"),
    "SuperGATConv": (lambda c: c.SuperGATConv(W, 4, heads=2).eval(), "x edges"),
    "TAGConv": (lambda c: c.TAGConv(W, W, K=2), "x edges"),
    "TransformerConv": (lambda c: c.TransformerConv(W, 4, heads=2, edge_dim=EDGE_WIDTH), "x edges attr"),
    "WLConvContinuous": (lambda c: c.WLConvContinuous(), "x edges weight"),
}


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for part in (value.values() if isinstance(value, dict) else value) for tensor in tensors_in(part)]


def run(layer, arguments, with_gradients):
    """A layer's outputs as one vector, and its gradients for the arguments and the parameters."""
    result = torch.cat([tensor.flatten() for tensor in tensors_in(layer(*arguments))])
    leaves = [tensor for tensor in (*tensors_in(arguments), *layer.parameters()) if tensor.requires_grad]
    return with_gradients(result, leaves)


def build(name, namespace):
    make, takes = LAYERS[name]
    torch.manual_seed(0)
    inputs = make_inputs()
    return make(namespace).double(), [inputs[key] for key in takes.split()]
