"""Train on ever-new graphs, widths and numbers, and watch the memory and the caches, beside plain PyTorch's.

Exits with 1 if the memory in use grows, or if resident memory grows and is higher than plain PyTorch's.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor

import edgefuse as ef
from benchmarks import report
from benchmarks.resident import private_bytes
from edgefuse.common.cache import cache_folder
from edgefuse.engine.backends.cpu import launcher
from edgefuse.engine.backends.cpu import memory as buffers
from edgefuse.nn.dense import Dropout

MOST_GROWTH = 0.05


class Gated(ef.MessagePassing):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.propagate(edge_index, x=x)

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return torch.sigmoid(x_i) * x_j


def step(style: int, width: int) -> None:
    nodes, number = random.randint(1, 3000), random.random()
    edge_index = torch.randint(nodes, (2, random.randint(1, 8 * nodes)))
    g, x = ef.graph(tuple(edge_index), num_nodes=nodes), torch.randn(nodes, width, requires_grad=True)
    if style == 0:
        scores = F.leaky_relu(ef.source(g, x) + ef.target(g, x), number)
        out = ef.aggregate(g, ef.edge_softmax(g, scores) * ef.source(g, x))
    elif style == 1:
        g.ndata["x"] = Dropout(number)(x)
        g.update_all(lambda edges: {"m": edges.src["x"] * number}, lambda nodes: {"y": nodes.mailbox["m"].amax(1)})
        out = g.ndata["y"]
    else:
        out = Gated(aggr="mean")(x, edge_index) if style == 2 else ef.nn.GraphConv(width, 16)(g, x)
    out.sum().backward()


class Reading(NamedTuple):
    steps: int
    resident: float  # the highest since the last reading, in MB like the next two
    kept: float
    in_use: float
    loaded: int
    on_disk: int
    seconds: float


def soak(steps: int, new_width_every: int, plain: bool) -> list[Reading]:
    random.seed(0)
    widths, readings, start, resident = random.sample(range(1, 301), 300), [], time.perf_counter(), 0
    with TemporaryDirectory() as os.environ["EDGEFUSE_CACHE"], ef.eager() if plain else contextlib.nullcontext():
        for done in range(1, steps + 1):
            step(done % 4, widths[done // new_width_every % len(widths)])
            resident = max(resident, private_bytes())
            if done % (steps // 10) == 0:
                heap, kept = psutil.heap_info(), sum(size * len(blocks) for size, blocks in buffers._kept.items())
                megabytes = resident / 1e6, kept / 1e6, (heap.heap_used + heap.mmap_used - kept) / 1e6
                kernels = len(launcher._by_structure), sum(path.is_file() for path in cache_folder().rglob("*"))
                readings.append(Reading(done, *megabytes, *kernels, time.perf_counter() - start))
                print(readings[-1], file=sys.stderr)
                resident = 0
    return readings


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000, help="the caches take about 10,000 to fill")
    parser.add_argument("--new-width-every", type=int, default=20, metavar="STEPS")
    options = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        ours, plain = (fresh.submit(soak, options.steps, options.new_width_every, plain).result() for plain in (0, 1))
    header = ["steps", "resident_mb", "kept_for_reuse_mb", "other_in_use_mb", "kernels_loaded", "kernels_on_disk"]
    rows = [[f"{figure:.0f}" for figure in (*own, theirs.resident)] for own, theirs in zip(ours, plain, strict=True)]
    print(report.saved_table("soak", [*header, "elapsed_s", "eager_resident_mb"], rows))
    earlier, later = ours[:6], ours[6:]
    growth = {
        kind: max(getattr(reading, kind) for reading in later) / max(getattr(reading, kind) for reading in earlier) - 1
        for kind in ("resident", "in_use")
    }
    share = max(reading.resident for reading in ours) / max(reading.resident for reading in plain)
    print("After the sixth row, resident memory grew by {resident:.1%}, that in use by {in_use:.1%}.".format(**growth))
    print(f"The highest resident memory is {share:.2f} times plain PyTorch's.")
    return int(growth["in_use"] >= MOST_GROWTH or (growth["resident"] >= MOST_GROWTH and share > 1))


if __name__ == "__main__":
    sys.exit(main())
