"""Filling Triton's and `torch.compile`'s caches in several processes at once. Compiling is most of a GPU's run."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence

import torch

from edgefuse.common.cores import usable_cores

BYTES_OF_A_PROCESS = 16 << 30  # on the device, for the largest cell of those that compile
MOST_SECONDS = 180
COMPILING = ["ours", "pyg-compiled"]


def in_other_processes(arguments: Sequence[str], device: str) -> None:
    """Run the command that has those arguments, with `--warm`. Whatever they leave undone is compiled later."""
    room = torch.cuda.mem_get_info()[0] // BYTES_OF_A_PROCESS if device == "cuda" else 1
    count, deadline = max(min(room, usable_cores() // 2), 1), time.monotonic() + MOST_SECONDS
    command = [sys.executable, "-m", "benchmarks", *arguments, "--warm"]
    environment = os.environ | {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    processes = [subprocess.Popen([*command, str(turn), str(count)], env=environment) for turn in range(count)]
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in processes:
                process.wait(deadline - time.monotonic())
    finally:
        for process in processes:
            process.kill()
            process.wait()


def keep_no_tuning() -> None:
    """`torch.compile` times its kernels' settings, which must be done again when the device isn't shared."""
    import torch._inductor.config

    torch._inductor.config.autotune_local_cache = False
