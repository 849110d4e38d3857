"""Writing to a deferred value, to a view of one, or to `edges.data`."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F

import edgefuse as ef
from tests.support.oracle import check

pytestmark = pytest.mark.sampled

WRITES = {
    "+=": lambda m, e: m.__iadd__(e),
    "mask": lambda m, e: m.__setitem__(m > 0, 0),
    "column": lambda m, e: m.__setitem__((slice(None), 1), e[:, 0]),
    "relu_": lambda m, e: m.relu_(),
    "inplace=True": lambda m, e: F.leaky_relu(m, inplace=True),
    "copy_": lambda m, e: m.copy_(e * 2),
    "foreach": lambda m, e: torch._foreach_mul_([m], 2),
    "data": lambda m, e: m.data.mul_(2),
    "detached": lambda m, e: m.detach().mul_(2),
    "numpy": lambda m, e: m.detach().numpy().fill(2),
}
VIEWS = {
    "view": lambda m: m.view(-1, 2, 2),
    "slice": lambda m: m[:, 1:3],
    "stepped slice": lambda m: m[:, ::2],
    "rows": lambda m: m[3:9],
    "select": lambda m: m[:, -1],
    "narrow": lambda m: m.narrow(1, 2, 2),
    "transpose": lambda m: m.view(-1, 2, 2).transpose(1, 2),
    "t": lambda m: m.T,
    "flat": lambda m: m.reshape(-1),
    "reshaped slice": lambda m: m[:, :2].reshape(-1, 2, 1),
    "copying reshape": lambda m: m.view(-1, 2, 2).mT.reshape(-1, 4),
    "contiguous": lambda m: m.contiguous(),
    "copying contiguous": lambda m: m[:, :2].contiguous(),
    "keyword": lambda m: torch.unsqueeze(input=m, dim=1),
}
views = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_write_is_seen_by_later_values_only(message_as_plain, write):
    def message(u, v, e):
        m = u + v
        before = m + 1
        write(m, e)
        return before + m * 2

    message_as_plain(message)


FUSED_WRITES = {name: WRITES[name] for name in ("+=", "relu_", "inplace=True")} | {
    "module": lambda m, e: torch.nn.SiLU(inplace=True)(m),
    "masked_fill_": lambda m, e: m.masked_fill_(e > 0, 3),
    "several": lambda m, e: torch.relu_(m.sub_(e).mul_(2).clamp_(max=1)),
    "from itself": lambda m, e: m.add_(m.sigmoid() * e),
}


@pytest.mark.parametrize("write", FUSED_WRITES.values(), ids=FUSED_WRITES)
@pytest.mark.parametrize("needs_gradient", ["x", "w", "xw"])
def test_write_to_a_whole_value_fuses(same_as_plain, write, needs_gradient):
    def message(u, v, e):
        m = u + v
        before = m + 1
        assert write(m, e) is m
        return before.sin() * m * e

    def scenario(step, x, w):
        out = step(message, x.requires_grad_("x" in needs_gradient), w.requires_grad_("w" in needs_gradient))
        out.sin().sum().backward()
        return out

    with ef.explain() as report:
        same_as_plain(scenario)
    assert report.fused, str(report)


@pytest.mark.parametrize("asked", [0, 1, 2], ids=["operand", "earlier result", "written"])
def test_gradients_around_a_fused_write(same_as_plain, asked):
    def scenario(step, x, w):
        kept = []

        def message(u, v, e):
            m = u * v
            kept.extend([u, m + e, m])
            m += kept[1].sin()
            return kept[1] * m

        energy = step(message, x, w).square().sum()
        (force,) = torch.autograd.grad(energy, kept[asked], create_graph=True)
        force.sin().sum().backward()
        return force

    same_as_plain(scenario)


def scale_a_column(m, e):
    m[:, 0] *= 2


def add_to_a_slice_twice(m, e):
    part = m[:, 1:3]
    part += e[:, :2]
    part /= e[:, 2:].exp()
    m[:, 3] = part.sum(1)


def swap_columns(m, e):
    m[:, [0, 1]] = m[:, [1, 0]]


def shift_after_a_chunk(m, e):
    left, right = m.chunk(2, 1)
    m[:, 2:] = left + right


PARTIAL_WRITES = {
    "mask": WRITES["mask"],
    "column": WRITES["column"],
    "*=": scale_a_column,
    "twice": add_to_a_slice_twice,
    "list": swap_columns,
    "after a chunk": shift_after_a_chunk,
    "div_": lambda m, e: m.view(-1, 2, 2).mT[:, 0].div_(e[:, :2].exp()),
    "stepped": lambda m, e: m[:, 1::2].add_(e[:, ::2]),
    "rounded": lambda m, e: m[:, :2].div_(0.3, rounding_mode="trunc"),
    "viewed base": lambda m, e: m.add_(m[:, :1] * 2),
}


@pytest.mark.parametrize("write", PARTIAL_WRITES.values(), ids=PARTIAL_WRITES)
@pytest.mark.parametrize("needs_gradient", ["w", "xw"])
def test_write_to_a_part_fuses(g, write, needs_gradient):
    x, w = (torch.randn(rows, 4, dtype=torch.float64) for rows in (g.num_nodes(), g.num_edges()))
    inputs = [tensor.requires_grad_() for name, tensor in zip("xw", (x, w), strict=True) if name in needs_gradient]

    def step():
        m, e = ef.source(g, x) + ef.target(g, x), ef.source(g, x.detach()) + w
        before = m + 1
        write(m, e)
        return ef.aggregate(g, before.sin() * m * e)

    def with_two_derivatives():
        slopes = torch.autograd.grad((out := step()).sin().sum(), inputs, create_graph=True)
        return out, slopes, torch.autograd.grad(sum(slope.square().sum() for slope in slopes), inputs)

    with ef.eager():
        expected = with_two_derivatives()
    with ef.explain() as report:
        torch.testing.assert_close(with_two_derivatives(), expected)
    assert report.fused, str(report)


@pytest.mark.parametrize("write", PARTIAL_WRITES.values(), ids=PARTIAL_WRITES)
def test_a_value_that_was_partly_written_is_freed(g, features, write):
    x, _ = features()
    m = ef.source(g, x) * 2
    write(m, m + 1)
    reference = weakref.ref(m)
    del m
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("asked", [0, 1, 2], ids=["base", "view", "operand"])
def test_gradients_around_a_write_to_a_view(same_as_plain, asked):
    def scenario(step, x, w):
        kept = []

        def message(u, v, e):
            m = u * v
            kept.extend([m, m[:, :2], (m + e)[:, 2:]])
            kept[1] += kept[2].sin()
            return m * kept[1].sum(1, keepdim=True)

        (force,) = torch.autograd.grad(step(message, x, w).square().sum(), kept[asked], create_graph=True)
        force.sin().sum().backward()
        return force

    same_as_plain(scenario)


def test_writes_that_autograd_forbids_are_still_errors(g, features):
    x, _ = features()
    with pytest.raises(RuntimeError, match="multiple views"):
        (ef.source(g, x) * 2).chunk(2, 1)[0][:, 0].mul_(2)
    m = ef.source(g, x) * 2
    with torch.no_grad():
        part = m[:, :2]
    with pytest.raises(RuntimeError, match="created in no_grad mode"):
        part.mul_(2)


def test_write_without_gradients_passes_the_gradient_on_unchanged(message_as_plain):
    def message(u, v, e):
        m = u + v
        with torch.no_grad():
            m *= 3
        return m * e

    message_as_plain(message)


def test_write_keeps_the_dtype_and_the_shape(g):
    m = ef.source(g, torch.ones(12, 1))
    m += torch.ones(43, 1, dtype=torch.float64)
    assert m.dtype == torch.float32 and m.eq(2).all()
    with pytest.raises(RuntimeError, match="broadcast shape"):
        ef.source(g, torch.ones(12, 1)).add_(torch.ones(4))


def test_out_argument(same_as_plain):
    def message(u, v, e):
        torch.mul(v, e, out=u)
        return u + v

    same_as_plain(torch.no_grad()(lambda step, x, w: step(message, x, w)))


@views
@pytest.mark.parametrize("written", ["view", "base"])
def test_write_to_a_view_or_its_base(message_as_plain, view, written):
    def message(u, v, e):
        m = u + v
        part = view(m)
        before = part + 1
        (part if written == "view" else m).mul_(3)
        return m * part.sum() + before.sum()

    message_as_plain(message)


@views
def test_view_of_a_stored_value_is_written_through(message_as_plain, view):
    def message(u, v, e):
        u.add_(1)
        view(u).mul_(3)
        return u * e

    message_as_plain(message)


@views
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_views_without_gradients(same_as_plain, view, mode):
    def message(u, v, e):
        total = (view(v) * 2).sum()
        view(u).mul_(3)
        return u * total

    same_as_plain(mode()(lambda step, x, w: step(message, x, w)))


@views
def test_write_to_edge_data_reaches_the_users_tensor(same_as_plain, view):
    def message(u, v, e):
        view(e).mul_(3)
        return u * e

    def scenario(step, x, w):
        weights = w + 0
        out = step(message, x, weights)
        (out.sin().sum() + weights.sum()).backward()
        return out, weights

    same_as_plain(scenario)


def test_edge_data_is_returned_as_the_users_own_tensor(g, features):
    g.edata["w"] = features()[1]
    g.apply_edges(lambda edges: {"same": edges.data["w"]})
    assert g.edata["same"] is g.edata["w"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("read", [torch.Tensor.tolist, torch.median, lambda m: m[:, :2].median()])
def test_first_read_without_gradients(message_as_plain, mode, read):
    def message(u, v, e):
        m = u * v
        with mode():
            read(m)
        m += e
        return m

    message_as_plain(message)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize(
    "change",
    [
        lambda m: setattr(m, "data", torch.zeros(43, 4)),
        lambda m: setattr(torch.zeros(43, 4), "data", m),
        lambda m: m.unsqueeze_(1),
        lambda m: m.t_(),
        lambda m: m.resize_(100, 4),
        lambda m: m.set_(torch.zeros(3)),
        lambda m: torch.add(torch.ones(2), 1, out=m),
    ],
)
def test_changing_its_shape_or_memory_is_an_error(g, change):
    m = ef.source(g, torch.ones(12, 4))
    with pytest.raises(RuntimeError, match="deferred edge value"):
        change(m)
    assert m.shape == (43, 4) and m.isfinite().shape == (43, 4)


def test_other_subclasses_can_still_be_assigned_to_data():
    class Tagged(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            with torch._C._DisableTorchDispatch():
                return operator(*args, **(kwargs or {}))

    target = torch.zeros(2)
    target.data = torch.Tensor._make_subclass(Tagged, torch.ones(3))
    assert target.tolist() == [1, 1, 1]


def test_a_write_reaches_a_view_taken_along_several_axes(g):
    x = torch.randn(g.num_nodes(), 3, 4, requires_grad=True)

    def step():
        m = ef.source(g, x) * 2
        part = m[:, 1, :2]
        m.add_(1)
        part.mul_(3)
        return ef.aggregate(g, part), ef.aggregate(g, m)

    check(step, [x], fused=False)
