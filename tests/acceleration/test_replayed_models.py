"""A model that is given a graph is replayed from its traces, and nothing that it does is lost."""

import copy
import pickle

import pytest
import torch
from torch import nn

import edgefuse as ef
from edgefuse.engine.regions.fused import CALLS_PER_RETRY
from tests.support.oracle import assert_agree, outcome


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)

    def forward(self, g, h):
        with g.local_scope():
            g.ndata["h"] = h
            g.update_all(lambda edges: {"m": (edges.src["h"] + 1).tanh()}, ef.function.sum("m", "sum"))
            return self.norm(self.linear(g.ndata["sum"])) + h


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Layer(), Layer()

    def forward(self, g, x):
        return self.second(g, self.first(g, x).relu())


class Overwriting(Stack):
    """It can't be traced, and writes to what its layers have read, of which PyTorch saves nothing."""

    def forward(self, g, x):
        h = self.first(g, x * float(x.detach().abs().max()))
        result = self.second(g, h)
        h[:2] = result[:2]
        return result.add_(h)


def batch(nodes):
    return ef.rand_graph(nodes, 3 * nodes), torch.randn(nodes, 8, requires_grad=True)


def compare(model, sizes):
    """Results, gradients and buffers, and the kinds of event in the last forward pass."""
    accelerated = ef.accelerate(copy.deepcopy(model))
    for g, x in map(batch, sizes):
        expected, actual = (outcome(lambda: own(g, x), [x, *own.parameters()]) for own in (model, accelerated))  # noqa: B023
        assert_agree([*actual, *accelerated.buffers()], [*expected, *model.buffers()])
    with ef.explain() as report:
        accelerated(g, x)
    return [event.kind for event in report.events]


def test_a_whole_model_is_one_step_for_graphs_of_any_size():
    assert compare(Stack(), range(20, 40)) == ["forward"]


def test_the_layers_of_a_model_that_cannot_be_traced_are_replayed():
    assert compare(Overwriting(), [20, 21]) == ["python", "forward", "forward"]


def test_a_model_is_replayed_again_soon_after_what_prevented_that_has_gone():
    model, arguments, seen = ef.accelerate(Layer()), batch(20), []
    with model.linear.register_forward_hook(lambda *_: seen.append(1)):
        assert {model(*arguments).grad_fn.name() for _ in range(3)} == {"AddBackward0"} and len(seen) == 3
    steps = [model(*arguments).grad_fn.name() for _ in range(CALLS_PER_RETRY)]
    assert steps[-1] == "_RunRegionBackward" and len(seen) == 3


def test_a_model_that_sets_itself_up_on_its_first_call_is_replayed_from_its_second():
    class Lazy(Layer):
        def forward(self, *arguments):
            if "scale" not in self.options:
                self.options["scale"] = 2.0
            return Layer.forward(self, *arguments) * self.options["scale"]

    model, arguments = Lazy(), batch(20)
    model.options = {}
    ef.accelerate(model)
    first, second = model(*arguments), model(*arguments)
    assert (first.grad_fn.name(), second.grad_fn.name()) == ("MulBackward0", "_RunRegionBackward")
    torch.testing.assert_close(first, second)


def test_a_pickled_model_is_replayed_too():
    model = pickle.loads(pickle.dumps(ef.accelerate(Stack())))
    with ef.explain() as report:
        model(*batch(20))
    assert len(report.events) == 1


calls = 0


class Counting(Layer):
    calls = 0

    def forward(self, g, h):
        self.calls += 1
        return super().forward(g, h)


class Appending(Layer):
    def __init__(self):
        super().__init__()
        self.log = []

    def forward(self, g, h):
        self.log.append("called")
        return super().forward(g, h)


class CountingGlobally(Layer):
    def forward(self, g, h):
        global calls
        calls += 1
        return super().forward(g, h)


class Printing(Layer):
    def forward(self, g, h):
        print("called")
        return super().forward(g, h)


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        (Counting, lambda layer, printed: layer.calls),
        (Appending, lambda layer, printed: len(layer.log)),
        (CountingGlobally, lambda layer, printed: calls),
        (Printing, lambda layer, printed: printed.count("called")),
    ],
)
def test_side_effects_happen_once_a_call(kind, count, capsys):
    model = Stack()
    model.second = kind()
    ef.accelerate(model)
    for _ in range(3):
        model(*batch(20))
    assert count(model.second, capsys.readouterr().out) == 3


class Marking(Layer):
    def forward(self, g, h):
        self.has_run = True
        return super().forward(g, h)


def test_an_attribute_that_is_only_written_is_written_on_every_call():
    layer = ef.accelerate(Marking())
    for _ in range(3):
        layer(*batch(20))
        layer(*batch(20))
        assert layer.has_run
        layer.has_run = False


def test_an_input_that_was_viewed_without_gradients():
    """It says that it requires a gradient, but autograd has no way to it."""
    g, x = batch(20)
    with torch.no_grad():
        viewed = x[:20]
    layer = Layer()
    accelerated = ef.accelerate(copy.deepcopy(layer))
    assert_agree(*(outcome(lambda: own(g, viewed), [*own.parameters()]) for own in (accelerated, layer)))  # noqa: B023
