"""Every layer and readout that DGL has too, forward and backward, on a small batch and a large one. Worst first."""

import argparse
import copy
import inspect
import warnings
from itertools import chain
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

import edgefuse as ef
from benchmarks import peers, report
from benchmarks.measure import OURS, TOLERANCE, Step, interleaved_seconds, relative_error

WIDTH, HEADS, EDGE_WIDTH, TYPES = 64, 4, 16, 8
HEAD = WIDTH // HEADS
# Graphs in the batch, nodes in each, and edges into each node.
SIZES = {"small": (32, 25, 3), "large": (10, 1000, 20)}
COLUMNS = ["ms", "dgl_ms", "speed_up", "faults"]  # of each size

# The arguments of a layer, and the names in `tensors` of what follows the graph in its call.
CASES: dict[str, tuple[tuple, str]] = {
    "AGNNConv": ((), "h"),
    "APPNPConv": ((10, 0.1), "h"),
    "AtomicConv": ((torch.full((12,), 2.0), torch.rand(12), torch.rand(12), torch.arange(5.0)), "atoms distances"),
    "AvgPooling": ((), "h"),
    "CFConv": ((WIDTH, EDGE_WIDTH, WIDTH, WIDTH), "h e"),
    "ChebConv": ((WIDTH, WIDTH, 3), "h"),
    "DGNConv": ((WIDTH, WIDTH, ["mean", "dir1-av", "dir1-dx"], ["identity"], 2.0, 0, 1, EDGE_WIDTH), "h e x"),
    "DotGatConv": ((WIDTH, HEAD, HEADS), "h"),
    "EGATConv": ((WIDTH, EDGE_WIDTH, HEAD, HEAD, HEADS), "h e"),
    "EGNNConv": ((WIDTH, WIDTH, WIDTH), "h x"),
    "EdgeConv": ((WIDTH, WIDTH), "h"),
    "EdgeConv, batch_norm": ((WIDTH, WIDTH, True), "h"),
    "EdgeGATConv": ((WIDTH, EDGE_WIDTH, HEAD, HEADS), "h e"),
    "EdgeWeightNorm": ((), "weights"),
    "GATConv": ((WIDTH, HEAD, HEADS), "h"),
    "GATv2Conv": ((WIDTH, HEAD, HEADS), "h"),
    "GCN2Conv": ((WIDTH, 2), "h h"),
    "GINConv": ((nn.Linear(WIDTH, WIDTH),), "h"),
    "GINEConv": ((nn.Linear(WIDTH, WIDTH),), "h wide_e"),
    "GMMConv": ((WIDTH, WIDTH, 3, 4), "h pseudo"),
    "GatedGCNConv": ((WIDTH, WIDTH, WIDTH), "h wide_e"),
    "GatedGraphConv": ((WIDTH, WIDTH, 3, TYPES), "h etypes"),
    "GlobalAttentionPooling": ((nn.Linear(WIDTH, 1),), "h"),
    "GraphConv": ((WIDTH, WIDTH), "h"),
    "HGTConv": ((WIDTH, HEAD, HEADS, 3, TYPES, 0.0), "h ntypes etypes"),
    "MaxPooling": ((), "h"),
    "NNConv": ((WIDTH, 8, nn.Linear(EDGE_WIDTH, WIDTH * 8)), "h e"),
    "PNAConv": ((WIDTH, WIDTH, ["mean", "max", "min", "var"], ["identity", "amplification", "attenuation"], 2.0), "h"),
    "RelGraphConv": ((WIDTH, WIDTH, TYPES), "h etypes"),
    "RelGraphConv, basis": ((WIDTH, WIDTH, 200, "basis", 10), "h many_etypes"),
    "RelGraphConv, bdd": ((WIDTH, WIDTH, 200, "bdd", 16), "h many_etypes"),
    "SAGEConv, mean": ((WIDTH, WIDTH, "mean"), "h"),
    "SAGEConv, pool": ((WIDTH, WIDTH, "pool"), "h"),
    "SGConv": ((WIDTH, WIDTH, 2), "h"),
    "Set2Set": ((WIDTH, 3, 1), "h"),
    "SetTransformerEncoder": ((WIDTH, HEADS, HEAD, WIDTH, 1, "isab", 8), "h"),
    "SortPooling": ((20,), "h"),
    "SumPooling": ((), "h"),
    "TAGConv": ((WIDTH, WIDTH), "h"),
    "WeightAndSum": ((WIDTH,), "h"),
}


def graphs(size: str) -> dict[str, Any]:
    """The same random batch in each library. It has no self loops, and edges into every node."""
    count, nodes, degree = SIZES[size]
    targets = torch.arange(nodes, dtype=torch.int32).repeat(degree)
    edges = [((targets + torch.randint_like(targets, 1, nodes)) % nodes, targets) for _ in range(count)]
    ours, theirs = (library.batch([library.graph(pair) for pair in edges]) for library in (ef, peers.dgl()))
    theirs.create_formats_()
    return {OURS: ours, "DGL": theirs}


def tensors(nodes: int, edges: int) -> SimpleNamespace:
    shapes = {"h": (nodes, WIDTH), "x": (nodes, 3), "e": (edges, EDGE_WIDTH), "wide_e": (edges, WIDTH)}
    return SimpleNamespace(
        **{name: torch.randn(shape, requires_grad=True) for name, shape in shapes.items()},
        pseudo=torch.rand(edges, 3),
        distances=torch.rand(edges, 1),
        weights=(torch.rand(edges) + 0.5).requires_grad_(),
        atoms=torch.randint(5, (nodes, 1)).float(),
        ntypes=torch.randint(3, (nodes,)),
        etypes=torch.randint(TYPES, (edges,)),
        many_etypes=torch.randint(200, (edges,)),
    )


def steps(case: str, batches: dict[str, Any], given: SimpleNamespace) -> dict[str, Step]:
    (arguments, names), name = CASES[case], case.partition(",")[0]
    ours, theirs = (getattr(library.nn, name)(*copy.deepcopy(arguments)) for library in (ef, peers.dgl()))
    ours.load_state_dict(theirs.state_dict())
    if "allow_zero_in_degree" in inspect.signature(type(theirs)).parameters:
        theirs._allow_zero_in_degree = True  # which saves it a check
    inputs = [getattr(given, name) for name in names.split()]

    def step(layer: nn.Module, graph: Any) -> Step:

        parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
        return Step(lambda: layer(graph, *inputs), inputs + parameters)

    return {OURS: step(ours, batches[OURS]), "DGL": step(theirs, batches["DGL"])}


def cells(pair: dict[str, Step]) -> list[str]:
    """A size's `COLUMNS`."""
    with ef.explain() as explanation:
        found = pair[OURS]()
    error = relative_error(*([tensor.detach() for tensor in result] for result in (found, pair["DGL"]())))
    ours, theirs = interleaved_seconds(pair).values()
    faults = ["DISAGREES"] * (not error <= TOLERANCE) + ["not fused"] * bool(explanation.fallbacks)
    return [f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.1f}", "; ".join(faults)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", help="only the cases whose names start with one of these")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    rows: dict[str, list[list[str]]] = {case: [] for case in CASES if case.startswith((*options.layers,) or "")}
    for size in options.sizes:
        batches = graphs(size)
        given = tensors(batches[OURS].num_nodes(), batches[OURS].num_edges())
        for case, by_size in rows.items():
            by_size.append(cells(steps(case, batches, given)))
    worst_first = sorted(rows, key=lambda case: min(float(speedup) for _, _, speedup, _ in rows[case]))
    header = ["layer", *(report.column(size, name) for size in options.sizes for name in COLUMNS)]
    print(report.saved_table("nn", header, [[case, *chain(*rows[case])] for case in worst_first]))


if __name__ == "__main__":
    main()
