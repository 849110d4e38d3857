"""Asking autograd about a deferred value, or telling it something about one."""

import pytest
import torch
from torch.autograd.functional import hessian, jacobian

import edgefuse as ef
import edgefuse.function as fn

pytestmark = pytest.mark.sampled

PICKS = {
    "gather": lambda u, v, e: u,
    "difference": lambda u, v, e: u - v,
    "view": lambda u, v, e: (u - v).view(-1, 2, 2),
    "edge data": lambda u, v, e: e,
}
picks = pytest.mark.parametrize("pick", PICKS.values(), ids=PICKS)


def energy_and_value(step, x, w, pick, before_reduce=lambda m: None):
    kept = []

    def message(u, v, e):
        m = pick(u, v, e)
        kept.append(m)
        bent = m.sin().flatten(1) * u
        before_reduce(m)
        return bent * m.flatten(1) + e

    return step(message, x, w).square().sum(), kept[0]


@picks
def test_grad_after_the_reduce(same_as_plain, pick):
    def scenario(step, x, w):
        energy, m = energy_and_value(step, x, w, pick)
        return torch.autograd.grad(energy, [m, x, w])

    same_as_plain(scenario)


@picks
def test_training_on_forces(same_as_plain, pick):
    def scenario(step, x, w):
        energy, m = energy_and_value(step, x, w, pick)
        (force,) = torch.autograd.grad(energy, m, create_graph=True)
        (curvature,) = torch.autograd.grad(force.sin().sum(), m, create_graph=True)
        (energy + force.square().sum() + curvature.sum()).backward()
        return force, curvature

    same_as_plain(scenario)


@picks
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.filterwarnings("ignore:Using backward")
def test_retain_grad_and_hooks(same_as_plain, pick, when, create_graph):
    def scenario(step, x, w):
        seen = []

        def watch(m):
            m.register_hook(lambda gradient: seen.append(gradient) or gradient * 2)
            m.retain_grad()

        energy, m = energy_and_value(step, x, w, pick, watch if when == "before" else lambda m: None)
        if when == "after":
            watch(m)
        energy.backward(create_graph=create_graph)
        return m.grad, seen

    same_as_plain(scenario)


@picks
def test_backward_with_inputs(same_as_plain, pick):
    def scenario(step, x, w):
        energy, m = energy_and_value(step, x, w, pick)
        energy.backward(inputs=[m, x])
        return m.grad

    same_as_plain(scenario)


@pytest.mark.parametrize("pick", list(PICKS.values())[:3], ids=list(PICKS)[:3])
def test_hook_on_grad_fn(same_as_plain, pick):
    def scenario(step, x, w):
        energy, m = energy_and_value(step, x, w, pick)
        m.grad_fn.register_prehook(lambda gradients: (gradients[0] * 3,))
        energy.backward()

    same_as_plain(scenario)


def test_value_that_escaped_is_differentiated(same_as_plain):
    def scenario(step, x, w):
        energy, m = energy_and_value(step, x, w, PICKS["difference"])
        unused = torch.autograd.grad(x.sum(), m, materialize_grads=True)
        inner = torch.autograd.grad(m * m, m, m.cos(), retain_graph=True)
        (m * m).backward(m.sin(), retain_graph=True)
        (energy + m.median()).backward()
        return unused, inner

    same_as_plain(scenario)


def test_asking_after_a_pass_that_built_a_graph_is_an_error(step, features):
    x, w = features()
    energy, m = energy_and_value(step, x, w, PICKS["difference"])
    (force,) = torch.autograd.grad(energy, x, create_graph=True)
    with pytest.raises(RuntimeError, match="retain_grad"):
        torch.autograd.grad(force.square().sum(), m)


@picks
def test_requires_grad_makes_it_a_leaf(same_as_plain, pick):
    def scenario(step, x, w):
        kept = []

        def message(u, v, e):
            kept.append(pick(u, v, e).requires_grad_())
            return kept[0].view(-1, 4).sin() * v

        step(message, x.detach(), w.detach()).square().sum().backward()
        assert kept[0].is_leaf
        return kept[0].grad

    same_as_plain(scenario)


def test_requires_grad_on_the_base_of_a_view(same_as_plain):
    def scenario(step, x, w):
        kept = []

        def message(u, v, e):
            kept.append(u.requires_grad_())
            return u[:, :2].sin()

        step(message, x.detach(), w).square().sum().backward()
        return kept[0].grad

    same_as_plain(scenario)


@pytest.mark.parametrize("cut", [torch.Tensor.detach_, torch.Tensor.detach, lambda m: m.data])
def test_detaching(message_as_plain, cut):
    def message(u, v, e):
        m = u * v
        before = m + e
        return before * cut(m)

    message_as_plain(message)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_part_of_a_message_without_gradients(message_as_plain, mode):
    def message(u, v, e):
        with mode():
            frozen = (u * e).sigmoid()
        return (frozen + u) * v

    message_as_plain(message)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_first_read_of_a_field_without_gradients(g, features, plain_step, with_gradients, mode):
    def message(edges):
        with mode():
            edges.src["x"], edges.data["w"]
        return {"m": edges.src["x"] * edges.data["w"]}

    g.ndata["x"], g.edata["w"] = inputs = features()
    g.update_all(message, fn.sum("m", "out"))
    expected = plain_step(lambda u, v, e: u * e, *inputs)
    torch.testing.assert_close(with_gradients(g.ndata["out"], inputs), with_gradients(expected, inputs))


def test_value_recorded_with_gradients_is_reduced_without(g, features):
    m = ef.source(g, features()[0]) * 2
    with torch.no_grad():
        assert not ef.aggregate(g, m).requires_grad
    assert ef.aggregate(g, m).requires_grad


class Reversed(torch.autograd.Function):
    """Returns its very argument."""

    forward = staticmethod(lambda ctx, m: m)
    backward = staticmethod(lambda ctx, gradient: -gradient)


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, m: (m > 0).to(m.dtype))
    backward = staticmethod(lambda ctx, gradient: gradient)


class SavesBoth(torch.autograd.Function):
    @staticmethod
    def forward(ctx, m):
        result = m.tanh()
        ctx.save_for_backward(m, result)
        return result

    @staticmethod
    def backward(ctx, gradient):
        m, result = ctx.saved_tensors
        return gradient * m * result


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, m):
        ctx.mark_dirty(m)
        return m.mul_(2)

    backward = staticmethod(lambda ctx, gradient: gradient * 5)


@pytest.mark.parametrize("function", [Reversed, StraightThrough, SavesBoth, Doubles])
def test_custom_function(message_as_plain, function):
    message_as_plain(lambda u, v, e: function.apply(u + v).view(-1, 2, 2).flatten(1) * Reversed.apply(e))


def test_second_derivatives(step, features):
    inputs = features()
    assert torch.autograd.gradgradcheck(
        lambda x, w: step(lambda u, v, e: (u * e).sin() * v, x, w), inputs, fast_mode=True
    )


def test_batched_gradients(same_as_plain):
    def scenario(step, x, w):
        def layer(x):
            return step(lambda u, v, e: (u * e).sin() * v, x, w)

        return jacobian(layer, x, vectorize=True), hessian(lambda x: layer(x).sum(), x, vectorize=True)

    same_as_plain(scenario)


def test_gradient_at_a_field_that_built_ins_wrote(g, features):
    def outcome():
        g.ndata["x"] = x = features()[0]
        g.apply_edges(fn.u_sub_v("x", "x", "d"))
        g.update_all(fn.u_mul_e("x", "d", "m"), fn.max("m", "out"))
        return torch.autograd.grad(g.ndata["out"].square().sum(), [g.edata["d"], x])

    with ef.eager():
        expected = outcome()
    torch.testing.assert_close(outcome(), expected)
