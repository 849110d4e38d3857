"""Activation checkpoints, dropout, and what a step keeps in memory."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import edgefuse as ef

both_kinds = pytest.mark.parametrize("reentrant", [False, True])


def gate(u, v, e):
    return (u * e).sigmoid().view(-1, 2, 2).flatten(1) * v.view(-1, 4)


@both_kinds
def test_step_inside_a_checkpoint(same_as_plain, reentrant):
    def scenario(step, x, w):
        out = checkpoint(lambda x, w: step(gate, x.tanh(), w).sin(), x, w, use_reentrant=reentrant)
        out.sin().sum().backward()
        return out

    same_as_plain(scenario)


@both_kinds
def test_values_enter_a_checkpoint_and_are_read_later(message_as_plain, reentrant):
    message_as_plain(lambda u, v, e: checkpoint(gate, u, v * 2, e, use_reentrant=reentrant) * u + u.median())


@both_kinds
def test_checkpoint_of_one_value(message_as_plain, reentrant):
    message_as_plain(lambda u, v, e: checkpoint(lambda m: (m * 2).sin() + m.cos(), u, use_reentrant=reentrant) * e)


@pytest.mark.parametrize("start", ["grad", "backward"])
def test_backward_that_names_a_deferred_value_recomputes_alike(same_as_plain, start):
    def scenario(step, x, w):
        kept = []

        def message(u, v, e):
            kept.append(u - v)
            return kept[0] * e

        hidden = checkpoint(lambda x: step(gate, x, w).sin(), x, use_reentrant=False)
        out = step(message, hidden, w)
        if start == "grad":
            return torch.autograd.grad(out.square().sum(), [kept[0], x])
        return kept[0].backward(torch.ones_like(w))

    same_as_plain(scenario)


def test_saved_tensor_hooks(same_as_plain):
    def scenario(step, x, w):
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.clone(), lambda tensor: tensor):
            out = step(lambda u, v, e: gate(u, v, e).cumprod(1) * u, x, w)
        out.sin().sum().backward()
        return out

    same_as_plain(scenario)


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("around", ["step", "message"])
def test_dropout_uses_one_mask_forward_and_backward(step, features, reentrant, around):
    def maybe_checkpointed(where, function):
        if reentrant is None or where != around:
            return function
        return lambda *args: checkpoint(function, *args, use_reentrant=reentrant)

    def dropped(u):
        return F.dropout(u.view(-1, 2, 2), 0.5).flatten(1) + F.dropout(u * 3, 0.5)

    def message(u, v, e):
        result = maybe_checkpointed("message", dropped)(u)
        u.median()  # stores it, between the checkpoint's two runs
        return result

    x, w = features()
    out = maybe_checkpointed("step", lambda x: step(message, x, w))(x)
    out.sum().backward()
    # The step is linear in x, so this holds exactly when both passes drop the same elements.
    torch.testing.assert_close((x.grad * x).sum(0), out.sum(0))


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def test_checkpoint_frees_what_a_step_saves(step, features, without_collector, monkeypatch):
    saved, save = [], torch.autograd.function.FunctionCtx.save_for_backward

    def spy(ctx, *tensors):
        if hasattr(ctx, "step"):  # some releases of PyTorch save a checkpoint's own inputs this way too
            saved.extend(StorageWeakRef(tensor.untyped_storage()) for tensor in tensors)
        save(ctx, *tensors)

    monkeypatch.setattr(torch.autograd.function.FunctionCtx, "save_for_backward", spy)
    x, w = features()
    out = checkpoint(lambda x, w: step(gate, x.tanh(), w.tanh()), x, w, use_reentrant=False)
    assert out.requires_grad and saved and all(storage.expired() for storage in saved)


@pytest.mark.parametrize("use", ["nothing", "backward", "retain_grad", "forces", "stored"])
def test_no_cycle_keeps_tensors_alive(step, features, without_collector, use):
    def run():
        (x, w), kept = features(), []

        def message(u, v, e):
            kept.append((u * e).view(-1, 2, 2))
            return gate(kept[0].flatten(1), v, e) + (u.sort().values if use == "stored" else u)

        out = step(message, x, w)
        if use == "retain_grad":
            kept[0].retain_grad()
        if use == "forces":
            out = torch.autograd.grad(out.sum(), kept[0], create_graph=True)[0]
        if use != "nothing":
            out.sum().backward()
        return [weakref.ref(tensor) for tensor in (x, w, out, kept[0])]

    assert [tensor() is None for tensor in run()] == [True] * 4


def test_no_cache_keeps_a_graph_alive(endpoints, features, without_collector):
    g, (x, _) = ef.graph(endpoints, num_nodes=12), features()
    g.ndata["x"] = x
    g.apply_edges(lambda edges: {"m": edges.src["x"] * 2})
    ef.nn.GATConv(4, 2, 2).double()(g, ef.aggregate(g, g.edata["m"])).sum().backward()
    topology = weakref.ref(g.topology)
    del g
    assert topology() is None
