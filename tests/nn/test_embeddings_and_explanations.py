import math

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from tests.support.twins import TYPED, twins


def two_cliques():
    return ef.graph(tuple(torch.block_diag(*[1 - torch.eye(5)] * 2).nonzero().T))


@pytest.mark.parametrize("fast_neg", [True, False])
def test_deepwalk_tells_communities_apart(fast_neg):
    model = ef.nn.DeepWalk(two_cliques(), 8, walk_length=6, window_size=2, fast_neg=fast_neg)
    optimiser = torch.optim.SparseAdam(model.parameters(), 0.1)
    assert model(model.sample([0, 7])).item() == pytest.approx(6 * math.log(2))
    for _ in range(30):
        optimiser.zero_grad()
        model(model.sample(range(10))).backward()
        optimiser.step()
    z = torch.nn.functional.normalize(model.node_embed.weight)
    assert (z[:5] @ z[:5].T).min() > (z[:5] @ z[5:].T).max()


def test_deepwalks_loss_for_nearby_nodes_is_dgls_and_skips_dead_ends(dgl):
    ours, theirs = (own.nn.DeepWalk(own.rand_graph(6, 9), 4, 5, 2, neg_weight=0, sparse=False) for own in (ef, dgl))
    theirs.load_state_dict(state := {name: 2 * torch.randn(6, 4) for name in ours.state_dict()})
    ours.load_state_dict(state)
    walks = torch.randint(6, (3, 5))
    assert_close(ours(walks), theirs(walks))
    assert_close(ours(torch.cat([walks, torch.tensor([[2, -1, -1, -1, -1]])])), theirs(walks))


def test_metapath2vec_is_dgls(dgl):
    edges = {("user", "in", "firm"): ([0, 1, 2], [0, 1, 1]), ("firm", "has", "user"): ([0, 1], [0, 2])}
    ours, theirs = (own.nn.MetaPath2Vec(own.heterograph(edges), ["in", "has"], 1, 4, 2, False) for own in (ef, dgl))
    theirs.load_state_dict(state := {name: 2 * torch.randn(5, 4) for name in ours.state_dict()})
    ours.load_state_dict(state)
    assert ours.local_to_global_nid == theirs.local_to_global_nid
    visits = torch.tensor([1, 2, 2, 1, 3]).double()
    assert_close(ours.neg_prob, visits**0.75 / (visits**0.75).sum())
    u, v, w = ours.sample([1])
    assert sorted(zip(u.tolist(), v.tolist(), strict=True)) == [(1, 3), (1, 4), (3, 1), (4, 1)]
    assert_close(ours(u, v, w), theirs(u, v, w))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = torch.nn.Linear(3, 4), torch.nn.Dropout()

    def forward(self, graph, feat, eweight=None, pooled=False):
        is_typed = isinstance(feat, dict)
        feat = feat if is_typed else {"_N": feat}
        out = {ntype: self.dropout(self.linear(rows)) for ntype, rows in feat.items()}
        for etype in graph.canonical_etypes:
            u, v = graph.edges(etype=etype)
            weights = 1 if eweight is None else (eweight[etype] if is_typed else eweight).unsqueeze(1)
            out[etype[2]] = out[etype[2]].index_add(0, v, self.linear(feat[etype[0]])[u] * weights)
        if pooled:
            return torch.cat(list(out.values())).mean(0, keepdim=True)
        return out if is_typed else out["_N"]


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("typed", [False, True])
def test_explanations_are_dgls(dgl, typed, pooled):
    graphs, model, found = twins(dgl, TYPED if typed else [("_N", "_E", "_N")]), Model(), []
    for library, g in zip((ef, dgl), graphs, strict=True):
        torch.manual_seed(1)
        kind = library.nn.HeteroGNNExplainer if typed else library.nn.GNNExplainer
        explainer, node = kind(model, 2, num_epochs=5, log=False), ["user", 1][not typed :]
        feat = {ntype: x.float() for ntype, x in g.ndata["x"].items()} if typed else g.ndata["x"].float()
        results = explainer.explain_graph(g, feat, pooled=True) if pooled else explainer.explain_node(*node, g, feat)
        found.append([own.edata[ef.EID] if hasattr(own, "edata") else own for own in results])
        assert library is dgl or (model.dropout.training and model.linear.weight.grad is None)
    assert_close(*found)


def test_the_edge_that_decides_gets_the_largest_mask():
    g, x = ef.graph(([1, 2, 3], [0, 0, 0])), torch.tensor([[0.0, 0], [0, 1], [9, 0], [0, 1]])

    def model(g, x, eweight=1.0):
        return ef.aggregate(g, ef.source(g, x) * torch.as_tensor(eweight).view(-1, 1))

    _, _, columns, edges = ef.nn.GNNExplainer(model, 1, 0.1, 30, alpha2=0, beta1=0.1).explain_node(0, g, x)
    assert edges.round().tolist() == [0, 1, 0] and columns.round().tolist() == [1, 0]


@pytest.mark.parametrize(
    ("outputs", "of_edges", "of_columns"), [(2, [-1.0, 9, -2], [9.0, -3]), (1, [0.0, 9, 0], [9.0, 0])]
)
def test_shapley_effects_of_a_sum_are_its_terms(outputs, of_edges, of_columns):
    g, x = ef.graph(([1, 2, 3], [0, 0, 0])), torch.tensor([[0.0, 0], [0, 1], [9, 0], [0, 2]])

    def model(g, x, eweight=1.0):
        return ef.aggregate(g, ef.source(g, x) * torch.as_tensor(eweight).view(-1, 1))[:, :outputs].detach()

    _, _, columns, edges = ef.nn.GNNExplainer(model, 1, method="shapley").explain_node(0, g, x)
    assert_close((edges, columns), (torch.tensor(of_edges), torch.tensor(of_columns)))


def test_shapley_effects_of_whole_numbers_are_not_rounded_and_a_lone_node_has_none():
    g, x = ef.graph(([1], [0])), torch.tensor([[0], [3]])

    def model(g, x, eweight=1):
        return ef.aggregate(g, ef.source(g, x / 2) * torch.as_tensor(eweight).view(-1, 1))

    explainer = ef.nn.GNNExplainer(model, 1, method="shapley")
    assert [explainer.explain_node(node, g, x)[3].tolist() for node in (0, 1)] == [[1.5], []]


def test_shapley_effects_come_by_type():
    g = ef.heterograph({("a", "adds", "c"): ([0, 1], [0, 0]), ("b", "takes", "c"): ([0], [0])})
    x = {"a": torch.tensor([[1.0, 2], [3, 4]]), "b": torch.tensor([[5.0]]), "c": torch.ones(1, 1)}
    adds, takes = g.canonical_etypes

    def model(g, x, eweight=None):
        weights = eweight or {adds: 1, takes: 1}
        return ((x["a"].sum(1) * weights[adds]).sum() - x["b"] * weights[takes]).view(1, 1)

    columns, edges = ef.nn.HeteroGNNExplainer(model, 1, method="shapley").explain_graph(g, x)
    assert {key: own.tolist() for key, own in edges.items()} == {adds: [3, 7], takes: [-5]}
    assert {key: own.tolist() for key, own in columns.items()} == {"a": [4, 6], "b": [-5], "c": [0]}
    with pytest.raises(ValueError, match="shapley"):
        ef.nn.GNNExplainer(model, 1, method="shap")
