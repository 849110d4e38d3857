"""Every sub-module of every layer and model can be hooked or swapped, and is then called as the equation says."""

import contextlib
import copy
import itertools

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import edgefuse as ef
from edgefuse import models
from tests.compat.layer_cases import LAYERS
from tests.conftest import FULL
from tests.models import zoo

pytestmark = pytest.mark.sampled

h, e, weights = torch.randn(12, 4), torch.randn(43, 4), torch.rand(43) + 1
etypes, words = torch.arange(43) % 3, ef.nn.SparseFeatures.from_tensor(h.relu().double())


def two_layers(outputs):
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, outputs))


# For those that DGL has too: the arguments, given the library, and what follows the graph in a call.
SHARED_WITH_DGL = LAYERS | {
    "APPNPConv, weighted": (lambda _: (2, 0.1), [h, weights]),
    "AtomicConv": (lambda _: [torch.full((2,), 1.0 + n) for n in range(3)], [h[:, :1], e[:, :1].abs()]),
    "EdgeConv, batch_norm": (lambda _: (4, 3, True), [h]),
    "GATConv, activation": (lambda _: (4, 3, 2, 0.5, 0.5, 0.2, False, nn.ELU()), [h]),
    "GATv2Conv, shared": (lambda _: (4, 3, 2, 0.5, 0.5, 0.2, True, nn.ELU(), True, True, True), [h]),
    "GatedGraphConv, one type": (lambda _: (4, 4, 2, 1), [h]),
    "GraphConv, activation": (lambda _: (4, 3, "both", True, True, nn.ELU()), [h]),
    "HGTConv, norm": (lambda _: (4, 2, 2, 2, 3, 0.2, True), [h, torch.arange(12) % 2, etypes]),
    "NNConv, deep": (lambda _: (4, 3, two_layers(12), "mean", True), [h, e]),
    "PNAConv, towers": (lambda _: (4, 4, ["sum", "max"], ["identity", "attenuation"], 1.5, 0.5, 2, 4), [h, e]),
    "RelGraphConv, basis": (lambda _: (4, 3, 3, "basis", 2, True, nn.ELU(), True, 0.5, True), [h, etypes, e[:, :1]]),
    "SGConv, cached": (lambda _: (4, 3, 2, True, True, nn.LayerNorm(4)), [h]),
}
OTHERS = {
    **{f"SAGEConv, {kind}": (lambda kind=kind: ef.nn.SAGEConv(4, 3, kind), [h]) for kind in ("mean", "gcn", "lstm")},
    "GATv2Conv, sparse": (lambda: ef.nn.GATv2Conv(4, 3, 2, residual=True), [words]),
    "EdgeMessage": (lambda: ef.nn.EdgeMessage(Gate()), [h, e]),
    "DGNConv": (lambda: ef.nn.DGNConv(4, 4, ["dir1-dx"], ["identity"], 1.5), [h, e, h.cos()]),
    "GroupRevRes": (lambda: ef.nn.GroupRevRes(ef.nn.SGConv(2, 2)), [h]),
    "EdgeGATConv": (lambda: ef.nn.EdgeGATConv(4, 4, 3, 2), [h, e]),
    "SetTransformerEncoder": (lambda: ef.nn.SetTransformerEncoder(4, 1, 2, 3, 1, "isab", 2), [h]),
    "SetTransformerDecoder": (lambda: ef.nn.SetTransformerDecoder(4, 1, 2, 3, 0, 2), [h]),
    "GatedMeanMaxPooling": (lambda: ef.nn.GatedMeanMaxPooling(4), [h]),
    "GatedSumPooling": (lambda: ef.nn.GatedSumPooling(two_layers(2), two_layers(2)), [h]),
    "SelfAttentionPooling": (lambda: ef.nn.SelfAttentionPooling(4), [h]),
    "Sequential": (lambda: ef.nn.Sequential(ef.nn.SGConv(4, 3), ef.nn.SumPooling()), [h]),
    "AttentiveDMPNN": (lambda: models.AttentiveDMPNN(4, 4, 2, 6, 2), [h, e]),
    "GAT": (lambda: models.GAT(4, 2, 3, 2, message_dropout=0.5), [words]),
    "GCN": (lambda: models.GCN(4, 2), [words]),
    "ResidualGNN": (lambda: models.ResidualGNN(4, 2, 8, 2, heads=2), [words]),
    "GraphSAGE": (lambda: models.GraphSAGE(4, 2, 6), [words]),
    "LinkPredictor": (lambda: models.LinkPredictor(models.GCN(4, 3), 3), [h, torch.tensor([[1, 2], [3, 5]])]),
}
sets, pairs, hops = h.view(2, 6, 4), torch.randn(2, 6, 6, 4), torch.randint(1, 3, (2, 6, 6))
WITHOUT_A_GRAPH = {
    "DegreeEncoder": (lambda: ef.nn.DegreeEncoder(2, 3), [hops]),
    "DenseSAGEConv": (lambda: ef.nn.DenseSAGEConv(4, 3), [torch.rand(12, 12), h]),
    "EGTLayer": (lambda: ef.nn.EGTLayer(4, 4, 2, 1), [sets, pairs]),
    "GraphormerLayer": (lambda: ef.nn.GraphormerLayer(4, 3, 2), [sets]),
    "LapPosEncoder": (lambda: ef.nn.LapPosEncoder("DeepSet", 1, 4, 6), [h.cos(), h]),
    "PathEncoder": (lambda: ef.nn.PathEncoder(2, 4), [hops, pairs.unsqueeze(3)]),
    "SpatialEncoder": (lambda: ef.nn.SpatialEncoder(2), [hops]),
    "SpatialEncoder3d": (lambda: ef.nn.SpatialEncoder3d(3), [sets, hops[:, 0]]),
    "TransE": (lambda: ef.nn.TransE(3, 4), [e, e.cos(), etypes]),
    "TransR": (lambda: ef.nn.TransR(3, 2, 4), [e, e.cos(), etypes]),
    "EdgePredictor": (lambda: ef.nn.EdgePredictor("cat", 4, 2), [h, h]),
    "GRUUpdate": (lambda: ef.nn.GRUUpdate(4, 4), [h.repeat(100, 1)] * 2),  # enough rows for a kernel
    "HeteroEmbedding": (lambda: ef.nn.HeteroEmbedding({"a": 3}, 2), [{"a": etypes}]),
    "HeteroLinear": (lambda: ef.nn.HeteroLinear({"a": 4}, 2), [{"a": h}]),
    "JumpingKnowledge": (lambda: ef.nn.JumpingKnowledge("lstm", 4, 2), [[h, -h]]),
    "ShiftedSoftplus": (ef.nn.ShiftedSoftplus, [h]),
}
CASES = [*SHARED_WITH_DGL, *OTHERS, *WITHOUT_A_GRAPH, *zoo.MODELS]


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, sender, receiver, e):
        return self.linear(receiver + e).sigmoid() * sender


def on_floats(function, tree):
    return tree_map_only(torch.Tensor, lambda x: function(x) if x.is_floating_point() else x, tree)


def build(case, library=ef):
    """A layer or model in float64 and evaluation mode, and its arguments."""
    if case in zoo.MODELS:
        model = zoo.build(case)
        return model, zoo.inputs(model, [zoo.random_graph(case, size) for size in (5, 6, 4)], [1, 2])
    graph = [library.graph(((torch.arange(43) * 5 + torch.arange(43) // 12 + 1) % 12, torch.arange(43) % 12))]
    if case in SHARED_WITH_DGL:
        arguments, inputs = SHARED_WITH_DGL[case]
        layer = getattr(library.nn, case.partition(",")[0])(*copy.deepcopy(arguments(library)))
    else:
        make, inputs = (OTHERS | WITHOUT_A_GRAPH)[case]
        layer, graph = make(), graph * (case in OTHERS)
    return layer.double().eval(), [*graph, *on_floats(torch.Tensor.double, inputs)]


def sub_modules(layer):
    containers = nn.ModuleList, nn.ModuleDict, nn.ParameterList
    return [name for name, module in layer.named_modules() if name and not isinstance(module, containers)]


def outcome(layer, arguments):
    """The results as one vector, and the parameters' gradients."""
    out = torch.cat([x.flatten() for x in tree_leaves(layer(*arguments))])
    parameters = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    return out, torch.autograd.grad(out.sin().sum(), parameters, materialize_grads=True) if parameters else ()


# Each of these makes a sub-module pass its result through `change`.
def hook(layer, name, change):
    layer.get_submodule(name).register_forward_hook(lambda module, args, out: change(out))


def replace_forward(layer, name, change):
    forward = (module := layer.get_submodule(name)).forward
    module.forward = lambda *args, **kwargs: change(forward(*args, **kwargs))


def subclass(layer, name, change):
    base = type(module := layer.get_submodule(name))
    module.__class__ = type("Sub", (base,), {"forward": lambda *args, **kwargs: change(base.forward(*args, **kwargs))})


class Wrapper(nn.Module):
    """It has none of its module's attributes."""

    def __init__(self, module, change):
        super().__init__()
        self.module, self.change = module, change

    def forward(self, *args, **kwargs):
        return self.change(self.module(*args, **kwargs))


def wrap(layer, name, change):
    module = layer.get_submodule(name)
    wrapper = Wrapper(module, change)
    if name == "words":  # a HierarchicalMPAD ends with its MPAD's head
        vars(wrapper)["head"] = module.head
    for path in [path for path, other in layer.named_modules(remove_duplicate=False) if other is module]:
        layer.set_submodule(path, wrapper)


OTHER_CHANGES = replace_forward, subclass, wrap


def bend(out):
    if callable(out):  # Gilmer's edge matrices come as a function of the states
        return lambda h: bend(out(h))
    return on_floats(lambda x: x + 0.5 * (3 * x + 1).sin(), out)


def test_the_cases_cover_all_that_has_sub_modules():
    covered = {type(module).__name__ for case in CASES for module in build(case)[0].modules()}
    without = {"KNNGraph", "SegmentedKNNGraph", "RadiusGraph", "LabelPropagation", "MaxPooling", "WeightBasis"}
    without |= {"DenseChebConv", "DenseGraphConv"}
    without |= {"DeepWalk", "MetaPath2Vec", "GNNExplainer", "HeteroGNNExplainer"}  # no layers: they train by themselves
    assert {*ef.nn.__all__, *models.__all__} - covered == without | {"MessagePassing", "SparseFeatures", "functional"}


@pytest.mark.parametrize("case", [case for case in CASES if FULL or case != "path"])  # "clique" has the same parts
def test_a_change_to_any_sub_module_takes_effect_and_an_idle_one_has_none(case):
    stock, arguments = build(case)
    with contextlib.nullcontext() if FULL else ef.eager():  # each sub-module's variant has kernels of its own
        expected = outcome(stock, arguments)
        for name, other in zip(sub_modules(stock), itertools.cycle(OTHER_CHANGES), strict=False):
            bent = []
            for apply in [hook, *(OTHER_CHANGES if FULL else [other])]:
                layer = copy.deepcopy(stock)
                apply(layer, name, bend)
                with torch.no_grad():
                    bent.append(torch.cat([x.flatten() for x in tree_leaves(layer(*arguments))]))
            assert not torch.allclose(bent[0], expected[0], rtol=1e-9, atol=1e-12), name
            assert_close(bent[1:], bent[:-1], msg=name)
            wrap(layer := copy.deepcopy(stock), name, lambda out: out)
            assert_close(outcome(layer, arguments), expected, msg=name)


@pytest.mark.filterwarnings("ignore:.*[Bb]ackward hook")
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"])
@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_hook_sees_every_sub_module(case, is_global, kind):
    (layer, arguments), seen = build(case), set()
    modules = {layer.get_submodule(name) for name in sub_modules(layer)}
    with ef.eager():
        expected = outcome(layer, arguments)
    if "backward" in kind:  # only what has weights is sure to be on the way to a gradient
        modules = {module for module in modules if list(module.parameters()) and not list(module.children())}
    registers = [getattr(module, f"register_{kind}") for module in modules]
    with contextlib.ExitStack() as stack:
        for register in [getattr(nn.modules.module, f"register_module_{kind}")] if is_global else registers:
            stack.enter_context(register(lambda module, *_: seen.add(module)))
        if not (FULL or (is_global and kind == "forward_hook")):
            stack.enter_context(ef.eager())
        assert_close(outcome(layer, arguments), expected)
    assert modules <= seen


@pytest.mark.parametrize("case", SHARED_WITH_DGL)
def test_sub_modules_get_the_rows_that_they_get_in_dgl(dgl, case):
    (ours, arguments), (theirs, their_arguments) = build(case), build(case, dgl)
    ours.load_state_dict(theirs.state_dict())
    for name in set(sub_modules(ours)) & set(sub_modules(theirs)):
        if name == "fc_neigh" or isinstance(ours.get_submodule(name), nn.SiLU):
            continue  # DGL commutes the one, and its EGNNConv shares the other between networks
        for layer in (ours, theirs):
            hook(layer, name, lambda out: bend(on_floats(torch.Tensor.double, out)))
    with ef.eager():
        assert_close(ours(*arguments), theirs(*their_arguments))


def test_sage_calls_a_hooked_map_on_the_mean(g):
    layer, seen = ef.nn.SAGEConv(4, 2, "mean"), []
    layer.fc_neigh.register_forward_pre_hook(lambda module, args: seen.extend(args))
    layer(g, h)
    assert_close(seen, [ef.aggregate(g, ef.source(g, h), "mean")])


@pytest.mark.parametrize("case", ["CFConv", "DotGatConv", "EGATConv", "EdgeConv", "GATConv", "GATv2Conv", "SAGEConv"])
@ef.eager()
def test_a_hook_gets_sparse_features_as_a_tensor(case):
    layer, (graph, _, *rest) = build(case)
    expected = layer(graph, words, *rest)
    for name in sub_modules(layer):
        layer.get_submodule(name).register_forward_pre_hook(lambda module, args: (args[0].clone(), *args[1:]))
    assert_close(layer(graph, words, *rest), expected)


def pruned(module):
    return prune.l1_unstructured(module, "weight", 0.5)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "tool",
    [
        pruned,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
    ],
)
@ef.eager()
def test_tools_that_compute_a_weight_follow_their_parameters(tool):
    for case in CASES:
        plain, arguments = build(case)
        layer = copy.deepcopy(plain)
        linears = {name: module for name, module in layer.named_modules() if isinstance(module, nn.Linear)}
        for module in linears.values():
            tool(module).eval()
            for name, parameter in module.named_parameters():
                parameter.data.mul_(1 if name == "bias" else 1.5)
        found = outcome(layer, arguments)[0]
        for name, module in linears.items():
            module(torch.zeros(1, module.in_features).double())
            plain.get_submodule(name).weight.data = module.weight.detach()
        assert_close(found, outcome(plain, arguments)[0], msg=case)


@pytest.mark.parametrize("case", CASES)
@ef.eager()
def test_a_stock_linear_may_gain_or_lose_its_bias(case):
    layer, arguments = build(case)
    for name, module in list(layer.named_modules()):
        if isinstance(module, nn.Linear):
            layer.set_submodule(name, nn.Linear(*module.weight.shape[::-1], module.bias is None).double())
    found = outcome(layer, arguments)
    with nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert_close(found, outcome(layer, arguments))


@pytest.mark.parametrize("case", CASES)
@ef.eager()
def test_a_sub_module_follows_its_own_mode(case):
    stock, arguments = build(case)
    for name in sub_modules(stock):
        if isinstance(stock.get_submodule(name), nn.Dropout | nn.BatchNorm1d):
            layers, results = [copy.deepcopy(stock), copy.deepcopy(stock)], []
            hook(layers[1], name, lambda out: out)
            for layer in layers:
                layer.get_submodule(name).train().p = 1.0  # which leaves nothing to chance
                results.append((outcome(layer, arguments), dict(layer.named_buffers())))
            assert_close(*results, msg=name)


@pytest.mark.parametrize("options", [{"affine": False}, {"track_running_stats": False}, {"momentum": None}])
def test_edge_conv_takes_any_stock_batch_norm(g, options):
    layers = [ef.nn.EdgeConv(4, 3, batch_norm=True)]
    layers[0].bn = nn.BatchNorm1d(3, **options)
    layers.append(copy.deepcopy(layers[0]))
    hook(layers[1], "bn", lambda out: out)
    assert_close(*((layer(g, h), layer.state_dict()) for layer in layers))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_attention_takes_dgls_leaky_relu_module(dgl, name):
    (ours, arguments), (theirs, their_arguments) = build(name), build(name, dgl)
    ours.load_state_dict(theirs.state_dict())
    for module in (nn.Tanh(), nn.LeakyReLU(0.7), nn.Softplus()):
        ours.leaky_relu = theirs.leaky_relu = module
        assert_close(ours(*arguments), theirs(*their_arguments))
