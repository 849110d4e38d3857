"""With every edge drawn, a block gives what the whole graph gives."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.dataloading import DataLoader, MultiLayerFullNeighborSampler, NeighborSampler, infer_by_layer
from edgefuse.models import GraphSAGE


class WithOwnStart(ef.nn.GCN2Conv):
    def forward(self, graph, h):
        return super().forward(graph, h, h)


class Narrow(nn.Linear):
    def forward(self, graph, h):
        return super().forward(h)


# A layer from 4 features to 4, and the edge fields that it takes after them.
LAYERS = {
    "GraphConv in": lambda: (ef.nn.GraphConv(4, 4, "in"),),
    "GraphConv right": lambda: (ef.nn.GraphConv(4, 4, "right"),),
    "GraphConv none": lambda: (ef.nn.GraphConv(4, 4, "none"),),
    "GATConv": lambda: (ef.nn.GATConv(4, 2, 2, residual=True),),
    "GATv2Conv": lambda: (ef.nn.GATv2Conv(4, 2, 2, residual=True),),
    "GINConv": lambda: (ef.nn.GINConv(nn.Linear(4, 4)),),
    "GINEConv": lambda: (ef.nn.GINEConv(nn.Linear(4, 4)), "e"),
    "NNConv": lambda: (ef.nn.NNConv(4, 4, nn.Linear(4, 16), residual=True), "e"),
    "AGNNConv": lambda: (ef.nn.AGNNConv(),),
    "CFConv": lambda: (ef.nn.CFConv(4, 4, 4, 4), "e"),
    "DotGatConv": lambda: (ef.nn.DotGatConv(4, 2, 2),),
    "EdgeConv": lambda: (ef.nn.EdgeConv(4, 4),),
    "GMMConv": lambda: (ef.nn.GMMConv(4, 4, 4, 2, residual=True), "e"),
    "GatedGraphConv": lambda: (ef.nn.GatedGraphConv(4, 4, 1, 3), "type"),
    "APPNPConv": lambda: (ef.nn.APPNPConv(1, 0.2),),
    "ChebConv": lambda: (ef.nn.Sequential(ef.nn.ChebConv(4, 6, 2), Narrow(6, 4)),),
    "GCN2Conv": lambda: (WithOwnStart(4, 1, project_initial_features=False),),
    "SGConv": lambda: (ef.nn.SGConv(4, 4),),
    "TAGConv": lambda: (ef.nn.TAGConv(4, 4, 1),),
    "RelGraphConv": lambda: (ef.nn.RelGraphConv(4, 4, 3), "type"),
    **{f"SAGEConv {how}": lambda how=how: (ef.nn.SAGEConv(4, 4, how),) for how in ("mean", "gcn", "pool", "lstm")},
}
# As in DGL, these count a source's edges within a sampled block.
BY_OUT_DEGREE = {f"GraphConv {norm}": lambda norm=norm: (ef.nn.GraphConv(4, 4, norm),) for norm in ("both", "left")}


class Step(nn.Module):
    def __init__(self, layer, *fields):
        super().__init__()
        self.layer, self.fields = layer.double(), fields

    def forward(self, graph, h):
        return self.layer(graph, h, *(graph.edata[name] for name in self.fields)).flatten(1).tanh()


@pytest.fixture
def graph(g):
    g.ndata["x"] = torch.randn(12, 4, dtype=torch.float64, requires_grad=True)
    g.edata["e"] = torch.randn(43, 4, dtype=torch.float64)
    g.edata["type"] = torch.arange(43) % 3
    return g


@pytest.mark.parametrize("name", LAYERS)
def test_full_fanout_gives_the_whole_graphs_values_and_gradients(graph, name, with_gradients):
    step, x, seeds = Step(*LAYERS[name]()), graph.ndata["x"], torch.tensor([7, 0, 5, 7])
    _, _, (first, second) = MultiLayerFullNeighborSampler(2).sample(graph, seeds)
    inputs = [x, *step.parameters()]
    with ef.eager():
        expected = with_gradients(step(graph, step(graph, x))[seeds], inputs)
    assert_close(with_gradients(step(second, step(first, first.srcdata["x"])), inputs), expected)


@pytest.mark.parametrize("name", LAYERS | BY_OUT_DEGREE)
def test_inference_by_layer_is_exact(graph, name):
    step, x = Step(*(LAYERS | BY_OUT_DEGREE)[name]()), graph.ndata["x"]
    with ef.eager():
        assert_close(infer_by_layer(graph, [step, step], x, batch_edges=9), step(graph, step(graph, x)))


def test_inference_by_layer_is_exact_or_an_error_for_layers_that_look_past_a_target(graph):
    step, x = Step(ef.nn.PNAConv(4, 4, ["mean"], ["identity"], 2.0)).eval(), graph.ndata["x"]
    assert_close(infer_by_layer(graph, [step], x, batch_edges=9), step(graph, x))
    with pytest.raises(ValueError, match="normalise the whole graph's weights"):
        infer_by_layer(graph, [lambda block, h: ef.nn.EdgeWeightNorm()(block, block.edata["e"][:, 0].exp())], x)


@pytest.mark.parametrize("layer", [ef.nn.SGConv(4, 4, 2), ef.nn.SGConv(4, 4, cached=True), ef.nn.APPNPConv(3, 0.1)])
def test_a_block_is_refused_for_more_than_one_hop_or_a_cache(graph, layer):
    [block] = MultiLayerFullNeighborSampler(1).sample(graph, [5, 7])[2]
    with pytest.raises(ValueError, match="block"):
        layer(block, block.srcdata["x"].float())


def test_dgls_norm_gives_dgls_numbers_on_a_sampled_block(dgl, graph):
    [block] = NeighborSampler([2]).sample(graph, [5, 7, 3])[2]
    theirs = dgl.create_block(block.edges(), block.num_src_nodes(), block.num_dst_nodes())
    layers = ef.nn.GraphConv(4, 4, weight=False, bias=False), dgl.nn.GraphConv(4, 4, weight=False, bias=False)
    assert_close(layers[0](block, block.srcdata["x"]), layers[1](theirs, block.srcdata["x"]))


def test_the_in_norm_is_unbiased_on_a_sample(graph):
    layer, x = ef.nn.GraphConv(4, 4, "in", weight=False, bias=False), graph.ndata["x"].detach()
    samples = (NeighborSampler([2]).sample(graph, graph.nodes()) for _ in range(400))
    mean = torch.stack([layer(block, x[inputs]) for inputs, _, [block] in samples]).mean(0)
    assert_close(mean, layer(graph, x), atol=0.12, rtol=0)


@pytest.mark.parametrize("nodes", [None, [150, 3, 3, 199], []])
@pytest.mark.parametrize("in_files", [False, True])
def test_graphsage_by_layer(skewed, tmp_path, nodes, in_files):
    model, x, sizes = GraphSAGE(4, 3, 4, num_layers=3).double(), skewed.ndata["x"], []
    expected = model.eval()(skewed, x)[slice(None) if nodes is None else nodes]
    model.train().layers[0].register_forward_pre_hook(lambda _, args: sizes.append(args[0]))
    found = infer_by_layer(skewed, model.layers, x, nodes, batch_edges=80, folder=tmp_path if in_files else None)
    assert_close(found, expected)
    assert all(block.num_edges() <= 80 or block.num_dst_nodes() == 1 for block in sizes)
    assert sum(block.num_edges() for block in sizes) == 1500
    assert all(part.training for part in model.modules())
    assert not list(tmp_path.iterdir())


def test_graphsage_takes_sparse_features(skewed):
    model, x = GraphSAGE(4, 3).double().eval(), skewed.ndata["x"].relu()
    assert_close(model(skewed, ef.nn.SparseFeatures.from_tensor(x)), model(skewed, x))


def test_graphsage_needs_a_block_for_each_layer(skewed):
    with pytest.raises(ValueError, match="each of 2 layers; got 1"):
        GraphSAGE(4, 3)(NeighborSampler([2]).sample(skewed, [0])[2], skewed.ndata["x"])


def test_graphsage_learns_from_samples():
    """A node's class shows only in its neighbours' features."""
    labels, (u, v) = torch.arange(300) % 3, torch.randint(100, (2, 3000))
    kind = torch.randint(3, (3000,))
    g = ef.graph((3 * u + kind, 3 * v + kind), num_nodes=300)
    x, model = torch.eye(3)[labels] + torch.randn(300, 3), GraphSAGE(3, 3, 16, dropout=0.1)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    loader = DataLoader(g, range(200), NeighborSampler([5, 5]), batch_size=50, shuffle=True)
    for _ in range(10):
        for inputs, outputs, blocks in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(blocks, x[inputs]), labels[outputs]).backward()
            optimizer.step()
    assert (infer_by_layer(g, model.layers, x).argmax(1) == labels)[200:].float().mean() > 0.9
