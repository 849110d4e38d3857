"""Neighbour sampling, and an epoch of GraphSAGE on the samples, beside DGL: `python -m benchmarks.sampling`."""

import argparse
import copy
import statistics
import warnings
from collections.abc import Callable
from functools import partial
from itertools import islice, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import edgefuse as ef
from benchmarks.graphs import random_pairs, undirected
from benchmarks.measure import seconds_of
from benchmarks.peers import dgl
from benchmarks.report import milliseconds, saved_table

NODES, PAIRS_PER_NODE, SKEW = 1_000_000, 10, 0.7  # 20M edges
FEATURES, HIDDEN, CLASSES, DROPOUT = 100, 256, 47, 0.5  # as in DGL's example for ogbn-products
BATCH = 1024
BATCHES = {(10, 10): 64, (10, 10, 10): 12}  # in an epoch, by fan-outs
WORKERS, ROUNDS = (0, 1, 2), 3

Loader = Any


class PeerSAGE(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        widths = [FEATURES, *[HIDDEN] * (depth - 1), CLASSES]
        self.layers = nn.ModuleList(dgl().nn.SAGEConv(*pair, "mean") for pair in pairwise(widths))

    def forward(self, blocks: list[Any], h: Tensor) -> Tensor:
        for layer, block in zip(self.layers[:-1], blocks, strict=False):
            h = F.dropout(layer(block, h).relu_(), DROPOUT, self.training)
        return self.layers[-1](blocks[-1], h)


def make_graphs() -> tuple[Any, dict[str, Any]]:
    edges = undirected("skewed", random_pairs(NODES, PAIRS_PER_NODE, SKEW))
    theirs = {"int32": edges.dgl, "int64": edges.dgl.long()}
    theirs["int64"].create_formats_()
    fields = {"x": torch.randn(NODES, FEATURES), "y": torch.randint(CLASSES, (NODES,))}
    for g in (edges.ours, *theirs.values()):
        g.ndata.update(fields)
    return edges.ours, theirs


def make_loader(library: Any, g: Any, fanouts: tuple[int, ...], workers: int, with_fields: bool) -> Loader:
    seeds = torch.randperm(NODES, generator=torch.Generator().manual_seed(0))[: BATCH * BATCHES[fanouts]].to(g.idtype)
    fields = {"prefetch_node_feats": ["x"], "prefetch_labels": ["y"]} if with_fields else {}
    fused = workers > 0 or g.idtype is torch.int64  # DGL's fused sampler crashes on 32-bit ids with several threads
    sampler = library.dataloading.NeighborSampler(list(fanouts), fused=fused, **fields)
    options = {"batch_size": BATCH, "shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
    return library.dataloading.DataLoader(g, seeds, sampler, **options)


def sample(loader: Loader) -> int:
    return sum(block.num_edges() for _, _, blocks in loader for block in blocks)


def train(model: nn.Module, optimizer: torch.optim.Optimizer, loader: Loader) -> None:
    for _, _, blocks in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(blocks, blocks[0].srcdata["x"]), blocks[-1].dstdata["y"]).backward()
        optimizer.step()


def trainer(model: nn.Module) -> Callable[[Loader], None]:
    return partial(train, model, torch.optim.Adam(model.parameters(), fused=True))


def check_agreement(ours: Any, theirs: Any, model: nn.Module, peer: nn.Module, fanouts: tuple[int, ...]) -> None:
    """Both draw as many edges, and the two models give the same on the same blocks."""
    counts = [sample(make_loader(*contender, fanouts, 0, False)) for contender in ((ef, ours), (dgl(), theirs))]
    assert abs(counts[0] / counts[1] - 1) < 0.01, counts
    _, _, blocks = next(iter(make_loader(ef, ours, fanouts, 0, False)))
    copies = [dgl().create_block(block.edges(), block.num_src_nodes(), block.num_dst_nodes()) for block in blocks]
    model, peer, x = copy.deepcopy(model).eval(), copy.deepcopy(peer).eval(), blocks[0].srcdata["x"]
    peer.load_state_dict({name.replace("conv.", ""): value for name, value in model.state_dict().items()})
    torch.testing.assert_close(model(blocks, x), peer(copies, x), atol=1e-3, rtol=1e-3)


def fastest(job: Callable[[Loader], object], loaders: dict[str, Callable[[], Loader]]) -> tuple[str, Loader]:
    """The setup that is quickest over a part of an epoch, once its workers have started."""
    seconds = {}
    for setup, make in loaders.items():
        job(islice(batches := iter(loader := make()), 1))
        seconds[setup] = seconds_of(partial(job, batches if job is sample else islice(batches, len(loader) // 4)))
    best = min(seconds, key=seconds.__getitem__)
    job(islice(loader := loaders[best](), 2))
    return best, loader


def race(jobs: list[Callable[[Loader], object]], setups: list[dict[str, Callable[[], Loader]]]) -> list[str]:
    chosen = [fastest(*contender) for contender in zip(jobs, setups, strict=True)]
    rounds = [
        [seconds_of(partial(job, loader)) for job, (_, loader) in zip(jobs, chosen, strict=True)] for _ in range(ROUNDS)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return [f"{theirs / ours:.2f}", milliseconds(ours), milliseconds(theirs), *(setup for setup, _ in chosen)]


def measure(ours: Any, theirs: dict[str, Any], fanouts: tuple[int, ...]) -> list[list[str]]:
    def setups(with_fields: bool) -> list[dict[str, Callable[[], Loader]]]:
        return [
            {
                f"{ids}{count} workers": partial(make_loader, library, g, fanouts, count, with_fields)
                for ids, g in graphs.items()
                for count in WORKERS
            }
            for library, graphs in ((ef, {"": ours}), (dgl(), {f"{ids}, ": g for ids, g in theirs.items()}))
        ]

    models = ef.models.GraphSAGE(FEATURES, CLASSES, HIDDEN, len(fanouts), DROPOUT), PeerSAGE(len(fanouts))
    check_agreement(ours, theirs["int32"], *models, fanouts)
    size = [",".join(map(str, fanouts)), str(BATCHES[fanouts])]
    return [
        ["sampling", *size, *race([sample, sample], setups(False))],
        ["GraphSAGE epoch", *size, *race([trainer(model) for model in models], setups(True))],
    ]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.filterwarnings("ignore", module="dgl")
    torch.manual_seed(0)
    ours, theirs = make_graphs()
    print("## Sampling\n")
    print(f"{NODES:,} nodes, {ours.num_edges():,} edges, largest degree {int(ours.in_degrees().max()):,}.", end=" ")
    print(f"Threads: {torch.get_num_threads()}. The median of {ROUNDS} epochs, each library in its fastest setup.\n")
    rows = [row for fanouts in BATCHES for row in measure(ours, theirs, fanouts)]
    header = ["job", "fanouts", f"batches_of_{BATCH}", "speed_up", "ours_ms", "dgl_ms", "ours_setup", "dgl_setup"]
    print(saved_table("sampling", header, rows))


if __name__ == "__main__":
    main()
