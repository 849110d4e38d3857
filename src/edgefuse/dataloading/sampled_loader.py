"""Mini-batches that a sampler draws from one graph."""

import operator
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from edgefuse.common.errors import InvalidTypeError, InvalidValueError
from edgefuse.dataloading.picking import derived_keys
from edgefuse.dataloading.samplers import Job, Sampler, job_of, moved
from edgefuse.dataloading.typed import TypedIds
from edgefuse.graphs.parts.host import draw_key
from edgefuse.graphs.parts.ids import as_ids
from edgefuse.graphs.structure import Graph

# These tune DGL's worker processes and its copies to a GPU. None of them changes a batch.
IGNORED_OPTIONS = {
    *("use_prefetch_thread", "use_alternate_streams", "pin_prefetcher", "use_uva", "gpu_cache"),
    *("pin_memory", "persistent_workers", "multiprocessing_context"),
}


class DataLoader:
    """Mini-batches from one large graph: `graph_sampler` is given `indices`, `batch_size` at a time.

    `indices` are ids of nodes or of edges, as the sampler expects; on a typed graph, a dict of them by type. Batches
    are moved to `device`. `shuffle` and `drop_last` are as in PyTorch.

    Each epoch takes one number from `generator`, by default PyTorch's, and all its batches follow from that for any
    `num_workers`. Those are threads, each up to `prefetch_factor` batches ahead.

    With `use_ddp`, an epoch follows from `ddp_seed` and its number instead, and each rank gets its share of a batch of
    `batch_size` × ranks. All ranks have as many batches, and no id is used twice.

    >>> g = ef.graph(([0, 1, 2], [1, 2, 3]))
    >>> sampler = ef.dataloading.NeighborSampler([5])
    >>> for input_nodes, output_nodes, blocks in ef.dataloading.DataLoader(g, [1, 2, 3], sampler, batch_size=2):
    ...     print(input_nodes.tolist(), output_nodes.tolist())
    [1, 2, 0] [1, 2]
    [3, 2] [3]
    """

    def __init__(
        self,
        graph: Graph,
        indices: TypedIds,
        graph_sampler: Sampler,
        device: torch.device | str | None = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        batch_size: int = 1,
        drop_last: bool = False,
        shuffle: bool = False,
        *tuning: Any,  # the first five of `IGNORED_OPTIONS`, which DGL also takes by position
        num_workers: int = 0,
        prefetch_factor: int | None = None,
        generator: torch.Generator | None = None,
        **ignored: Any,
    ) -> None:
        if unknown := ignored.keys() - IGNORED_OPTIONS:
            raise InvalidTypeError(f"DataLoader has no argument {min(unknown)!r}")
        if not isinstance(graph, Graph):
            raise InvalidTypeError(
                f"expected a graph, got {type(graph).__name__}; GraphDataLoader takes a data set of graphs"
            )
        self.graph, self.indices, self.graph_sampler, self.device = graph, indices, graph_sampler, device
        self.batch_size, self.drop_last, self.shuffle = _at_least(1, batch_size, "batch_size"), drop_last, shuffle
        self.num_workers = _at_least(0, num_workers, "num_workers")
        self.prefetch_factor = _at_least(1, 2 if prefetch_factor is None else prefetch_factor, "prefetch_factor")
        self.use_ddp, self.ddp_seed, self.generator, self.epoch = use_ddp, ddp_seed, generator, 0
        is_shared = use_ddp and dist.is_available() and dist.is_initialized()
        self._rank, self._ranks = (dist.get_rank(), dist.get_world_size()) if is_shared else (0, 1)
        self._ids = _Ids(indices)

    def set_epoch(self, epoch: int) -> None:
        """Give the next epoch that number. Without this they count up from 0. It matters only with `use_ddp`."""
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self._bounds()) - 1

    def __iter__(self) -> Iterator[Any]:
        seed = (self.ddp_seed, self.epoch) if self.use_ddp else (draw_key(self.generator),)
        self.epoch += 1
        jobs = self._jobs(seed)
        if self.num_workers:
            batches = _run_ahead(jobs, self.num_workers, self.num_workers * self.prefetch_factor)
        else:
            batches = (job() for job in jobs)
        return (moved(batch, self.device) for batch in batches)

    def _bounds(self) -> list[int]:
        """Where the batches of all ranks together begin and end."""
        count, size = len(self._ids), self.batch_size * self._ranks
        bounds = list(range(0, count + 1, size))
        if self.drop_last or bounds[-1] == count:
            return bounds
        # A rest that would leave some rank with nothing joins the batch before it.
        return [*(bounds[:-1] if count - bounds[-1] < self._ranks and count > size else bounds), count]

    def _jobs(self, seed: tuple[int, ...]) -> Iterator[Job]:
        count = len(self._ids)
        order = np.random.default_rng(derived_keys(1, *seed)).permutation(count) if self.shuffle else np.arange(count)
        for step, (start, stop) in enumerate(pairwise(self._bounds()), 1):
            ids = self._ids.at(order[start + self._rank : stop : self._ranks])
            common_key, *own_keys = derived_keys(1 + self._ranks, *seed, step)
            # A user's own sampler draws from PyTorch's generator. How far ahead it runs must change no one's draws.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(own_keys[self._rank])
                job = job_of(self.graph_sampler, self.graph, common_key, ids)
            yield job


class _Ids:
    """Ids of one type or of several, as one sequence."""

    def __init__(self, indices: TypedIds) -> None:
        self._is_typed = isinstance(indices, Mapping)
        typed = indices if isinstance(indices, Mapping) else {None: indices}
        self._parts = {name: as_ids(ids, "seed").clone() for name, ids in typed.items()}

    def __len__(self) -> int:
        return sum(map(len, self._parts.values()))

    def at(self, positions: np.ndarray) -> Tensor | dict[Any, Tensor]:
        found, start = {}, 0
        for name, ids in self._parts.items():
            own = positions[(start <= positions) & (positions < start + len(ids))] - start
            found[name], start = ids[torch.from_numpy(own)], start + len(ids)
        return found if self._is_typed else found[None]


def _run_ahead(jobs: Iterator[Job], workers: int, ahead: int) -> Iterator[Any]:
    """The jobs' results, in order."""
    pool = ThreadPoolExecutor(workers, "edgefuse-sampler")
    running: deque[Future[Any]] = deque()
    try:
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _at_least(least: int, value: int, argument: str) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise InvalidValueError(f"{argument} must be a whole number, at least {least}; got {value!r}")
    return operator.index(value)
