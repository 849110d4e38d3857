"""Noticing that other processes want our cores, and keeping OpenMP's threads from spinning for as long as they do.

A thread that has finished its part spins for some milliseconds before it sleeps, since waking it would take longer
than a small step does. On a crowded machine that uses up its turn, while the thread that it waits for can't run.
Only the way of waiting changes here. The number of threads stays, and so does every result.
"""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch

from edgefuse.engine.backends.cpu.header import Entry

THREADS = Path("/proc/self/task")
SECONDS_BETWEEN_LOOKS = 0.1
CROWDED_SHARE = 0.2  # of the time, for which a thread could run but had no core
CALM_LOOKS = 5  # in a row, before threads spin again
USERS_POLICY = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")


class Crowding:
    """`parallel(entry, argument, threads, flags)` is OpenMP's `GOMP_parallel`."""

    def __init__(self, parallel: Callable[..., None]) -> None:
        self._parallel, self._lock = parallel, threading.Lock()
        self._last_look, self._queued = time.monotonic(), _seconds_queued()
        self._calm_looks = 0
        self._end: threading.Event | None = None  # while it is crowded

    def check(self) -> None:
        """This is cheap enough to call before every parallel section."""
        if time.monotonic() > self._last_look + SECONDS_BETWEEN_LOOKS and self._lock.acquire(blocking=False):
            try:
                self._look()
            finally:
                self._lock.release()

    def _look(self) -> None:
        now, queued = time.monotonic(), _seconds_queued()
        longest = max((seconds - self._queued.get(thread, 0) for thread, seconds in queued.items()), default=0)
        self._calm_looks = 0 if longest > CROWDED_SHARE * (now - self._last_look) else self._calm_looks + 1
        self._last_look, self._queued = now, queued
        if self._end is None and self._calm_looks == 0 and not any(name in os.environ for name in USERS_POLICY):
            self._end, size = threading.Event(), max(len(os.sched_getaffinity(0)) - torch.get_num_threads(), 0) + 2
            with contextlib.suppress(RuntimeError):  # no thread can be started
                threading.Thread(None, self._keep_idle_team, "edgefuse-idle", (size, self._end), daemon=True).start()
        elif self._end is not None and self._calm_looks >= CALM_LOOKS:
            self._end.set()
            self._end = None

    def _keep_idle_team(self, size: int, end: threading.Event) -> None:
        """OpenMP reads its wait policy only as it loads, but it hardly spins while it has more threads than cores.

        A team lives as long as the thread that started it, and sleeps.
        """
        if _can_start(size):
            do_nothing = ctypes.cast(ctypes.CDLL(None).free, Entry)
            self._parallel(do_nothing, None, size, 0)
            end.wait()


def _can_start(count: int) -> bool:
    """Whether that many more threads are allowed. OpenMP would end the process where Python raises an error."""
    done, started = threading.Event(), []
    with contextlib.suppress(RuntimeError):
        for _ in range(count):
            (thread := threading.Thread(target=done.wait, daemon=True)).start()
            started.append(thread)
    done.set()
    for thread in started:
        thread.join()
    return len(started) == count


def _seconds_queued() -> dict[str, float]:
    """For how long each of our threads has waited for a core. Only Linux tells."""
    queued = {}
    for file in THREADS.glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has ended
            queued[file.parent.name] = int(file.read_bytes().split()[1]) / 1e9
    return queued
