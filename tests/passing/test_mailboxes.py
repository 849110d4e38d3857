"""Custom reducers: those that fuse, and those that run once per degree."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from tests.support.graphs import random_graph
from tests.support.oracle import assert_agree, check, outcome

pytestmark = [pytest.mark.filterwarnings("ignore:.*degrees of freedom"), pytest.mark.sampled]


class Weights(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.score, self.joint = nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(8, 4)
        self.cell, self.lstm = nn.GRUCell(4, 4), nn.LSTM(4, 4, batch_first=True)
        self.norm, self.scale = nn.LayerNorm(4), nn.Parameter(torch.rand(4) + 0.5)
        self.double()


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: -gradient)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, gradient: gradient)


def with_changing_constant(m, h, w):
    factor = torch.ones(4, dtype=m.dtype)
    first = (m + factor).sum(1)
    factor *= 2
    return first + (m + factor).amax(1)


def without_gradient(m, h, w):
    with torch.no_grad():
        peak = m.amax(1, keepdim=True)
    return (m * peak).sum(1)


# Of the mailbox m [nodes, degree, 4], the nodes' own h [nodes, 4], and weights.
FUSED = {
    "sum": lambda m, h, w: m.sum(1),
    "mean": lambda m, h, w: torch.mean(m, dim=1),
    "max": lambda m, h, w: m.max(1)[0],
    "min": lambda m, h, w: torch.min(m, dim=-2).values,
    "amax": lambda m, h, w: m.relu().amax(1),
    "argmax": lambda m, h, w: m.argmax(1) + m.min(1).indices * h,
    "prod": lambda m, h, w: m.prod(1),
    "prod with zeros": lambda m, h, w: m.relu().prod(1),
    "var": lambda m, h, w: m.var(1, unbiased=False),
    "std": lambda m, h, w: m.std(1, correction=0),
    "logsumexp": lambda m, h, w: m.logsumexp(1),
    "softmax": lambda m, h, w: (F.softmax(w.score(m), dim=1) * m).sum(1),
    "log_softmax": lambda m, h, w: (m.log_softmax(1) * m).mean(1),
    "norm": lambda m, h, w: m.norm(dim=1),
    "with features": lambda m, h, w: m.mean((1, 2)),
    "keepdim": lambda m, h, w: m.sum(1, keepdim=True),
    "any": lambda m, h, w: (m > 0).any(1) * h + (m > 0).sum(1),
    "count": lambda m, h, w: m.sum(1) / torch.ones_like(m).sum(1).sqrt(),
    "several": lambda m, h, w: torch.cat([m.mean(1), m.amax(1), m.amin(1), m.var(1, correction=0)], 1),
    "chained": lambda m, h, w: ((m - m.mean(1, keepdim=True)) ** 3).mean(1),
    "expand_as": lambda m, h, w: w.joint(torch.cat([m, h.unsqueeze(1).expand_as(m)], 2)).tanh().sum(1),
    "own data": lambda m, h, w: ((m * h[:, None]).sum(-1).softmax(1).unsqueeze(-1) * m).sum(1) + h,
    "bmm": lambda m, h, w: (torch.bmm(m, h.unsqueeze(-1)).softmax(1) * m).sum(1),
    "bmm over the messages": lambda m, h, w: torch.bmm(w.score(m).softmax(1).transpose(1, 2), m).squeeze(1),
    "row of weights": lambda m, h, w: (m.sum(2).softmax(1).unsqueeze(1) @ m)[:, 0],
    "second moments": lambda m, h, w: m.permute(0, 2, 1).matmul(m[..., 1:].sin()).flatten(1),
    "einsum": lambda m, h, w: torch.einsum("nd,ndf->nf", torch.einsum("ndf,nf->nd", m, h).softmax(1), m),
    "einsum with a weight": lambda m, h, w: torch.einsum("ndf,gf->ng", m, w.linear.weight),
    "heads": lambda m, h, w: m.unflatten(2, (2, 2)).softmax(1).square().sum(1).flatten(1),
    "spread of a product": lambda m, h, w: w.linear(m).std(1, correction=0),
    "ratio": lambda m, h, w: (m.sigmoid() * m).sum(1) / m.sigmoid().sum(1) * w.scale,
    "log of a product": lambda m, h, w: F.linear(m.exp().sum(1), w.linear.weight.exp()).log(),
    "linear after": lambda m, h, w: w.norm(w.joint(torch.cat([h, m.mean(1)], -1))),
    "GRUCell": lambda m, h, w: w.cell(m.sum(1), h),
    "no messages read": lambda m, h, w: h * w.scale,
    "no_grad": without_gradient,
    "in place": lambda m, h, w: F.relu(m.mul_(2), inplace=True).sum(1).add_(h.mul_(3)) + m.amax(1) + h,
}
BY_DEGREE = {
    "LSTM": lambda m, h, w: w.lstm(m)[0][:, -1],
    "sort": lambda m, h, w: m.sort(1).values[:, 0],
    "median": lambda m, h, w: m.median(1).values,
    "position": lambda m, h, w: m[:, 0] - 2 * m[:, -1],
    "cumsum": lambda m, h, w: m.cumsum(1).sum(1),
    "degree from the shape": lambda m, h, w: m.sum(1) / m.shape[1],
    "degree from size": lambda m, h, w: m.sum(1) * math.log(m.size(-2) + 1),
    "degree from numel": lambda m, h, w: m.sum(1) / m[0].numel(),
    "unpacked shape": lambda m, h, w: m.view(*m.shape[:2], 2, 2).sum(1),
    "branch": lambda m, h, w: m.sum(1) if m.shape[1] > 2 else m.amax(1),
    "own row among the messages": lambda m, h, w: torch.cat([m, h[:, None]], 1).mean(1),
    "pairs of messages": lambda m, h, w: (m @ m.transpose(1, 2)).sum((1, 2)),
    "transposed": lambda m, h, w: m.mT.softmax(2).amax(2) + (h[:, None] @ m.mT).sum(2),
    "reshaped like a transpose": lambda m, h, w: (m.reshape(len(h), 4, -1) @ m).sum(1),
    "across nodes": lambda m, h, w: m.sum(1) - m.mean((0, 1)),
    "in place, in a view": lambda m, h, w: m[..., :2].mul_(2).sum((1, 2))[:, None] + m.sum(1),
    "in place, in the base of a view": lambda m, h, w: (m[..., :1] * m.mul_(2)).sum(1),
    "changing constant": with_changing_constant,
    "custom identity": lambda m, h, w: Reversed.apply(m).sum(1),
    "custom function": lambda m, h, w: StraightThrough.apply(m.sum(1)),
    "constant": lambda m, h, w: torch.ones(len(h), 2, dtype=h.dtype),
}


def step(graph, reducer, weights=None, h=None):
    """The function that runs the reducer, and its inputs."""
    torch.manual_seed(0)
    weights = weights or Weights()
    x, e, own = (
        torch.randn(count, 4, dtype=torch.float64, requires_grad=True)
        for count in (graph.num_src_nodes(), graph.num_edges(), graph.num_dst_nodes())
    )
    own = own if h is None else h

    def run():
        with graph.local_scope():
            graph.srcdata["x"], graph.edata["e"], graph.dstdata["h"] = x, e, own
            graph.update_all(
                lambda edges: {"m": edges.src["x"] + edges.data["e"]},
                lambda nodes: {"out": reducer(nodes.mailbox["m"], nodes.data["h"], weights)},
            )
            return graph.dstdata["out"]

    return run, [x, e, own, *weights.parameters()]


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.backends("cpu", "gpu")
def test_reducers_fuse_and_equal_the_buckets(name):
    for kind in ("sparse", "bipartite", "duplicates"):
        check(*step(random_graph(kind), FUSED[name]))


@pytest.mark.parametrize("name", ["max", "argmax", "std", "logsumexp", "own data", "GRUCell"])
@pytest.mark.backends("cpu", "gpu")
def test_reducers_fuse_on_a_hub(name):
    check(*step(random_graph("hub"), FUSED[name]))


@pytest.mark.parametrize("name", FUSED)
def test_nodes_without_messages_get_zeros_and_reach_no_gradient(name):
    graph = random_graph("sparse")
    unreached = graph.in_degrees() == 0
    h = torch.randn(graph.num_nodes(), 4, dtype=torch.float64).masked_fill(unreached[:, None], math.nan)
    result, *gradients = outcome(*step(graph, FUSED[name], h=h.requires_grad_()))
    assert unreached.any() and not result[unreached].any() and not gradients[2][unreached].any()
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("name", [*FUSED, *BY_DEGREE])
def test_reducers_equal_dgls(name, g, dgl_g):
    reducer = (FUSED | BY_DEGREE)[name]
    with ef.explain() as report:
        actual = outcome(*step(g, reducer))
    assert report.fused == (name in FUSED), str(report)
    assert_agree(actual, outcome(*step(dgl_g, reducer)))


def test_the_variance_of_one_message_is_nan_as_in_pytorch(g):
    run, _ = step(random_graph("sparse"), lambda m, h, w: m.std(1))
    check(run, [])
    assert run().isnan().any()


@pytest.mark.backends("cpu", "gpu")
def test_the_first_of_tied_messages_takes_the_gradient_of_max():
    graph = ef.graph(([0, 1, 2], [3, 3, 3]))
    graph.ndata["x"] = x = torch.tensor([1.0, 5.0, 5.0, 0.0], requires_grad=True)
    graph.update_all(ef.function.copy_u("x", "m"), lambda nodes: {"out": nodes.mailbox["m"].max(1)[0]})
    graph.ndata["out"].sum().backward()
    assert x.grad.tolist() == [0, 1, 0, 0]


def test_an_abandoned_attempt_draws_no_random_numbers(g, dgl_g):
    def reducer(m, h, w):
        return (F.dropout(m, 0.5) + torch.randn(4, dtype=m.dtype))[:, 0]

    ours, theirs = ((step(graph, reducer)[0](), torch.rand(3)) for graph in (g, dgl_g))
    assert_close(ours, theirs)


def test_an_abandoned_attempt_leaves_running_statistics_alone():
    graph = ef.graph(([0, 1, 2, 3, 0, 1], [0, 1, 2, 2, 3, 3]))
    ours = nn.BatchNorm1d(4, momentum=None).double()
    theirs = copy.deepcopy(ours)
    step(graph, lambda m, h, w: w(m.sum(1)), ours)[0]()
    with ef.eager():
        step(graph, lambda m, h, w: w(m.sum(1)), theirs)[0]()
    assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.backends("cpu", "gpu")
def test_dropout_in_a_reducer_fuses_with_one_mask_for_forward_and_backward(g):
    run, (_, e, *_) = step(g, lambda m, h, w: F.dropout(m - m.detach() + 1, 0.5).sum(1))
    with ef.explain() as report:
        result = run()
        (mask,) = torch.autograd.grad(result.sum(), e)
    assert report.fused and set(mask.flatten().tolist()) == {0, 2}
    assert_close(result, ef.aggregate(g, mask))


def test_a_reducer_fuses_without_gradients(g):
    for mode in (torch.no_grad, torch.inference_mode):
        run, _ = step(g, FUSED["own data"])
        with mode():
            check(run, [])


def test_a_reducer_that_keeps_its_mailbox_gets_real_ones(g):
    kept = []
    step(g, lambda m, h, w: kept.append(m) or m.sum(1))[0]()
    assert sum(m.shape[0] * m.shape[1] for m in kept if type(m) is torch.Tensor) == g.num_edges()


def test_errors_in_a_reducer_are_reported_with_real_shapes(g):
    with pytest.raises(RuntimeError, match=r"size of tensor a \(4\) must match the size of tensor b \(3\)"):
        step(g, lambda m, h, w: m.sum(1) + torch.ones(3))[0]()
    with pytest.raises(ValueError, match="same fields and feature shapes"):
        step(g, lambda m, h, w: m)[0]()
