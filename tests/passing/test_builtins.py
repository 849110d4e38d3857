"""Built-in functions and `edgefuse.ops`, with DGL as the oracle."""

import itertools

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
import edgefuse.function as fn

OPS = ["add", "sub", "mul", "div", "dot"]
REDUCERS = ["sum", "mean", "max", "min"]
BINARY = [f"{lhs}_{op}_{rhs}" for lhs, rhs in itertools.permutations("uve", 2) for op in OPS]
REDUCING = [
    f"{name}_{reduce}" for name in ["copy_u", "copy_e"] + [f"u_{op}_e" for op in OPS[:4]] for reduce in REDUCERS
]


def operand(place, *shape):
    return (torch.rand(43 if place == "e" else 12, *shape, dtype=torch.float64) + 0.5).requires_grad_()


def operands(name):
    return [operand(place, 3) for place in name.split("_") if place in ("u", "v", "e")]


@pytest.mark.parametrize("name", ["copy_u", "copy_v", "copy_e", *BINARY, *REDUCING])
def test_ops(dgl, g, dgl_g, with_gradients, name):
    inputs = operands(name)
    ours, theirs = getattr(ef.ops, name)(g, *inputs), getattr(dgl.ops, name)(dgl_g, *inputs)
    theirs = theirs.masked_fill(theirs.isinf(), 0)  # DGL's operators leave ±inf at a node without messages
    assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))


@pytest.mark.parametrize(("name", "reduce"), list(zip(["copy_u", "copy_e", *BINARY], itertools.cycle(REDUCERS))))
def test_functions(dgl, g, dgl_g, name, reduce):
    inputs = dict(zip("ab", operands(name), strict=False))
    results = []
    for graph, functions in ((g, fn), (dgl_g, dgl.function)):
        for field, rows in inputs.items():
            (graph.edata if len(rows) == 43 else graph.ndata)[field] = rows
        message = getattr(functions, name)(*inputs, "m")
        graph.update_all(message, getattr(functions, reduce)("m", "out"))
        assert "m" not in graph.edata
        graph.apply_edges(message)
        results.append((graph.ndata["out"], graph.edata["m"]))
    assert_close(*results)


@pytest.mark.parametrize(
    ("op", "left", "right"),
    [
        ("mul", (), ()),
        ("mul", (), (1,)),
        ("mul", (2, 3), ()),
        ("add", (3,), (2, 1)),
        ("div", (2, 1), (1, 3)),
        ("dot", (), ()),
        ("dot", (3,), (2, 3)),
    ],
)
def test_broadcasting(dgl, g, dgl_g, with_gradients, op, left, right):
    inputs = operand("u", *left), operand("e", *right)
    ours, theirs = ef.ops.gsddmm(g, op, *inputs, "u", "e"), dgl.ops.gsddmm(dgl_g, op, *inputs, "u", "e")
    assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))
    assert_close(ef.ops.gspmm(g, op, "sum", *inputs), dgl.ops.copy_e_sum(dgl_g, theirs))


@pytest.mark.parametrize("norm_by", ["dst", "src"])
def test_edge_softmax(dgl, g, dgl_g, with_gradients, norm_by):
    scores = operand("e", 2, 1)
    ours = ef.nn.functional.edge_softmax(g, scores, norm_by=norm_by)
    theirs = dgl.ops.edge_softmax(dgl_g, scores, norm_by=norm_by)
    assert_close(with_gradients(ours, [scores]), with_gradients(theirs, [scores]))


def test_edge_softmax_over_some_edges(dgl, g, dgl_g):
    ids, scores = torch.arange(0, 43, 2), torch.randn(22, 1)
    assert_close(ef.ops.edge_softmax(g, scores, ids), dgl.ops.edge_softmax(dgl_g, scores, ids))


def test_rows_times_their_own_matrices(with_gradients):
    rows, matrices = torch.randn(6, 4, requires_grad=True), torch.randn(4, 4, 3, requires_grad=True)

    def assert_picks(result, kinds):
        expected = (rows.unsqueeze(1) @ matrices[kinds]).squeeze(1)
        assert_close(*(with_gradients(each, [rows, matrices]) for each in (result, expected)))

    kinds = torch.tensor([2, 0, 2, 1, 0, 2])
    assert_picks(ef.ops.gather_mm(rows, matrices, idx_b=kinds), kinds)
    assert_picks(ef.ops.segment_mm(rows, matrices, torch.tensor([2, 0, 3, 1])), torch.tensor([0, 0, 2, 2, 2, 3]))
    with pytest.raises(ValueError, match="4"):
        ef.ops.gather_mm(rows, matrices, idx_b=kinds + 2)


def test_segments():
    lengths, rows = torch.tensor([2, 0, 3]), torch.randn(5, 4)
    assert_close(
        ef.ops.segment_reduce(lengths, rows, "max"), torch.stack([rows[:2].amax(0), torch.zeros(4), rows[2:].amax(0)])
    )
    assert_close(ef.ops.segment_softmax(lengths, rows), torch.cat([rows[:2].softmax(0), rows[2:].softmax(0)]))


def test_a_real_infinity_survives_max():
    g = ef.graph(([0], [1]))
    assert ef.ops.copy_u_max(g, torch.tensor([-torch.inf, 1.0])).tolist() == [0, -torch.inf]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: ef.ops.u_add_v(g, operand("u", 2), operand("v", 3)), r"broadcast, got shapes \(2,\) and \(3,\)"),
        (lambda g: ef.ops.u_dot_v(g, operand("u", 3), operand("v", 1)), "same last axis"),
        (lambda g: ef.ops.gspmm(g, "pow", "sum", operand("u"), operand("e")), "op must be one of.*'pow'"),
        (lambda g: ef.ops.gsddmm(g, "add", operand("u"), operand("v"), "w"), "must be one of.*'w'"),
        (lambda g: ef.ops.edge_softmax(g, operand("e"), norm_by="both"), "norm_by must be one of.*'both'"),
        (lambda g: ef.ops.segment_reduce(torch.tensor([1, 2]), torch.ones(4)), "add up to 3, but expected 4"),
        (lambda g: ef.ops.segment_reduce(torch.tensor([5, -1]), torch.ones(4)), "at least 0, got -1"),
    ],
)
def test_bad_arguments_are_refused(g, call, message):
    with pytest.raises(ValueError, match=message):
        call(g)
