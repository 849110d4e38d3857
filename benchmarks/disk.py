"""GraphSAGE on a graph on disk, and on one a tenth of its size: `python -m benchmarks.disk`. Linux only.

It needs 12 GB of free disk while it runs. Each step has a process of its own, so that its memory is its own.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import edgefuse as ef
from benchmarks.resident import private_bytes
from edgefuse.dataloading import DataLoader, NeighborSampler, infer_by_layer, open_disk_graph, write_disk_graph

EDGES_PER_NODE, FEATURES, HIDDEN, CLASSES = 10, 128, 256, 47
FANOUTS, BATCH = [10, 10], 1024
CHUNK = 1 << 16  # nodes
COLD_BATCHES, WARM_BATCHES = 5, 100


def write(path: Path, nodes: int) -> None:
    random = np.random.default_rng(0)
    counts = [min(CHUNK, nodes - start) for start in range(0, nodes, CHUNK)]

    def skewed(count: int) -> np.ndarray:
        """A few nodes get many of the edges, and those nodes lie all over the file."""
        return (random.random(count) ** 2 * nodes).astype(np.int64) * 1_000_003 % nodes

    edges = ((skewed(count * EDGES_PER_NODE), skewed(count * EDGES_PER_NODE)) for count in counts)
    features = (random.random((count, FEATURES), np.float32) for count in counts)
    labels = (random.integers(CLASSES, size=count) for count in counts)
    write_disk_graph(path, edges, nodes, {"x": features, "y": labels})


def evict(path: Path) -> None:
    """Drop this one file from the cache. Pages that a process has touched through a mapping would stay."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def steps(g: Any, workers: int) -> Iterator[float]:
    """Train, and give the seconds of each batch."""
    model = ef.models.GraphSAGE(FEATURES, CLASSES, HIDDEN, len(FANOUTS))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    sampler = NeighborSampler(FANOUTS, prefetch_node_feats=["x"], prefetch_labels=["y"])
    batches = iter(DataLoader(g, g.nodes(), sampler, batch_size=BATCH, shuffle=True, num_workers=workers))
    start = time.perf_counter()
    for _, _, blocks in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(blocks, blocks[0].srcdata["x"]), blocks[-1].dstdata["y"]).backward()
        optimizer.step()
        yield time.perf_counter() - start
        start = time.perf_counter()


def train(path: Path, workers: int) -> dict[str, str]:
    warm_up = ef.graph(tuple(torch.randint(100_000, (2, 1_000_000))), num_nodes=100_000)
    warm_up.ndata.update(x=torch.rand(100_000, FEATURES), y=torch.randint(CLASSES, (100_000,)))
    list(islice(steps(warm_up, 0), 2))  # compiles
    del warm_up
    g = open_disk_graph(path, check_features=False)
    evict(path)
    cold = list(islice(steps(g, workers), COLD_BATCHES))
    opening = seconds_of(lambda: open_disk_graph(path))  # reads the whole file, and so fills the cache
    warm = statistics.median(islice(steps(g, workers), WARM_BATCHES))
    return {
        "first batch, cold cache": f"{cold[0] * 1e3:,.0f} ms",
        f"mean of the first {COLD_BATCHES}, cold cache": f"{statistics.mean(cold) * 1e3:,.0f} ms",
        "opening, after those": f"{opening:.1f} s",
        f"median of {WARM_BATCHES} batches, warm cache": f"{warm * 1e3:,.0f} ms",
    }


def infer(path: Path) -> None:
    g, model = open_disk_graph(path), ef.models.GraphSAGE(FEATURES, CLASSES, HIDDEN // 4, len(FANOUTS))
    infer_by_layer(g, model.layers, g.ndata["x"], folder=path.parent)


def seconds_of(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def watched(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float, str]:
    """The result, its seconds, and the most resident memory that no file backs, read every 5 ms."""
    readings, results = [0], []

    def watch() -> None:
        while not results:
            readings[0] = max(readings[0], private_bytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    seconds = seconds_of(lambda: results.append(job(*arguments)))
    return results[0], seconds, f"{readings[0] / 1e9:.2f} GB"


def apart(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float, str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(watched, job, *arguments).result()


def measure(path: Path, nodes: int, options: argparse.Namespace) -> dict[str, str]:
    _, seconds, memory = apart(write, path, nodes)
    figures = {
        "nodes": f"{nodes:,}",
        "features": f"{nodes * FEATURES * 4 / 1e9:.2f} GB",
        "file": f"{path.stat().st_size / 1e9:.2f} GB",
        "generating and writing": f"{seconds:.1f} s",
        "private memory, writing": memory,
    }
    times, _, memory = apart(train, path, options.workers)
    figures |= times | {"private memory, training": memory}
    if options.infer:
        _, seconds, memory = apart(infer, path)
        figures |= {"opening and exact inference": f"{seconds:.1f} s", "private memory, inference": memory}
    return figures


def main() -> None:
    from benchmarks.report import saved_table  # imports the peers, whose memory the steps must not count

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=100_000_000)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--infer", action="store_true", help="also compute every node exactly")
    parser.add_argument("--folder", help="on a real disk; by default the temporary folder")
    options = parser.parse_args()
    sizes = options.edges // 10, options.edges
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        columns = [measure(Path(folder) / "graph", edges // EDGES_PER_NODE, options) for edges in sizes]
    print("## Graphs on disk\n")
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print(saved_table("disk", ["figure", *(f"{edges:,} edges" for edges in sizes)], rows))


if __name__ == "__main__":
    main()
