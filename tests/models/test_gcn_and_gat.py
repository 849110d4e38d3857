import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.models import GAT, GCN


def dense_gcn(model, adjacency, x):
    scale = adjacency.sum(1).rsqrt()
    normalised = scale[:, None] * adjacency * scale
    return normalised @ (normalised @ x @ model.hidden.weight).relu() @ model.output.weight


def dense_gat(model, adjacency, x):
    def attend(layer, h):
        z = (h @ layer.fc.weight.T).view(len(h), layer.num_heads, -1)
        scores = F.leaky_relu((z * layer.attn_r).sum(-1)[:, None] + (z * layer.attn_l).sum(-1), 0.2)
        attention = scores.masked_fill(adjacency[..., None] == 0, -torch.inf).softmax(1)
        return torch.einsum("ijh,jhd->ihd", attention, z) + layer.bias.view(z.shape[1:])

    return attend(model.output, F.elu(attend(model.hidden, x).flatten(1))).mean(1)


@pytest.mark.parametrize(
    ("build", "formula"), [(lambda: GCN(5, 3), dense_gcn), (lambda: GAT(5, 3, num_output_heads=2), dense_gat)]
)
def test_equals_the_dense_formula_on_a_directed_graph(with_gradients, build, formula):
    adjacency = (torch.rand(20, 20) < 0.2).double().fill_diagonal_(1)  # [receiver, sender]
    receivers, senders = adjacency.nonzero().T
    model, x = build().double().eval(), torch.randn(20, 5, dtype=torch.float64)
    results = model(ef.graph((senders, receivers)), x), formula(model, adjacency, x)
    assert_close(*(with_gradients(result, model.parameters()) for result in results))


class OnTensors(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, sources, targets):
        return self.model(ef.graph((sources, targets), num_nodes=x.shape[0]), x)


@pytest.mark.parametrize("model_class", [GCN, GAT])
def test_exports_with_dynamic_sizes(model_class):
    def example(nodes, edges):
        return torch.randn(nodes, 5), torch.randint(nodes, (edges,)), torch.randint(nodes, (edges,))

    model = OnTensors(model_class(5, 3)).eval()
    nodes, edges = torch.export.Dim("nodes"), torch.export.Dim("edges")
    program = torch.export.export(model, example(9, 20), dynamic_shapes=({0: nodes}, {0: edges}, {0: edges}))
    other = example(31, 70)
    assert_close(program.module()(*other), model(*other))


def test_message_dropout_acts_on_what_is_sent_and_not_on_the_scores():
    g, x = ef.graph(([0, 1, 2, 0], [0, 1, 2, 1])), torch.randn(3, 5)
    layer = GAT(5, 3, dropout=0, message_dropout=0.5).hidden
    layer.activation = None
    (dropped, attention), (whole, expected) = (layer.train(mode)(g, x, get_attention=True) for mode in (True, False))
    assert_close(attention, expected)
    kept = dropped[2] != 0  # node 2 hears only itself
    assert 10 < kept.sum() < 54
    assert_close(dropped[2], 2 * whole[2] * kept)


@pytest.mark.parametrize("model", [GCN, GAT])
@pytest.mark.parametrize("layers", [2, 3])
def test_each_layer_reaches_one_edge_further(model, layers):
    torch.manual_seed(0)
    path, x = ef.graph((range(5), range(1, 6))).add_self_loop(), torch.rand(6, 4, requires_grad=True)
    model(4, 2, num_layers=layers).eval()(path, x)[5].sum().backward()
    assert int(x.grad.any(1).sum()) == layers + 1
