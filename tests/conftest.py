"""Fixtures for the whole suite."""

import itertools
import math
import os
import random
import sys
import tempfile
import types
from pathlib import Path

import pytest
import torch

SAMPLE = 10
SLOW_SHARE = 0.25
FULL = os.environ.get("EDGEFUSE_FULL") == "1"


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=["cpu", "gpu", "compiler"],
        default="cpu",
        help="gpu: on a GPU, or else in Triton's interpreter; compiler: only build kernels for GPUs",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "backends(*names): run under these values of --backend, and not just cpu")
    # Set before any test module is imported, and inherited by the processes that tests start.
    kernel_cache = tempfile.TemporaryDirectory(prefix="edgefuse-kernels-")
    config.add_cleanup(kernel_cache.cleanup)
    os.environ["EDGEFUSE_CACHE"] = kernel_cache.name
    # DGL's GraphBolt binaries exist only for old releases of PyTorch. xdist's controller imports DGL for its warnings.
    os.environ["DGLBACKEND"] = "pytorch"
    sys.modules.setdefault("dgl.graphbolt", types.ModuleType("dgl.graphbolt"))
    if config.getoption("backend") == "gpu" and torch.cuda.is_available():
        torch.set_default_device("cuda")
    elif config.getoption("backend") == "gpu":
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import
        from tests.support import interpreter

        interpreter.install()


def pytest_collection_modifyitems(config, items):
    def backends(item):
        marker = item.get_closest_marker("backends")
        return marker.args if marker else ["cpu"]

    items[:] = [item for item in items if config.getoption("backend") in backends(item)]
    if FULL:
        return
    items[:] = [item for item in items if not item.get_closest_marker("full")]
    items[:] = [case for _, cases in itertools.groupby(items, lambda item: item.function) for case in _some([*cases])]


def _some(cases):
    """A seeded sample of one test's cases, if it runs in Triton's interpreter or is in a slow suite."""
    count = math.ceil(len(cases) * SLOW_SHARE) if cases[0].get_closest_marker("sampled") else len(cases)
    count = math.isqrt(count) if os.environ.get("TRITON_INTERPRET") == "1" else count
    return [cases[position] for position in sorted(random.Random(0).sample(range(len(cases)), count))]


def seeds(count, sample=SAMPLE):
    """Seeds for a slow suite: all `count` under EDGEFUSE_FULL=1, else the first `sample`."""
    return range(count if FULL else min(count, sample))


def pytest_generate_tests(metafunc):
    """`@pytest.mark.cases(count, sample=10)` runs a test once for each `seed`."""
    if marker := metafunc.definition.get_closest_marker("cases"):
        metafunc.parametrize("seed", seeds(*marker.args, **marker.kwargs))


@pytest.fixture
def cases():
    """The same seeds, for a test that loops: `for seed in cases(500)`."""
    return seeds


@pytest.fixture
def backend():
    """The back end under test."""
    from edgefuse.engine.backends.devices import backend_for

    return backend_for(torch.get_default_device())


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_policy_left_by_standing_in(monkeypatch):
    monkeypatch.setattr("edgefuse.graphs.dgl_rules.apply", False)


@pytest.fixture(autouse=True)
def tiny_graphs_fuse(monkeypatch):
    monkeypatch.setattr("edgefuse.engine.execution.planner.LEAST_RECORDED_BYTES", 0)
    monkeypatch.setattr("edgefuse.engine.backends.cpu.LEAST_DEFERRED_BYTES", 1)
    if torch.get_default_device().type != "cpu" or os.environ.get("TRITON_INTERPRET") == "1":
        monkeypatch.setattr("edgefuse.engine.backends.gpu.LEAST_DEFERRED_BYTES", 1)


@pytest.fixture(scope="session")
def dgl():
    """Real DGL, as an oracle."""
    return pytest.importorskip("dgl")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets."""
    if not os.environ.get("EDGEFUSE_DATA"):
        pytest.skip("EDGEFUSE_DATA is not set")
    return Path(os.environ["EDGEFUSE_DATA"])


@pytest.fixture
def endpoints():
    """Sources and targets among 12 nodes, with duplicates and loops. Nodes 0 and 11 receive nothing."""
    generator = torch.Generator(torch.get_default_device()).manual_seed(1)
    sources, targets = (
        torch.randint(0, 11, (40,), generator=generator),
        torch.randint(1, 11, (40,), generator=generator),
    )
    return torch.cat([sources, torch.tensor([3, 3, 4])]), torch.cat([targets, torch.tensor([5, 5, 4])])


@pytest.fixture
def g(endpoints):
    import edgefuse as ef  # only now is EDGEFUSE_CACHE set

    return ef.graph(endpoints, num_nodes=12)


@pytest.fixture
def dgl_g(dgl, endpoints):
    """The same graph in DGL."""
    return dgl.graph(endpoints, num_nodes=12)


@pytest.fixture(scope="session")
def with_gradients():
    """A result and its gradients under a fixed, uneven weighting, to compare with another's."""

    def compute(result, inputs):
        weights = torch.arange(result.numel(), dtype=result.dtype).cos().view(result.shape)
        return result, torch.autograd.grad(result, list(inputs), weights, materialize_grads=True)

    return compute
