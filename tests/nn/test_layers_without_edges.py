"""Transformers, and the layers on dense matrices, triples and directions, against DGL's with the same weights."""

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from tests.support.oracle import as_list, gradients

pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


def rows(*shape):
    return torch.randn(shape, requires_grad=True)


def graph(library):
    return library.graph(([0, 1, 2, 3, 3, 4, 0], [1, 2, 3, 4, 0, 0, 1]))


def batch(library):
    return library.batch([graph(library), library.graph(([0], [1]))])


def bipartite(library):
    return library.heterograph({("a", "to", "b"): ([0, 1, 4, 2], [0, 1, 1, 2])})


def block(library):
    return library.to_block(library.graph(([0, 3, 2, 1], [0, 0, 1, 1])))


def eigenvalues():
    return torch.rand(6, 1).expand(6, 4).index_fill(1, torch.tensor([3]), torch.nan)


def pairs():
    return torch.randint(-1, 5, (2, 3, 3))


def hidden():
    return torch.rand(2, 3, 3).lt(0.4) & ~torch.eye(3, dtype=torch.bool)


CASES = [
    (
        "DGNConv",
        (4, 4, ["dir2-av", "max", "dir1-dx"], ["attenuation"], 1.5, 0, 1, 2),
        lambda: [graph, rows(5, 4), rows(7, 2), rows(5, 2)],
    ),
    ("EdgeGATConv", (3, 2, 4, 2), lambda: [graph, rows(5, 3), rows(7, 2), True]),
    (
        "EdgeGATConv",
        ((3, 6), 2, 4, 2, 0, 0, 0.1, False, torch.tanh),
        lambda: [bipartite, (rows(5, 3), rows(3, 6)), rows(4, 2)],
    ),
    ("EdgeGATConv", (3, 2, 4, 2), lambda: [block, rows(4, 3), rows(4, 2)]),
    *[
        ("DenseGraphConv", (3, 4 - i, norm), lambda: [torch.rand(4, 5), rows(5, 3)])
        for i, norm in enumerate(["none", "right", "both"])
    ],
    ("DenseSAGEConv", (3, 2, 0, True, torch.tanh, torch.exp), lambda: [torch.rand(4, 5), (rows(5, 3), rows(4, 3))]),
    ("DenseChebConv", (3, 2, 4), lambda: [torch.rand(5, 5), rows(5, 3), 1.7]),
    ("SetTransformerEncoder", (6, 2, 4, 7, 2), lambda: [batch, rows(7, 6)]),
    ("SetTransformerEncoder", (6, 2, 4, 7, 1, "isab", 3), lambda: [batch, rows(7, 6)]),
    ("SetTransformerDecoder", (6, 2, 4, 7, 1, 3), lambda: [batch, rows(7, 6)]),
    ("BiasedMHA", (6, 2, False, "mul"), lambda: [rows(2, 3, 6), rows(2, 3, 3, 2), hidden()]),
    ("GraphormerLayer", (6, 5, 2), lambda: [rows(2, 3, 6), rows(2, 3, 3, 2), hidden()]),
    ("GraphormerLayer", (6, 5, 2, "add", True), lambda: [rows(2, 3, 6)]),
    ("EGTLayer", (6, 4, 2, 1), lambda: [rows(2, 3, 6), rows(2, 3, 3, 4), torch.where(hidden(), -torch.inf, 0)]),
    ("EGTLayer", (6, 4, 2, 0, 0, 0, torch.nn.Tanh(), False), lambda: [rows(2, 3, 6), rows(2, 3, 3, 4)]),
    ("DegreeEncoder", (3, 4), lambda: [pairs() + 1]),
    ("DegreeEncoder", (3, 4, "in"), lambda: [pairs()[0] + 1]),
    ("SpatialEncoder", (3, 2), lambda: [pairs()]),
    ("PathEncoder", (3, 4, 2), lambda: [pairs(), rows(2, 3, 3, 3, 4)]),
    ("SpatialEncoder3d", (4, 2, 5), lambda: [rows(2, 3, 3), pairs()[:, 0]]),
    ("SpatialEncoder3d", (4, 2, 5), lambda: [rows(2, 3, 3)]),
    ("LapPosEncoder", ("Transformer", 1, 4, 6, 2, False, 1), lambda: [eigenvalues(), rows(6, 4)]),
    ("LapPosEncoder", ("DeepSet", 3, 4, 6, 1, True, 3), lambda: [eigenvalues(), rows(6, 4)]),
    ("LapPosEncoder", ("DeepSet", 1, 4, 6), lambda: [eigenvalues(), rows(6, 4)]),
    ("TransE", (3, 4, 2), lambda: [rows(5, 4), rows(5, 4), torch.tensor([2, 0, 2, 2, 0])]),
    ("TransR", (3, 2, 4), lambda: [rows(5, 4), rows(5, 4), torch.tensor([2, 0, 2, 2, 0])]),
]


@pytest.mark.parametrize(("name", "arguments", "inputs"), CASES, ids=[case[0] for case in CASES])
def test_results_and_gradients_are_dgls(dgl, name, arguments, inputs):
    ours, theirs = (getattr(library.nn, name)(*arguments).eval() for library in (ef, dgl))
    for weight in theirs.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    ours.load_state_dict(theirs.state_dict())
    inputs, found = inputs(), []
    for library, layer in (ef, ours), (dgl, theirs):
        results = as_list(layer(*(own(library) if callable(own) else own for own in inputs)))
        leaves = [own for own in inputs if torch.is_tensor(own)] + [own for _, own in sorted(layer.named_parameters())]
        has_backward = "DeepSet" not in arguments  # DGL's writes into a result that its backward needs
        found.append([*results, *(gradients(results, leaves) if has_backward else ())])
    assert_close(*found, rtol=1e-3, atol=1e-4)


def test_the_dense_chebyshev_layer_finds_the_largest_eigenvalue():
    g, x, layer = ef.to_bidirected(graph(ef)), torch.randn(5, 3), ef.nn.DenseChebConv(3, 2, 3)
    assert_close(layer(g.adj().to_dense(), x), layer(g.adj().to_dense(), x, ef.laplacian_lambda_max(g)[0]))


def test_grouped_residuals_are_dgls(dgl):
    ours, theirs = (own.nn.GroupRevRes(own.nn.GraphConv(2, 2, activation=torch.tanh), 3) for own in (ef, dgl))
    ours.load_state_dict(theirs.state_dict())
    x, found = rows(5, 6), []
    for library, layer in (ef, ours), (dgl, theirs):
        x.grad, out = None, layer(graph(library), x.clone())  # DGL frees the memory of its input
        values = out.detach().clone()
        out.square().sum().backward()
        found.append([values, x.grad, [weight.grad for weight in layer.parameters()]])
    assert_close(*found, rtol=1e-3, atol=1e-4)
