"""`edgefuse.sparse` against dense matrices. DGL's own doesn't load beside a current PyTorch."""

import operator

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse import sparse
from tests.support.oracle import gradients


def drawn(rows, columns, *entry, count=9):
    places = torch.randperm(rows * columns)[:count]
    val = (torch.rand(count, *entry) + 1).requires_grad_()
    return sparse.from_coo(places // columns, places % columns, val, (rows, columns))


def assert_same(actual, expected, *inputs):
    actual = actual.to_dense()
    inputs = [getattr(own, "val", own) for own in inputs]
    assert_close([actual, *gradients([actual], inputs)], [expected, *gradients([expected], inputs)])


def test_every_form_gives_the_same_matrix():
    A = drawn(4, 6)
    (by_row, columns, row_order), (by_column, rows, column_order) = A.csr(), A.csc()
    for other in (
        sparse.spmatrix(A.indices(), A.val, A.shape),
        sparse.from_csr(by_row, columns, A.val[row_order], A.shape),
        sparse.from_csc(by_column, rows, A.val[column_order], A.shape),
        sparse.from_torch_sparse(sparse.to_torch_sparse_coo(A)),
        A.T.t().double().float().coalesce(),
    ):
        assert_same(other, A.to_dense(), A)
    assert sparse.from_coo([0, 2, 0], [1, 0, 1]).to_dense().tolist() == [[0, 2], [0, 0], [1, 0]]
    assert_close(sparse.identity((2, 3)).to_dense(), torch.eye(2, 3))
    assert sparse.diag(torch.tensor([2.0, 4.0])).inv().to_dense().tolist() == [[0.5, 0], [0, 0.25]]
    assert sparse.diag(torch.ones(3)).is_diag() and not A.is_diag() and not A.has_duplicate()


def test_products():
    A, B, wide = drawn(4, 5), drawn(5, 3), drawn(4, 5, 2)
    x, y, heads = (torch.randn(shape, requires_grad=True) for shape in [(5, 3), (4, 3), (5, 3, 2)])
    assert_same(A @ x, A.to_dense() @ x, A, x)
    assert_same(sparse.spmm(A.T, y[:, 0]), A.to_dense().T @ y[:, 0], A, y)
    assert_same(sparse.spspmm(A, B), A.to_dense() @ B.to_dense(), A, B)
    assert_same(sparse.bspmm(wide, heads), torch.einsum("ijk,jdk->idk", wide.to_dense(), heads), wide, heads)
    assert_same(sparse.sddmm(A, y, x.T), y @ x.T * A.to_dense(), A, x, y)
    assert_same(sparse.sddmm(A, y[:, 0], x[:, 0]), y[:, :1] * x[:, 0] * A.to_dense(), A, x, y)
    expected = torch.einsum("idk,jdk,ij->ijk", heads[:4], heads, A.to_dense())
    assert_same(sparse.bsddmm(A, heads[:4], heads.transpose(0, 1)), expected, A, heads)


def test_attention_is_one_fused_step():
    A, q, v = drawn(5, 5, count=20), torch.randn(5, 4, requires_grad=True), torch.randn(5, 3)
    with ef.explain() as report:
        out = sparse.sddmm(A, q, q.T).softmax() @ v
    scores = (q @ q.T * A.to_dense()).masked_fill(A.to_dense() == 0, -torch.inf)
    assert_same(out, scores.softmax(1) @ v, A, q)
    assert report.fused


@pytest.mark.parametrize("dim", [0, 1, None])
def test_reductions_and_softmax_skip_what_is_not_stored(dim):
    A = drawn(4, 12)
    groups = [A.val] if dim is None else [A.val[A.coo()[1 - dim] == i] for i in range(A.shape[1 - dim])]
    for name, reduce in {
        "sum": torch.sum,
        "smean": torch.mean,
        "smax": torch.max,
        "smin": torch.min,
        "sprod": torch.prod,
    }.items():
        expected = torch.stack([reduce(own) if len(own) else torch.zeros(()) for own in groups]).squeeze(0)
        assert_close(getattr(sparse, name)(A, dim), expected)
    if dim is not None:
        expected = A.to_dense().masked_fill(A.to_dense() == 0, -torch.inf).softmax(dim).nan_to_num()
        assert_close(sparse.softmax(A, dim).to_dense(), expected)


def test_arithmetic():
    A, B, v = drawn(4, 5), drawn(4, 5), torch.rand(5) + 1
    for op in operator.add, operator.sub, operator.mul:
        for other in B, A:
            assert_same(op(A, other), op(A.to_dense(), other.to_dense()), A, B)
    assert_same(-(2 * A**2 / 3) / A.coalesce(), -2 * A.to_dense() / 3, A)
    assert_same(sparse.sp_div_v(A, v), A.to_dense() / v, A)
    assert_same(sparse.sp_broadcast_v(A, v[:4, None], "mul"), A.to_dense() * v[:4, None], A)


def test_what_does_not_fit_is_refused():
    A = drawn(4, 5)
    for call, message in [
        (lambda: A @ torch.ones(4, 2), "cannot multiply"),
        (lambda: A + A.T, "of one shape"),
        (lambda: A / drawn(4, 5, count=3), "an entry at each of its places"),
        (lambda: sparse.sddmm(A, torch.ones(4, 2), torch.ones(5, 2)), "is no matrix of"),
        (lambda: sparse.from_coo([4], [0], shape=(4, 5)), r"must be in \[0, 4\)"),
        (lambda: sparse.val_like(A, torch.ones(3)), "expected 9 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_graphs_matrix_under_dgls_rules(g, monkeypatch):
    expected = g.adj().to_dense()
    monkeypatch.setattr("edgefuse.graphs.dgl_rules.apply", True)
    assert_close((g.adj().coo(), g.adj().to_dense()), (g.edges(), expected))
