"""Random functions over several graphs give plain PyTorch's results under `ef.fused`, on graphs of any size."""

import copy
import random
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import edgefuse as ef
from edgefuse.engine.regions.native import NativePlan
from tests.support.oracle import assert_agree, assert_own_memory, gradients, outcome

pytestmark = pytest.mark.backends("cpu", "gpu")


class Graphs(NamedTuple):
    batch: ef.Graph
    lines: ef.Graph
    bipartite: ef.Graph


# The spaces of rows that each graph's sources, edges and targets are in.
SPACES = {
    "batch": ("nodes", "edges", "nodes"),
    "reversed": ("nodes", "edges", "nodes"),
    "lines": ("edges", "triplets", "edges"),
    "bipartite": ("nodes", "links", "items"),
}
INPUTS = ["nodes", "edges", "triplets", "links", "items", "graphs"]


def graphs_and_inputs(sizes, width):
    batch = ef.batch([ef.graph(tuple(torch.randint(nodes, (2, 2 * nodes + 1))), num_nodes=nodes) for nodes in sizes])
    nodes, items, links = sum(sizes), sum(sizes) // 2 + 2, sum(sizes) + 3
    ends = torch.randint(nodes, (links,)), torch.randint(items, (links,))
    graphs = Graphs(batch, batch.line_graph(), ef.heterograph({("a", "to", "b"): ends}, {"a": nodes, "b": items}))
    counts = nodes, batch.num_edges(), graphs.lines.num_edges(), links, items, len(sizes)
    return graphs, [torch.randn(rows, width, dtype=torch.float64, requires_grad=True) for rows in counts]


def without_gradient(x, y):
    with torch.no_grad():
        scale = y.abs() + 1
    return x / scale


def written_after_a_read(x, y):
    h = x * y
    earlier = (h + y).sin()
    h += x
    return earlier - h.mul_(0.5)


def written_in_part(x, y):
    h = x + y
    h[:, 0] = y[:, 1]
    return h


ON_ROWS = [
    torch.add,
    lambda x, y: x * y.sigmoid(),
    lambda x, y: F.silu(x) - 0.5 * y,
    lambda x, y: torch.where(y > 0.1, x, y.cos()),
    lambda x, y: x.softmax(1) * y.mean(1, keepdim=True),
    lambda x, y: torch.cat([x[:, 1:], y[:, :1]], 1),
    lambda x, y: x.tanh() * y.detach(),
    without_gradient,
    written_after_a_read,
]
IN_PYTORCH = [
    lambda x, y: x.cumsum(1) + y,
    lambda x, y: x.flip(0) * y.sin(),
    lambda x, y: x - y.sum(0) / (y.shape[0] + 1),
    written_in_part,
]
READOUTS = {"nodes": [ef.sum_nodes, ef.mean_nodes, ef.max_nodes], "edges": [ef.sum_edges, ef.mean_edges]}
BROADCASTS = {"nodes": ef.broadcast_nodes, "edges": ef.broadcast_edges}


class Program(nn.Module):
    """Each instruction is a function of the graphs and of earlier values, which adds one value."""

    def __init__(self, seed, length, in_pytorch=True):
        super().__init__()
        draw = random.Random(seed)
        self.width, self.runs = draw.choice([3, 8, 20]), 0
        self.layers, self.instructions, self.spaces = nn.ModuleList(), [], list(INPUTS)
        kinds = [self.step] * 3 + [self.messages, self.on_rows, self.linear, self.norm, self.readout]
        kinds += [self.in_pytorch] if in_pytorch else []
        for _ in range(length):
            draw.choice(kinds)(draw)
        self.step(draw)
        read = {operand for _, _, operands in self.instructions for operand in operands}
        made = range(len(INPUTS), len(self.spaces))
        self.outputs = [
            value for value in made if draw.random() < (0.15 if value in read else 0.9) or value == made[-1]
        ]
        self.in_the_loss = [draw.random() < 0.8 for _ in self.outputs[1:]] + [True]
        self.frozen = [draw.random() < 0.2 for _ in INPUTS]
        self.double()

    @ef.fused
    def forward(self, batch, lines, bipartite, values):
        self.runs += 1
        graphs = {"batch": batch, "reversed": batch.topology.reversed(), "lines": lines, "bipartite": bipartite}
        values, everything = list(values), {**graphs, **dict(enumerate(self.layers))}
        values[-1] = values[-1].view(batch.batch_size, -1)  # which tells that it has rows, so kernels take it
        for function, subject, operands in self.instructions:
            values.append(function(everything.get(subject), *(values[operand] for operand in operands)))
        return tuple(values[value] for value in self.outputs)

    def add(self, draw, function, subject, operands, result):
        """`subject` names a graph or a layer. The operands and the result are given by their spaces."""

        def value_in(space):
            values = [value for value, own in enumerate(self.spaces) if own == space]
            return draw.choice(values[-1:] * len(values) + values)

        self.instructions.append((function, subject, [value_in(space) for space in operands]))
        self.spaces.append(result)

    def recent_space(self, draw):
        return draw.choice(self.spaces[-3:])

    def nearby_graph(self, draw):
        space = self.recent_space(draw)
        return draw.choice([name for name, spaces in SPACES.items() if space in spaces] or list(SPACES))

    def messages(self, draw):
        name, combine, is_normalised = self.nearby_graph(draw), draw.choice(ON_ROWS), draw.random() < 0.3

        def messages(g, x, e, y):
            scores = combine(ef.source(g, x), ef.target(g, y) + e)
            return ef.edge_softmax(g, scores) if is_normalised else scores

        self.add(draw, messages, name, SPACES[name], SPACES[name][1])

    def step(self, draw):
        name, reduce = self.nearby_graph(draw), draw.choice(["sum", "sum", "mean", "max"])
        message = draw.choice(
            [
                lambda g, x, e, y: e,
                lambda g, x, e, y: ef.source(g, x),
                lambda g, x, e, y: ef.source(g, x) * e.tanh(),
                lambda g, x, e, y: (ef.source(g, x) - ef.target(g, y)).sigmoid() * e,
                lambda g, x, e, y: (
                    ef.edge_softmax(g, e[:, :1] + ef.target(g, y)[:, 1:2].sin() * e[:, 2:3]) * ef.source(g, x)
                ),
            ]
        )
        self.add(draw, lambda g, *rows: ef.aggregate(g, message(g, *rows), reduce), name, SPACES[name], SPACES[name][2])

    def on_rows(self, draw, functions=ON_ROWS):
        space, function = self.recent_space(draw), draw.choice(functions)
        self.add(draw, lambda _, x, y: function(x, y), None, [space, space], space)

    def in_pytorch(self, draw):
        self.on_rows(draw, IN_PYTORCH)

    def linear(self, draw):
        """A layer may be used again, on any space."""
        known = [position for position, layer in enumerate(self.layers) if type(layer) is nn.Linear]
        if known and draw.random() < 0.5:
            self.apply_layer(draw, draw.choice(known))
        else:
            self.layers.append(nn.Linear(self.width, self.width, bias=draw.random() < 0.5))
            self.apply_layer(draw, len(self.layers) - 1)

    def norm(self, draw):
        if draw.random() < 0.25:
            self.layers.append(nn.LayerNorm(self.width))
        else:
            self.layers.append(nn.BatchNorm1d(self.width, eps=0.01, affine=draw.random() < 0.7))
        self.apply_layer(draw, len(self.layers) - 1)

    def apply_layer(self, draw, position):
        space = self.recent_space(draw)
        self.add(draw, lambda layer, x: layer(x), position, [space], space)

    def readout(self, draw):
        self.add(draw, draw.choice(READOUTS[space := draw.choice(list(READOUTS))]), "batch", [space], "graphs")
        space = draw.choice(list(BROADCASTS))
        self.add(draw, lambda g, x, y: BROADCASTS[space](g, x).sin() * y, "batch", ["graphs", space], space)


def results_of(program, graphs, inputs, order):
    """The outputs, and the gradients of some of them. For order 2, the gradients of those follow."""
    inputs = [x.detach().requires_grad_(not frozen) for x, frozen in zip(inputs, program.frozen, strict=True)]
    variables = [*inputs, *program.parameters()]
    outputs = program(*graphs, inputs)
    used = [y for y, is_used in zip(outputs, program.in_the_loss, strict=True) if is_used]
    if order == 1:
        return [*outputs, *gradients(used, [*variables, *outputs])]  # one output may be computed from another
    return [
        *outputs,
        *outcome(lambda: tuple(gradients([y.sin() for y in used], variables, create_graph=True)), variables),
    ]


def check_on(program, all_sizes, order):
    plain = copy.deepcopy(program)
    for sizes in all_sizes:
        graphs, inputs = graphs_and_inputs(sizes, program.width)
        with ef.eager():
            expected = results_of(plain, graphs, inputs, order)
        with ef.explain() as report:
            actual = results_of(program, graphs, inputs, order)
        assert_agree(actual, expected)
        assert_agree(program.buffers(), plain.buffers())
        assert_own_memory(actual[: len(program.outputs)], [*inputs, *program.parameters(), *program.buffers()])
        assert "runs its Python" not in str(report) and "eager" not in [event.kind for event in report.events], str(
            report
        )


@pytest.fixture(params=["natively", "step by step"])
def way(request, monkeypatch, backend):
    if request.param == "step by step":
        monkeypatch.setattr(backend, "STORED_BYTES", 0)
        monkeypatch.setattr(NativePlan, "suits", lambda plan, topologies: False)


@pytest.mark.cases(200, sample=6)
def test_values_gradients_and_statistics(seed, way):
    program = Program(seed, length=7)
    check_on(program, [(5, 7), (2, 1, 9, 4), (1, 1, 1)], order=1)
    assert program.runs == 1


@pytest.mark.cases(100, sample=4)
def test_second_derivatives(seed, way):
    program = Program(1000 + seed, length=4)
    check_on(program, [(5, 7), (3, 1, 6)], order=2)
    assert program.runs == 1


@pytest.mark.backends("cpu")
@pytest.mark.cases(100, sample=5)
def test_regions_that_are_cut_for_forces(seed, monkeypatch):
    monkeypatch.setattr("edgefuse.engine.regions.region.likely_takes_forces", lambda steps, wanted: True)
    check_on(Program(3000 + seed, length=5), [(5, 7), (3, 1, 6)], order=1 + (seed % 4 > 0))


@pytest.mark.cases(50, sample=2)
def test_evaluation_after_training(seed):
    program = Program(seed, length=7)
    check_on(program, [(5, 7)], order=1)
    with torch.no_grad():
        check_on(program.eval(), [(4, 4), (1,)], order=1)


@pytest.mark.backends("cpu")
@pytest.mark.cases(50, sample=2)
def test_the_same_bits_for_any_number_of_threads(seed, way, request):
    request.addfinalizer(lambda before=torch.get_num_threads(): torch.set_num_threads(before))  # noqa: B008
    program = Program(2000 + seed, length=5, in_pytorch=False)
    graphs, inputs = graphs_and_inputs((900, 1, 1500, 600), program.width)
    found = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        found.append(results_of(program, graphs, inputs, order=1))
    assert all(map(torch.equal, *found))
