"""A large result's memory is used again, but only once nothing can see it."""

import pytest
import torch

import edgefuse as ef
from edgefuse.engine.backends.cpu import memory

NODES = 2048


@pytest.fixture
def copy_of(monkeypatch):
    """Each node sends its row to itself, which makes a result large enough to be kept."""
    monkeypatch.setattr(memory, "REQUESTS_BEFORE_KEEPING", 0)
    ef.release_memory()
    graph = ef.graph((torch.arange(NODES), torch.arange(NODES)))
    return lambda value, width=64: ef.ops.copy_u_sum(graph, torch.full((NODES, width), float(value)))


def test_a_dropped_result_is_reused(copy_of):
    address = copy_of(1).data_ptr()
    blocker = torch.empty(NODES, 64)  # would take the block if it had been freed
    assert copy_of(2).data_ptr() == address != blocker.data_ptr()


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda out: out, lambda held: held),
        (lambda out: out[3:5], lambda held: held),
        (lambda out: out.numpy(), torch.from_numpy),
        (lambda out: out.untyped_storage(), lambda held: torch.empty(0).set_(held)),
        (torch.utils.dlpack.to_dlpack, torch.from_dlpack),
    ],
    ids=["tensor", "view", "numpy", "storage", "dlpack"],
)
def test_a_result_that_is_held_is_left_alone(copy_of, hold, read):
    held = hold(copy_of(1))
    assert all((copy_of(2) == 2).all() for _ in range(3))
    assert (read(held) == 1).all()


@pytest.mark.parametrize(
    "change", [torch.Tensor.share_memory_, torch.Tensor.numpy, lambda out: out.untyped_storage().resize_(0)]
)
def test_a_block_that_was_changed_is_not_reused(copy_of, change):
    change(copy_of(1))
    result = copy_of(2)
    assert (result == 2).all() and not result.is_shared()
    assert result.untyped_storage().resizable() and result.untyped_storage().nbytes() == result.nbytes


def test_what_is_kept_is_bounded(copy_of, monkeypatch):
    monkeypatch.setattr(memory, "KEPT_BYTES", 3 << 20)
    results = [copy_of(1, width) for width in (64, 64, 128, 512, 64, 96, 96, 96, 96, 96)]
    assert 0 < sum(size * len(blocks) for size, blocks in memory._kept.items()) <= 3 << 20
    assert all((result == 1).all() for result in results)
    ef.release_memory()
    assert not memory._kept


def test_only_sizes_that_recur_are_kept(monkeypatch):
    monkeypatch.setattr(memory, "_requests", {})
    ef.release_memory()
    for size in [*range(memory.LARGE + 1, memory.LARGE + 20), *[memory.LARGE] * 20]:
        memory.empty((size,), torch.uint8)
    assert list(memory._kept) == [memory.LARGE]


def test_a_size_that_no_longer_occurs_is_given_back(monkeypatch):
    monkeypatch.setattr(memory, "REQUESTS_BETWEEN_SWEEPS", 8)
    ef.release_memory()
    stale, steady = 2 * memory.LARGE, 3 * memory.LARGE
    for size in [stale] * 20 + [steady, stale] * 20:
        memory.empty((size,), torch.uint8)
    assert set(memory._kept) == {stale, steady}
    for new in range(memory.LARGE + 1, memory.LARGE + 17):
        memory.empty((new,), torch.uint8), memory.empty((steady,), torch.uint8)
    assert list(memory._kept) == [steady]


def test_a_huge_size_is_kept_from_its_second_request(monkeypatch):
    monkeypatch.setattr(memory, "_requests", {})
    ef.release_memory()
    for extra in (0, 1, 2, 1):
        assert memory.empty((memory.ALWAYS_MAPPED + extra,), torch.uint8).shape == (memory.ALWAYS_MAPPED + extra,)
    assert list(memory._kept) == [memory.ALWAYS_MAPPED + 1]
    ef.release_memory()
