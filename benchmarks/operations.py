"""Operations on graphs beside DGL's, on a molecule's size and on a large graph: `python -m benchmarks.operations`.

Both libraries get int32 ids, and sorted forms that are already built, unless a case's name says "new". A graph that
comes back has its fields read, since DGL copies them lazily.
"""

import argparse
import importlib
import math
import pickle
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import networkx
import torch
from torch import Tensor

import edgefuse as ef
from benchmarks import peers, report
from benchmarks.measure import OURS, interleaved_seconds

SIZES = {"small": (30, 64), "large": (100_000, 1_000_000)}  # nodes and edges
RELATIONS = [(u, f"{u}{v}", v) for u in "abc" for v in "ab"]
WIDTH = 32


class Inputs:
    """What the cases work on, the same for both libraries."""

    def __init__(self, library: Any, nodes: int, edges: int) -> None:
        self.library, self.nodes, self.edges = library, nodes, edges
        self.ends = self.ids(nodes, edges, seed=1), self.ids(nodes, edges, seed=2)
        self.some_nodes = torch.randperm(nodes, generator=_seeded(3))[: nodes // 2].int()
        self.some_edges = torch.randperm(edges, generator=_seeded(4))[: edges // 4].int()
        self.few_nodes = self.some_nodes[: max(nodes // 1000, 2)]
        self.pairs = tuple(end[self.some_edges] for end in self.ends)
        self.cloud = torch.rand(min(nodes, 10_000), 3, generator=_seeded(5))
        self.embeddings = torch.rand(min(nodes // 30, 16), min(nodes, 1024), 64, generator=_seeded(6))

    def ids(self, bound: int, count: int, seed: int) -> Tensor:
        return torch.randint(bound, (count,), generator=_seeded(seed), dtype=torch.int32)

    def new(self, share: int = 1) -> Any:
        """A graph of that share of the nodes and edges, if it is large."""
        if share == 1 or self.nodes < 1000:
            return self.library.graph(self.ends, num_nodes=self.nodes)
        ends = tuple(end[: self.edges // share] // share for end in self.ends)
        return self.library.graph(ends, num_nodes=self.nodes // share)

    def filled(self, g: Any) -> Any:
        for ntype in g.ntypes:
            g.nodes[ntype].data["x"] = torch.rand(g.num_nodes(ntype), WIDTH, generator=_seeded(7))
        for etype in g.canonical_etypes:
            g.edges[etype].data["w"] = torch.rand(g.num_edges(etype), 1, generator=_seeded(8))
        g.create_formats_()
        return g

    @cached_property
    def g(self) -> Any:
        return self.filled(self.new())

    @cached_property
    def typed_ends(self) -> dict[tuple[str, str, str], tuple[Tensor, ...]]:
        return {etype: tuple(end[i :: len(RELATIONS)] // 3 for end in self.ends) for i, etype in enumerate(RELATIONS)}

    def new_typed(self) -> Any:
        return self.library.heterograph(self.typed_ends, dict.fromkeys("abc", self.nodes // 3 + 1))

    @cached_property
    def typed(self) -> Any:
        return self.filled(self.new_typed())

    @cached_property
    def flat(self) -> Any:
        return self.library.to_homogeneous(self.typed, ["x"], ["w"])

    @cached_property
    def molecules(self) -> list[Any]:
        return [Inputs(self.library, *SIZES["small"]).g] * (32 if self.nodes < 1000 else 1024)

    @cached_property
    def typed_molecules(self) -> list[Any]:
        return [Inputs(self.library, *SIZES["small"]).typed] * len(self.molecules)

    @cached_property
    def batch(self) -> Any:
        return self.library.batch(self.molecules)

    @cached_property
    def matrix(self) -> Any:
        return self.g.adj_external(scipy_fmt="coo")

    @cached_property
    def network(self) -> Any:
        return networkx.gnm_random_graph(min(self.nodes, 2000), min(self.edges, 10_000), seed=0)

    @cached_property
    def weighted(self) -> Any:
        g = self.g.local_var()
        g.edata["w"] = g.edata["w"].flatten()
        return g

    @cached_property
    def classes(self) -> Tensor:
        return self.ids(5, self.nodes, seed=9).long()

    @cached_property
    def modest(self) -> Any:
        """A graph with reverse edges that is small enough for work on all pairs of nodes."""
        return self.library.to_bidirected(self.new(share=400)).long()

    @cached_property
    def wide(self) -> Any:
        """With the int64 ids that DGL's SAINTSampler needs."""
        return self.filled(self.new().long())

    @cached_property
    def saint(self) -> Any:
        return self.library.dataloading.SAINTSampler("walk", (max(self.nodes // 30, 2), 4))


def _seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def _built_up(lib: Any, x: Inputs) -> Any:
    g = lib.graph(([], []), idtype=torch.int32)
    g.add_nodes(x.nodes)
    g.add_edges(*x.ends)
    return g


def _passed(g: Any, step: Callable[[Any], None]) -> Any:
    with g.local_scope():
        step(g)
        return g.ndata["y"]


def _functions(lib: Any, reducer: str) -> tuple[Any, Any]:
    return lib.function.u_mul_e("x", "w", "m"), getattr(lib.function, reducer)("m", "y")


def _each_relation(lib: Any, reducer: str) -> dict[Any, Any]:
    return dict.fromkeys(RELATIONS, _functions(lib, reducer))


def _shape(result: Tensor) -> Tensor:
    """All that two random results have in common."""
    return torch.tensor(result.shape)


def _walks(lib: Any, x: Inputs, **options: Any) -> Tensor:
    return _shape(lib.sampling.random_walk(x.weighted, x.some_nodes, length=20, **options)[0])


def _measure(name: str) -> Callable[[Any, Inputs], Any]:
    return lambda lib, x: torch.tensor(round(getattr(lib, name)(x.g, x.classes), 3))


CASES: dict[str, Callable[[Any, Inputs], Any]] = {
    "graph": lambda lib, x: lib.graph(x.ends),
    "graph, then in_degrees": lambda lib, x: x.new().in_degrees(),
    "graph by add_nodes and add_edges": _built_up,
    "heterograph": lambda lib, x: x.new_typed(),
    "from_scipy": lambda lib, x: lib.from_scipy(x.matrix),
    "from_networkx": lambda lib, x: lib.from_networkx(x.network),
    "pickle and load": lambda lib, x: pickle.loads(pickle.dumps(x.g)),
    "local_var": lambda lib, x: x.g.local_var(),
    "g[etype]": lambda lib, x: x.typed["ab"],
    "batch": lambda lib, x: lib.batch(x.molecules),
    "batch, typed": lambda lib, x: lib.batch(x.typed_molecules),
    "unbatch": lambda lib, x: lib.unbatch(x.batch),
    "slice_batch": lambda lib, x: lib.slice_batch(x.batch, 7),
    "topk_nodes": lambda lib, x: lib.topk_nodes(x.batch, "x", 5, sortby=-1)[0],
    "node_subgraph": lambda lib, x: x.g.subgraph(x.some_nodes),
    "node_subgraph, few nodes": lambda lib, x: x.g.subgraph(x.few_nodes),
    "node_subgraph, typed": lambda lib, x: x.typed.subgraph(
        dict.fromkeys("abc", x.some_nodes[x.some_nodes < x.nodes // 3])
    ),
    "edge_subgraph": lambda lib, x: x.g.edge_subgraph(x.some_edges),
    "in_subgraph": lambda lib, x: x.g.in_subgraph(x.some_nodes),
    "khop_in_subgraph": lambda lib, x: x.g.khop_in_subgraph(x.few_nodes, 2)[0],
    "compact_graphs": lambda lib, x: lib.compact_graphs(x.g),
    "remove_nodes": lambda lib, x: lib.remove_nodes(x.g, x.few_nodes),
    "remove_edges": lambda lib, x: lib.remove_edges(x.g, x.some_edges),
    "add_self_loop": lambda lib, x: x.g.add_self_loop(),
    "remove_self_loop": lambda lib, x: x.g.remove_self_loop(),
    "reverse, new": lambda lib, x: x.new().reverse(),
    "add_reverse_edges": lambda lib, x: lib.add_reverse_edges(x.g),
    "to_bidirected, new": lambda lib, x: lib.to_bidirected(x.new()),
    "to_simple, new": lambda lib, x: x.new().to_simple(),
    "reorder_graph": lambda lib, x: x.g.reorder_graph(edge_permute_algo="dst"),
    "line_graph, new": lambda lib, x: x.new(share=100).line_graph(backtracking=False),
    "khop_graph, new": lambda lib, x: lib.khop_graph(x.new(share=10), 2),
    "knn_graph, 3 dimensions": lambda lib, x: lib.knn_graph(x.cloud, 16, "kd-tree" if x.nodes > 1000 else "bruteforce"),
    "knn_graph, 64 dimensions": lambda lib, x: lib.knn_graph(x.embeddings, 16),
    "radius_graph": lambda lib, x: lib.radius_graph(x.cloud, (4 / len(x.cloud)) ** (1 / 3)),
    "to_homogeneous": lambda lib, x: lib.to_homogeneous(x.typed, ["x"], ["w"]),
    "to_heterogeneous": lambda lib, x: lib.to_heterogeneous(x.flat, x.typed.ntypes, x.typed.etypes),
    "edges": lambda lib, x: x.g.edges(),
    "find_edges": lambda lib, x: x.g.find_edges(x.some_edges),
    "in_edges": lambda lib, x: x.g.in_edges(x.some_nodes),
    "successors": lambda lib, x: x.g.successors(7),
    "edge_ids": lambda lib, x: x.g.edge_ids(*x.pairs),
    "has_edges_between": lambda lib, x: x.g.has_edges_between(x.pairs[1], x.pairs[0]),
    "has_edges_between, one pair": lambda lib, x: x.g.has_edges_between(3, 7),
    "filter_edges": lambda lib, x: x.g.filter_edges(lambda edges: edges.data["w"][:, 0] > 0.5),
    "update_all, typed": lambda lib, x: _passed(x.typed, lambda g: g.update_all(*_functions(lib, "sum"))),
    "update_all, typed, max": lambda lib, x: _passed(x.typed, lambda g: g.update_all(*_functions(lib, "max"))),
    "multi_update_all": lambda lib, x: _passed(
        x.typed, lambda g: g.multi_update_all(_each_relation(lib, "mean"), "sum")
    ),
    "pull": lambda lib, x: _passed(x.g, lambda g: g.pull(x.few_nodes, *_functions(lib, "sum"))),
    "send_and_recv": lambda lib, x: _passed(x.g, lambda g: g.send_and_recv(x.some_edges, *_functions(lib, "sum"))),
    "random_walk": _walks,
    "random_walk, weighted": partial(_walks, prob="w"),
    "random_walk, metapath": lambda lib, x: _shape(
        lib.sampling.random_walk(x.typed, x.some_nodes // 3, metapath=["ab", "ba"] * 5)[0]
    ),
    "node2vec_random_walk": lambda lib, x: _shape(lib.sampling.node2vec_random_walk(x.g, x.some_nodes, 0.5, 2, 20)),
    "pack_traces": lambda lib, x: lib.sampling.pack_traces(x.ends[0].view(-1, 8), x.ends[1][:8]),
    "select_topk": lambda lib, x: lib.sampling.select_topk(x.weighted, 3, "w", x.some_nodes),
    "SAINTSampler": lambda lib, x: _shape(x.saint.sample(x.wide, None).ndata["x"][0]),
    "farthest_point_sampler": lambda lib, x: lib.geometry.farthest_point_sampler(x.cloud[None], len(x.cloud) // 10, 0),
    "neighbor_matching": lambda lib, x: _shape(lib.geometry.neighbor_matching(x.weighted, x.weighted.edata["w"])),
    "shortest_dist": lambda lib, x: lib.shortest_dist(x.g, 0),
    "shortest_dist, all paths": lambda lib, x: lib.shortest_dist(x.modest, return_paths=True),
    "double_radius_node_labeling": lambda lib, x: lib.double_radius_node_labeling(x.modest, 0, 1),
    "random_walk_pe": lambda lib, x: lib.random_walk_pe(x.modest, 8),
    "svd_pe": lambda lib, x: lib.svd_pe(x.modest, 4).abs(),
    **{name: _measure(name) for name in ("node_homophily", "linkx_homophily", "edge_label_informativeness")},
}


def _tensors(result: Any, with_edges: bool) -> Iterator[Tensor]:
    """All that a result holds."""
    if isinstance(result, Tensor | bool):
        yield torch.as_tensor(result)
    elif isinstance(result, dict | list | tuple):
        for part in [result[key] for key in sorted(result)] if isinstance(result, dict) else result:
            yield from _tensors(part, with_edges)
    else:
        for data in (result.ndata, result.edata):
            yield from _tensors({name: data[name] for name in data}, with_edges)
        for etype in result.canonical_etypes if with_edges else ():
            yield from result.edges(etype=etype)


def _run(case: Callable[[Any, Inputs], Any], inputs: Inputs, with_edges: bool = False) -> list[Tensor]:
    return list(_tensors(case(inputs.library, inputs), with_edges))


def _agree(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    """Up to order, where DGL promises none; the tests compare exactly. Rounding may swap a rare pair of neighbours."""
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and math.isclose(a.double().sum(), b.double().sum(), rel_tol=1e-5)
        for a, b in zip(ours, theirs, strict=True)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    importlib.import_module(".geometry", peers.dgl().__name__)
    rows, all_agree = {}, True
    for size in arguments.sizes:
        inputs = {OURS: Inputs(ef, *SIZES[size]), "DGL": Inputs(peers.dgl(), *SIZES[size])}
        for name, case in CASES.items():
            if not arguments.words or any(word in name for word in arguments.words):
                agree = _agree(*(_run(case, own, with_edges=True) for own in inputs.values()))
                seconds = interleaved_seconds({who: partial(_run, case, own) for who, own in inputs.items()})
                speedup, times = seconds["DGL"] / seconds[OURS], (f"{1e6 * own:.0f}" for own in seconds.values())
                rows.setdefault(name, [name]).extend([*times, f"{speedup:.2f}", "" if agree else "DIFFERS"])
                all_agree &= agree
    columns = [report.column(size, name) for size in arguments.sizes for name in ("us", "dgl_us", "speed_up", "faults")]
    print(report.saved_table("operations", ["operation", *columns], list(rows.values())))
    if not all_agree:
        raise SystemExit("some results differ from DGL's")


if __name__ == "__main__":
    main()
