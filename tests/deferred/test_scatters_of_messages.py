"""PyTorch's scatters of a deferred value fuse when their index is the graph's targets."""

import pytest
import torch

import edgefuse as ef


def along(index, m):
    return index[:, None].expand_as(m)


SCATTERS = {
    "index_add": lambda start, index, m: start.index_add(0, index, m),
    "index_add_": lambda start, index, m: start.index_add_(0, index, m),
    "scatter_add_": lambda start, index, m: start.scatter_add_(0, along(index, m), m),
    "mean": lambda start, index, m: start.scatter_reduce_(0, along(index, m), m, "mean", include_self=False),
    "amax": lambda start, index, m: torch.scatter_reduce(start, 0, along(index, m), m, "amax", include_self=False),
    "scaled": lambda start, index, m: start.index_add(0, index, m, alpha=2),
    "with the start": lambda start, index, m: start.scatter_reduce(0, along(index, m), m, "amax"),
}
OTHERS = {
    "other index": lambda start, index, m: start.index_add(0, index.flip(0), m),
}


@pytest.mark.parametrize("name", SCATTERS | OTHERS)
def test_scatter(g, endpoints, features, with_gradients, name):
    (sources, targets), (x, w), scatter = endpoints, features(), (SCATTERS | OTHERS)[name]
    with ef.explain() as report:
        ours = with_gradients(scatter(x.sin(), targets, ef.source(g, x) * w), [x, w])
    torch.testing.assert_close(ours, with_gradients(scatter(x.sin(), targets, x[sources] * w), [x, w]))
    assert report.fused == (name in SCATTERS)
