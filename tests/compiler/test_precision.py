"""Half precision is stored as such and computed in float32. Integers are exact."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.engine.core import REDUCERS
from tests.support.devices import on_a_device
from tests.support.graphs import random_graph
from tests.support.oracle import TOLERANCE, assert_agree, check, outcome
from tests.support.workloads import STEPS, workload

pytestmark = [pytest.mark.backends("cpu", "gpu"), pytest.mark.sampled]

halves = pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=on_a_device)], ids=str)


def star(degree):
    return ef.graph((torch.ones(degree, dtype=torch.int64), torch.zeros(degree, dtype=torch.int64)))


@halves
@pytest.mark.parametrize("kind", ["dense", "hub"])
@pytest.mark.parametrize("name", STEPS)
def test_half_precision_is_float32_rounded_once(name, kind, dtype):
    graph = random_graph(kind)
    step, inputs = workload(name, graph, dtype=dtype)
    with ef.explain() as report:
        actual = outcome(step, inputs)
    wide = [tensor.detach().float().requires_grad_() for tensor in inputs]
    expected = outcome(lambda: STEPS[name](graph, *wide), wide)
    assert report.fused
    assert_agree(actual, [tensor.to(dtype) for tensor in expected], torch.finfo(dtype).eps)


@halves
@pytest.mark.parametrize("degree", [257, 2049, 70_001])
def test_a_mean_neither_overflows_nor_miscounts(degree, dtype):
    graph = star(degree)
    graph.ndata["x"] = torch.full((2, 3), 127, dtype=dtype)
    for reduce in (ef.function.mean("m", "out"), lambda nodes: {"out": nodes.mailbox["m"].mean(1)}):
        graph.update_all(ef.function.copy_u("x", "m"), reduce)
        assert_close(graph.ndata["out"][0], graph.ndata["x"][0], rtol=0, atol=0)


def test_a_sum_before_a_product_is_kept_in_float32():
    graph, linear = star(1000), nn.Linear(40, 40, bias=False).half()
    x = torch.full((2, 40), 15, dtype=torch.float16)
    nn.init.constant_(linear.weight, 2**-12)
    with torch.no_grad():
        check(lambda: ef.aggregate(graph, linear(ef.source(graph, x) * ef.target(graph, x))), [])


@halves
def test_scalars_are_rounded_where_pytorch_rounds_them(dtype, g):
    x = torch.tensor([0.1, 0.3, 1e-3], dtype=dtype).repeat(g.num_nodes(), 1)
    for message in (lambda m: m * 1e5, lambda m: m / 1e5, lambda m: m == 0.1, lambda m: m.clamp(max=0.1) < 0.1):
        check(lambda: ef.aggregate(g, message(ef.source(g, x)), "max"), [])  # noqa: B023


@halves
def test_autocast(dtype):
    graph = random_graph("sparse")
    first, second, x = nn.Linear(80, 40), nn.Linear(40, 40), torch.randn(graph.num_nodes(), 40, requires_grad=True)

    def step():
        with torch.autocast(x.device.type, dtype):
            hidden = F.silu(first(torch.cat([ef.source(graph, x), ef.target(graph, x)], 1)))
            projected, gated = second(hidden), hidden * ef.source(graph, x)
            return ef.aggregate(graph, projected, "mean"), ef.aggregate(graph, gated)

    check(step, [x, *first.parameters(), *second.parameters()], tolerance=TOLERANCE[dtype])
    assert [result.dtype for result in step()] == [dtype, torch.float32]


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int16, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("reduce", REDUCERS)
def test_integer_features(reduce, dtype):
    for kind in ("isolated", "hub"):
        graph = random_graph(kind)
        x = torch.randint(-4, 5, (graph.num_nodes(), 5)).to(dtype)
        check(lambda: ef.aggregate(graph, ef.source(graph, x) * ef.target(graph, x), reduce), [])  # noqa: B023


def test_int64_keeps_digits_that_a_float_would_lose(g):
    x = torch.arange(g.num_nodes()) + 2**60
    check(lambda: ef.aggregate(g, ef.source(g, x) + (2**55 + 1), "max"), [])


def test_dtypes_without_kernels_run_in_pytorch(g):
    x = torch.randint(0, 256, (g.num_nodes(), 3), dtype=torch.uint8)
    check(lambda: ef.aggregate(g, ef.source(g, x), "max"), [], fused=False)
