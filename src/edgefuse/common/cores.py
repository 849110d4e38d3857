"""How many cores this process may use. PyTorch and BLAS count the machine's, even in a container with a quota."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
SCHEDULERS = ("SLURM_CPUS_PER_TASK", "NSLOTS", "LSB_DJOB_NUMPROC", "PBS_NUM_PPN")  # Slurm, Grid Engine, LSF, Torque


def limit_threads() -> None:
    """Have the libraries that load after this start no more threads than there are usable cores.

    A number that the user has set stays.
    """
    if (cores := usable_cores()) < (os.cpu_count() or 1) and "MKL_NUM_THREADS" not in os.environ:
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))


def usable_cores() -> int:
    """The least of the cores that the process may run on, its container's quota and its scheduler's grant."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    granted = [int(text) for name in SCHEDULERS if (text := os.environ.get(name, "")).isdecimal()]
    return min(cores for cores in (allowed, *granted, *_quotas()) if cores > 0)


def _quotas() -> Iterator[int]:
    """Those of Linux's control groups that hold this process, rounded up."""
    for folder in _control_groups():
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            with suppress(OSError, ValueError):  # no such group, or a quota of "max"
                quota, period = (int(word) for name in files for word in (folder / name).read_bytes().split())
                yield math.ceil(quota / period)


def _control_groups() -> Iterator[Path]:
    with suppress(OSError):
        for line in os.fsdecode(OWN_GROUPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                yield from (GROUPS / ("cpu" if controllers else "") / group for group in (own, *own.parents))
