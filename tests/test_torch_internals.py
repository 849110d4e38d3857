"""What we assume of each of PyTorch's private names, and what happens when one is gone or has changed."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import edgefuse as ef
from edgefuse.engine import torch_checks
from edgefuse.engine import torch_internals as internals
from edgefuse.engine.backends.cpu import memory
from tests.support.torchscript import needs_torchscript

ROOT = Path(__file__).parents[1]


def test_no_other_module_names_one():
    private = re.compile(
        r"\btorch(\.\w+)*\._[a-zA-Z]|from torch\S* import .*\b_\w|(?<!self)\._(version|base|\w+_hooks)\b"
    )
    sources = [path for path in (ROOT / "src").rglob("*.py") if path.name != "torch_internals.py"]
    code = {path: re.sub(r'(?s)""".*?"""|#[^\n]*', "", path.read_text("utf-8")) for path in sources}
    assert [(path.name, found[0]) for path, text in code.items() if (found := private.search(text))] == []


def test_none_is_missing_here():
    assert internals.missing == [] and torch_checks.why_unsupported() is None and memory._UNUSED is not None


@pytest.mark.parametrize("assumption", torch_checks.ASSUMPTIONS, ids=lambda assumption: assumption.__name__)
def test_the_checks_at_start_up(assumption):
    assert assumption()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "tool",
    [
        torch.func.vmap,
        make_fx,
        pytest.param(lambda f: lambda x: torch.jit.trace(f, x, check_trace=False), marks=needs_torchscript),
    ],
)
def test_tracing_is_noticed(tool):
    seen = []
    tool(lambda x: seen.append(internals.is_tracing()) or x + 1)(torch.ones(2))
    assert seen == [True] and not internals.is_tracing()


def test_modes_and_transforms_can_be_left():
    class Refuses(TorchDispatchMode):
        def __torch_dispatch__(self, *args, **kwargs):
            raise AssertionError

    with Refuses(), internals.no_dispatch_modes():
        assert torch.ones(1).item() == 1

    def makes_plain_tensor(x):
        with internals.no_func_transforms():
            assert torch.ones(1).data_ptr()
        return x.sum()

    torch.func.grad(makes_plain_tensor)(torch.ones(1))


def test_forward_mode_is_noticed():
    with forward_ad.dual_level():
        assert internals.is_forward_mode_on()
    assert not internals.is_forward_mode_on()


def test_batched_gradients_are_noticed():
    seen = []

    def doubled(x):
        y = x * 2
        y.register_hook(lambda gradient: seen.append(internals.is_batched_or_symbolic(gradient)))
        return y

    torch.autograd.functional.jacobian(doubled, torch.ones(2), vectorize=True)
    assert seen == [True]


@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"])
def test_every_kind_of_hook_is_noticed(kind, monkeypatch):
    monkeypatch.setattr(nn.modules.module, "_global_is_full_backward_hook", None)
    module = nn.ReLU()
    for register in (getattr(module, f"register_{kind}"), getattr(nn.modules.module, f"register_module_{kind}")):
        with register(lambda *args: None):
            assert internals.has_hooks(module)
        assert not internals.has_hooks(module)


def test_an_assertion_on_a_tensor():
    internals.assert_async(torch.tensor(True), "unused")
    with pytest.raises(RuntimeError, match="the reason"):
        internals.assert_async(torch.tensor(False), "the reason")


def test_autocast_rules_are_found():
    assert internals.is_autocast_on_cuda("mm") and not internals.is_autocast_on_cuda("relu")


def test_the_compiler_skips_what_is_marked_and_tells_whether_it_may_break():
    seen = []

    @internals.never_compiled
    def hidden():
        seen.append(torch.compiler.is_dynamo_compiling())

    torch.compile(lambda x: hidden() or x + 1, backend="eager")(torch.ones(1))
    assert seen == [False]
    for whole in (False, True):
        torch.compiler.reset()
        compiled = torch.compile(lambda x: x + internals.needs_whole_graph(), backend="eager", fullgraph=whole)
        assert compiled(torch.zeros(1)).item() == whole


@pytest.mark.skipif(sys.platform != "linux", reason="only there is PyTorch known to use GNU OpenMP")
def test_pytorchs_threads_can_be_entered():
    calls = []
    internals.openmp_parallel()(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(calls.append), None, 1, 0)
    assert calls == [None]


def test_blocks_are_not_reused_if_their_users_cannot_be_counted(monkeypatch):
    monkeypatch.setattr(memory, "count_storage_users", lambda storage: 1)
    monkeypatch.setattr(sys, "getrefcount", lambda value: 2)
    monkeypatch.setattr(memory, "_UNUSED", memory._references_when_unused())
    ef.release_memory()
    first, second = (memory.empty((memory.LARGE,), torch.uint8) for _ in range(2))
    assert first.data_ptr() != second.data_ptr() and not memory._kept


WORK = """
import edgefuse as ef
g, x = ef.graph(([0, 1, 2, 2], [1, 2, 0, 1])), torch.tensor([[1.0], [2.0], [4.0]], requires_grad=True)
g.ndata["x"] = x
with ef.explain() as report:
    out = ef.aggregate(g, ef.source(g, x) * ef.target(g, x))
    out.sum().backward()
    g.update_all(lambda edges: {"m": edges.src["x"]}, lambda nodes: {"y": nodes.mailbox["m"].sum(1)})
    ef.nn.GATConv(1, 4, 2, feat_drop=0.5)(g, x).sum().backward(inputs=[torch.ones(1, requires_grad=True)])
    ef.MessagePassing().propagate(torch.stack(g.edges()), x=x)
assert out.flatten().tolist() == [4, 10, 8] and x.grad.flatten().tolist() == [6, 9, 5]
assert g.ndata["y"].flatten().tolist() == [4, 5, 2] and not report.kernels()
print(report)
"""
# PyTorch itself needs most of these names, so they are hidden only from edgefuse.
ALL_GONE = """
import pkgutil
def gone(name): raise AttributeError(name)
pkgutil.resolve_name = gone
"""


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (ALL_GONE, "has no torch._C.DisableTorchFunctionSubclass"),
        ("torch._C._set_throw_on_mutable_data_ptr = lambda x: None", "a tensor without data refuses its address"),
    ],
    ids=["missing", "changed"],
)
def test_on_another_pytorch_results_are_right_and_the_report_says_why(change, reason):
    run = subprocess.run([sys.executable, "-c", f"import torch\n{change}\n{WORK}"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert reason in run.stdout
