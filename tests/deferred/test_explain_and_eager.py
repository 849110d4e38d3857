"""`ef.explain()` and `ef.eager()`."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import edgefuse as ef
import edgefuse.function as fn


def attend(g, x, dropout):
    g.ndata["x"], g.ndata["score"] = x, x[:, :1]
    g.apply_edges(fn.u_add_v("score", "score", "e"))
    weights = ef.ops.edge_softmax(g, F.leaky_relu(g.edata["e"]))
    g.edata["a"] = dropout(weights)
    g.update_all(fn.u_mul_e("x", "a", "m"), fn.sum("m", "out"))
    return g.ndata["out"]


def test_attention_across_calls_is_one_kernel_with_one_mask(g, features, with_gradients):
    x, _ = features()
    with ef.explain() as report:
        ours = with_gradients(attend(g, x, lambda weights: F.dropout(weights, 0.4)), [x])
    assert report.fused and report.kernels("forward") == 1 and report.kernels("backward") > 0
    kept = torch.tensor(g.edata["a"].tolist()) != 0
    assert 0 < kept.sum() < len(kept)
    with ef.eager():
        torch.testing.assert_close(ours, with_gradients(attend(g, x, lambda weights: weights * kept / 0.6), [x]))


def test_layer_draws_a_new_mask_on_each_call_and_follows_the_seed(g, features):
    layer, x = ef.nn.GATConv(4, 3, 2, attn_drop=0.37).double(), features()[0]

    def two_calls():
        torch.manual_seed(5)
        return layer(g, x), layer(g, x)

    first, second = two_calls()
    assert not torch.equal(first, second)
    torch.testing.assert_close(two_calls(), (first, second), rtol=0, atol=0)


def test_layer_returns_the_attention_that_it_used(g, endpoints, features):
    layer, x = ef.nn.GATConv(4, 3, 2, attn_drop=0.5, bias=False).double(), features()[0]
    out, attention = layer(g, x, get_attention=True)
    messages = torch.tensor(attention.tolist(), dtype=x.dtype) * layer.fc(x).view(12, 2, 3)[endpoints[0]]
    torch.testing.assert_close(out, torch.zeros_like(out).index_add(0, endpoints[1], messages))


def test_built_in_is_recorded_anew_when_its_arguments_change_kind(endpoints):
    sources, targets = endpoints
    for count, shape, dtype in [(43, (4,), torch.float32), (1, (4,), torch.float32), (12, (2, 2), torch.float64)]:
        g = ef.graph((sources[:count], targets[:count]), num_nodes=12)
        x, y = torch.randn(2, 12, *shape, dtype=dtype).requires_grad_()
        for left, right, tracking in [(x, x, False), (x, y, True), (y, x.detach(), True)]:
            with torch.set_grad_enabled(tracking):
                result = ef.ops.u_sub_v(g, left, right)
            assert result.requires_grad == tracking
            torch.testing.assert_close(result, left[sources[:count]] - right[targets[:count]])


def test_report_names_the_operation_and_the_users_line(step, features):
    def message(u, v, e):
        return (u * e).sort().values * v

    with ef.explain() as report:
        step(message, *features())
    (fallback,) = report.fallbacks
    line = inspect.getsourcelines(message)[1] + 1
    assert fallback.line == f"{__file__}:{line}: return (u * e).sort().values * v"
    assert "sort" in fallback.detail and "(43, 4)" in fallback.detail
    assert not report.fused and report.events[-1].kind == "forward"
    assert f"NOT FUSED: {fallback.detail}\n    at {fallback.line}" in str(report)


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda m: m.sum(0), "across edges"),
        (lambda m: m[:, :2].detach().relu_(), "relu_"),
        (lambda m: m[:5], "changes the rows"),
        (lambda m: m.tolist(), "tolist reads its memory"),
        (lambda m: m.retain_grad() or m * 2, "watched"),
        (lambda m: m.detach_() * 2, "defined elsewhere"),
        (lambda m: ef.aggregate(ef.graph(([0] * 43, [1] * 43)), m), "another graph"),
    ],
)
def test_reasons(g, features, use, reason):
    with ef.explain() as report:
        use(ef.source(g, features()[0]))
    assert [reason in event.detail for event in report.fallbacks] == [True]


def test_edge_values_that_a_line_graph_gathers_are_stored_on_purpose(g, features):
    lines, messages = g.line_graph(), ef.source(g, features()[0]).tanh()
    with ef.explain() as report:
        ef.aggregate(lines, ef.source(lines, messages))
    assert report.fused


def test_reading_a_shape_stores_nothing(g, features):
    with ef.explain() as report:
        m = ef.source(g, features()[0])
        assert (len(m), m.numel(), m.stride(), m.is_contiguous(), m.is_leaf) == (43, 172, (4, 1), True, False)
        assert m.new_zeros(2).tolist() == [0, 0] and torch.rand_like(m).max() < 1
        assert torch.ones(1, 4).expand_as(m).shape == m.detach().shape
    assert str(report) == "no message passing ran" and not report.fused


def test_reducer_by_buckets_is_reported(g, features):
    g.ndata["x"] = features()[0]
    with ef.explain() as report:
        g.update_all(fn.copy_u("x", "m"), lambda nodes: {"out": nodes.mailbox["m"][:, 0]})
    assert "once per degree" in report.fallbacks[0].detail


def test_reports_nest_and_end(g):
    def run():
        ef.ops.copy_u_sum(g, torch.ones(12))

    with ef.explain() as outer:
        run()
        with ef.explain() as inner:
            run()
    run()
    assert (outer.kernels(), inner.kernels()) == (2, 1) and "(2 times)" in str(outer)


def test_eager_hands_out_plain_tensors(step, plain_step, features):
    def message(u, v, e):
        assert {type(u), type(v), type(e)} == {torch.Tensor}
        return F.dropout(u * v * e)

    with ef.eager(), ef.explain() as report:
        ours = step(message, *features())
    torch.testing.assert_close(ours, plain_step(message, *features()))
    assert report.kernels() == 0 and all("ef.eager()" in event.detail for event in report.events)


def test_eager_is_a_decorator_for_one_thread_that_ends_on_errors(g):
    def is_deferred():
        return type(ef.source(g, torch.ones(12))) is not torch.Tensor

    @ef.eager()
    def failing():
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(is_deferred).result() and not is_deferred()
        raise KeyError

    with pytest.raises(KeyError):
        failing()
    assert is_deferred()


def test_values_cross_the_border_of_eager(message_as_plain):
    def message(u, v, e):
        with ef.eager():
            plain = (u * e).view(-1, 2, 2) * v.view(-1, 2, 2)
        return plain.flatten(1) * u

    message_as_plain(message)


def test_a_fallback_that_begins_with_a_view_names_the_users_call(g):
    with ef.explain() as report:
        torch.einsum("ei,ij", ef.source(g, torch.randn(12, 8)), torch.randn(8, 8))
    (event,) = report.fallbacks
    assert event.detail.endswith("as einsum runs in PyTorch: its equation doesn't name the result")
