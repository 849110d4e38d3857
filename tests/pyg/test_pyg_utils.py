"""`edgefuse.utils` against `torch_geometric.utils`."""

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse import utils

theirs = pytest.importorskip("torch_geometric.utils")


@pytest.fixture(params=["some", "none"])
def edges(request, endpoints):
    return torch.stack(endpoints).unique(dim=1)[:, : None if request.param == "some" else 0]


@pytest.mark.parametrize("function", ["add_self_loops", "add_remaining_self_loops"])
@pytest.mark.parametrize("fill", [None, 2.5, torch.tensor([1.0, 2.0]), "mean", "add"])
@pytest.mark.parametrize("num_nodes", [None, 14])
def test_adding_loops(function, fill, num_nodes, edges, with_gradients):
    attributes = torch.randn(edges.shape[1], 2, requires_grad=True)
    found, expected = (getattr(lib, function)(edges, attributes, fill, num_nodes) for lib in (utils, theirs))
    assert_close(found[0], expected[0])
    assert_close(with_gradients(found[1], [attributes]), with_gradients(expected[1], [attributes]))
    assert_close(getattr(utils, function)(edges, num_nodes=num_nodes), (expected[0], None))


def test_loops_of_a_bipartite_graph(edges):
    assert_close(utils.add_self_loops(edges, num_nodes=(15, 12)), theirs.add_self_loops(edges, num_nodes=(15, 12)))


def test_removing_loops(edges):
    for attributes in (None, torch.randn(edges.shape[1], 2)):
        assert_close(utils.remove_self_loops(edges, attributes), theirs.remove_self_loops(edges, attributes))


@pytest.mark.parametrize("options", [{}, {"num_nodes": 14}, {"dtype": torch.int64}, {"dtype": torch.float64}])
def test_degree(options, edges):
    assert_close(utils.degree(edges[1], **options), theirs.degree(edges[1], **options))


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "max", "mul"])
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("dim_size", [None, 14])
def test_scatter(reduce, dim, dim_size, edges, with_gradients):
    src = torch.randn(edges.shape[1], 2, 3).movedim(0, dim).requires_grad_()
    found, expected = (lib.scatter(src, edges[1], dim, dim_size, reduce) for lib in (utils, theirs))
    assert_close(with_gradients(found, [src]), with_gradients(expected, [src]))


@pytest.mark.parametrize("dim", [0, -1])
def test_softmax(dim, edges, with_gradients):
    src = torch.randn(edges.shape[1], 3).movedim(0, dim).requires_grad_()
    found, expected = (lib.softmax(src, edges[1], dim=dim) for lib in (utils, theirs))
    assert_close(with_gradients(found, [src]), with_gradients(expected, [src]))


def test_softmax_by_offsets():
    src, ptr = torch.randn(7, 2), torch.tensor([0, 3, 3, 7])
    assert_close(utils.softmax(src, ptr=ptr), theirs.softmax(src, ptr=ptr))


@pytest.mark.parametrize("by", [0, 1])
def test_deferred_rows_fuse_by_their_targets_and_are_right_by_any_index(by, g, endpoints):
    def attend(lib, rows):
        return lib.scatter(lib.softmax(rows, endpoints[by], num_nodes=12) * rows, endpoints[by], 0, 12)

    x = torch.randn(12, 4)
    with ef.explain() as report:
        assert_close(attend(utils, ef.source(g, x) * 2), attend(theirs, x[endpoints[0]] * 2))
    assert report.fused == (by == 1)


IDS = torch.tensor([0, 2, 2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: utils.degree(IDS, 2), ValueError, r"holds 2, .* \[0, 2\)"),
        (lambda: utils.degree(-IDS, 3), ValueError, "holds -2"),
        (lambda: utils.degree(IDS.float()), TypeError, "torch.float32"),
        (lambda: utils.degree(IDS[None]), ValueError, r"\[1, 3\]"),
        (lambda: utils.scatter(torch.ones(3), IDS, dim_size=2), ValueError, "id 2"),
        (lambda: utils.scatter(torch.ones(4), IDS), ValueError, r"expected 3 entries .* \[4\]"),
        (lambda: utils.scatter(torch.ones(3), IDS, reduce="median"), ValueError, "got 'median'"),
        (lambda: utils.softmax(torch.ones(3)), ValueError, "index or ptr"),
        (lambda: utils.add_self_loops(IDS), ValueError, r"got \[3\]"),
        (lambda: utils.remove_self_loops(IDS.expand(2, 3), torch.ones(4)), ValueError, r"3 edges, got shape \[4\]"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
