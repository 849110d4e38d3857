"""Reading a long file on several cores. RDKit holds Python's lock, so that takes processes."""

import multiprocessing
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, starmap
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

Result = TypeVar("Result")

JOBS_BEFORE_FORKING = 2  # so that a short file starts no process, and workers inherit what the first jobs imported
MOST_WORKERS = 4  # more would wait for the process that uses their results


def in_workers(function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]]) -> Iterator[Result]:
    """`function(*job)` for each job, in order and only a few ahead.

    Workers are forked, which is safe only on Linux: a fresh process would import PyTorch, and the user's script, again.
    PyTorch's loader runs them, since it ends them when their parent is killed.
    """
    jobs, workers = iter(jobs), min(torch.get_num_threads(), MOST_WORKERS)
    can_fork = sys.platform == "linux" and workers > 1 and not multiprocessing.current_process().daemon
    yield from starmap(function, islice(jobs, JOBS_BEFORE_FORKING if can_fork else None))
    if (following := next(jobs, None)) is not None:
        loader = DataLoader(
            _Pickled(function),
            batch_size=None,
            sampler=chain([following], jobs),
            num_workers=workers,
            multiprocessing_context="fork",
            generator=torch.Generator(),  # or it would draw from the user's
        )
        yield from map(pickle.loads, loader)


@dataclass(frozen=True)
class _Pickled(Dataset[bytes]):
    """Results travel as bytes. Tensors would go through shared memory, of which a container may have only 64 MB."""

    function: Callable[..., Any]

    def __getitem__(self, job: tuple[Any, ...]) -> bytes:
        return pickle.dumps(self.function(*job), pickle.HIGHEST_PROTOCOL)
