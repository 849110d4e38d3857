"""How near a plain sum comes to the time that its memory traffic alone takes."""

import sys

import torch

import edgefuse as ef
from benchmarks import graphs, report
from benchmarks.measure import OURS, interleaved_seconds
from benchmarks.peers import dgl

CELLS = [("pubmed", 256), ("tolokers", 64), ("github", 64), ("skewed", 32), ("skewed", 128), ("skewed-10M", 256)]


def row(graph: graphs.Graph, width: int) -> list[str]:
    """The floor streams each array once. The same kernel on rows in order shows what their scattering costs."""
    x = torch.randn(graph.num_nodes, width)
    out, ids = torch.empty_like(x), graph.sources.int()
    in_order = ef.graph((graph.targets, graph.targets), num_nodes=graph.num_nodes)
    steps = {
        "floor": lambda: (out.copy_(x), ids.max()),
        "in order": lambda: ef.ops.copy_u_sum(in_order, x),
        OURS: lambda: ef.ops.copy_u_sum(graph.ours, x),
        "dgl": lambda: dgl().ops.copy_u_sum(graph.dgl, x),
    }
    for warm_up in steps.values():
        warm_up()
    floor, local, ours, theirs = interleaved_seconds(steps).values()
    gathered = graph.num_edges * width * x.element_size() / ours
    times = map(report.milliseconds, (floor, local, ours, theirs))
    return [graph.name, str(width), *times, f"{floor / ours:.2f}", f"{gathered / 1e9:.0f}"]


def main() -> None:
    rows = []
    for name, width in CELLS:
        try:
            rows.append(row(graphs.load(name, "cpu"), width))
        except FileNotFoundError as error:
            print(f"skipping {name}; set EDGEFUSE_DATA to the folder that holds it ({error})", file=sys.stderr)
    times = ["floor_ms", "rows_in_order_ms", "ours_ms", "dgl_ms"]
    print(report.saved_table("bandwidth", ["graph", "width", *times, "floor_over_ours", "gathered_gb_per_s"], rows))


if __name__ == "__main__":
    main()
