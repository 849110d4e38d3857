"""Time `edgefuse train` alone and beside two busy processes for each core. Exits with 1 if its results differ.

ESOL is read from the folder that EDGEFUSE_DATA names, or downloaded.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import report
from edgefuse.common.cores import usable_cores

JOBS = {"gcn/cora": [], "gin/esol": ["--dataset", "esol", "--model", "gin", "--epochs", "25"]}
ALWAYS_SPINNING = {"GOMP_SPINCOUNT": "300000"}  # GNU OpenMP's default. Once it is set, edgefuse leaves it alone


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def train(job: str, environment: dict[str, str], weights: set[bytes]) -> float:
    """Its seconds. The weights that it ends with are added to the set."""
    with TemporaryDirectory() as folder:
        command, start = [sys.executable, "-m", "edgefuse", "train", *JOBS[job], "--out", folder], time.perf_counter()
        subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
        weights.add(b"".join(path.read_bytes() for path in sorted(Path(folder).glob("model-*.safetensors"))))
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.busy", description=__doc__)
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS), dest="jobs")
    parser.add_argument("--turns", type=int, default=3, help="of each setting alone, whose median counts")
    options = parser.parse_args()
    rows, all_agree, settings = [], True, {"ours": {}, "always spinning": ALWAYS_SPINNING}
    for job in options.jobs:
        weights: set[bytes] = set()
        train(job, {}, weights)  # compiles
        turns = [[train(job, own, weights) for own in settings.values()] for _ in range(options.turns)]
        for (name, own), alone in zip(settings.items(), map(statistics.median, zip(*turns, strict=True)), strict=True):
            with busy_processes(2 * usable_cores()):
                busy = train(job, own, weights)
            rows.append([job, name, f"{alone:.1f}", f"{busy:.1f}", f"{busy / alone:.1f}"])
            print(*rows[-1], sep="; ", file=sys.stderr)
        all_agree &= len(weights) == 1
    print(report.saved_table("busy", ["job", "threads", "alone_s", "busy_s", "slowdown"], rows))
    print("\nTarget: under 3.5x, with no loss alone." + " The weights DIFFER." * (not all_agree))
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
