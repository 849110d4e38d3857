"""The suites: what runs where, and what it should show."""

from functools import partial

import torch

from benchmarks import accelerated, core, costs, interfaces, layers, small, styles
from benchmarks.gpu import molecules, potential
from benchmarks.suite import Result, Suite, Target

ATTENTION = ["gat", "gatv2", "gate"]
WITH_PRODUCTS = ["edgeconv", "gatedgcn", "egnn", "cfconv"]
EPOCHS = {f"gin-batches-of-{size}": partial(molecules.epoch, size) for size in (32, 256)}

CPU_SUITES = {
    "core": Suite(
        workloads=core.WORKLOADS,
        # Largest first: inductor tunes a kernel for the sizes that it first sees.
        widths={"skewed": [7, 32], "tolokers": [7, 64], "github": [32, 64], "pubmed": [32, 256], "cora": [7, 256]},
        targets=[
            Target("geometric mean", 5, core.WORKLOADS),
            Target("attention and gates over 500k edges, mean", 10, ATTENTION, min_edges=500_000),
            Target("attention and gates over 500k edges, worst", 10, ATTENTION, min, min_edges=500_000),
            Target("worst cell", 1, core.WORKLOADS, min),
        ],
        costs={"memory": costs.extra_memory, "compile": costs.compile_time, "import": costs.import_time},
    ),
    "layers": Suite(
        workloads=styles.WORKLOADS | layers.WORKLOADS,
        widths={"tolokers": [32], "pubmed": [64]},
        targets=[
            Target("GCN from functions against our built-ins, worst", 1 / 1.2, ["gcn-functions"], min, "ours-builtin"),
            Target("MessagePassing GCN against the same class on PyG, worst", 4, ["gcn-class"], min),
            Target("GAT under torch.compile against without, worst", 1, ["gat-compiled"], min),
            Target("published layers, geometric mean", 5, layers.WORKLOADS),
            Target("published layers, worst", 1, layers.WORKLOADS, min),
        ],
    ),
    "interfaces": Suite(
        workloads=interfaces.WORKLOADS,
        widths={"tiny": [24], "cora": [48], "pubmed": [20]},
        targets=[Target("worst cell", 1, interfaces.WORKLOADS, min)],
    ),
    "small": Suite(
        workloads=small.WORKLOADS,
        widths={"250-edges": [32], "1000-edges": [32], "2000-edges": [32]},
        targets=[
            Target("ef.fused, worst", 1.5, ["fused"], min),
            Target("other interfaces and new graphs, worst", 0.7, small.OTHERS, min),
            Target("the same from 2,000 edges on", 1, small.OTHERS, min, min_edges=2000),
        ],
    ),
    "accelerate": Suite(
        workloads=accelerated.FUSING | accelerated.WITH_BATCH_NORM,
        widths={"tolokers": [32]},
        targets=[
            Target("the other layers, geometric mean", 4, accelerated.FUSING),
            Target("the layer with batch norm", 1 / 1.1, accelerated.WITH_BATCH_NORM, min),
        ],
    ),
}

# What takes longest to compile comes first, and what matters least comes last.
GPU_SUITES = {
    "potential": Suite(
        workloads={"forces": potential.forces},
        widths={"silicon-5832": [128], "silicon-1728": [128], "silicon-216": [128]},
        targets=[
            Target("against e3nn, worst", 5, ["forces"], min),
            Target("the same from 1,728 atoms on", 5, ["forces"], min, min_edges=40_000),
            Target("e3nn's memory over ours, worst", 5, ["forces"], min, "e3nn", 0, Result.memory_saving),
            Target("the same from 1,728 atoms on", 5, ["forces"], min, "e3nn", 40_000, Result.memory_saving),
        ],
    ),
    "molecules": Suite(
        workloads=EPOCHS, widths={"molecules": [64]}, targets=[Target("an epoch, worst", 2, EPOCHS, min)]
    ),
    "layers": Suite(
        workloads=layers.WORKLOADS,
        widths={"skewed-10M": [64]},
        targets=[
            Target("published layers, worst", 1, layers.WORKLOADS, min),
            Target("with products on the edges, against compiled PyG, worst", 1.5, WITH_PRODUCTS, min, "pyg-compiled"),
        ],
    ),
    "core": Suite(
        workloads=core.WORKLOADS,
        widths={"skewed-50M": [32], "skewed-10M": [64], "skewed": [32], "tolokers": [64], "cora": [64]},
        targets=[
            Target("attention and gates, geometric mean", 4, ATTENTION),
            Target("attention and gates, worst", 4, ATTENTION, min),
            Target("the same over 5M edges", 4, ATTENTION, min, min_edges=5_000_000),
            Target("their memory in eager PyG over ours, worst", 10, ATTENTION, min, "pyg", 0, Result.memory_saving),
            Target("the same over 500k edges", 10, ATTENTION, min, "pyg", 500_000, Result.memory_saving),
            Target("sum and mean against cuSPARSE, worst", 1, ["sum", "mean"], min, "cusparse"),
            Target("the same over 5M edges", 1, ["sum", "mean"], min, "cusparse", 5_000_000),
            Target("worst cell", 1, core.WORKLOADS, min),
        ],
    ),
    "half": Suite(
        workloads=core.WORKLOADS | {name: layers.WORKLOADS[name] for name in WITH_PRODUCTS},
        widths={"skewed-10M": [64]},
        targets=[
            Target("worst cell", 1, [*core.WORKLOADS, *WITH_PRODUCTS], min),
            Target("with products on the edges, against compiled PyG, worst", 1.5, WITH_PRODUCTS, min, "pyg-compiled"),
        ],
        dtype=torch.bfloat16,
    ),
    "captured": Suite(
        workloads=core.WORKLOADS,
        widths={"skewed": [32], "tolokers": [64], "cora": [64]},
        targets=[
            Target("attention and gates, worst", 4, ATTENTION, min),
            Target("the same over 500k edges", 4, ATTENTION, min, min_edges=500_000),
            Target("sum and mean against cuSPARSE, worst", 1, ["sum", "mean"], min, "cusparse"),
            Target("worst cell", 1, core.WORKLOADS, min),
        ],
        captured=True,
    ),
}

SUITES = {"cpu": CPU_SUITES, "cuda": GPU_SUITES}
