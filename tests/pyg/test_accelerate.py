"""`ef.accelerate` against the same PyG layer left alone."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from pyg_zoo import LAYERS, build, run
from torch.testing import assert_close

import edgefuse as ef

pytestmark = pytest.mark.sampled

pyg = pytest.importorskip("torch_geometric")


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_stay_the_same(name, with_gradients):
    layer, arguments = build(name, pyg.nn)
    expected = run(layer, arguments, with_gradients)
    assert_close(run(ef.accelerate(layer), arguments, with_gradients), expected)


MAY_NOT_FUSE = {
    "DNAConv",  # these mix the rows of different edges
    "MeshCNNConv",
    "SAGEConv-median",
}


@pytest.mark.parametrize("name", [name for name in LAYERS if name not in MAY_NOT_FUSE])
def test_layer_fuses(name):
    layer, arguments = build(name, pyg.nn)
    with ef.explain() as report:
        ef.accelerate(layer)(*arguments)
    assert report.fused, str(report)


def test_explain_says_why_a_layer_is_left_to_pyg():
    layer, (x, edges) = build("SAGEConv", pyg.nn)
    with ef.explain() as report:
        ef.accelerate(layer)(x, pyg.utils.to_torch_csr_tensor(edges.flip(0), size=len(x)).double())
    assert "PyG runs this step" in str(report)


@pytest.mark.parametrize("order", [None, "row", "col"])
@pytest.mark.parametrize(
    "name", ["SAGEConv", "SAGEConv-bipartite", "GATv2Conv", "GINConv", "GCNConv-reversed", "GENConv"]
)
def test_an_edge_index_object_fuses(name, order, with_gradients):
    layer, (x, edges, *rest) = build(name, pyg.nn)
    edges = pyg.EdgeIndex(edges, sparse_size=(20, 19 if "bipartite" in name else 20))
    arguments = [x, edges.sort_by(order)[0] if order else edges, *rest]
    expected = run(layer, arguments, with_gradients)
    with ef.explain() as report:
        assert_close(run(ef.accelerate(layer), arguments, with_gradients), expected)
    assert report.events and report.fused, str(report)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv", "GENConv"])
def test_softmax_and_sum_are_one_step(name):
    layer, arguments = build(name, pyg.nn)
    with ef.explain() as report:
        ef.accelerate(layer)(*arguments)
    assert [event.kind for event in report.events] == ["forward"]


def test_model_keeps_its_identity_and_parameters():
    model = pyg.nn.GAT(8, 8, num_layers=2, heads=2)
    before = dict(model.named_parameters())
    assert ef.accelerate(ef.accelerate(model)) is model
    assert list(model.state_dict()) == list(before)
    assert all(parameter is before[name] for name, parameter in model.named_parameters())


def test_other_instances_are_left_alone():
    layer, arguments = build("GATConv", pyg.nn)
    other, members = copy.deepcopy(layer), dict(vars(pyg.nn.GATConv))
    ef.accelerate(layer)(*arguments)
    with ef.explain() as report:
        other(*arguments)
    assert not report.events
    assert dict(vars(pyg.nn.GATConv)) == members
    assert pyg.nn.conv.gat_conv.softmax is pyg.utils.softmax


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_is_accelerated_and_independent(duplicate):
    layer, arguments = build("GATv2Conv", pyg.nn)
    expected = layer(*arguments)
    twin = duplicate(ef.accelerate(layer))
    torch.nn.init.zeros_(layer.att)
    with ef.explain() as report:
        assert_close(twin(*arguments), expected)
    assert report.fused


def test_a_shallow_copy_uses_its_own_settings():
    layer, arguments = build("GATConv", pyg.nn)
    expected, twin = copy.copy(layer), copy.copy(ef.accelerate(layer))
    expected.negative_slope = twin.negative_slope = 0.9
    with ef.explain() as report:
        assert_close(twin(*arguments), expected(*arguments))
    assert report.fused


def test_torchscript_still_compiles_pygs_code():
    layer, arguments = build("SAGEConv", pyg.nn)
    expected = layer(*arguments)
    assert_close(torch.jit.script(ef.accelerate(layer))(*arguments), expected)


def test_attention_weights_can_be_read():
    layer, arguments = build("GATConv", pyg.nn)
    expected = layer(*arguments, return_attention_weights=True)
    _, (edges, weights) = ef.accelerate(layer)(*arguments, return_attention_weights=True)
    assert_close((edges, weights.tolist()), (expected[1][0], expected[1][1].tolist()))


@pytest.mark.parametrize("form", ["csr", "EdgeIndex", "int32", "empty"])
@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
def test_other_forms_of_edges(name, form):
    layer, (x, edges) = build(name, pyg.nn)
    edges = {
        "csr": pyg.utils.to_torch_csr_tensor(edges.flip(0), size=len(x)).double(),
        "EdgeIndex": pyg.EdgeIndex(edges, sparse_size=(len(x), len(x))).sort_by("col")[0],
        "int32": edges.int(),
        "empty": edges[:, :0],
    }[form]
    expected = layer(x, edges)
    assert_close(ef.accelerate(layer)(x, edges), expected)


def test_a_hook_may_replace_the_edges():
    layer, arguments = build("SAGEConv", pyg.nn)
    layer.register_propagate_forward_pre_hook(lambda _, step: (step[0].flip(0), *step[1:]))
    expected = layer(*arguments)
    assert_close(ef.accelerate(layer)(*arguments), expected)


def test_bad_ids_raise_pygs_error_and_leave_the_layer_working():
    layer, (x, edges) = build("SAGEConv", pyg.nn)
    expected = layer(x, edges)
    with pytest.raises(IndexError, match="larger than 19"):
        ef.accelerate(layer)(x, edges + 5)
    assert_close(layer(x, edges), expected)


def test_threads_share_a_layer():
    layer, (x, edges) = build("GATConv", pyg.nn)
    graphs = [edges[:, start:] for start in range(24)]
    expected = [layer(x, graph) for graph in graphs]
    ef.accelerate(layer)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda graph: layer(x, graph), graphs)), expected)


def test_under_compile_and_export():
    layer, arguments = build("GATConv", pyg.nn)
    expected = layer(*arguments)
    ef.accelerate(layer)
    assert_close(torch.compile(layer, backend="eager")(*arguments), expected)
    assert_close(torch.export.export(layer, tuple(arguments)).module()(*arguments), expected)


def test_only_modules_are_accepted():
    with pytest.raises(TypeError, match="Module, got str"):
        ef.accelerate("model")


def test_pyg_is_not_imported():
    code = "import sys, torch, edgefuse; edgefuse.accelerate(torch.nn.ReLU()); print('torch_geometric' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
