"""Code for processors other than this one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from llvmlite import binding as llvm

from edgefuse.engine.backends import runner
from edgefuse.engine.backends.cpu import jit, maths
from edgefuse.engine.backends.cpu.target import Target, host
from edgefuse.engine.backends.cpu.vectors import Address
from edgefuse.engine.compiler.plan import Pass
from edgefuse.engine.execution import programs
from tests.conftest import FULL
from tests.support import aarch64
from tests.support.graphs import random_graph
from tests.support.oracle import outcome
from tests.support.programs import MEDIUM, NARROW, WIDE, Program

WINDOWS = Target("x86_64-pc-windows-msvc", "x86-64-v3", "")
MAC = Target("arm64-apple-darwin24.0.0", "apple-m4", "")
# What the C library has on each of those.
C_NAMES = {"malloc", "free", "memcpy", "memmove", "memset", "bzero", "fmod", "fmodf", "_chkstk"}
C_NAMES |= {"sin", "cos", "erf", "pow", "asin", "acos", "atan", "atan2"}
CALLED = re.compile(r"(?m)^\s(?:bl\s+|callq\s+|movabsq\s+\$)_?(?!_?lanewise)([a-z_]\w*)(?:,|$)")


def passing_output(*arguments, **environment):
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        env=os.environ | {"EDGEFUSE_FULL": "0", **environment},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.skipif(not host().has("avx2"), reason="this processor can't run AVX2, or is already held to it")
def test_a_sample_of_the_suite_passes_on_avx2():
    tests = ["tests/compiler/test_random_programs.py", "tests/backends/test_maths.py"]
    passing_output(*tests, "-k", "test_maths or [0] or [1]" + " or [2] or [3]" * FULL, EDGEFUSE_CPU="avx2")


@pytest.mark.skipif(not aarch64.is_installed(), reason="needs qemu; `make test-arm` installs it")
@pytest.mark.full
def test_a_sample_of_the_suite_passes_on_aarch64():
    output = passing_output("-p", aarch64.__name__, "tests/compiler/test_random_programs.py", "-k", "rows and [0]")
    assert re.search(r"qemu ran [1-9]", output)


@pytest.mark.cases(24, sample=3)
def test_kernels_for_other_systems_need_only_what_those_have(seed, monkeypatch):
    plans, run = [], runner.run
    monkeypatch.setattr(programs, "_linked", lambda *args: None)
    monkeypatch.setattr(runner, "run", lambda plan, *rest: plans.append(plan) or run(plan, *rest))
    dtype = (torch.float32, torch.float64, torch.float16, torch.bfloat16)[seed % 4]
    program = Program(seed, random_graph("sparse"), (NARROW, MEDIUM, WIDE)[seed % 3], dtype, depth=2)
    outcome(program, program.inputs)
    steps = [step for plan in plans for stage in plan.stages for step in getattr(stage, "steps", [stage])]
    for kernel in (step.kernel for step in steps if isinstance(step, Pass)):
        for target in (MAC, WINDOWS):
            assert set(CALLED.findall(assembly(kernel, target))) <= C_NAMES
        assert not re.search(r"\b[zp]\d+[./]", assembly(kernel, aarch64.PROCESSOR)), "it uses SVE"


def assembly(kernel, target):
    return target.machine().emit_assembly(jit.optimised_module(kernel, torch.int32, target))


class CallsTheCLibrary:
    def render(self, b):
        words = Address(b.function.args[0], torch.float64)
        b.store_vector(maths.transcendental(b, "acos", b.load_vector(words, 4)), words, 4)
        b.ret_void()


@pytest.mark.parametrize("target", [WINDOWS, MAC], ids=["windows", "mac"])
def test_no_kernel_has_unwind_data(target):
    code = llvm.ObjectFileRef.from_data(jit.machine_code(CallsTheCLibrary(), torch.int32, target))
    names = b" ".join(section.name() or b"" for section in code.sections())
    assert b"text" in names and not re.search(rb"[px]data|eh_frame", names)


def test_on_windows_constants_may_lie_at_any_distance():
    code = assembly(jit.probe.Probe(), WINDOWS)
    assert "%rip" not in code and set(CALLED.findall(code)) == {"malloc", "sin", "free"}
