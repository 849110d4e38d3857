"""Tools that need to see every operator get plain PyTorch."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import edgefuse as ef

pytestmark = [
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning"),
    pytest.mark.sampled,
]
models = pytest.mark.parametrize("kind", [ef.models.GCN, ef.models.GAT])


class Layer(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x, w):
        return self.step(lambda u, v, e: (u * e).view(-1, 2, 2).sin().flatten(1) * v, x, w)


def by_forward_mode(layer, x, w):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()), w)))


def under_a_dispatch_mode(layer, x, w):
    with FlopCounterMode(display=False):
        return layer(x, w)


TOOLS = {
    "vmap": lambda layer, x, w: torch.func.vmap(layer, (0, None))(torch.stack([x, x + 1]), w),
    "grad": lambda layer, x, w: torch.func.grad(lambda x: layer(x, w).sin().sum())(x),
    "jvp": lambda layer, x, w: torch.func.jvp(layer, (x, w), (x + 1, w + 1)),
    "hessian": lambda layer, x, w: torch.func.hessian(lambda x: layer(x, w).sum())(x),
    "forward mode": by_forward_mode,
    "dispatch mode": under_a_dispatch_mode,
    # These run on other inputs than they traced, which shows any result that was baked in.
    "make_fx": lambda layer, x, w: make_fx(layer)(x + 1, w + 1)(x, w),
    "jit.trace": lambda layer, x, w: torch.jit.trace(layer, (x + 1, w + 1), check_trace=False)(x, w),
    "export": lambda layer, x, w: torch.export.export(layer, (x.detach() + 1, w.detach() + 1)).module()(x, w),
}
if not hasattr(torch.jit, "trace"):  # from PyTorch 2.16 on
    del TOOLS["jit.trace"]


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_tool(step, plain_step, features, tool):
    torch.testing.assert_close(*(tool(Layer(run), *features()) for run in (step, plain_step)))
    with ef.explain() as report:  # and it leaves nothing of its own in the graph's caches
        torch.testing.assert_close(*(Layer(run)(*features()) for run in (step, plain_step)))
    assert report.fused


@pytest.mark.parametrize("tool", list(TOOLS.values())[:-1], ids=list(TOOLS)[:-1])
def test_value_deferred_earlier_is_read_inside_a_tool(g, endpoints, features, tool):
    def outcome(m):
        return tool(lambda x, w: (x[endpoints[1]] * m.view(-1, 4) * w).sin(), *features())

    h = features()[0].detach()
    torch.testing.assert_close(outcome(ef.source(g, h) + 1), outcome(h[endpoints[0]] + 1))


def test_graph_built_under_a_dispatch_mode_is_checked_before_a_kernel_runs():
    with FlopCounterMode(display=False):
        sources = torch.tensor([0, 1])
        good, bad = (ef.graph((sources, torch.tensor([1, last])), num_nodes=2) for last in (1, 9))
    sources.fill_(7)
    with ef.explain() as report:
        assert ef.ops.copy_u_sum(good, torch.tensor([1, 2])).tolist() == [0, 3]
    assert report.fused
    with pytest.raises(ValueError, match="target id 9"):
        ef.ops.copy_u_sum(bad, torch.ones(2))


def test_backward_under_a_dispatch_mode(same_as_plain):
    def scenario(step, x, w):
        loss = Layer(step)(x, w).sin().sum()
        with FlopCounterMode(display=False):
            loss.backward()

    same_as_plain(scenario)


@models
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_of_a_model_that_has_run(g, kind, duplicate):
    model, x = kind(4, 3).eval(), torch.randn(12, 4)
    model.graph = g
    expected = model(g, x)
    twin = duplicate(model)
    with ef.explain() as report:
        torch.testing.assert_close(twin(twin.graph, x), expected)
    assert report.fused


class OnEdgeList(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, sources, targets):
        return self.model(ef.add_self_loop(ef.graph((sources, targets), num_nodes=x.shape[0])), x)


@models
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:# The axis name")
@pytest.mark.full
def test_onnx_model_runs_on_a_graph_of_another_size(endpoints, tmp_path, kind):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, path = OnEdgeList(kind(4, 3)).eval(), tmp_path / "model.onnx"
    nodes, edges = torch.export.Dim("nodes"), torch.export.Dim("edges")
    example, shapes = (torch.randn(12, 4), *endpoints), ({0: nodes}, {0: edges}, {0: edges})
    torch.onnx.export(model, example, path, dynamic_shapes=shapes, verbose=False)
    inputs = {"x": torch.randn(30, 4), "sources": torch.randint(30, (99,)), "targets": torch.randint(30, (99,))}
    (result,) = onnxruntime.InferenceSession(path).run(None, {name: value.numpy() for name, value in inputs.items()})
    torch.testing.assert_close(torch.from_numpy(result), model(**inputs))


@pytest.mark.full
def test_training_does_not_import_the_compiler():
    script = """
import sys, torch, edgefuse as ef
g, x = ef.graph(([0, 1], [1, 0])), torch.ones(2, 4, requires_grad=True)
m = ef.source(g, ef.models.GAT(4, 4)(g, x)).view(-1, 2, 2).mT.reshape(-1, 4)
(ef.aggregate(g, m).sum() + m.sort().values.sum()).backward()
assert "torch._dynamo" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
