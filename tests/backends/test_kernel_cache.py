"""What is compiled, when, and what the cache on disk survives."""

import gc
import multiprocessing
import os
import weakref

import pytest
import torch
import torch.nn.functional as F

import edgefuse as ef
from edgefuse.engine.backends.cpu import jit, launcher
from edgefuse.engine.execution import programs
from tests.support.graphs import random_graph
from tests.support.oracle import check
from tests.support.workloads import workload


@pytest.fixture
def compiled(monkeypatch):
    """The kernels that get compiled from here on."""
    kernels, machine_code = [], jit.machine_code
    monkeypatch.setattr(
        jit, "machine_code", lambda kernel, *rest: kernels.append(kernel) or machine_code(kernel, *rest)
    )
    return kernels


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFUSE_CACHE", str(tmp_path))
    return tmp_path


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def forget_loaded_kernels():
    launcher.loaded_kernel.cache_clear()
    launcher.loaded_utility.cache_clear()
    programs._linked.cache_clear()
    launcher._by_structure.clear()


def run_as_a_new_process():
    forget_loaded_kernels()
    check(*workload("gate", random_graph("sparse"), (5,)))


def test_a_later_process_compiles_nothing(folder, compiled):
    run_as_a_new_process()
    assert len(entries(folder)) == len(compiled) > 0
    compiled.clear()
    run_as_a_new_process()
    assert not compiled


@pytest.mark.parametrize(
    "damage",
    [
        lambda code, other: b"",
        lambda code, other: code[: len(code) // 2],
        lambda code, other: code[:200] + bytes([code[200] ^ 1]) + code[201:],
        lambda code, other: other,
    ],
    ids=["empty", "truncated", "one bit flipped", "another kernel's"],
)
def test_a_damaged_entry_is_replaced(damage, folder, compiled):
    run_as_a_new_process()
    path, other, *_ = entries(folder)
    code = path.read_bytes()
    path.write_bytes(damage(code, other.read_bytes()))
    compiled.clear()
    run_as_a_new_process()
    assert len(compiled) == 1 and path.read_bytes() == code


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch, compiled):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EDGEFUSE_CACHE", str(tmp_path / "file" / "cache"))
    run_as_a_new_process()
    assert compiled and entries(tmp_path) == [tmp_path / "file"]


def race(barrier):
    torch.set_num_threads(1)
    barrier.wait()
    run_as_a_new_process()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_fill_one_cache_at_once(folder, compiled):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(3)
    processes = [context.Process(target=race, args=[barrier]) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0, 0, 0]
    run_as_a_new_process()
    assert entries(folder) and not compiled


def test_a_new_graph_or_number_compiles_nothing(folder, compiled):
    def step(graph, x, number):
        messages = F.leaky_relu(ef.source(graph, x) * number, number).clamp(max=3 * number)
        return ef.aggregate(graph, F.dropout(messages, number) + number, "mean")

    forget_loaded_kernels()
    counts = []
    for kind, number in [("sparse", 0.5), ("dense", 0.25), ("bipartite", 0.1), ("large", 0.9), ("edgeless", 0.3)]:
        graph = random_graph(kind)
        x = torch.randn(graph.num_src_nodes(), 9, requires_grad=True)
        step(graph, x, number).sum().backward()
        counts.append(len(compiled))
    assert counts[0] > 0 and len(set(counts)) == 1


def test_the_cache_on_disk_is_bounded_and_keeps_what_is_used(folder, compiled, monkeypatch):
    run_as_a_new_process()
    used = entries(folder)
    monkeypatch.setattr(jit, "CACHED_KERNELS", 4 * len(used))
    for width in range(1, 29):
        run_as_a_new_process()
        ef.aggregate(graph := random_graph("sparse"), ef.source(graph, torch.ones(graph.num_src_nodes(), width)))
        assert len(entries(folder)) <= 4 * len(used)
    assert len(compiled) == len(used) + 28 > 4 * len(used)


def test_a_kernel_outlives_the_turn_of_its_linker(monkeypatch):
    monkeypatch.setattr(jit, "KERNELS_OF_A_LINKER", 1)
    run_as_a_new_process()
    first = weakref.ref(jit._linker(-1))
    check(*workload("gate", random_graph("sparse"), (6,)))
    gc.collect()
    assert first() is None
    check(*workload("gate", random_graph("sparse"), (5,)))
