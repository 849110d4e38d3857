"""Caches and algebraic short cuts change no result."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import edgefuse as ef
from edgefuse.models import DMPNN, GilmerMPNN
from tests.models import zoo
from tests.nn.test_sub_modules import CASES, build


def by_the_equation(layer, *arguments):
    with nn.modules.module.register_module_forward_hook(lambda *_: None), ef.eager():
        return layer(*arguments)


def test_a_cached_layer_follows_all_that_it_is_given(g):
    cached = ef.nn.SGConv(4, 2, 2, cached=True)
    h, e, other = torch.randn(12, 4), torch.rand(43) + 1, ef.rand_graph(12, 43)

    def check(*arguments):
        plain = copy.deepcopy(cached)
        plain.cached = False
        assert_close(cached(*arguments), plain(*arguments))

    for arguments in [(g, h), (other, h), (other, -h), (other, h, e), (ef.rand_graph(5, 9), h[:5]), (g, h, e)]:
        check(*arguments)
    for rows in (h, e):
        rows.numpy()[3:7] *= 5  # no version counter sees this
        check(g, h, e)
    cached.k = 1
    check(g, h, e)
    cached.norm = nn.ReLU(inplace=True)
    check(g, h, e)
    cached.norm = None
    check(g, h, e)
    g.add_edges([1], [0])
    check(g, h)


def test_a_cache_saves_the_propagation_and_breaks_no_gradient(g):
    layer, h = ef.nn.SGConv(4, 2, 2, cached=True), torch.randn(12, 4)
    with torch.inference_mode():
        layer(g, h)
    with ef.explain() as report:
        layer(g, h.clone()).sum().backward()
    assert report.kernels() == 0
    h.requires_grad_()
    first, second = (torch.autograd.grad(layer(g, h).sum(), h)[0] for _ in range(2))
    assert_close(first, second)
    assert first.any()


@pytest.mark.parametrize("case", CASES)
@ef.eager()
def test_results_own_their_memory(case):
    layer, arguments = build(case)
    results = [layer(*arguments), layer(*arguments)]
    if case in zoo.MODELS:
        results += [layer.embed(*arguments[:3]), layer.embed_graphs(*arguments)]
    results = tree_leaves(results)
    assert all(x.untyped_storage().nbytes() == x.nbytes for x in results)
    given = [x for x in tree_leaves([arguments, layer.state_dict()]) if isinstance(x, torch.Tensor)]
    addresses = [x.untyped_storage().data_ptr() for x in results]
    assert len(set(addresses) - {x.untyped_storage().data_ptr() for x in given}) == len(results)


def test_modules_that_change_nothing_still_give_new_tensors(g):
    class Own(nn.Module):
        def forward(self, graph, feat):
            return feat[1]

    e, h = torch.ones(43), torch.ones(12, 2)
    ef.nn.EdgeWeightNorm("none")(g, e).zero_()
    ef.nn.HeteroGraphConv({"_E": Own()})(g, {"_N": h})["_N"].zero_()
    assert e.all() and h.all()


@pytest.mark.parametrize("bad", [math.inf, math.nan])
@pytest.mark.parametrize("kinds", [2, 3])
def test_an_overflowing_edge_type_spoils_only_its_own_messages(g, with_gradients, kinds, bad):
    layer, h = ef.nn.GatedGraphConv(4, 4, 1, 3), torch.randn(12, 4, requires_grad=True)
    layer.linears[2].weight.data[0, 0] = layer.linears[2].bias.data[1] = bad
    types = torch.arange(43) % 2
    types[0] = kinds - 1
    found, expected = layer(g, h, types), by_the_equation(layer, g, h, types)
    assert found.isfinite().all(1).sum() >= 11
    assert_close(found, expected, equal_nan=True)
    if kinds == 2:
        assert_close(*(with_gradients(out, [h, *layer.parameters()]) for out in (found, expected)))


@pytest.mark.parametrize("towers", [1, 2])
@pytest.mark.parametrize("message", ["matrix", "edge_network"])
def test_an_overflowing_label_spoils_only_its_own_molecule(message, towers):
    model = GilmerMPNN(3, 3, 1, message=message, towers=towers, **zoo.SMALL)
    if message == "matrix":
        model.matrices.basis.data[:, 2] = math.inf
    else:
        model.matrices.code[0][0].weight.data[:, 2], model.matrices.code[0][2].weight.data[:] = 3e38, 1
    bond, x = ef.graph(([0, 1], [1, 0])), torch.randn(4, 3)
    alone = model(bond, x[:2], torch.tensor([0, 1]))
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(alone.sum(), [*model.parameters()]))
    assert_close(model(ef.batch([bond, bond]), x, torch.tensor([0, 1, 2, 2]))[:1], alone)


def test_a_bond_without_a_reverse_reads_no_other_molecule():
    model, arrow, x, e = DMPNN(3, 2, 1, 8), ef.graph(([0], [1])), torch.randn(4, 3), torch.randn(2, 2)
    x[0] = math.nan
    assert_close(model(ef.batch([arrow, arrow]), x, e)[1:], model(arrow, x[2:], e[1:]))


@pytest.mark.parametrize("batch_norm", [False, True])
def test_edge_conv_with_a_far_cloud_or_an_unread_nan(g, batch_norm):
    layer, h = ef.nn.EdgeConv(4, 3, batch_norm), torch.full((12, 4), 1e38)
    nn.init.constant_(layer.theta.weight, 5), nn.init.zeros_(layer.phi.weight)
    assert layer(g, h).isfinite().all()
    h = torch.randn(12, 4)
    h[11] = math.nan
    assert_close(layer(g, h), by_the_equation(layer, g, h))


@pytest.mark.parametrize("make", [ef.nn.SGConv, ef.nn.TAGConv, lambda *widths: ef.nn.ChebConv(*widths, 2)])
def test_weights_go_first_only_while_that_stays_finite(make):
    layer, g = make(2, 1), ef.graph(([0, 1], [2, 2]))
    weight = next(layer.parameters()).data.zero_()
    weight[:, 2 * (weight.shape[1] > 2)] = 100  # of the first hop, in which the two senders cancel
    h = torch.tensor([[1e37, 0], [-1e37, 0], [1, 1]])
    assert layer(g, h).isfinite().all()


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("out_feats", [1, 2])
def test_graph_conv_is_finite_where_dgls_order_is(out_feats, fuse):
    layer, g = ef.nn.GraphConv(2, out_feats, "left"), ef.graph(([0] * 4, [1, 2, 3, 4]))
    nn.init.ones_(layer.weight)
    run = ef.fused(lambda g, h: layer(g, h)) if fuse else layer
    for size in (1, 1, 3e38, 1):  # h W overflows, and a quarter of it doesn't
        with ef.explain() as report:
            out = run(g, torch.full((5, 2), float(size)))
        assert_close(out[1:], torch.full((4, out_feats), size / 2))
        assert ("runs its Python" in str(report)) == (size > 1)


@pytest.mark.parametrize("aggregator", ["mean", "gcn"])
def test_sage_conv_on_a_block_is_finite_where_dgls_order_is(aggregator):
    layer, block = ef.nn.SAGEConv(2, 1, aggregator, bias=False), ef.create_block(([1, 2], [0, 0]), 100, 1)
    nn.init.constant_(layer.fc_neigh.weight, 1e-3)
    h = torch.zeros(100, 2)
    h[1:3] = 3e38
    assert_close(layer(block, h, torch.full((2,), 3.0)), torch.tensor([[3.6e36 / (2 if aggregator == "mean" else 3)]]))


def test_pna_conv_is_finite_where_its_equation_is():
    layer, g = ef.nn.PNAConv(1, 1, ["sum"], ["amplification"], 1e3, residual=False).eval(), ef.graph(([0], [1]))
    tower = layer.towers[0]
    tower.M.weight.data[:], tower.U.weight.data[:] = torch.tensor([1.0, 0]), torch.tensor([0, 100.0])
    h = torch.tensor([[1e37], [0]])  # U overflows unless the scaler comes first
    assert layer(g, h).isfinite().all()
    assert_close(layer(g, h), by_the_equation(layer, g, h))


def test_attention_by_angle_takes_long_rows(g):
    assert ef.nn.AGNNConv()(g, 1e25 * torch.randn(12, 4)).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8, torch.bool])
@pytest.mark.parametrize("count", [1, 2, 40])
def test_edge_types_are_whole_numbers_of_any_dtype(g, count, dtype):
    layer, h, types = ef.nn.GatedGraphConv(4, 4, 2, count), torch.randn(12, 4), torch.arange(43) % min(count, 2)
    assert_close(layer(g, h, types.to(dtype)), layer(g, h, types))
    with pytest.raises(ValueError, match=r"whole numbers, got 0\.5"):
        layer(g, h, types + 0.5)


def test_a_relation_is_left_out_only_where_dgl_leaves_it_out():
    g = ef.heterograph({("user", "likes", "film"): ([0], [1]), ("user", "knows", "user"): ([0], [1])})
    layer = ef.nn.HeteroGraphConv({name: ef.nn.GraphConv(2, 2) for name in g.etypes})
    users, films = {"user": torch.ones(2, 2)}, {"film": torch.ones(2, 2)}
    with pytest.raises(KeyError, match="needs features for 'film'"):
        layer(g, users)
    assert list(layer(g, (users, users))) == ["user"]
    assert layer(g, films) == {}
