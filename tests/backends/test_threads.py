"""Kernels give the same bits however, and from wherever, they are run."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.data import DataLoader

import edgefuse as ef
from edgefuse.engine.backends.cpu import threads
from tests.support.graphs import random_graph
from tests.support.oracle import assert_agree, outcome
from tests.support.workloads import STEPS, workload


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def results(name, kind="large", seed=0, **options):
    return [tensor.detach() for tensor in outcome(*workload(name, random_graph(kind, seed), **options))]


def assert_identical(actual, expected):
    assert all(torch.equal(ours, theirs) for ours, theirs in zip(actual, expected, strict=True))


@pytest.mark.parametrize(("kind", "seed"), [("large", 0), ("hub", 0), ("hub", 2)], ids=["even", "hub", "hub as source"])
@pytest.mark.parametrize("name", STEPS)
def test_bits_depend_neither_on_the_run_nor_on_the_threads(name, kind, seed, set_threads):
    set_threads(1)
    expected = results(name, kind, seed)
    for count in (1, 2, 3):
        set_threads(count)
        assert_identical(results(name, kind, seed), expected)


def test_a_pool_of_threads_stands_in_for_openmp(set_threads, monkeypatch):
    set_threads(3)
    expected = results("attention")
    with ThreadPoolExecutor(2) as pool:
        uses = []
        monkeypatch.setattr(threads, "_torch_threads", lambda: None)
        monkeypatch.setattr(threads, "_pool", lambda: uses.append(pool) or pool)
        assert_identical(results("attention"), expected)
    assert uses


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="PyTorch's OpenMP is known only there")
def test_kernels_run_on_each_of_pytorchs_threads(set_threads, monkeypatch):
    set_threads(3)
    monkeypatch.setattr(threads, "_pool", None)
    seen = {}
    threads.run_on_threads(threads.Entry(lambda words: seen.update({threading.get_ident(): words})), 1 << 40, 3)
    assert list(seen.values()) == [1 << 40] * 3


def test_python_threads_compile_and_run_at_once(set_threads):
    set_threads(2)
    graph = random_graph("large")  # one graph, so that they also race to sort it
    jobs = [workload(name, graph, (3, 11), torch.float64) for name in [*STEPS] * 2]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda job: outcome(*job), jobs))
    with ef.eager():
        for ours, job in zip(actual, jobs[: len(STEPS)], strict=False):
            assert_agree(ours, outcome(*job))
    for first, second in zip(actual[: len(STEPS)], actual[len(STEPS) :], strict=True):
        assert_identical(first, second)


def in_worker(shape):
    return results("attention", shape=shape)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_loader_workers_run_old_kernels_and_compile_new_ones(set_threads):
    set_threads(2)
    results("attention")  # the parent's threads now exist, and a child has none of them
    shapes = [(4, 8), (2, 13), (2, 13), (4, 8)]
    loader = DataLoader(shapes, None, collate_fn=in_worker, num_workers=2, multiprocessing_context="fork", timeout=120)
    for actual, shape in zip(list(loader), shapes, strict=True):
        assert_identical(actual, results("attention", shape=shape))
