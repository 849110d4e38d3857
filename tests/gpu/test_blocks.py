"""What is particular to kernels over Triton's blocks: padded lanes, tiles, online sums, and the pieces of hubs."""

import math

import pytest
import torch
import torch.nn.functional as F

import edgefuse as ef
from edgefuse.engine.backends.gpu import launcher, tasks
from edgefuse.engine.topology import TARGET
from tests.support.graphs import random_graph
from tests.support.oracle import check
from tests.support.workloads import STEPS, workload

pytestmark = [pytest.mark.backends("gpu"), pytest.mark.sampled]


def skewed(nodes=40, edges=1500):
    """A few hubs on either side, among light nodes and nodes without edges."""
    sources, targets = ((torch.rand(edges) ** 6 * (nodes - 2)).long() for _ in range(2))
    return ef.graph((sources, targets), num_nodes=nodes)


def features(graph, *shape, dtype=torch.float64):
    return torch.randn(graph.num_nodes(), *shape, dtype=dtype, requires_grad=True)


@pytest.mark.cases(30)
def test_tasks_cover_every_edge_once_and_are_short(seed, monkeypatch):
    monkeypatch.setattr(tasks, "SHORTEST_PIECE", 4)
    monkeypatch.setattr(tasks, "LONGEST_UNSPLIT", 8)
    monkeypatch.setattr(tasks, "SORTED_TOGETHER", 16)
    torch.manual_seed(seed)
    topology = skewed(3 + 5 * seed, 50 + 40 * seed).topology
    made = tasks.edge_tasks(topology.rows(TARGET), topology.degree_bound(TARGET))
    owners, begins, ends, merges = (table.tolist() for table in made.tensors[:4])
    offsets = topology.rows(TARGET).offsets.tolist()
    for node in range(topology.num_targets):
        own = [task for task, owner in enumerate(owners) if owner == node]
        assert [at for task in own for at in range(begins[task], ends[task])] == list(range(*offsets[node : node + 2]))
        assert own == list(range(own[0], own[0] + len(own)))
        assert len(own) == 1 or [merges[task] for task in own] == [len(own)] + [0] * (len(own) - 1)
        assert all(ends[task] - begins[task] <= max(4, (offsets[node + 1] - offsets[node]) ** 0.5) for task in own)
    assert all(begins[task] == ends[task] for task, owner in enumerate(owners) if owner < 0)


@pytest.mark.parametrize("name", STEPS)
def test_hubs_are_split_and_programs_take_many_tasks(name, monkeypatch):
    monkeypatch.setattr(launcher, "MOST_SUMMING_PROGRAMS", 2)
    check(*workload(name, skewed(3000, 4000), (3, 5), torch.float64))


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_softmax_whose_first_scores_are_minus_infinity(reduce):
    graph = skewed()
    h, scores = features(graph, 2, 3), torch.randn(graph.num_edges(), 2, 1, dtype=torch.float64) * 300
    scores[: graph.num_edges() * 3 // 4] = -math.inf  # so some nodes, and a hub's first pieces, have no other
    check(lambda: ef.aggregate(graph, ef.edge_softmax(graph, scores) * ef.source(graph, h), reduce), [])


def test_attention_is_one_loop_over_the_edges(monkeypatch):
    steps, run = [], launcher._Step.run
    monkeypatch.setattr(launcher._Step, "run", lambda step, *rest: steps.append(step) or run(step, *rest))
    workload("attention", random_graph("sparse"))[0]()
    assert len(steps) == 1


@pytest.mark.parametrize("shape", [(3, 50), (2, 64), (5000,)], ids=str)
def test_backward_finds_a_maximum_of_sums_over_features(shape):
    graph = random_graph("isolated")
    x, scale = features(graph, *shape, dtype=torch.float32), features(graph, *shape[:-1], 1, dtype=torch.float32)

    def step():
        terms = ef.source(graph, x) * ef.target(graph, scale).exp() * ef.target(graph, x)
        return ef.aggregate(graph, terms.flatten(1).sum(1), "max")

    check(step, [x, scale])


WIDE = {
    "tiles": ((1433,), lambda u, v: (u * v).sigmoid()),
    "heads in tiles": ((6, 96), lambda u, v: (u * v).sum(-1, keepdim=True).tanh() * u),
    "a fold in a loop": ((4100,), lambda u, v: F.normalize(u + v, dim=1)),
    "two folds": ((70, 70), lambda u, v: (u * v).mean((1, 2), keepdim=True) + u),
    "a fold under a flat one": ((3, 50), lambda u, v: F.normalize((u * v.amax(2, keepdim=True)).flatten(1), dim=1)),
    "uneven parts": (
        (5, 7),
        lambda u, v: torch.cat([(u * v).sum(2), u.flatten(1), v.flatten(1).narrow(1, 2, 3)], 1).tanh(),
    ),
}


@pytest.mark.parametrize("name", WIDE)
def test_layouts(name):
    graph, (shape, message) = random_graph("isolated"), WIDE[name]
    x = features(graph, *shape)
    check(lambda: ef.aggregate(graph, message(ef.source(graph, x), ef.target(graph, x)), "mean"), [x])


@pytest.mark.parametrize("width", [6, 4100])
def test_work_on_a_sum_after_its_pieces_are_merged(width):
    graph = skewed(12, 700 if width < 100 else 30)
    graph.ndata["x"] = x = features(graph, width)
    weight = torch.randn(width, dtype=torch.float64, requires_grad=True)

    def reduce(nodes):
        m = nodes.mailbox["m"]
        return {"out": torch.cat([F.normalize(m.sum(1)) * weight, m.var(1, False), m.amax(1).sum(1, keepdim=True)], 1)}

    def step():
        graph.update_all(ef.function.copy_u("x", "m"), reduce)
        return graph.ndata["out"]

    check(step, [x, weight])


def test_rows_that_start_anywhere_in_memory():
    graph = random_graph("sparse")
    x = torch.randn(graph.num_nodes() * 8 + 1)[1:].view(-1, 8).requires_grad_()
    check(lambda: ef.ops.copy_u_sum(graph, x), [x])
