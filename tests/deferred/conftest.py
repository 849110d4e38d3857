"""One step of message passing in every style, and in plain PyTorch to compare with.

`step(message, x, w)` sums `message(u, v, e)` onto the targets, where u and v are x at each edge's ends and e is w.
"""

import pytest
import torch

import edgefuse as ef
import edgefuse.function as fn


def through_core_functions(g, message, x, w):
    return ef.aggregate(g, message(ef.source(g, x), ef.target(g, x), w))


def on_graph(run):
    def step(g, message, x, w):
        with g.local_scope():
            g.ndata["x"], g.edata["w"] = x, w
            run(g, lambda edges: {"m": message(edges.src["x"], edges.dst["x"], edges.data["w"])})
            return g.ndata["out"]

    return step


def apply_then_sum(g, message):
    g.apply_edges(message)
    g.update_all(fn.copy_e("m", "m"), fn.sum("m", "out"))


STYLES = {
    "core": through_core_functions,
    "update_all": on_graph(lambda g, message: g.update_all(message, fn.sum("m", "out"))),
    "mailbox": on_graph(lambda g, message: g.update_all(message, lambda nodes: {"out": nodes.mailbox["m"].sum(1)})),
    "apply_edges": on_graph(apply_then_sum),
}


@pytest.fixture(params=STYLES)
def step(request, g):
    return lambda message, x, w: STYLES[request.param](g, message, x, w)


@pytest.fixture
def plain_step(endpoints):
    sources, targets = endpoints

    def run(message, x, w):
        messages = message(x[sources], x[targets], w)
        return messages.new_zeros(len(x), *messages.shape[1:]).index_add(0, targets, messages)

    return run


@pytest.fixture
def features(g):
    """Makes the same x [nodes, 4] and w [edges, 4] on every call, as leaves that need gradients."""

    def make():
        torch.manual_seed(2)
        return [torch.randn(rows, 4, dtype=torch.float64, requires_grad=True) for rows in (12, g.num_edges())]

    return make


@pytest.fixture
def same_as_plain(step, plain_step, features):
    """Checks what `scenario(step, x, w)` returns, and the gradients that it leaves in x and w."""

    def check(scenario):
        def outcome(run):
            x, w = features()
            return scenario(run, x, w), x.grad, w.grad

        torch.testing.assert_close(outcome(step), outcome(plain_step))

    return check


@pytest.fixture
def message_as_plain(same_as_plain):
    """Checks the value and the gradients of a step with this message function."""

    def check(message):
        def scenario(step, x, w):
            out = step(message, x, w)
            out.sin().sum().backward()
            return out

        same_as_plain(scenario)

    return check
