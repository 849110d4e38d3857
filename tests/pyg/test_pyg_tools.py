"""PyG's tools give the same on our base class, and on accelerated layers, as on PyG's own."""

import copy
import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from test_changed_import import Rebased
from torch.testing import assert_close

import edgefuse as ef

pytestmark = pytest.mark.sampled

pyg = pytest.importorskip("torch_geometric")
masks = importlib.import_module("torch_geometric.explain.algorithm.utils")
METADATA = ["user", "item"], [("user", "buys", "item"), ("item", "sold", "user"), ("user", "knows", "user")]
NODE_CLASSES = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}


class Two(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).tanh(), edge_index)


@pytest.fixture(params=["rebased", "accelerated"])
def same_as_pyg(request):
    """Runs `use(make)` twice. `make(name, ...)` gives one of PyG's layers: as it is, then running on edgefuse."""

    def rebased(name, *args, **kwargs):
        return getattr(Rebased(), name)(*args, **kwargs)

    def plain(name, *args, **kwargs):
        return getattr(pyg.nn, name)(*args, **kwargs)

    def check(use):
        results = []
        ours = rebased if request.param == "rebased" else lambda *args, **kwargs: ef.accelerate(plain(*args, **kwargs))
        for make in plain, ours:
            torch.manual_seed(0)
            results.append(use(make))
        assert_close(results[1], results[0], atol=1e-4, rtol=1e-4)

    return check


@pytest.fixture
def x():
    return torch.randn(12, 4)


@pytest.fixture
def edges(endpoints):
    return torch.stack(endpoints)


@pytest.fixture
def typed(x, edges):
    return {"user": x, "item": x[:11] + 1}, dict(zip(METADATA[1], [edges, edges.flip(0), edges[:, :9]], strict=True))


@pytest.mark.parametrize("tool", ["to_hetero", "to_hetero_with_bases", "HeteroConv", "Sequential"])
def test_models_for_several_types(same_as_pyg, typed, tool, with_gradients):
    def use(make):
        first, second = make("SAGEConv", 4, 4), make("GATConv", 4, 4, add_self_loops=False)
        steps = [(first, "x, edge_index -> x"), torch.nn.Tanh(), (second, "x, edge_index -> x")]
        model = {
            "to_hetero": lambda: pyg.nn.to_hetero(Two(first, second), METADATA),
            "to_hetero_with_bases": lambda: pyg.nn.to_hetero_with_bases(Two(first, copy.deepcopy(first)), METADATA, 2),
            "HeteroConv": lambda: pyg.nn.HeteroConv(dict(zip(METADATA[1], [first, second], strict=False))),
            "Sequential": lambda: pyg.nn.to_hetero(pyg.nn.Sequential("x, edge_index", steps), METADATA),
        }[tool]()
        result = model(*typed)
        return with_gradients(torch.cat([result["user"], result["item"]]), model.parameters())

    same_as_pyg(use)


def test_embeddings_hops_and_summary(same_as_pyg, x, edges, monkeypatch):
    monkeypatch.setattr(sys.modules["torch_geometric.nn.summary"], "make_table", lambda rows, max_depth: len(rows))

    def use(make):
        model = Two(make("SAGEConv", 4, 4), make("GCNConv", 4, 4))
        return pyg.utils.get_embeddings(model, x, edges), pyg.utils.get_num_hops(model), pyg.nn.summary(model, x, edges)

    same_as_pyg(use)


@pytest.mark.parametrize("name", ["GNNExplainer", "PGExplainer", "AttentionExplainer", "GraphMaskExplainer"])
def test_explainers(same_as_pyg, x, edges, name):
    def use(make):
        layers = ("SAGEConv", "GraphConv") if name == "GraphMaskExplainer" else ("GCNConv", "GATConv")
        model = Two(*(make(layer, 4, 4) for layer in layers))
        options = {"AttentionExplainer": {}, "GraphMaskExplainer": {"num_layers": 2, "epochs": 2, "log": False}}
        algorithm = getattr(pyg.explain, name)(**options.get(name, {"epochs": 2}))
        node_mask = "attributes" if name in ("GNNExplainer", "GraphMaskExplainer") else None
        kind, target = ("phenomenon", torch.arange(12) % 4) if name == "PGExplainer" else ("model", None)
        explainer = pyg.explain.Explainer(model, algorithm, kind, NODE_CLASSES, node_mask, "object")
        for epoch in range(2) if name == "PGExplainer" else ():
            algorithm.train(epoch, model, x, edges, target=target, index=5)
        explanation = explainer(x, edges, target=target, index=5)
        assert explanation.edge_mask.any()
        return explanation.edge_mask, explanation.get("node_mask"), model(x, edges)

    same_as_pyg(use)


def test_explaining_a_model_for_several_types(same_as_pyg, typed):
    class Users(torch.nn.Module):
        def forward(self, x, edge_index):
            return self.inner(x, edge_index)["user"]

    def use(make):
        model = Users()
        model.inner = pyg.nn.to_hetero(Two(make("SAGEConv", 4, 4), make("SAGEConv", 4, 4)), METADATA)
        explainer = pyg.explain.Explainer(model, pyg.explain.GNNExplainer(2), "model", NODE_CLASSES, None, "object")
        return explainer(*typed, index=5).edge_mask_dict

    same_as_pyg(use)


@pytest.mark.parametrize("case", ["loops", "heads", "batched", "sparse", "left out"])
def test_the_gradient_of_a_mask_as_captum_takes_it(same_as_pyg, x, edges, case, with_gradients):
    edges = pyg.utils.coalesce(edges, sort_by_row=False)

    def use(make):
        second = make("GATConv", 4, 2, 2) if case == "heads" else make("GraphConv", 4, 4)
        model = Two(make("SAGEConv" if case == "sparse" else "GCNConv", 4, 4), second)
        model.first.explain = False if case == "left out" else None
        mask = torch.rand(edges.shape[1], requires_grad=True)
        masks.set_masks(model, mask, edges, apply_sigmoid=False)
        given = pyg.utils.to_torch_csr_tensor(edges.flip(0), size=12) if case == "sparse" else edges
        masked = with_gradients(model(torch.stack([x, -x]) if case == "batched" else x, given), [mask])
        masks.clear_masks(model)
        return masked, model(x, edges)

    same_as_pyg(use)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate", "message_and_aggregate", "edge_update"])
def test_hooks_see_and_replace_inputs_and_results(same_as_pyg, x, edges, step):
    def halve_inputs(_, inputs):
        def halved(value):
            if isinstance(value, tuple):
                return tuple(map(halved, value))
            return value / 2 if torch.is_tensor(value) and value.is_floating_point() else value

        return *inputs[:-1], {name: halved(value) for name, value in inputs[-1].items()}

    def use(make):
        layer, given = make("GATConv", 4, 4), edges
        if step == "message_and_aggregate":
            layer, given = make("SAGEConv", 4, 4), pyg.utils.to_torch_csr_tensor(edges.flip(0), size=12)
        handles = [
            getattr(layer, f"register_{step}_forward_pre_hook")(halve_inputs),
            getattr(layer, f"register_{step}_forward_hook")(lambda _, inputs, result: result + len(inputs)),
        ]
        hooked = layer(x, given)
        for handle in handles:
            handle.remove()
        assert not torch.allclose(hooked, layer(x, given))
        return hooked, layer(x, given)

    same_as_pyg(use)


def test_a_hook_on_the_aggregation_is_called(x, edges):
    layer = ef.MessagePassing("mean")
    expected = 2 * layer.propagate(edges, x=x)
    layer.aggr_module.register_forward_hook(lambda _, inputs, result: 2 * result)
    assert_close(layer.propagate(edges, x=x), expected)


def test_a_mask_that_is_missing_or_too_long(x, edges):
    layer = ef.MessagePassing()
    layer.explain = True
    with pytest.raises(ValueError, match="no edge mask is set"):
        layer.propagate(edges, x=x)
    masks.set_masks(layer, torch.ones(43), edges)
    with pytest.raises(ValueError, match="mask has 43 entries, but the layer sends 5 messages"):
        layer.propagate(edges[:, :5], x=x)


def test_a_mask_on_a_layer_that_adds_loops_beside_the_graphs_own(x, edges):
    layer, mask = ef.MessagePassing(), torch.rand(43)
    masks.set_masks(layer, mask, edges, apply_sigmoid=False)
    expected = x.index_add(0, edges[1], x[edges[0]] * mask[:, None])
    assert_close(layer.propagate(ef.utils.add_self_loops(edges, num_nodes=12)[0], x=x), expected)


def test_layers_fuse_while_masked_and_afterwards(same_as_pyg, x, edges):
    def use(make):
        layer = make("SAGEConv", 4, 4)
        results = []
        for change in lambda: masks.set_masks(layer, torch.rand(43), edges), lambda: masks.clear_masks(layer):
            change()
            with ef.explain() as report:
                results.append(layer(x, edges))
            assert report.fused or (type(layer) is pyg.nn.SAGEConv and "_index_select" not in vars(layer)), str(report)
        return results

    same_as_pyg(use)


def test_accelerate_keeps_a_mask_and_methods_that_were_set(x, edges):
    masked, replaced = pyg.nn.SAGEConv(4, 4), pyg.nn.GATConv(4, 4)
    masks.set_masks(masked, torch.rand(43), edges)
    replaced.edge_update = lambda index, **_: torch.ones(len(index), 1)
    for layer in masked, replaced:
        expected = layer(x, edges)
        assert_close(ef.accelerate(layer)(x, edges), expected)


def test_accelerate_leaves_our_layers_as_they_are(x, edges):
    layer = ef.MessagePassing()
    before = dict(vars(layer))
    assert vars(ef.accelerate(layer)) == before


def test_pyg_adds_no_behaviour_to_our_class():
    layer = ef.MessagePassing()
    layer.decomposed_layers = 2
    assert isinstance(layer, pyg.nn.MessagePassing) and "aggr_module" in repr(layer)
    with pytest.raises(NotImplementedError):
        layer()


def test_pyg_may_be_imported_after_the_model_is_made():
    code = """
import sys, torch, edgefuse as ef
model = torch.nn.Sequential(ef.MessagePassing(), ef.MessagePassing())
assert "torch_geometric" not in sys.modules
import torch_geometric
print(torch_geometric.utils.get_num_hops(model))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "2"


def test_layers_pickled_by_the_first_release():
    stored = torch.load(Path(__file__).with_name("layers-0.1.0.pt"), weights_only=False)
    own, accelerated, x, edges = (stored[key] for key in ("own", "accelerated", "x", "edges"))
    with ef.explain() as report:
        assert_close(own.propagate(edges, x=x), stored["own_result"])
        assert_close(accelerated(x, edges), stored["accelerated_result"])
    assert report.fused
    masks.set_masks(own, torch.nn.Parameter(torch.zeros(12)), edges, apply_sigmoid=False)
    assert not copy.deepcopy(own).propagate(edges, x=x).any()
    masks.set_masks(accelerated, torch.zeros(12), edges)
    masks.clear_masks(accelerated)
    with ef.explain() as report:
        accelerated(x, edges)
    assert report.fused
