"""The compiler moves work between edges and nodes. None of that may show in a result."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import edgefuse as ef
import edgefuse.function as fn

WIDE = 48  # too wide for a product inside a kernel


def seeded(make):
    torch.manual_seed(3)
    return make()


def gradients(module):
    return [parameter.grad for parameter in module.parameters()]


@pytest.mark.parametrize("unread", [0.0, torch.nan, torch.inf])
@pytest.mark.parametrize("width", [4, WIDE])
def test_work_on_a_node_that_no_edge_reads(same_as_plain, unread, width):
    def scenario(step, x, w):
        linear = seeded(lambda: nn.Linear(width, width).double())
        h = (x.abs() + 1).repeat(1, width // 4).index_fill(0, torch.tensor([11]), unread)  # node 11 has no edges
        out = step(lambda u, v, e: (linear(u.log()) + linear(v).exp().sqrt()).tanh() * e[:, :1], h, w)
        out.sin().sum().backward()
        return out, gradients(linear)

    same_as_plain(scenario)


def test_work_on_a_node_that_only_sends(same_as_plain):
    def scenario(step, x, w):
        linear = seeded(lambda: nn.Linear(4, WIDE).double())
        h = (x.abs() + 1).index_fill(0, torch.tensor([0]), 0)  # node 0 is no edge's target
        out = step(lambda u, v, e: (linear(v.log()) + linear(u)).tanh(), h, w)
        out.sin().sum().backward()
        return out, gradients(linear)

    same_as_plain(scenario)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [4, WIDE])
def test_bias_of_a_linear_before_the_reduce(g, features, with_gradients, reduce, weighted, width):
    linear = nn.Linear(width, width).double()

    def outcome():
        x, w = features()
        m = linear((ef.source(g, x.repeat(1, width // 4)) * w[:, :1]).tanh())
        out = ef.aggregate(g, m * w[:, 1:2] if weighted else m, reduce)
        return with_gradients(out, [x, w, *linear.parameters()])

    with ef.eager():
        expected = outcome()
    torch.testing.assert_close(outcome(), expected)


def test_half_precision_sum_before_a_linear_does_not_overflow():
    g = ef.graph((torch.arange(1, 201), torch.zeros(200, dtype=torch.int64)))
    x, w = torch.full((201, WIDE), 1000, dtype=torch.float16), torch.ones(200, 1, dtype=torch.float16)
    weight = torch.full((WIDE, WIDE), 2**-14, dtype=torch.float16)
    out = ef.aggregate(g, F.linear(ef.source(g, x) * w, weight))
    torch.testing.assert_close(out[0], torch.full((WIDE,), 200 * 1000 * WIDE * 2**-14).half(), rtol=2e-3, atol=0)


@pytest.mark.parametrize("width", [3, WIDE])
def test_linear_of_a_difference_keeps_its_precision(step, plain_step, width):
    positions, linear = 1e4 + torch.randn(12, width) / 100, nn.Linear(width, WIDE, bias=False)
    ours, plain = (run(lambda u, v, e: linear(u - v).tanh(), positions, torch.ones(43)) for run in (step, plain_step))
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_ties_share_the_gradient_and_nan_wins(reduce):
    g = ef.graph(([0, 1, 2, 3, 0], [0, 0, 0, 1, 1]))
    x = torch.tensor([0, 0, -1 if reduce == "max" else 1, torch.nan], requires_grad=True)
    out = ef.aggregate(g, ef.source(g, x), reduce)
    torch.testing.assert_close(out, torch.tensor([0, torch.nan, 0, 0]), equal_nan=True)
    ef.aggregate(ef.graph(([0, 1, 2], [0, 0, 0])), x[:3], reduce).sum().backward()
    assert x.grad.tolist() == [0.5, 0.5, 0, 0]


def test_mailbox_max_gives_a_tie_to_the_first_edge():
    g = ef.graph(([2, 1, 0], [0, 0, 0]))
    g.ndata["x"] = x = torch.tensor([1.0, 1.0, 0.0], requires_grad=True)
    g.update_all(fn.copy_u("x", "m"), lambda nodes: {"out": nodes.mailbox["m"].max(1).values})
    g.ndata["out"].sum().backward()
    assert x.grad.tolist() == [0, 1, 0]


def test_autocast_is_that_of_each_operation(step, plain_step, features):
    linear = nn.Linear(4, 4)

    def message(u, v, e):
        exact = linear(u)
        with torch.autocast("cpu", torch.bfloat16):
            rough = linear(v)
            exact.cumsum(1)  # stores it
        assert (exact.dtype, rough.dtype) == (torch.float32, torch.bfloat16)
        return torch.cat([exact, linear(v * e), rough], 1)

    ours, plain = (run(message, *(tensor.float() for tensor in features())) for run in (step, plain_step))
    torch.testing.assert_close(ours[:, :8], plain[:, :8])
    torch.testing.assert_close(ours[:, 8:], plain[:, 8:], rtol=0.02, atol=0.05)


def test_module_hooks(same_as_plain):
    def scenario(step, x, w):
        linear, seen = seeded(lambda: nn.Linear(8, 4).double()), []
        linear.register_forward_pre_hook(lambda module, args: args[0] * 2)
        linear.register_forward_hook(lambda module, args, result: seen.append(result) or result + 1)
        linear.register_full_backward_hook(lambda module, of_inputs, of_outputs: seen.extend(of_inputs + of_outputs))
        out = step(lambda u, v, e: linear(torch.cat([u, v], 1)).tanh(), x, w)
        out.sin().sum().backward()
        return out, seen, gradients(linear)

    same_as_plain(scenario)


class EdgeNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(8, WIDE), nn.ReLU(), nn.Linear(WIDE, WIDE))

    def forward(self, g, x):
        return ef.aggregate(g, self.network(torch.cat([ef.source(g, x), ef.target(g, x)], 1)))


@pytest.fixture
def one_rank(tmp_path):
    if not (dist.is_available() and dist.is_gloo_available()):
        pytest.skip("this PyTorch has no gloo")
    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("find_unused", [False, True])
def test_distributed_training_with_and_without_edges(g, one_rank, find_unused):
    ours, plain, x = seeded(EdgeNetwork), seeded(EdgeNetwork), torch.randn(12, 4)
    parallel = nn.parallel.DistributedDataParallel(ours, find_unused_parameters=find_unused)
    for graph in (ef.graph(([], []), num_nodes=12), g, ef.graph(([], []), num_nodes=12), g):
        parallel(graph, x).sin().sum().backward()
        with ef.eager():
            plain(graph, x).sin().sum().backward()
        torch.testing.assert_close(gradients(ours), gradients(plain), rtol=1e-4, atol=1e-4)


def gated_stack(g, x, e, depth, width):
    """Layers that carry a state on the edges."""
    h, state = x.repeat(1, width // 4), e.repeat(1, width // 4)
    for linear in seeded(lambda: [nn.Linear(width, width).double() for _ in range(depth)]):
        g.ndata["h"], g.edata["e"] = h, state
        g.apply_edges(lambda edges, f=linear: {"e": edges.data["e"] + f(edges.data["e"] + edges.src["h"]).tanh()})
        g.update_all(lambda edges: {"m": edges.data["e"].sigmoid() * edges.src["h"]}, fn.mean("m", "h"))
        h, state = g.ndata["h"], g.edata["e"]
    return h


@pytest.mark.parametrize("width", [4, WIDE])
def test_edge_state_costs_work_linear_in_depth(g, features, with_gradients, width):
    def outcome(depth):
        x, w = features()
        with ef.explain() as report:
            result = with_gradients(gated_stack(g, x, w, depth, width), [x, w])
        return result, sum(event.operations for event in report.events)

    (_, shallow), (_, middling), (result, deep) = map(outcome, (4, 10, 16))
    assert 0 < deep - middling <= middling - shallow
    with ef.eager():
        torch.testing.assert_close(result, outcome(16)[0])


def test_long_chain_without_products_is_stored_now_and_then(g, features):
    def largest_step(depth):
        x, state = features()
        with ef.explain() as report, torch.no_grad():
            state = ef.source(g, x) + state
            for _ in range(depth):
                state = state * state.cos() + 1
            ef.aggregate(g, state)
        return max(event.operations for event in report.events)

    assert largest_step(120) <= largest_step(60) * 1.1
