"""Random expressions on random graphs give the values and gradients of plain PyTorch."""

import math

import pytest
import torch

import edgefuse as ef
from edgefuse.engine.backends import pieces
from edgefuse.engine.execution import programs
from tests.support.graphs import SMALL_KINDS, random_graph
from tests.support.oracle import assert_own_memory, check, outcome
from tests.support.programs import MEDIUM, NARROW, WIDE, Program

pytestmark = pytest.mark.backends("cpu", "gpu")


@pytest.fixture(autouse=True)
def products_stored_or_not(request, monkeypatch, backend):
    """Every third seed is planned as a large graph would be."""
    if getattr(request.node, "callspec", None) and request.node.callspec.params.get("seed", 0) % 3 == 1:
        monkeypatch.setattr(backend, "STORED_BYTES", 0)


def check_program(seed, kind, shapes, dtype=None, **options):
    dtype = dtype or (torch.float32, torch.float64)[seed % 2]
    program = Program(seed, random_graph(kind, seed), shapes, dtype, **options)
    check(program, program.inputs)
    assert_own_memory(outcome(program, program.inputs), program.inputs)


@pytest.mark.cases(100, sample=7)
def test_narrow_rows(seed):
    check_program(seed, SMALL_KINDS[seed % 7], NARROW)


@pytest.mark.cases(40, sample=5)
def test_rows_that_fill_the_registers(seed):
    check_program(1000 + seed, SMALL_KINDS[seed % 5], MEDIUM, depth=2)


@pytest.mark.cases(40, sample=5)
def test_wide_rows(seed):
    check_program(2000 + seed, SMALL_KINDS[seed % 3], WIDE, depth=2)


@pytest.mark.cases(15, sample=5)
def test_a_huge_hub(seed):
    # Among this many elements, float32 would round some to the other side of a kink.
    check_program(3000 + seed, "hub", NARROW[:6], torch.float64, depth=2)


@pytest.mark.backends("cpu")
@pytest.mark.cases(40, sample=5)
def test_the_plans_for_large_dense_graphs(seed, monkeypatch):
    monkeypatch.setattr(programs, "DENSE_EDGES", 0)
    monkeypatch.setattr(programs, "DENSE_DEGREE", 0)
    monkeypatch.setattr(programs, "MASKED_EDGES", 0)
    check_program(6000 + seed, SMALL_KINDS[seed % 7], NARROW)


@pytest.fixture
def tiny_cache(monkeypatch):
    monkeypatch.setattr(pieces, "CACHED_BYTES", 1)
    monkeypatch.setattr(pieces, "EDGES_IN_RANGE", 0.25)
    monkeypatch.setattr(pieces, "MOST_RANGES", 4)


@pytest.mark.backends("cpu")
@pytest.mark.cases(60, sample=7)
def test_the_plans_for_more_rows_than_a_cache_holds(seed, tiny_cache):
    check_program(7000 + seed, SMALL_KINDS[seed % 7], NARROW, depth=2)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("kind", ["dense", "bipartite", "isolated"])
def test_only_sums_go_by_ranges_of_neighbours(kind, tiny_cache):
    graph = random_graph(kind)
    h, e = (torch.randn(rows, 5, requires_grad=True) for rows in (graph.num_src_nodes(), graph.num_edges()))
    for reduce, is_cut in (("mean", True), ("max", False)):
        report = check(lambda reduce=reduce: ef.aggregate(graph, ef.source(graph, h) * e, reduce), [h, e])
        assert ("in pieces" in report.events[0].detail) == is_cut


@pytest.mark.backends("cpu")
def test_two_rows_of_one_endpoint_are_merged_on_the_nodes(monkeypatch):
    monkeypatch.setattr(programs, "DENSE_EDGES", 0)
    graph = random_graph("dense")
    h, scale = (torch.randn(graph.num_nodes(), width, requires_grad=True) for width in (5, 1))
    report = check(lambda: ef.aggregate(graph, ef.source(graph, h) * ef.source(graph, scale), "mean"), [h, scale])
    assert report.events[0].detail.startswith("a kernel over each source")


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("kind", "is_masked"), [("dense", False), ("isolated", True)])
def test_a_product_on_the_nodes_is_masked_only_if_some_have_no_edges(kind, is_masked, monkeypatch):
    monkeypatch.setattr(programs, "MASKED_EDGES", 0)
    graph = random_graph(kind)
    h, weight = (torch.randn(rows, 12, requires_grad=True) for rows in (graph.num_nodes(), 12))
    report = check(lambda: ef.aggregate(graph, ef.source(graph, h) @ weight * ef.target(graph, h)), [h, weight])
    assert report.events[0].detail.startswith("a kernel over each source") == is_masked


class WithLargeProduct(Program):
    def value(self, shape, depth):
        if depth < self.depth:
            return super().value(shape, depth)
        hidden = super().value((37,), depth - 1) * self.leaf((1,))
        return self.random.choice([torch.tanh, torch.neg])(hidden @ self.tensor(37, *shape, scale=0.2))


@pytest.mark.cases(20, sample=2)
def test_products_over_several_tiles(seed, monkeypatch, backend, either_product):
    monkeypatch.setattr(backend, "tile_edges", lambda row_bytes: 16)
    graph = random_graph(SMALL_KINDS[seed % 7], seed)
    program = WithLargeProduct(4000 + seed, graph, [(40,), (64,), (129,)], (torch.float32, torch.float64)[seed % 2])
    check(program, program.inputs)


@pytest.mark.cases(40, sample=5)
def test_nan_and_infinity(seed):
    special = [math.nan, math.inf, -math.inf]
    check_program(5000 + seed, SMALL_KINDS[seed % 3], NARROW, depth=2, products=False, special=special)
