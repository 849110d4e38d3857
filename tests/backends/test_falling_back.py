"""Where a kernel can't be built, results are still right, and `ef.explain()` says why."""

import functools
import gc
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import edgefuse as ef
from edgefuse.engine.backends.cpu import jit, launcher
from edgefuse.engine.execution import macros, programs
from edgefuse.engine.recording import templates
from tests.support.graphs import random_graph
from tests.support.oracle import assert_own_memory, check, gradients, outcome
from tests.support.workloads import STEPS, workload


@pytest.fixture
def compiles_only(monkeypatch):
    """Makes the compiler fail once it has given that many kernels."""

    def forget():
        for known in (macros._formulas, templates._known, launcher._by_structure):
            known.clear()
        programs._program.cache_clear()
        launcher.loaded_kernel.cache_clear()
        programs._linked.cache_clear()

    def limit(count):
        allowed, compile_kernel = iter(range(count)), jit._cached_machine_code

        def machine_code(*args):
            if next(allowed, None) is None:
                raise RuntimeError("no such instruction")
            return compile_kernel(*args)

        monkeypatch.setattr(jit, "_cached_machine_code", machine_code)

    forget()
    yield limit
    forget()


@pytest.mark.parametrize("working", [0, 1], ids=["forward", "backward"])
@pytest.mark.parametrize("name", STEPS)
def test_a_kernel_that_fails_to_compile(name, working, compiles_only):
    compiles_only(working)
    step, inputs = workload(name, random_graph("isolated"))
    for _ in range(2):
        report = check(step, inputs, fused=False)
        assert "can't be compiled here (RuntimeError: no such instruction)" in str(report)
    assert_own_memory(outcome(step, inputs), inputs)
    check(lambda: tuple(gradients([step()], inputs, create_graph=True)), inputs, fused=False)


def refuse(*args):
    raise OSError("not permitted")


@pytest.mark.parametrize(
    ("name", "fault", "reason"),
    [
        ("llvm.check_jit_execution", refuse, "can't load machine code into this process: not permitted"),
        ("probe.is_right", lambda entry: False, "a test kernel gave a wrong result"),
    ],
)
def test_a_system_on_which_the_first_kernel_fails(name, fault, reason, compiles_only, monkeypatch):
    monkeypatch.setattr(f"{jit.__name__}.{name}", fault)
    monkeypatch.setattr(jit, "_why_no_kernel_runs", functools.cache(jit._why_no_kernel_runs.__wrapped__))
    assert reason in str(check(*workload("attention", random_graph("isolated")), fused=False))


def test_the_first_kernel_is_checked():
    assert jit._why_no_kernel_runs() is None and not jit.probe.is_right(lambda words: None)


@pytest.mark.skipif(not jit.host().triple.startswith("x86"), reason="it needs an x86 processor")
def test_float16_on_a_processor_without_instructions_for_it():
    script = """
import torch
from edgefuse.engine.backends.cpu import target
oldest = target.Target(target.host().triple, "x86-64", "")
target.host = lambda: oldest
from tests.support.graphs import random_graph
from tests.support.oracle import assert_agree, outcome
from tests.support.workloads import workload
half, whole = (outcome(*workload("attention", random_graph("sparse"), dtype=t)) for t in (torch.float16, torch.float32))
assert_agree([x.float() for x in half], whole, 2e-2)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_a_long_expression_compiles_without_changing_pythons_settings(g, monkeypatch):
    for module, setter in ((sys, "setrecursionlimit"), (gc, "disable")):
        monkeypatch.setattr(module, setter, lambda *args: pytest.fail("a setting of the process was changed"))
    x = torch.randn(g.num_nodes(), 3, dtype=torch.float64, requires_grad=True)

    def step():
        m = ef.source(g, x) * ef.target(g, x)
        for _ in range(60):
            m = torch.nn.functional.softsign(m)
        return ef.aggregate(g, m)

    check(step, [x])
