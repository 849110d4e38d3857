"""Matrix products in messages: they move to the nodes where they can, and run tile by tile where they can't."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import edgefuse as ef
from edgefuse.engine.core import on_edges
from edgefuse.engine.execution import distinct_rows as distinct
from tests.support.allocations import largest_allocation
from tests.support.devices import INTERPRETED
from tests.support.graphs import random_graph
from tests.support.oracle import assert_agree, check, outcome

pytestmark = pytest.mark.sampled

WIDTH = 40  # its square is too large a weight to apply edge by edge, so a product left there shows in the plan


class Layer(nn.Module):
    """Features and weights for the layers below."""

    def __init__(self, graph, dtype=torch.float64):
        super().__init__()
        self.graph, edges = graph, graph.num_edges()
        self.x, self.y = (nn.Parameter(torch.randn(n, WIDTH)) for n in (graph.num_src_nodes(), graph.num_dst_nodes()))
        self.z, self.c = nn.Parameter(torch.randn(edges, WIDTH)), nn.Parameter(torch.randn(edges, 1))
        self.first, self.second, self.third = (nn.Linear(n * WIDTH, WIDTH) for n in (1, 2, 3))
        self.generate, self.norm = nn.Linear(5, WIDTH * 7), nn.LayerNorm(WIDTH)
        self.relations, self.embedding = nn.Parameter(torch.randn(3, WIDTH, 7)), nn.Embedding(3, WIDTH)
        self.types = torch.randint(0, 3, (edges,))
        self.to(dtype)

    def check(self, message, reduce="sum", **options):
        def send(edges):
            self.u, self.v, self.e, self.w = edges.src["x"], edges.dst["y"], edges.data["z"], edges.data["c"]
            self.kind = edges.data["type"]
            return {"m": message(self)}

        def run():
            graph = self.graph
            graph.srcdata["x"], graph.dstdata["y"] = self.x * 1, self.y * 1
            graph.edata.update(z=self.z * 1, c=self.c * 1, type=self.types)
            builtin = isinstance(reduce, str) and getattr(ef.function, reduce)("m", "out")
            graph.update_all(send, builtin or (lambda nodes: {"out": reduce(nodes.mailbox["m"])}))
            return graph.dstdata["out"]

        return check(run, list(self.parameters()), **options)

    def matrices(self, *shape):
        return self.generate(self.e[:, :5].relu()).view(-1, *shape)


MOVABLE = {
    "linear": lambda s: s.first(s.u * s.e),
    "weighted": lambda s: s.w * s.first(s.u - s.v),
    "scaled twice": lambda s: 0.5 * (s.first(s.e) * s.w + s.u),
    "attention": lambda s: ef.edge_softmax(s.graph, s.w) * s.first(s.u + s.e),
    "cat": lambda s: s.third(torch.cat([s.u, s.v, s.e], 1)),
    "cat of endpoints": lambda s: s.second(torch.cat([s.u, s.v], -1)).relu(),
    "network on one endpoint": lambda s: s.first(s.first(s.u).tanh()).sigmoid() * s.e,
    "gate": lambda s: (s.first(s.u) + s.first(s.v)).sigmoid() * s.u,
    "matmul": lambda s: (s.u * s.e) @ s.first.weight,
    "weight on the left": lambda s: (s.first.weight @ (s.u * s.e).unsqueeze(-1)).squeeze(-1),
    "einsum": lambda s: torch.einsum("oi,ei->eo", s.first.weight, s.u * s.e),
    "matrix times vector": lambda s: torch.bmm(s.matrices(7, WIDTH), s.u.unsqueeze(-1)).squeeze(-1),
    "vector times matrix": lambda s: (s.u.unsqueeze(1) @ s.matrices(WIDTH, 7)).squeeze(1),
    "transposed matrix": lambda s: s.matrices(WIDTH, 7).transpose(1, 2) @ s.u[:, :, None],
    "matrix by einsum": lambda s: torch.einsum("eio,ei->eo", s.matrices(WIDTH, 7), s.u),
    "vector by einsum": lambda s: torch.einsum("ei,eoi->eo", s.u, s.matrices(7, WIDTH)),
    "multiply and sum rows": lambda s: (s.u.unsqueeze(-1) * s.matrices(WIDTH, 7)).sum(1),
    "multiply and sum columns": lambda s: (s.matrices(7, WIDTH) * s.u.unsqueeze(1)).sum(-1) * s.w,
    "matrix per edge, summed later": lambda s: s.u.unsqueeze(-1) * s.matrices(WIDTH, 7),
    "weighted matrix per edge": lambda s: s.w[:, None] * (s.matrices(7, WIDTH) * s.v[:, None]),
}
STAYING = {
    "MLP": lambda s: s.first(F.silu(s.third(torch.cat([s.u, s.v, s.e], 1)))).tanh(),
    "difference": lambda s: s.second(torch.cat([s.v, s.u - s.v], 1)).relu(),
    "LayerNorm": lambda s: s.norm(s.first(s.e)) * s.u,
    "filter": lambda s: s.first(F.softplus(s.first(s.e))) * s.u,
    "matrix per edge, bent": lambda s: s.u.unsqueeze(-1) * s.matrices(WIDTH, 7).tanh(),
}
WITHOUT_BLAS = {
    "weight by type": lambda s: torch.bmm(s.u.unsqueeze(1), s.relations[s.kind]).squeeze(1),
    "embedding": lambda s: (s.u + s.embedding(s.kind)).relu(),
}


@pytest.fixture(autouse=True)
def as_on_large_graphs(monkeypatch, backend):
    monkeypatch.setattr(backend, "STORED_BYTES", 0)


@pytest.fixture
def small_tiles(monkeypatch, backend):
    monkeypatch.setattr(backend, "tile_edges", lambda row_bytes: 16)


def has_product_on_edges(report):
    """Only those run in pieces, on a graph without a hub."""
    return any("in pieces" in event.detail for event in report.events)


@pytest.mark.parametrize("name", MOVABLE)
def test_no_product_is_left_on_the_edges(name):
    for kind in ("sparse", "bipartite", "edgeless"):
        assert not has_product_on_edges(Layer(random_graph(kind)).check(MOVABLE[name]))


@pytest.mark.parametrize("name", ["weighted", "cat", "matrix times vector", "multiply and sum rows"])
@pytest.mark.parametrize("reduce", ["mean", lambda m: m.mean(1)], ids=["built-in", "mailbox"])
def test_products_move_after_a_mean(name, reduce):
    assert not has_product_on_edges(Layer(random_graph("isolated")).check(MOVABLE[name], reduce))


@pytest.mark.parametrize("name", STAYING)
@pytest.mark.backends("cpu", "gpu")
def test_other_products_run_in_tiles(name, small_tiles, either_product, backend):
    for kind in ("sparse", "bipartite", "edgeless"):
        assert has_product_on_edges(Layer(random_graph(kind)).check(STAYING[name])) == (not backend.STORED_BYTES)


@pytest.mark.parametrize("name", WITHOUT_BLAS)
@pytest.mark.backends("cpu", "gpu")
def test_weights_picked_by_edge_type(name):
    for kind in ("dense", "edgeless"):
        Layer(random_graph(kind)).check(WITHOUT_BLAS[name])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("reduce", ["max", lambda m: m.min(1)[0]], ids=["shared", "first"])
@pytest.mark.backends("cpu", "gpu")
def test_backward_finds_the_maximum_that_forward_saw(dtype, reduce, monkeypatch, backend, either_product):
    """BLAS rounds by the size of its operands, and backward needn't cut the edges as forward did."""
    sizes = {}
    monkeypatch.setattr(backend, "tile_edges", lambda row_bytes: sizes.setdefault(row_bytes, 3 if sizes else 1024))
    Layer(random_graph("dense"), dtype).check(lambda s: s.first(s.u * s.e), reduce)


@pytest.mark.parametrize("reduce", ["max", "min", lambda m: (m.softmax(1) * m).sum(1), lambda m: m.std(1, False)])
@pytest.mark.parametrize("name", ["MLP", "LayerNorm"])
@pytest.mark.backends("cpu", "gpu")
def test_reductions_that_read_each_other_back_over_tiles(name, reduce, monkeypatch, backend, either_product):
    monkeypatch.setattr(backend, "tile_edges", lambda row_bytes: 700 if INTERPRETED else 16)
    Layer(random_graph("dense")).check(STAYING[name], reduce)


def edge_network(graph, code_width, width):
    x = torch.randn(graph.num_src_nodes(), width, dtype=torch.float64, requires_grad=True)
    z = torch.randn(graph.num_edges(), code_width, dtype=torch.float64, requires_grad=True)
    generate = nn.Linear(code_width, width * width).double()

    def message(edges):
        return {"m": (edges.src["x"].unsqueeze(1) @ generate(edges.data["z"]).view(-1, width, width)).squeeze(1)}

    def run():
        graph.srcdata["x"], graph.edata["z"] = x, z
        graph.update_all(message, ef.function.mean("m", "out"))
        return graph.dstdata["out"]

    return run, [x, z, *generate.parameters()]


@pytest.mark.parametrize("kind", ["sparse", "bipartite", "isolated", "edgeless"])
@pytest.mark.backends("cpu", "gpu")
def test_an_edge_network_runs_for_a_few_targets_at_a_time(kind, monkeypatch, backend):
    monkeypatch.setattr(backend, "tile_edges", lambda row_bytes: 4)
    check(*edge_network(random_graph(kind), 12, 12))


def test_an_edge_network_keeps_its_sums_while_they_fit_the_cache(monkeypatch, backend):
    monkeypatch.setattr(backend, "tile_edges", lambda row_bytes: 4)
    network = edge_network(random_graph("sparse"), 12, 12)
    repeating = check(*network)
    monkeypatch.setattr(backend, "STORED_BYTES", 1 << 24)
    assert check(*network).kernels("backward") < repeating.kernels("backward")


def test_an_edge_network_holds_no_matrix_for_every_node(monkeypatch, backend):
    monkeypatch.setattr(backend, "tile_edges", lambda row_bytes: 64)
    nodes, width = 2000, 24
    run, _ = edge_network(ef.graph(tuple(torch.randint(nodes, (2, 2 * nodes))), num_nodes=nodes), width, width)
    assert largest_allocation(lambda: run().sum().backward()) < nodes * width * width * 8 / 10


@pytest.mark.parametrize("reduce", [lambda m: m.sum(1).sum(1), lambda m: m.sum(2).mean(1), lambda m: m.sum((1, 2))])
def test_an_edge_network_whose_terms_a_reducer_sums(reduce):
    assert not has_product_on_edges(
        Layer(random_graph("sparse")).check(MOVABLE["matrix per edge, summed later"], reduce)
    )


def test_an_edge_network_as_a_field_and_a_built_in():
    layer = Layer(graph := random_graph("sparse"))

    def run():
        graph.srcdata["h"], graph.edata["z"] = layer.x.unsqueeze(-1), layer.z[:, :5]
        graph.apply_edges(lambda edges: {"w": layer.generate(edges.data["z"]).view(-1, WIDTH, 7)})
        graph.update_all(ef.function.u_mul_e("h", "w", "m"), ef.function.mean("m", "out"))
        return graph.dstdata["out"].sum(1)

    assert not has_product_on_edges(check(run, list(layer.parameters())))


class Bonds(nn.Module):
    """An edge network on a few types of edge, which counts the tables that are made of them."""

    def __init__(self, monkeypatch, kinds=3, embeds=False):
        super().__init__()
        self.graph, self.tables = random_graph("dense"), []
        self.x = nn.Parameter(torch.randn(self.graph.num_src_nodes(), 6))
        self.first = nn.Embedding(kinds + 1, 20) if embeds else nn.Linear(2, 20)
        self.rest = nn.Sequential(nn.LayerNorm(20), nn.ReLU(), nn.Linear(20, 36))
        self.double()
        types = torch.randint(kinds, (self.graph.num_edges(),))
        self.e = types if embeds else torch.randn(kinds, 2, dtype=torch.float64)[types]
        tabulated = distinct._tabulated
        monkeypatch.setattr(distinct, "LEAST_WORK", 1)
        monkeypatch.setattr(distinct, "_tabulated", lambda *args: self.tables.append(args[1]) or tabulated(*args))

    def forward(self, reduce="sum"):
        self.hidden = self.first(on_edges(self.graph, self.e))
        messages = ef.source(self.graph, self.x)[:, None] @ self.rest(self.hidden).view(-1, 6, 6)
        return ef.aggregate(self.graph, messages, reduce)


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("embeds", [False, True])
@pytest.mark.parametrize(("kinds", "tables"), [(1, [4]), (5, [8]), (11, [])])
def test_few_distinct_rows_take_one_product_each(kinds, tables, embeds, reduce, monkeypatch):
    layer = Bonds(monkeypatch, kinds, embeds)
    if embeds:
        layer.first.weight.data[-1] = math.nan  # no edge reads it
    check(lambda: layer(reduce), list(layer.parameters()))
    assert layer.tables == tables


@pytest.mark.parametrize(
    "change", [torch.Tensor.requires_grad_, lambda e: e[-1].fill_(math.nan)], ids=["learnt", "NaN"]
)
def test_rows_that_a_table_would_get_wrong_stay_on_the_edges(change, monkeypatch):
    layer = Bonds(monkeypatch)
    change(layer.e)
    check(layer, [layer.e])
    assert layer.tables == []


def test_further_gradients_pass_through_a_table(monkeypatch):
    layer = Bonds(monkeypatch)

    def slopes():
        (at_nodes,) = torch.autograd.grad(layer().sin().sum(), layer.x, create_graph=True)
        return at_nodes, *torch.autograd.grad(layer().sin().sum(), layer.hidden, create_graph=True)

    with ef.eager():
        expected = outcome(slopes, list(layer.parameters()))
    assert_agree(outcome(slopes, list(layer.parameters())), expected)
    assert layer.tables


def test_a_product_that_the_edges_need_anyway_is_not_repeated_on_the_nodes():
    report = Layer(random_graph("sparse")).check(MOVABLE["linear"], lambda m: m.mean(1) + m.amax(1))
    assert "matrix product" not in re.sub(r"in pieces \[.*?\]", "", report.events[0].detail)


@pytest.mark.backends("cpu", "gpu")
def test_nodes_that_no_edge_reads_reach_no_gradient():
    layer = Layer(random_graph("isolated"))
    with torch.no_grad():
        layer.x[layer.graph.out_degrees() == 0], layer.y[layer.graph.in_degrees() == 0] = math.nan, 0
    layer.check(lambda s: s.first(s.u).exp() * (s.v * s.v).log() + (s.u * s.norm.weight).tanh())
    layer.check(lambda s: F.linear(s.v * s.v, s.first.weight.abs()).log())


def test_a_difference_of_large_coordinates_keeps_its_digits():
    layer = Layer(random_graph("sparse"), torch.float32)
    with torch.no_grad():
        layer.x += 1e4
        layer.y += 1e4
    layer.check(lambda s: s.first(s.u - s.v).tanh())


def test_batch_norm_over_the_edges_is_no_fallback():
    layer = Layer(random_graph("sparse"))
    layer.norm = nn.BatchNorm1d(WIDTH).double()
    assert not layer.check(lambda s: s.norm(s.first(s.u + s.e)).relu() * s.v).fallbacks


def test_an_expression_with_exponentially_many_paths_compiles():
    def doubling(s):
        m, sign = s.first(s.e), s.w.sign()
        for _ in range(29):
            m, sign = m + m, sign * sign
        return m * sign

    Layer(random_graph("sparse")).check(doubling)
