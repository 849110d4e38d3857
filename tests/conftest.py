"""Fixtures for the whole suite."""

import os
import sys
import tempfile
import types
from pathlib import Path

import pytest
import torch

SAMPLE = 10


def pytest_configure(config):
    # Set before any test module is imported, and inherited by the processes that tests start.
    kernel_cache = tempfile.TemporaryDirectory(prefix="edgefuse-kernels-")
    config.add_cleanup(kernel_cache.cleanup)
    os.environ["EDGEFUSE_CACHE"] = kernel_cache.name


def seeds(count, sample=SAMPLE):
    """Seeds for a slow suite: all `count` under EDGEFUSE_FULL=1, else the first `sample`."""
    return range(count if os.environ.get("EDGEFUSE_FULL") == "1" else min(count, sample))


def pytest_generate_tests(metafunc):
    """`@pytest.mark.cases(count, sample=10)` runs a test once for each `seed`."""
    if marker := metafunc.definition.get_closest_marker("cases"):
        metafunc.parametrize("seed", seeds(*marker.args, **marker.kwargs))


@pytest.fixture
def cases():
    """The same seeds, for a test that loops: `for seed in cases(500)`."""
    return seeds


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def dgl():
    """Real DGL, as an oracle."""
    os.environ["DGLBACKEND"] = "pytorch"
    # Its GraphBolt binaries exist only for old releases of PyTorch.
    sys.modules.setdefault("dgl.graphbolt", types.ModuleType("dgl.graphbolt"))
    return pytest.importorskip("dgl")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets."""
    if not os.environ.get("EDGEFUSE_DATA"):
        pytest.skip("EDGEFUSE_DATA is not set")
    return Path(os.environ["EDGEFUSE_DATA"])
