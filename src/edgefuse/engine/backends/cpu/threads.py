"""Run one native function on several threads at once. The kernels share out the rows among themselves."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from edgefuse.engine.backends.cpu.crowding import Crowding
from edgefuse.engine.backends.cpu.header import Entry
from edgefuse.engine.torch_internals import openmp_parallel

_FIRST_PROCESS = os.getpid()


def run_on_threads(entry: Any, arguments: int, most: int) -> None:
    count = min(most, torch.get_num_threads())
    if count == 1 or os.getpid() != _FIRST_PROCESS:  # a forked child has its parent's pools, but not their threads
        entry(arguments)
    elif on_every_thread := _torch_threads():
        on_every_thread(entry, arguments)
    else:
        helpers = [_pool().submit(entry, arguments) for _ in range(count - 1)]
        try:
            entry(arguments)
        finally:  # even on Ctrl-C, since the buffers must outlive the threads that write to them
            for helper in helpers:
                helper.result()


@functools.cache
def _torch_threads() -> Callable[[Any, int], None] | None:
    """The way onto PyTorch's own OpenMP threads. A second pool would fight them for the cores while they spin."""
    if sys.platform == "win32":
        from edgefuse.engine.backends.cpu.fork_call import windows_threads  # LLVM is slow to import

        return windows_threads()
    parallel = openmp_parallel()
    if parallel is None:
        return None
    parallel.argtypes, parallel.restype = [Entry, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    crowding = Crowding(parallel)

    def on_every_thread(entry: Any, arguments: int) -> None:
        crowding.check()
        # Always the whole team: GNU OpenMP ends the threads that a smaller one leaves out.
        parallel(entry, arguments, torch.get_num_threads(), 0)

    return on_every_thread


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "edgefuse")
