"""Several processes on loopback, with the variables that torchrun would set."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def started(count, *arguments):
    """`python arguments`, as each of `count` ranks. None outlives the block."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(count), "OMP_NUM_THREADS": "1"}
    command, pipes = [sys.executable, *map(str, arguments)], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [
        subprocess.Popen(command, env={**os.environ, **common, "RANK": str(rank)}, text=True, **pipes)
        for rank in range(count)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def finish(processes):
    """Each one's (exit status, stdout, stderr)."""
    outputs = [process.communicate(timeout=500) for process in processes]
    return [(process.returncode, *output) for process, output in zip(processes, outputs, strict=True)]
