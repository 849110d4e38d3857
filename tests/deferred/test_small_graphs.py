"""On a graph so small that recording takes longer than computing, steps run in PyTorch."""

import pytest
import torch

import edgefuse as ef
from edgefuse.engine.deferred.tensor import Deferred
from edgefuse.engine.execution.planner import LEAST_RECORDED_BYTES


@pytest.fixture(autouse=True)
def default_threshold(tiny_graphs_fuse, monkeypatch):
    monkeypatch.setattr("edgefuse.engine.execution.planner.LEAST_RECORDED_BYTES", LEAST_RECORDED_BYTES)


def attention(g, scores, values, reduce):
    weights = ef.edge_softmax(g, ef.source(g, scores) - ef.target(g, scores))
    return ef.aggregate(g, weights * ef.source(g, values), reduce)


@pytest.mark.parametrize(("edges", "width", "is_deferred"), [(2000, 32, False), (3000, 1, True), (500, 256, True)])
def test_the_size_of_the_gathered_rows_decides(edges, width, is_deferred):
    g = ef.rand_graph(100, edges)
    assert isinstance(ef.source(g, torch.ones(100, width)), Deferred) == is_deferred
    assert (type(ef.on_edges(g, torch.ones(edges, width))) is not torch.Tensor) == is_deferred


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("width", [4, 256])  # the wide values are deferred, and meet scores that are not
def test_results_are_those_of_the_kernels(reduce, width, with_gradients):
    g = ef.rand_graph(50, 400)
    inputs = [torch.randn(50, n, dtype=torch.float64, requires_grad=True) for n in (1, width)]
    with ef.explain() as report:
        fused = with_gradients(attention(g, *inputs, reduce), inputs)
    assert report.fused
    assert "outside ef.explain()" in str(report)
    torch.testing.assert_close(with_gradients(attention(g, *inputs, reduce), inputs), fused)


def test_bad_rows_get_the_same_error(g):
    with pytest.raises(ValueError, match="expected 12 rows, one per source node"):
        ef.source(g, torch.ones(11, 4))
    with pytest.raises(ValueError, match="one per edge"):
        ef.aggregate(g, torch.ones(()))


def test_a_custom_reducer_is_still_called_once(g):
    calls = []

    def reduce(nodes):
        calls.append(len(calls))
        return {"out": nodes.mailbox["m"].softmax(1).amax(1)}

    g.ndata["h"] = torch.randn(12, 4)
    g.update_all(lambda edges: {"m": edges.src["h"] * edges.dst["h"]}, reduce)
    assert len(calls) == 1
