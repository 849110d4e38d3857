"""An accelerated model is still the model that it was, and says what it can't fuse."""

import copy
import inspect
import io
import pickle
import threading
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import edgefuse as ef
from edgefuse.engine import dense
from edgefuse.engine.torch_internals import as_overrides_see_it
from tests.support.allocations import largest_allocation
from tests.support.oracle import assert_agree, outcome
from tests.support.torchscript import needs_torchscript


def summed(messages: Tensor, ids: Tensor, count: int) -> Tensor:
    return torch.zeros(count, messages.shape[1]).index_add(0, ids, messages)


class Convolution(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.filter = nn.Sequential(nn.Linear(4, width), nn.SiLU(), nn.Linear(width, width))
        self.scale = 1.0

    def forward(self, x: Tensor, e: Tensor, pairs: Tensor) -> Tensor:
        weights = self.filter(e)
        return summed(weights * x[pairs[0]], pairs[1], len(x)) * self.scale

    def energy(self, x, e, pairs):
        return summed(x[pairs[0]] * e[:, :1], pairs[1], len(x)).sum()


class Runs(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


@pytest.fixture
def inputs():
    x, e = torch.randn(20, 16, requires_grad=True), torch.randn(600, 4, requires_grad=True)
    return x, e, torch.randint(20, (2, 600))


def check(model, inputs, call=lambda model, inputs: model(*inputs), fused=True):
    variables = [*inputs[:2], *model.parameters()]
    with ef.eager():
        expected = outcome(lambda: call(model, inputs), variables)
    with ef.explain() as report:
        assert_agree(outcome(lambda: call(model, inputs), variables), expected)
    assert report.fused == fused, str(report)
    return report


@pytest.mark.parametrize("method", ["__call__", "forward", "energy"])
def test_every_way_to_call_it_fuses(inputs, method):
    check(ef.accelerate(Convolution()), inputs, lambda model, inputs: getattr(model, method)(*inputs))


def test_a_sub_module_called_by_itself_fuses(inputs):
    check(ef.accelerate(nn.ModuleList([Convolution()]))[0], inputs)


def test_neither_filters_nor_messages_are_stored(monkeypatch):
    monkeypatch.setattr("edgefuse.engine.backends.cpu.STORED_BYTES", 0)
    monkeypatch.setattr("edgefuse.engine.backends.cpu.TILE_BYTES", 1 << 18)
    model, pairs = ef.accelerate(Convolution(64)), torch.randint(50, (2, 20_000))
    x, e = torch.randn(50, 64, requires_grad=True), torch.randn(20_000, 4)
    assert largest_allocation(lambda: model(x, e, pairs).sum().backward()) < 20_000 * 64 * 4 / 4


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def replica(model):
    copied = model._replicate_for_data_parallel()
    copied._modules = model._modules
    return copied


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, saved_and_loaded, replica, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_is_accelerated_and_its_own(inputs, copied):
    model = ef.accelerate(Convolution())
    other = copied(model)
    other.scale = 2.0
    check(other, inputs)
    assert_close(other(*inputs), 2 * model(*inputs))


def test_its_class_state_and_signature_stay(inputs):
    plain = Convolution()
    model = ef.accelerate(ef.accelerate(copy.deepcopy(plain)))
    assert type(model) is Convolution and repr(model) == repr(plain)
    assert_close(model.state_dict(), plain.state_dict())
    assert inspect.signature(model.forward) == inspect.signature(plain.forward)
    with ef.explain() as report:
        plain(*inputs)
    assert not report.events


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda model, inputs: torch.jit.script(model), marks=needs_torchscript),
        pytest.param(lambda model, inputs: torch.jit.trace(model, inputs), marks=needs_torchscript),
        lambda model, inputs: torch.export.export(model, inputs).module(),
        lambda model, inputs: torch.compile(model, backend="eager", fullgraph=True),
    ],
)
def test_pytorch_can_still_convert_it(inputs, convert):
    model = Convolution()
    expected = model(*inputs)
    assert_close(convert(ef.accelerate(model), inputs)(*inputs), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@needs_torchscript
def test_a_scripted_scatter_fuses(inputs):
    scripted = torch.jit.script(summed)
    check(ef.accelerate(Runs(lambda x, e, pairs: scripted(x[pairs[0]].tanh(), pairs[1], 20))), inputs)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_checkpoints(inputs, reentrant, inside):
    layer = Convolution()

    def gradient(model):
        x = inputs[0].detach().requires_grad_()
        call = model if inside else lambda *args: checkpoint(model, *args, use_reentrant=reentrant)
        call(x, *inputs[1:]).square().sum().backward()
        return x.grad

    def with_checkpoint(x, e, pairs):
        messages = x[pairs[0]].sin()
        return checkpoint(
            lambda m, x: layer(x, e, pairs) + summed(m, pairs[1], 20), messages, x, use_reentrant=reentrant
        )

    model = Runs(with_checkpoint) if inside else layer
    expected = gradient(model)
    assert_agree([gradient(ef.accelerate(model))], [expected])


def test_results_are_plain_tensors_in_the_same_containers(inputs):
    class Result(NamedTuple):
        scores: Tensor
        rest: dict

    rest = {}

    def scores(x, e, pairs):
        rest["rows"] = x[pairs[0]]
        return Result((x[pairs[0]] * x[pairs[1]]).sum(1), rest)

    result = ef.accelerate(Runs(scores))(*inputs)
    assert type(result) is Result and result.rest is rest
    assert type(result.scores) is type(rest["rows"]) is Tensor


def test_the_caller_can_take_forces_at_returned_edge_vectors(inputs):
    def energy(x, e, pairs):
        vectors = x[pairs[0]] - x[pairs[1]]
        return summed(vectors.sin(), pairs[1], 20).square().sum(), vectors

    forces = [torch.autograd.grad(*model(*inputs)) for model in (Runs(energy), ef.accelerate(Runs(energy)))]
    assert_agree(*forces)


def test_a_neighbour_list_that_changes_in_place_is_noticed(inputs):
    model = ef.accelerate(Convolution())
    for _ in range(2):
        check(model, inputs)
        inputs[2].numpy()[:] = torch.randint(20, (2, 600)).numpy()


def test_small_graphs_are_left_to_pytorch_until_they_grow(inputs, monkeypatch):
    monkeypatch.setattr("edgefuse.engine.backends.cpu.LEAST_DEFERRED_BYTES", 300_000)
    kinds = []
    model = ef.accelerate(Runs(lambda x, ids: kinds.append(type(x[ids]))))
    for edges in (600, 600, 6000, 600):
        model(inputs[0], torch.randint(20, (edges,)))
    assert [kind is Tensor for kind in kinds] == [True, True, False, True]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, e, pairs: x * 2, "neither gathers nor scatters"),
        (lambda x, e, pairs: x.T.index_select(1, pairs[0]), "another axis than the first"),
        (lambda x, e, pairs: x[pairs.T], "not one id per row"),
        (lambda x, e, pairs: summed(x[pairs[0]].cumsum(0), pairs[1], 20), "cumsum runs in PyTorch"),
    ],
)
def test_what_does_not_fuse_has_a_reason(inputs, function, reason):
    report = check(ef.accelerate(Runs(function)), inputs, fused=False)
    assert any(reason in event.detail and __file__ in event.line for event in report.events), str(report)


def test_an_error_leaves_nothing_behind_and_other_threads_see_nothing(inputs):
    x, _, pairs = inputs
    kinds = []

    def failing(*_):
        (thread := threading.Thread(target=lambda: kinds.append(type(x[pairs[0]])))).start()
        thread.join()
        raise KeyError

    with pytest.raises(KeyError):
        ef.accelerate(Runs(failing))(*inputs)
    assert kinds == [Tensor] and type(x[pairs[0]]) is Tensor
    check(ef.accelerate(Convolution()), inputs)


@pytest.mark.parametrize("shape", [(300, 24), (100, 3, 24)])
def test_large_products_run_in_our_kernel_on_every_call(shape, monkeypatch):
    monkeypatch.setattr(dense.products, "beats_blas", lambda: True)
    monkeypatch.setattr(dense, "LEAST_PRODUCT", 0)
    linear, x = nn.Linear(24, 20), torch.randn(shape, requires_grad=True)
    expected, model = outcome(lambda: linear(x), [x, *linear.parameters()]), ef.accelerate(Runs(linear))
    for _ in range(2):
        assert_agree(outcome(lambda: model(x), [x, *linear.parameters()]), expected)
        assert "Addmm" not in str((model(x).grad_fn, model(x).grad_fn.next_functions))


def test_triplets_fuse_even_if_they_are_fewer_than_the_pairs():
    class Angles(nn.Module):
        def forward(self, x, pairs, triplets):
            return summed((x[triplets[:, 0]] - x[triplets[:, 2]]).tanh(), triplets[:, 1], len(x))

    check(
        ef.accelerate(Angles()),
        (torch.randn(9, 8, requires_grad=True), torch.randint(9, (50, 2)), torch.randint(9, (30, 3))),
    )


@pytest.mark.parametrize("name", ["index_select", "select"])
def test_a_function_that_pyg_has_wrapped_is_known_by_its_original(name):
    pytest.importorskip("torch_geometric")
    seen = []

    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    with Watching():
        getattr(torch, name)(torch.ones(2), 0, torch.tensor([0]) if name == "index_select" else 0)
    assert seen[-1] is as_overrides_see_it(torch, name) is not getattr(torch, name)
