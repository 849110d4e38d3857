"""The benchmarks' kernels build for real GPUs, and keep all their values in registers. This needs no GPU."""

import random
import re
from dataclasses import replace

import pytest
import torch

pytest.importorskip("triton")
pytest.importorskip("torch_geometric")  # the benchmarks import it

import edgefuse as ef
from benchmarks import graphs
from benchmarks.forces import models
from benchmarks.measure import OURS
from benchmarks.suites import GPU_SUITES
from edgefuse.engine.backends import devices, gpu
from edgefuse.engine.backends.gpu import launcher
from tests.conftest import FULL
from tests.support.oracle import gradients

pytestmark = pytest.mark.backends("compiler")

SINE_BYTES = 32
WIDTHS = None if FULL else 1


def cells(*names):
    return [
        pytest.param(workload, width, suite.dtype, id=f"{name}-{width}-{suite.dtype}")
        for suite in map(GPU_SUITES.get, names)
        for name, workload in suite.workloads.items()
        for width in sorted(set().union(*suite.widths.values()), reverse=True)[:WIDTHS]
    ]


@pytest.fixture
def sources(monkeypatch):
    """What would be launched on a GPU, in place of launching it."""
    found = []
    monkeypatch.setitem(devices.BACKENDS, "cpu", "gpu")
    monkeypatch.setattr(gpu, "why_unavailable", lambda device: None)
    monkeypatch.setattr(gpu, "LEAST_DEFERRED_BYTES", 1)
    # Results that weren't finite would bring in kernels that only a CPU runs.
    monkeypatch.setattr(gpu, "allocate", lambda *buffer: launcher.allocate(*buffer).fill_(1))
    monkeypatch.setattr(launcher, "_loaded", lambda source, device: found.append(source) or (lambda *launch: None))
    for cache in (devices.backend_for, launcher._steps):
        cache.cache_clear()
    with torch.device("cpu"):
        yield found
    for cache in (devices.backend_for, launcher._steps):
        cache.cache_clear()


def assert_no_spills(sources, sample=None):
    """Of all the kernels under EDGEFUSE_FULL=1, and else of a seeded sample."""
    from triton.backends.compiler import GPUTarget

    from edgefuse.engine.backends.gpu import jit

    distinct = list(dict.fromkeys(sources))
    assert distinct
    for source in distinct if FULL or sample is None else random.Random(0).sample(distinct, sample):
        for capability in (80, 90):
            binary = jit.binary(source, GPUTarget("cuda", capability, 32))
            assert not re.search(r"\b(atom|red)\.", binary.asm["ptx"])
            # CUDA's sine keeps an array in local memory for huge arguments, which is no spill.
            allowed = SINE_BYTES * bool(re.search(r"libdevice\.(sin|cos)", source.text))
            assert jit.usage(binary)[1] <= allowed, f"for sm_{capability}:\n{source.text}"


def run(workload, width, dtype, nodes=20):
    graph = graphs.undirected("small", graphs.random_pairs(nodes, 3, skew=0))
    workload(replace(graph, dtype=dtype), width)[OURS]()


@pytest.mark.parametrize(("workload", "width", "dtype"), cells("core", "layers"))
def test_a_step(workload, width, dtype, sources):
    run(workload, width, dtype)
    assert_no_spills(sources)


@pytest.mark.full
@pytest.mark.parametrize(("workload", "width", "dtype"), cells("half"))
def test_a_step_in_half_precision(workload, width, dtype, sources):
    run(workload, width, dtype)
    assert_no_spills(sources)


@pytest.mark.parametrize(("workload", "width", "dtype"), cells("molecules")[:1])
def test_the_regions_of_a_model(workload, width, dtype, sources):
    run(workload, width, dtype, nodes=200)
    assert_no_spills(sources, sample=2)


@pytest.mark.full
@pytest.mark.parametrize(("workload", "width", "dtype"), cells("potential"))
def test_plain_indexing_and_contractions_of_sevennets_size(workload, width, dtype, sources):
    pytest.importorskip("e3nn")
    run(workload, width, dtype, nodes=400)
    assert_no_spills(sources)


@pytest.mark.full
def test_second_derivatives_of_a_region(sources):
    model, positions = models.ForceField(interactions=1), torch.randn(20, 3, requires_grad=True)
    energy = model(ef.rand_graph(20, 60), torch.zeros(20, dtype=torch.int64), positions)
    gradients(gradients([energy], [positions], create_graph=True), list(model.parameters()))
    assert_no_spills(sources)


def test_a_contraction_is_written_a_component_at_a_time(sources):
    g, x, y = ef.rand_graph(20, 60), torch.randn(20, 3, 64), torch.randn(60, 3)
    product = ef.Contraction(torch.eye(9).view(9, 3, 3))
    ef.aggregate(g, product(ef.source(g, x), y).transpose(1, 2).flatten(1).tanh())
    assert max(source.tiles for source in sources) == 1
    assert_no_spills(sources)
