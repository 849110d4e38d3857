"""Every recorded call gives PyTorch's values, dtypes, shapes, gradients and errors."""

import functools
import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.engine.backends import reference, runner
from edgefuse.engine.execution import programs
from edgefuse.engine.recording import templates
from edgefuse.engine.recording.calls import RECORDERS, autocast
from edgefuse.engine.recording.calls.contractions import contract
from edgefuse.engine.torch_internals import as_overrides_see_it
from tests.compiler.call_cases import ARBITRARY_UNLESS_FINITE, FUSED, INVALID, STORED
from tests.support.oracle import TOLERANCE, as_list, gradients

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.sampled]

EDGES = 64
NAMESPACES = {"torch": torch, "Tensor": torch.Tensor, "F": F, "linalg": torch.linalg, "special": torch.special}
KINKS = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, 3, -3, 6, 2.5, 25, -25]
POOLS = {"ordinary": None, "kinks and ties": KINKS, "not finite": [*KINKS, math.nan, math.inf, -math.inf]}
CASES = [(names, call) for names, calls in FUSED.items() for call in calls]


@functools.cache
def loops(device):
    """A graph on which every element and its gradient can be seen."""
    return ef.graph((torch.arange(EDGES), torch.arange(EDGES))).to(device)


def spellings(name):
    prefix, _, name = name.rpartition(".")
    prefix = "Tensor" if name.startswith("__") else prefix
    spaces = [NAMESPACES[space] for space in ([prefix] if prefix else ["torch", "Tensor", "F"])]
    found = [as_overrides_see_it(space, name) for space in spaces if hasattr(space, name)]
    return [function for function in dict.fromkeys(found) if function in RECORDERS]


FUSED_CALLS = [
    pytest.param(spellings(name), call, id=call.replace("f(", f"{name}(", 1))
    for names, call in CASES
    for name in names.split()
]


def operands(dtype, pool=None):
    generator = torch.Generator(torch.get_default_device()).manual_seed(0)

    def integers(low, high, *shape):
        return torch.randint(low, high, shape, generator=generator)

    def floats(*shape, pool=None):
        values = torch.tensor(pool)[integers(0, len(pool), *shape)] if pool else torch.randn(shape, generator=generator)
        return values.to(dtype).requires_grad_()

    shapes = {"x": (6,), "y": (6,), "v": (3,), "w": (3,), "m": (2, 3), "n": (3, 4)}
    on_nodes = {name: floats(EDGES, *shape, pool=pool) for name, shape in shapes.items()}
    on_nodes |= {name: integers(-3, 4, EDGES, 6) for name in "ij"} | {"k": integers(0, 4, EDGES)}
    on_nodes |= {name: integers(0, 2, EDGES, 6).bool() for name in "pq"}
    shapes = {"e": (EDGES, 6), "b": (6,), "s": (), "W": (4, 6), "c": (4,), "T": (4, 3, 4)}
    return on_nodes, {name: floats(*shape) for name, shape in shapes.items()}


def run(call, function, tensors, collect=lambda value: ef.aggregate(loops(value.device), value)):
    """The call's results, and the gradients of the operands that it names."""
    on_nodes, ordinary = tensors
    code = compile(call, call, "eval")
    names = {name: ef.source(loops(rows.device), rows) for name, rows in on_nodes.items() if name in code.co_names}
    results = as_list(eval(code, {"f": function, "torch": torch, "F": F, "inf": math.inf, **ordinary, **names}))
    results = [collect(value) for value in results]
    inputs = [tensor for name, tensor in (on_nodes | ordinary).items() if name in code.co_names]
    return results, gradients([value for value in results if not value.is_complex()], inputs)


def compare(call, function, dtype, pool=None):
    tensors = operands(dtype, pool)
    # PyTorch's devices disagree on some gradients at NaN. Ours all follow its CPU.
    on_host = [{name: x.detach().cpu().requires_grad_(x.requires_grad) for name, x in own.items()} for own in tensors]
    with ef.eager(), torch.device("cpu"):
        expected, expected_gradients = run(call, function, on_host)
    with ef.explain() as report:
        actual, actual_gradients = ([value.cpu() for value in values] for values in run(call, function, tensors))
    assert report.fused, str(report)
    assert [value.requires_grad for value in actual] == [value.requires_grad for value in expected]
    rows = ...
    if ARBITRARY_UNLESS_FINITE.search(call.replace("f(", f"{function.__name__}(", 1)):
        assert_close([value.isfinite() for value in actual], [value.isfinite() for value in expected])
        rows = torch.cat([value.view(EDGES, -1) for value in expected], 1).isfinite().all(1)
    for ours, theirs in zip(actual + actual_gradients, expected + expected_gradients, strict=True):
        # Some of PyTorch's float64 gradients use constants in float32.
        share = max(1e-7, *(TOLERANCE.get(value.dtype, 0) / 5 for value in (ours, *actual)))
        assert_close(ours[rows], theirs[rows], rtol=share, atol=share, equal_nan=True)


def test_every_recorded_function_has_a_case():
    covered = {function for case in FUSED_CALLS for function in case.values[0]} | {contract}  # which has its own tests
    assert [function for function in RECORDERS if function not in covered] == []
    assert [case.id for case in FUSED_CALLS if not case.values[0]] == []


@pytest.mark.cases(2, sample=1)
@pytest.mark.parametrize(("functions", "call"), FUSED_CALLS)
@pytest.mark.backends("cpu", "gpu")
def test_kernels_agree_with_pytorch(functions, call, seed):
    dtype = (torch.float32, torch.float64)[seed]
    for function in functions[1:]:
        compare(call, function, dtype)
    for pool in POOLS.values():
        compare(call, functions[0], dtype, pool)


@pytest.fixture
def without_kernels(monkeypatch):
    monkeypatch.setattr(programs, "_linked", lambda *args: None)
    monkeypatch.setattr(runner, "run", lambda plan, buffers, on: reference.evaluate(plan.outputs, buffers, on))


@pytest.mark.parametrize(("functions", "call"), FUSED_CALLS)
def test_the_reference_back_end_agrees_with_pytorch(functions, call, without_kernels):
    for pool in POOLS.values():
        compare(call, functions[0], torch.float64, pool)


@pytest.mark.parametrize("precision", ["autocast", "autocast of bfloat16", "bfloat16"])
def test_half_precision_gives_pytorchs_dtypes(precision, without_kernels):
    tensors = operands(torch.float32 if precision == "autocast" else torch.bfloat16)

    def dtypes(functions, call):
        with torch.no_grad(), torch.autocast("cpu", enabled=precision != "bfloat16"):
            return [value.dtype for value in run(call, functions[0], tensors, lambda value: value)[0]]

    with ef.eager():
        expected = {case.id: dtypes(*case.values) for case in FUSED_CALLS}
    assert [case.id for case in FUSED_CALLS if dtypes(*case.values) != expected[case.id]] == []


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_cuda_autocast_gives_pytorchs_dtypes(dtype, without_kernels, monkeypatch):
    """Tensors without data show what PyTorch does on a GPU. Ours follow the same rules here on the CPU."""
    monkeypatch.setitem(autocast.IN_FLOAT32, "cpu", autocast.IN_FLOAT32["cuda"])
    monkeypatch.setattr(autocast, "WHOLE_EINSUM", ("cpu",))
    monkeypatch.setattr(templates, "_known", {})
    on_nodes, ordinary = tensors = operands(dtype)

    def on_a_gpu(function, call):
        with FakeTensorMode():
            names = {
                name: torch.empty(x.shape, dtype=x.dtype, device="cuda") for name, x in (on_nodes | ordinary).items()
            }
            torch.set_autocast_enabled("cuda", True)
            try:
                return as_list(eval(call, {"f": function, "torch": torch, "F": F, "inf": math.inf, **names}))
            except RuntimeError:  # some calls, such as indexing, need a real device
                return None
            finally:
                torch.set_autocast_enabled("cuda", False)

    same = {}
    for case in FUSED_CALLS:
        functions, call = case.values
        for function in functions:
            with torch.no_grad(), torch.autocast("cpu", torch.float16), ef.explain() as report:
                expected, (actual, _) = on_a_gpu(function, call), run(call, function, tensors, lambda value: value)
            if expected and not report.fallbacks:
                same[case.id, function] = [x.dtype for x in actual] == [x.dtype for x in expected]
    assert len(same) > 300 and [name for name, agrees in same.items() if not agrees] == []


def test_a_negative_index_counts_from_the_end():
    compare("W[k - 4] + W[1 - k]", torch.Tensor.__getitem__, torch.float64)


@pytest.mark.parametrize("call", STORED)
def test_other_calls_run_in_pytorch(call):
    tensors = operands(torch.float32)
    with ef.eager():
        expected = run(call, None, tensors, torch.clone)
    with ef.explain() as report:
        actual = run(call, None, tensors, torch.clone)
    assert not report.fused
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("call", INVALID)
def test_invalid_calls_raise_what_pytorch_raises(call):
    tensors = operands(torch.float32)
    with ef.eager(), pytest.raises(Exception) as expected:
        run(call, None, tensors)
    with pytest.raises(expected.type) as actual:
        run(call, None, tensors)
    assert str(actual.value) == str(expected.value).replace("'Tensor'", "'Deferred'")


@pytest.mark.backends("cpu")
def test_features_are_picked_in_kernels_if_pyg_has_wrapped_index_select_first():
    program = """
import torch, torch_geometric, edgefuse as ef
g, x = ef.rand_graph(5, 20), torch.randn(5, 4)
with ef.explain() as report:
    ef.aggregate(g, torch.index_select(ef.source(g, x), 1, torch.tensor([2, 0])))
assert report.fused, report
"""
    subprocess.run([sys.executable, "-c", program], check=True)
