"""Gradients of gradients, as in training on forces."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import gradgradcheck

import edgefuse as ef
from tests.support.graphs import SMALL_KINDS, random_graph
from tests.support.oracle import check, gradients
from tests.support.programs import NARROW, Program

pytestmark = [pytest.mark.backends("cpu", "gpu"), pytest.mark.sampled]

GRAPH = ef.graph(([0, 1, 2, 3, 0, 2, 1], [1, 2, 1, 1, 3, 3, 0]), num_nodes=5)
TYPES = torch.tensor([0, 2, 1, 1, 0, 2, 2])

# Of the source's row u [3], the target's v [3], and a weight w [3, 3].
MESSAGES = {
    "arithmetic": lambda u, v, w: u * v / (w[0] * w[0] + 1) - u / (v * v + 1).sum(1, keepdim=True),
    "powers": lambda u, v, w: (u * u + 1) ** v + (v * v + 1).sqrt() * (u * u + 1).rsqrt() + 2**u,
    "exponentials": lambda u, v, w: (u * v).exp().log1p() + (u - v).expm1() + (u * u + v * v).log(),
    "angles": lambda u, v, w: (u * v).sin() * u.cos() + torch.atan2(u, v) + (u * v).tanh().acos() + u.atan(),
    "activations": lambda u, v, w: (
        F.silu(u * v) + F.gelu(u + v) + F.softplus(u - v) + F.elu(u * v) + (u * w[0]).sigmoid()
    ),
    "kinks": lambda u, v, w: F.leaky_relu(u * v) * torch.maximum(u, v).abs() + F.prelu(u - v, w[0]) * u.clamp(-1, 1),
    "norms": lambda u, v, w: (
        F.normalize(u * v + 1) * (u + v).norm(dim=1, keepdim=True) + F.layer_norm(u + v, (3,), w[0])
    ),
    "folds": lambda u, v, w: (
        (u * v).softmax(1) * (u + v).prod(1, True) + (u * v).amax(1, True) * u.std(1, keepdim=True)
    ),
    "views": lambda u, v, w: torch.cat([u[:, 1:], v[:, :1]], 1) * (u[:, None] * v[:, :, None]).mT[:, 0] * u.cross(v, 1),
    "products": lambda u, v, w: F.linear(torch.cat([u, v], 1), torch.cat([w, w.T], 1)).tanh() @ w,
    "edge network": lambda u, v, w: torch.bmm(F.linear(u * v, w.repeat(3, 1)).view(-1, 3, 3), u[..., None]),
    "table": lambda u, v, w: w[ef.source(GRAPH, TYPES[:5])].square() * u * v,
    "edge softmax": lambda u, v, w: ef.edge_softmax(GRAPH, u * v * w[0]) * u,
}
REDUCERS = {
    "max": lambda m, h: m.max(1)[0] * h,
    "prod": lambda m, h: m.prod(1),
    "prod with zeros": lambda m, h: (m - m.detach() * (m > 0.5)).prod(1),
    "var": lambda m, h: (m.var(1, correction=0) + 1).sqrt(),
    "logsumexp": lambda m, h: m.logsumexp(1) * h,
    "softmax": lambda m, h: ((m * h[:, None]).softmax(1) * m).sum(1),
    "ratio": lambda m, h: m.sum(1) / m.exp().sum(1) * h,
}


def doubles(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_twice_differentiable(function, *inputs):
    with ef.explain() as report:
        assert gradgradcheck(function, inputs, fast_mode=True)
    assert report.fused, str(report)


def penalty(function, inputs):
    """The function's gradients, as results to be differentiated in their turn."""

    def first_gradients():
        results = function()
        return tuple(gradients([result.sin() for result in results], inputs, create_graph=True))

    return first_gradients


@pytest.mark.parametrize("name", MESSAGES)
def test_messages(name):
    def step(x, y, w):
        return ef.aggregate(GRAPH, MESSAGES[name](ef.source(GRAPH, x), ef.target(GRAPH, y), w))

    assert_twice_differentiable(step, *doubles((5, 3), (5, 3), (3, 3)))


@pytest.mark.parametrize("reduce", ["mean", "max", "min", "prod"])
def test_aggregations(reduce):
    assert_twice_differentiable(
        lambda x, e: ef.aggregate(GRAPH, ef.source(GRAPH, x) * e, reduce), *doubles((5, 2), (7, 2))
    )


@pytest.mark.parametrize("name", REDUCERS)
def test_mailboxes(name):
    def step():
        with GRAPH.local_scope():
            GRAPH.ndata["x"], GRAPH.edata["e"] = inputs
            GRAPH.update_all(
                ef.function.u_mul_e("x", "e", "m"), lambda n: {"out": REDUCERS[name](n.mailbox["m"], n.data["x"])}
            )
            return [GRAPH.ndata["out"]]

    inputs = doubles((5, 8), (7, 8))
    check(penalty(step, inputs), inputs)


@pytest.mark.cases(42, sample=7)
def test_random_programs(seed):
    program = Program(6000 + seed, random_graph(SMALL_KINDS[seed % 7], seed), NARROW, torch.float64, depth=2)
    check(penalty(program, program.inputs), program.inputs)


class Potential(nn.Module):
    """Two continuous-filter convolutions, on Gaussian and Bessel bases under a smooth cutoff."""

    def __init__(self, width=36):
        super().__init__()
        self.centres, self.frequencies = (nn.Parameter(torch.linspace(0.5, 4, 16)) for _ in range(2))
        self.filters = nn.ModuleList(
            nn.Sequential(nn.Linear(32, width), nn.Softplus(), nn.Linear(width, width)) for _ in range(2)
        )
        self.start, self.mix = nn.Parameter(torch.randn(width)), nn.Linear(width, width)

    def forward(self, graph, vectors):
        distance = vectors.norm(dim=-1, keepdim=True)
        gaussians = torch.exp(-10 * (distance - self.centres) ** 2)
        basis = torch.cat([gaussians, torch.sin(self.frequencies * distance) / distance], -1)
        cutoff = 0.5 * (torch.cos(distance * math.pi / 4) + 1) * (distance < 4)
        h = self.start.expand(graph.num_nodes(), -1)
        for network in self.filters:
            h = h + F.silu(self.mix(ef.aggregate(graph, ef.source(graph, h) * network(basis) * cutoff)))
        return h.sum()


@pytest.mark.parametrize("variable", ["positions", "edge vectors", "deferred edge vectors"])
def test_training_on_forces(variable):
    graph, model = ef.remove_self_loop(random_graph("sparse")), Potential().double()
    (positions,) = doubles((graph.num_nodes(), 3))
    sources, targets = graph.edges()

    def energy_and_forces():
        vectors = moved = ef.source(graph, positions) - ef.target(graph, positions)
        if variable == "edge vectors":
            graph.edata["r"] = moved = positions[sources] - positions[targets]
            graph.apply_edges(lambda edges: {"vectors": edges.data["r"] * 1})
            vectors = graph.edata["vectors"]
        energy = model(graph, vectors)
        return energy, *torch.autograd.grad(energy, positions if variable == "positions" else moved, create_graph=True)

    check(energy_and_forces, [positions, *model.parameters()])
