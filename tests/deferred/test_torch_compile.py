"""Under `torch.compile` a step runs fused between the compiled graphs, or is traced if there may be only one."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import edgefuse as ef
import edgefuse.function as fn
from edgefuse.utils import add_self_loops, softmax

pytestmark = pytest.mark.sampled

reducers_need_a_later_torch = pytest.mark.xfail(
    torch.__version__ < "2.12",
    reason="its compiler can't take a graph for a constant",
    raises=RuntimeError,
    strict=True,
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


def with_core_functions(g, x):
    weights = ef.edge_softmax(g, F.leaky_relu(ef.source(g, x[:, :1]) + ef.target(g, x[:, 1:2])))
    return ef.aggregate(g, weights.view(-1, 1, 1) * ef.source(g, x.sin()).view(-1, 2, 2)).flatten(1).relu()


def with_fields(g, x):
    g.ndata["x"] = x.sin()
    g.apply_edges(fn.u_dot_v("x", "x", "score"))
    g.edata["a"] = ef.ops.edge_softmax(g, g.edata["score"] / 2)
    g.update_all(lambda edges: {"m": edges.src["x"] * edges.data["a"]}, fn.sum("m", "out"))
    return g.ndata["out"].relu()


def with_a_new_graph(g, x):
    looped = ef.add_self_loop(ef.graph(g.edges(), num_nodes=len(x)))
    with looped.local_scope():
        looped.ndata["x"] = x * looped.in_degrees()[:, None]
        looped.update_all(fn.copy_u("x", "m"), fn.mean("m", "out"))
        return looped.ndata["out"].relu()


def with_a_mailbox(g, x):
    g.ndata["x"] = x.sin()
    g.update_all(fn.copy_u("x", "m"), lambda nodes: {"out": nodes.mailbox["m"].logsumexp(1) * nodes.data["x"]})
    return g.ndata["out"].relu()


def with_derived_graphs(g, x):
    weights = ef.ops.edge_softmax(g, ef.source(g, x) * ef.target(g, x), norm_by="src")
    return ef.ops.segment_reduce(torch.tensor([2, len(x) - 2]), ef.aggregate(g, weights))


class Attention(ef.MessagePassing):
    def forward(self, g, x):
        edge_index, _ = add_self_loops(torch.stack(g.edges()), num_nodes=len(x))
        return self.propagate(edge_index, x=x.sin()).relu()

    def message(self, x_i, x_j, index, size_i):
        return x_j * softmax((x_i * x_j).sum(1, keepdim=True), index, num_nodes=size_i)


class Stack(nn.ModuleList):
    def forward(self, g, x):
        for layer in self:
            x = layer(g, x).flatten(1).relu()
        return x


STEPS = {
    "core": lambda: with_core_functions,
    "fields": lambda: with_fields,
    "mailbox": lambda: with_a_mailbox,
    "new graph": lambda: with_a_new_graph,
    "PyG": Attention,
    "GCN": lambda: ef.models.GCN(4, 3).eval(),
    "GAT": lambda: ef.models.GAT(4, 3).eval(),
    "layer": lambda: ef.nn.GATConv(4, 3, 2),
    "loop": lambda: Stack([ef.nn.GraphConv(4, 8), ef.nn.GATConv(8, 2, 2)]),
    "built-in": lambda: ef.ops.copy_u_sum,
}
ONLY_WITH_BREAKS = {"derived graphs": lambda: with_derived_graphs}


@pytest.fixture
def outcome(g, with_gradients):
    def run(step, graph=g):
        x = torch.arange(graph.num_nodes() * 4.0).cos().view(-1, 4).requires_grad_()
        with ef.explain() as report:
            return with_gradients(step(graph, x), [x]), report

    return run


@pytest.mark.parametrize("make", (STEPS | ONLY_WITH_BREAKS).values(), ids=STEPS | ONLY_WITH_BREAKS)
def test_compiled_step_runs_the_same_kernels(outcome, make):
    step = make()
    compiled = torch.compile(step, backend="aot_eager")
    for graph in ([], [], [ef.graph(([0, 1, 2, 4], [1, 2, 2, 0]))]):
        (expected, uncompiled), (result, report) = outcome(step, *graph), outcome(compiled, *graph)
        torch.testing.assert_close(result, expected)
        assert [event.detail for event in report.events] == [event.detail for event in uncompiled.events]
        assert report.kernels() > 0


@pytest.mark.parametrize("make", STEPS.values(), ids=STEPS)
def test_fullgraph_traces_plain_pytorch(outcome, make, request):
    step = make()
    if step is with_a_mailbox:
        request.applymarker(reducers_need_a_later_torch)
    result, report = outcome(torch.compile(step, backend="aot_eager", fullgraph=True))
    torch.testing.assert_close(result, outcome(step)[0])
    assert report.kernels() == 0


@pytest.mark.parametrize("fullgraph", [False, True])
def test_sparse_features(g, fullgraph):
    model, words = ef.models.GCN(4, 3, dropout=0.0), ef.nn.SparseFeatures.from_tensor(torch.randn(12, 4).relu())
    compiled = torch.compile(model, backend="aot_eager", fullgraph=fullgraph)
    torch.testing.assert_close(compiled(g, words), model(g, words))
    model.dropout.p = 1.0
    with ef.explain() as report:
        assert not compiled(g, words).any()
    assert report.fused != fullgraph


def test_fullgraph_of_attention_on_sparse_features(g):
    model, words = STEPS["GAT"](), ef.nn.SparseFeatures.from_tensor(torch.randn(12, 4).relu())
    torch.testing.assert_close(torch.compile(model, backend="aot_eager", fullgraph=True)(g, words), model(g, words))


@reducers_need_a_later_torch
@pytest.mark.full
def test_fullgraph_of_a_reducer_follows_the_degrees_of_each_graph(g, endpoints):
    def on_both(first, second, x):
        return with_a_mailbox(first, x) + 2 * with_a_mailbox(second, x)

    compiled, x = torch.compile(on_both, backend="aot_eager", fullgraph=True), torch.randn(12, 4)
    others = [ef.graph((endpoints[0], endpoints[1] // divisor), num_nodes=12) for divisor in (2, 3)]
    for graphs in ((g, others[0]), (others[1], g)):
        torch.testing.assert_close(compiled(*graphs, x), on_both(*graphs, x))


def test_fullgraph_of_a_core_function(g):
    compiled = torch.compile(ef.aggregate, backend="aot_eager", fullgraph=True)
    assert compiled(g, torch.ones(43, dtype=torch.int64)).tolist() == g.in_degrees().tolist()


def test_strict_export(g):
    class Model(nn.Module):
        def forward(self, x):
            return with_core_functions(g, x)

    x = torch.randn(12, 4)
    torch.testing.assert_close(torch.export.export(Model(), (x + 1,), strict=True).module()(x), Model()(x))


def test_eager_lets_the_compiler_have_everything(outcome):
    graphs = []
    compiled = torch.compile(with_core_functions, backend=lambda graph, inputs: graphs.append(graph) or graph)
    with ef.eager():
        result, _ = outcome(compiled)
    assert len(graphs) == 1
    torch.testing.assert_close(result, outcome(with_core_functions)[0])
    assert outcome(compiled)[1].fused


def test_compiled_training_step_compiles_only_the_users_code(g):
    def train(x):
        m = ef.source(g, x.sin())
        (ef.aggregate(g, m * 2).sum() + m.sort().values.sum()).backward()

    files = []

    def backend(graph, inputs):
        files.extend(node.stack_trace for node in graph.graph.nodes if node.op.startswith("call"))
        return graph

    ours, plain = (torch.ones(12, 4, requires_grad=True) for _ in range(2))
    torch.compile(train, backend=backend)(ours)
    train(plain)
    torch.testing.assert_close(ours.grad, plain.grad)
    assert files and not any("deferred" in trace.replace(__file__, "") or "backends" in trace for trace in files)


def test_compiled_module_inside_a_message_function(message_as_plain):
    network = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).double()
    compiled = torch.compile(network, backend="aot_eager")
    message_as_plain(lambda u, v, e: compiled(u) * compiled(e))


def test_inductor(outcome):
    model = STEPS["GAT"]()
    result, report = outcome(torch.compile(model))
    torch.testing.assert_close(result, outcome(model)[0])
    assert report.fused
