"""Layers whose work on the nodes runs in kernels give what plain PyTorch gives."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.engine import dense
from edgefuse.nn import GATConv, GraphConv, GRUUpdate, SAGEConv
from edgefuse.nn.dense import Dropout, FusedSequential, Linear


@pytest.fixture(autouse=True)
def products_in_kernels(monkeypatch):
    monkeypatch.setattr(dense.products, "beats_blas", lambda: True)
    monkeypatch.setattr(dense, "LEAST_PRODUCT", 0)


def test_dropout_is_dropout():
    x, dropout = torch.ones(500, 40, requires_grad=True), Dropout(0.75)
    with ef.explain() as report:
        out = dropout(x)
    assert report.kernels() == 1
    assert out.unique().tolist() == [0, 4]
    assert out.mean().item() == pytest.approx(1, abs=0.05)
    assert_close(torch.autograd.grad(out.sum(), x)[0], out)
    assert not torch.equal(out, dropout(x))
    assert dropout.eval()(x) is x


def test_dropout_follows_the_seed_and_may_work_in_place():
    x, masks = torch.ones(500, 40), []
    for _ in range(2):
        torch.manual_seed(3)
        masks.append(Dropout()(x))
    assert torch.equal(*masks)
    assert Dropout(inplace=True)(x) is x and x.min() == 0


ROW_LAYERS = {
    "linear": (lambda: Linear(24, 40), [24]),
    "linear without bias": (lambda: Linear(24, 7, bias=False), [24]),
    "network": (lambda: FusedSequential(Linear(24, 256), nn.Tanh(), Dropout(0.0), Linear(256, 1), nn.SiLU()), [24]),
    "gru": (lambda: GRUUpdate(20, 24), [20, 24]),
    "gru without bias": (lambda: GRUUpdate(20, 24, bias=False), [20, 24]),
}


@pytest.mark.parametrize("rows", [300, 1200])
@pytest.mark.parametrize(("build", "widths"), ROW_LAYERS.values(), ids=ROW_LAYERS)
def test_values_and_two_derivatives(build, widths, rows, with_gradients):
    layer, inputs = build(), [torch.randn(rows, width, requires_grad=True) for width in widths]

    def results():
        (force,) = torch.autograd.grad(layer(*inputs).square().sum(), inputs[0], create_graph=True)
        return [with_gradients(out, [*inputs, *layer.parameters()]) for out in (layer(*inputs).relu_(), force)]

    with ef.explain() as report:
        found = results()
    assert report.fused
    with ef.eager():
        assert_close(found, results(), atol=2e-4, rtol=1e-4)


def test_a_network_calls_its_members_if_one_has_a_hook():
    network, x, seen = FusedSequential(Linear(24, 256), nn.ReLU()), torch.randn(300, 24), []
    fused = network(x)
    network[1].register_forward_hook(lambda module, args, out: seen.append(out))
    assert_close(network(x), fused)
    assert len(seen) == 1 and "Relu" in seen[0].grad_fn.name() and "Relu" not in fused.grad_fn.name()


def test_linear_leaves_errors_and_transforms_to_pytorch():
    layer, x = Linear(24, 40), torch.randn(300, 24)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        layer(x[:, :20])
    assert_close(torch.vmap(layer)(x.expand(2, -1, -1))[1], layer(x))
    with torch.autocast("cpu"):
        assert layer(x).dtype == torch.bfloat16


@pytest.mark.parametrize(
    "build",
    [
        lambda activation: GraphConv(6, 4, activation=activation),
        lambda activation: GATConv(6, 4, 2, activation=activation),
        lambda activation: SAGEConv(6, 4, "mean", activation=activation),
    ],
)
def test_an_activation_is_fused_only_if_it_can_have_no_effects(build, g, with_gradients):
    x, calls, results = torch.randn(12, 6, requires_grad=True), [], []
    for activation in (F.elu, nn.ELU(), lambda rows: calls.append(type(rows)) or F.elu(rows)):
        torch.manual_seed(0)
        layer = build(activation)
        layer(g, x)
        out = layer(g, x)
        is_pytorchs_own = activation is F.elu or isinstance(activation, nn.ELU)
        assert ("Elu" not in out.grad_fn.name()) == is_pytorchs_own
        results.append(with_gradients(out, [x, *layer.parameters()]))
    assert_close(results[:2], results[1:])
    assert calls == [torch.Tensor] * 2
