"""A deferred value doesn't see what happens to its inputs after it was recorded."""

import numpy as np
import pytest
import torch

import edgefuse as ef
import edgefuse.function as fn


def fused_adam_step(tensor):
    parameter = tensor.data.requires_grad_()
    parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam([parameter], lr=1.0, fused=True).step()


CHANGES = {
    "relu_": lambda tensor: tensor.relu_(),
    "+=": lambda tensor: tensor.add_(1),
    "data": lambda tensor: tensor.data.mul_(3),
    "new data": lambda tensor: setattr(tensor, "data", torch.zeros_like(tensor)),
    "numpy": lambda tensor: tensor.detach().numpy().fill(7),
    "fused Adam": fused_adam_step,
}
changes = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


@changes
@pytest.mark.parametrize("when", ["in the message", "after the step"])
def test_node_input_changed(same_as_plain, change, when):
    def scenario(step, x, w):
        h = x + 0

        def message(u, v, e):
            m = u * v * e
            if when == "in the message":
                change(h)
            return m

        out = step(message, h, w)
        if when == "after the step":
            change(h)
        out.sin().sum().backward()
        return out

    same_as_plain(scenario)


@changes
def test_parameter_changed_before_the_reduce(step, plain_step, features, change):
    def outcome(run):
        x, w = features()
        bias = x[0] + 1

        def message(u, v, e):
            m = (u + bias).tanh()
            change(bias)
            return m

        return run(message, x, w)

    torch.testing.assert_close(outcome(step), outcome(plain_step))


def test_residual_added_in_place(same_as_plain):
    def scenario(step, x, w):
        h = x + 0
        for _ in range(2):
            h += step(lambda u, v, e: u * e, h, w)
        h.sin().sum().backward()
        return h

    same_as_plain(scenario)


@changes
def test_edge_input_changed_after_the_call_that_read_it(g, endpoints, features, with_gradients, change):
    x, w = features()
    expected = with_gradients((x[endpoints[0]] + w).tanh(), [x])
    g.ndata["x"], g.edata["w"] = x, w.detach().clone()
    g.apply_edges(lambda edges: {"custom": (edges.src["x"] + edges.data["w"]).tanh()})
    g.apply_edges(fn.u_add_e("x", "w", "built in"))
    by_core = (ef.source(g, x) + g.edata["w"]).tanh()
    change(g.edata["w"])
    for value in (g.edata["custom"], g.edata["built in"].tanh(), by_core):
        torch.testing.assert_close(with_gradients(value, [x]), expected)


@changes
@pytest.mark.parametrize("reduce", [fn.sum("m", "out"), lambda nodes: {"out": nodes.mailbox["m"].sum(1)}])
def test_value_that_escapes_a_message_function(g, endpoints, features, with_gradients, change, reduce):
    x, w = features()
    expected = with_gradients((x[endpoints[0]] + w).tanh(), [x])
    g.ndata["x"], g.edata["w"], kept = x, w.detach().clone(), []

    def message(edges):
        kept.append((edges.src["x"] + edges.data["w"]).tanh())
        return {"m": kept[0] * 2}

    g.update_all(message, reduce)
    change(g.edata["w"])
    torch.testing.assert_close(with_gradients(kept[0], [x]), expected)


def test_value_that_escapes_a_reducer(g, endpoints, features):
    g.ndata["x"], kept = features()[0], []

    def reduce(nodes):
        kept.append(nodes.mailbox["m"] * 2)
        return {"out": kept[-1].sum(1)}

    g.update_all(fn.copy_u("x", "m"), reduce)
    with pytest.raises(RuntimeError, match="kept from inside a reducer"):
        kept[0] + 1
    torch.testing.assert_close(sum(part.sum() for part in kept[1:]), 2 * g.ndata["x"][endpoints[0]].sum())


def test_edge_input_changed_within_one_call_is_an_error(g, features):
    g.ndata["x"], g.edata["w"] = (tensor.detach() for tensor in features())
    kept = []

    def message(edges):
        kept.append(edges.src["x"] + edges.data["w"])
        g.edata["w"].mul_(2)
        return {"m": kept[0]}

    with pytest.raises(RuntimeError, match="changed in place"):
        g.update_all(message, fn.sum("m", "out"))
    with pytest.raises(RuntimeError, match="changed in place"):
        kept[0].tolist()


def test_edge_data_changed_through_the_batch_is_copied_first(same_as_plain):
    def message(u, v, e):
        m, stored = (u + e).tanh(), (v + e).tanh().cumprod(1)
        e.mul_(2)
        return m + e + stored

    def scenario(step, x, w):
        out = step(message, x, w + 0)
        out.sin().sum().backward()
        return out

    same_as_plain(scenario)


def test_inference_tensors_have_no_version_and_are_copied(same_as_plain):
    def message(u, v, e):
        m = u + e
        e.mul_(2)
        return m + e

    same_as_plain(torch.inference_mode()(lambda step, x, w: step(message, x + 0, w + 0)))


def test_inference_tensors_as_inputs_in_training(same_as_plain):
    def scenario(step, x, w):
        with torch.inference_mode():
            frozen_x, frozen_w = x + 0, w + 0
        out = step(lambda u, v, e: (u + e).tanh(), x, frozen_w) + step(lambda u, v, e: u * e, frozen_x, w)
        out.sin().sum().backward()
        return out

    same_as_plain(scenario)


def test_saved_input_of_a_built_in_changed_before_backward_is_an_error(g, features):
    x, w = features()
    h = x + 0
    out = ef.ops.u_mul_e_sum(g, h, w)
    h += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def loaded(tensor, path, **options):
    torch.save(tensor, path)
    return torch.load(path, **options)


@pytest.mark.parametrize(
    "held_in",
    [
        loaded,
        lambda tensor, path: loaded(tensor, path, mmap=True),
        lambda tensor, path: torch.from_numpy(np.array(tensor.tolist())),
        lambda tensor, path: tensor.share_memory_(),
    ],
    ids=["loaded", "mmap", "numpy", "shared"],
)
def test_recording_leaves_the_memory_of_its_inputs_alone(g, endpoints, features, tmp_path, held_in):
    x = held_in(features()[0].detach(), tmp_path / "x.pt")
    expected, address, alias = x[endpoints[0]], x.data_ptr(), x.numpy()
    m = ef.source(g, x)
    x.fill_(5)
    assert x.data_ptr() == address and (alias == 5).all()
    torch.testing.assert_close(m, expected)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("attends", [False, True])
def test_result_changed_before_backward(g, features, with_gradients, reduce, attends):
    def outcome(change):
        x, w = features()
        weights = ef.edge_softmax(g, w) if attends else w
        return with_gradients(change(ef.aggregate(g, ef.source(g, x) * weights, reduce)), [x, w])

    with ef.eager():
        expected = outcome(lambda out: (out * 3).relu())
    torch.testing.assert_close(outcome(lambda out: out.mul_(3).relu_()), expected)


def test_results_of_one_reducer_share_no_memory(g, features, with_gradients):
    def reduce(nodes):
        total = nodes.mailbox["m"].sum(1)
        return {"a": total, "b": total, "c": total.view(-1, 2, 2), "d": total.exp(), "e": nodes.data["x"]}

    def outcome():
        g.ndata["x"] = x = features()[0]
        g.update_all(fn.copy_u("x", "m"), reduce)
        fields = [g.ndata[name].add_(shift).flatten(1) for shift, name in enumerate("abcde")]
        return with_gradients(torch.cat(fields), [x])

    with ef.eager():
        expected = outcome()
    torch.testing.assert_close(outcome(), expected)
