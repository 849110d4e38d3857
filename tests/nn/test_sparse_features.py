import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from edgefuse.nn import GATConv, GraphConv, SparseFeatures


@pytest.fixture
def matrix():
    return torch.randn(12, 6) * (torch.rand(12, 6) < 0.3)


@pytest.mark.parametrize("layout", [torch.Tensor.clone, torch.Tensor.to_sparse])
def test_acts_as_the_dense_matrix(matrix, with_gradients, layout):
    sparse, linear = SparseFeatures.from_tensor(layout(matrix)), torch.nn.Linear(6, 4)
    assert_close(sparse.to_dense(), matrix)
    assert_close(*(with_gradients(linear(x), linear.parameters()) for x in (sparse, matrix)))


@pytest.mark.parametrize(
    "build",
    [lambda: GraphConv(6, 9), lambda: GraphConv(6, 6, weight=False), lambda: GATConv(6, 3, 2, residual=True)],
)
def test_layers_accept_it(g, matrix, with_gradients, build):
    layer = build()
    assert_close(
        *(with_gradients(layer(g, x), layer.parameters()) for x in (SparseFeatures.from_tensor(matrix), matrix))
    )


def test_dropout_draws_one_mask_over_the_stored_values():
    sparse = SparseFeatures.from_tensor(torch.ones(100, 40).triu())
    dropped = F.dropout(sparse, 0.75)
    product = dropped @ torch.eye(40)
    assert_close(product, dropped.to_dense())
    assert product.unique().tolist() == [0, 4]
    assert product.count_nonzero() / 820 == pytest.approx(0.25, abs=0.06)
    assert F.dropout(sparse, 0.75, training=False) is sparse


def test_other_uses_are_refused(matrix):
    sparse = SparseFeatures.from_tensor(matrix)
    with pytest.raises(TypeError, match="not relu; use to_dense"):
        torch.relu(sparse)
    with pytest.raises(ValueError, match=r"shape \(6, any\), got \(5, 2\)"):
        sparse @ torch.ones(5, 2)
