"""The graphs, each in the form that every contender likes best."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import EdgeIndex

import edgefuse as ef
from benchmarks.peers import dgl


@dataclass
class Graph:
    """Distinct edges, sorted by target and then by source."""

    name: str
    num_nodes: int
    sources: Tensor
    targets: Tensor
    dtype: torch.dtype = torch.float32  # of features and weights

    @property
    def num_edges(self) -> int:
        return len(self.sources)

    @property
    def device(self) -> torch.device:
        return self.sources.device

    @property
    def on_gpu(self) -> bool:
        return self.sources.is_cuda

    @cached_property
    def ours(self) -> Any:
        return ef.graph((self.sources, self.targets), num_nodes=self.num_nodes)

    @cached_property
    def dgl(self) -> Any:
        graph = dgl().graph((self.sources.int(), self.targets.int()), num_nodes=self.num_nodes)
        graph.create_formats_()
        return graph

    @cached_property
    def edge_index(self) -> Tensor:
        return torch.stack([self.sources, self.targets])

    @cached_property
    def cached_index(self) -> EdgeIndex:
        """PyG's index that keeps both sort orders, so that backward transposes nothing."""
        size = (self.num_nodes, self.num_nodes)
        return EdgeIndex(self.edge_index.int(), sparse_size=size, sort_order="col").fill_cache_()

    @cached_property
    def adjacency(self) -> Tensor:
        return self.weighted_adjacency(self._ones())

    def weighted_adjacency(self, weights: Tensor) -> Tensor:
        """A CSR matrix with a row per target."""
        # With int32 ids, PyTorch's gradients are wrong once the number of cells overflows them.
        ids = torch.int32 if self.num_nodes**2 < 2**31 else torch.int64
        return self._matrix(self.targets, self.sources, weights, ids)

    @cached_property
    def cusparse(self) -> tuple[Tensor, Tensor, Tensor]:
        """The adjacency and its transpose with 32-bit ids, and the edge behind each entry of the transpose."""
        order, ones = self.sources.argsort(stable=True), self._ones()
        transposed = self._matrix(self.sources[order], self.targets[order], ones, torch.int32)
        return self._matrix(self.targets, self.sources, ones, torch.int32), transposed, order.int()

    def _ones(self) -> Tensor:
        return torch.ones(self.num_edges, dtype=self.dtype, device=self.device)

    def _matrix(self, rows: Tensor, columns: Tensor, values: Tensor, ids: torch.dtype) -> Tensor:
        offsets = torch.searchsorted(rows, torch.arange(self.num_nodes + 1, device=self.device))
        return torch.sparse_csr_tensor(offsets.to(ids), columns.to(ids), values, (self.num_nodes, self.num_nodes))

    def node_features(self, *shape: int) -> Tensor:
        """Values of unit variance with no ties within a column, as libraries break ties in a maximum differently."""
        ranks = torch.rand(self.num_nodes, *shape, device=self.device).argsort(0)
        return self._variable(((ranks + 0.25) / self.num_nodes - 0.5) * 12**0.5)

    def edge_features(self, *shape: int) -> Tensor:
        return self._variable(torch.randn(self.num_edges, *shape, device=self.device))

    def weights(self, *shape: int, fan_in: int) -> Tensor:
        return (torch.randn(shape, device=self.device) / fan_in**0.5).to(self.dtype).requires_grad_()

    def _variable(self, rows: Tensor) -> Tensor:
        return _any_number_of_rows(rows.to(self.dtype)).requires_grad_()


def undirected(name: str, pairs: Tensor) -> Graph:
    """Both directions of every pair in `pairs` [pairs, 2], without repeats or self loops."""
    num_nodes = int(pairs.max()) + 1
    sources, targets = torch.cat([pairs, pairs.flip(1)]).long().T
    keys = (targets * num_nodes + sources)[sources != targets].unique()
    return Graph(name, num_nodes, _any_number_of_rows(keys % num_nodes), _any_number_of_rows(keys // num_nodes))


def random_pairs(num_nodes: int, per_node: int, skew: float) -> Tensor:
    """Each node picks `per_node` others, the k-th most popular one with probability proportional to k^-skew."""
    generator = torch.Generator().manual_seed(0)
    popularity = (torch.randperm(num_nodes, generator=generator) + 1.0) ** -skew
    picked = torch.multinomial(popularity, num_nodes * per_node, replacement=True, generator=generator)
    return torch.stack([torch.arange(num_nodes).repeat(per_node), picked], dim=1)


def distinct_pairs(num_edges: int) -> Tensor:
    """Pairs that make exactly that many edges, four for each node."""
    pairs = torch.combinations(torch.arange(num_edges // 4))
    return pairs[torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))[: num_edges // 2]]


def chain_pairs(num_nodes: int) -> Tensor:
    """A chain with a ring of six at every tenth node. Short runs of it have the degrees of molecules."""
    links, rings = torch.arange(num_nodes - 1), torch.arange(0, num_nodes - 5, 10)
    return torch.cat([torch.stack([links, links + 1], 1), torch.stack([rings, rings + 5], 1)])


def silicon_pairs(cells: int) -> Tensor:
    """The 28 atoms within 5 Å of each, in a periodic crystal with that many cells of 8 atoms along each edge."""
    steps = torch.arange(4 * cells)  # quarters of a cell
    grid = torch.cartesian_prod(steps, steps, steps)
    corners = grid[(grid % 2 == 0).all(1) & (grid.sum(1) % 4 == 0)]
    atoms = torch.cat([corners, corners + 1]).short()
    apart = (atoms[:, None] - atoms + 2 * cells) % (4 * cells) - 2 * cells
    return (apart.square().sum(2) <= 11).nonzero()


def _any_number_of_rows(tensor: Tensor) -> Tensor:
    """Let `torch.compile` serve every graph with one compilation per width. On a GPU it gets static shapes."""
    if tensor.is_cpu:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return tensor


def data_path(path: str) -> Path:
    return Path(os.environ.get("EDGEFUSE_DATA", "data")) / path


def _planetoid(name: str) -> Tensor:
    neighbours = pickle.loads(data_path(f"planetoid/ind.{name}.graph").read_bytes(), encoding="latin1")
    return torch.tensor([(node, other) for node, others in neighbours.items() for other in others])


def _tolokers() -> Tensor:
    return torch.from_numpy(np.load(data_path("tolokers/tolokers.npz"))["edges"])


def _github() -> Tensor:
    return torch.from_numpy(np.loadtxt(data_path("github-musae/git_edges.csv"), np.int64, delimiter=",", skiprows=1))


PAIRS: dict[str, Callable[[], Tensor]] = {
    **{f"{count}-edges": partial(distinct_pairs, count) for count in (250, 1000, 2000)},
    "tiny": partial(random_pairs, 400, 2, skew=0),
    "cora": lambda: torch.stack(ef.data.load_cora().graph.edges(), 1),
    "pubmed": partial(_planetoid, "pubmed"),
    "tolokers": _tolokers,
    "github": _github,
    "molecules": partial(chain_pairs, 120_000),
    **{f"silicon-{8 * cells**3}": partial(silicon_pairs, cells) for cells in (3, 6, 9)},
    "skewed": partial(random_pairs, 100_000, 11, skew=0.8),
    "skewed-10M": partial(random_pairs, 100_000, 52, skew=0.6),
    "skewed-50M": partial(random_pairs, 2_000_000, 13, skew=0.8),
}


@cache
def load(name: str, device: str) -> Graph:
    return undirected(name, PAIRS[name]().to(device))
