"""Graphs that join points to those near them.

Many points in few dimensions on the CPU go through a k-d tree. The rest are compared pair by pair, tile by tile.
"""

import operator
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.common.errors import DGLWarning, InvalidTypeError, InvalidValueError
from edgefuse.common.options import choose
from edgefuse.engine.topology import TARGET, Topology, id_dtype
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.parts.adjacency import sort_stably, take, where
from edgefuse.graphs.parts.arrays import arrays_on
from edgefuse.graphs.parts.host import on_threads
from edgefuse.graphs.parts.partition import Partition
from edgefuse.graphs.relations import UNTYPED, Relation
from edgefuse.graphs.structure import Graph

LEAF = 24  # the most points in a cell of a tree that is not split further
TILE = {True: 1 << 19, False: 1 << 26}  # distances at a time, by whether they are on the CPU, whose cache they fit
# Whether the caller asks for more than a matrix product's accuracy in the points' own precision.
_IS_EXACT = {"bruteforce-blas": False} | dict.fromkeys(
    ["bruteforce", "bruteforce-sharemem", "kd-tree", "nn-descent"], True
)


def knn_graph(
    x: Tensor, k: int, algorithm: str = "bruteforce-blas", dist: str = "euclidean", exclude_self: bool = False
) -> Graph:
    """An edge to each point from its `k` nearest, target by target and nearest first.

    `x` is [points, d], or [graphs, points, d] for a batch. `dist` is "euclidean" or "cosine". A point is its own
    nearest unless `exclude_self`. The method is chosen by size; any `algorithm` but the default compares in float64.

    >>> ef.knn_graph(torch.tensor([[0.0], [1.0], [3.0]]), 1, exclude_self=True).edges()
    (tensor([1, 0, 1]), tensor([0, 1, 2]))
    """
    x = _points(x, (2, 3))
    sets, size = x.shape[:2] if x.dim() == 3 else (1, len(x))
    return segmented_knn_graph(x.flatten(0, -2), k, [size] * sets, algorithm, dist, exclude_self)


@outside_compiler
def segmented_knn_graph(
    x: Tensor,
    k: int,
    segs: Sequence[int] | Tensor,
    algorithm: str = "bruteforce-blas",
    dist: str = "euclidean",
    exclude_self: bool = False,
) -> Graph:
    """A batch of `knn_graph`s, for sets of different sizes: graph i has the next `segs[i]` points of `x` [points, d].

    If the smallest set can't give `k` neighbours, all get fewer, with a warning.
    """
    x, sets = _points(x, (2,)).detach(), Partition.of(segs, "point", x.device)
    if sets.num_rows != len(x) or (fewest := min(sets.counts.tolist(), default=len(x))) < 1:
        raise InvalidValueError(f"expected sets of at least one point each and {len(x)} in all, got {sets.counts}")
    if operator.index(k) < 1:
        raise InvalidValueError(f"k must be at least 1, got {k}")
    if k > (most := fewest - exclude_self):
        warnings.warn(f"a set of points is too small for k={k}; using k={most}", DGLWarning, stacklevel=2)
    k = min(k, most)
    exact = choose(_IS_EXACT, algorithm, "algorithm") and x.device.type != "mps"
    x = x.to(torch.float64 if exact else torch.promote_types(x.dtype, torch.float32))
    if choose({"euclidean": False, "cosine": True}, dist, "dist"):
        x = F.normalize(x, dim=1)
    count, dtype, xp = sets.num_rows, id_dtype(sets.num_rows, sets.num_rows * k), arrays_on(x.device)
    sources = _nearest_in_sets(x, sets, k, exclude_self).to(dtype).flatten()
    targets = xp.tensor(xp.repeat(xp.arange(count), k, count * k)).to(dtype)
    topology = Topology.trusted(sources, targets, count, count, None, {TARGET: k})
    edata = Frame.of("edge", Partition(sets.counts * k, x.device), {})
    return Graph([Relation(UNTYPED, topology, edata)], {UNTYPED[0]: Frame.of("node", sets, {})})


@outside_compiler
def radius_graph(
    x: Tensor,
    r: float,
    p: float = 2,
    self_loop: bool = False,
    compute_mode: str = "donot_use_mm_for_euclid_dist",
    get_distances: bool = False,
) -> Any:
    """An edge each way between points [n, d] at most `r` apart in the `p`-norm, in order of source and target.

    `self_loop` joins each point to itself too, and `compute_mode` is as for `torch.cdist`. With `get_distances` the
    result is (graph, distances [E, 1]), and those have a gradient.
    """
    x = _points(x, (2,))
    points = x.detach().to(torch.promote_types(x.dtype, torch.float32))
    if not r > 0 or not p >= 0:
        raise InvalidValueError(f"expected a radius above 0 and a p of at least 0, got r={r} and p={p}")
    if p >= 1 and _suits_a_tree(points, per_cell=16):
        sources, targets = _within_by_tree(points, float(r), p, self_loop)
    else:
        sources, targets = _within_by_tiles(points, r, p, self_loop, compute_mode)
    relation = Relation.of(UNTYPED, Topology.trusted(sources, targets, len(x), len(x)))
    g = Graph([relation], {UNTYPED[0]: Frame("node", len(x), x.device)})
    if not get_distances:
        return g
    return g, _distances(x if x.is_floating_point() else points, sources, targets, p).unsqueeze(1)


def _points(x: Tensor, ranks: tuple[int, ...]) -> Tensor:
    if not isinstance(x, Tensor):
        raise InvalidTypeError(f"expected the points as a tensor, got {type(x).__name__}")
    if x.dim() not in ranks or x.shape[-1] == 0:
        raise InvalidValueError(f"expected points with {' or '.join(map(str, ranks))} axes, got shape {tuple(x.shape)}")
    return x


def _suits_a_tree(points: Tensor, per_cell: int) -> bool:
    """A tree prunes well once it can halve every axis and still have that many points in each cell."""
    count, width = points.shape[-2:]
    return points.is_cpu and count >= per_cell << width and bool(points.isfinite().all())


def _tree(points: Tensor, is_balanced: bool = False) -> Any:
    from scipy.spatial import KDTree  # slow to import

    return KDTree(points.numpy(), LEAF, balanced_tree=is_balanced)


def _tiles(count: int, each: int, on_cpu: bool) -> Iterator[slice]:
    """Runs of `count` items, of which each has `each` distances."""
    step = max(TILE[on_cpu] // max(each, 1), 1)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def _nearest_in_sets(x: Tensor, sets: Partition, k: int, exclude_self: bool) -> Tensor:
    """The ids of each point's `k` nearest. Sets of one size are searched together."""

    def search(points: Tensor, starts: np.ndarray) -> Tensor:
        points = points.reshape(len(starts), -1, x.shape[1])
        method = _nearest_by_tree if _suits_a_tree(points, per_cell=128) else _nearest_by_tiles
        ids = method(points, k, exclude_self)
        return (ids.add_(torch.from_numpy(starts[:, None, None]).to(x.device)) if len(sets) > 1 else ids).flatten(0, 1)

    if len(sizes := set(sets.counts.tolist())) == 1:
        return search(x, sets.starts)
    nearest = torch.empty(len(x), k, dtype=torch.int64, device=x.device)
    for size in sizes:
        starts = sets.starts[sets.counts == size]
        rows = torch.from_numpy(np.add.outer(starts, np.arange(size)).ravel()).to(x.device)
        nearest.index_copy_(0, rows, search(take(x, rows), starts))
    return nearest


def _nearest_by_tree(sets: Tensor, k: int, exclude_self: bool) -> Tensor:
    from edgefuse.graphs.building import compiled

    size, count = sets.shape[1], k + exclude_self
    starts = np.array([0, size])
    while size > LEAF * (len(starts) - 1):  # as a balanced tree halves its cells
        starts = np.sort(np.concatenate([starts, starts[:-1] + np.diff(starts) // 2]))
    nearest, found = np.empty((len(sets), size, k), np.int64), np.empty((size, count), np.int64)
    boxes = np.empty((2 * len(starts), 2, sets.shape[2]))
    for own, points in zip(nearest, sets, strict=True):
        tree = _tree(points, is_balanced=True)
        in_order = np.ascontiguousarray(tree.data[tree.indices].T)
        compiled.bound_cells(in_order, starts, boxes)
        on_threads(compiled.find_nearest, size, 4 * found.size, in_order, starts, boxes, found)
        own[tree.indices] = tree.indices.take(found[:, count - k :])
    return torch.from_numpy(nearest)


def _nearest_by_tiles(sets: Tensor, k: int, exclude_self: bool) -> Tensor:
    (count, size, _), nearest = sets.shape, []
    sets = sets - sets.mean(1, keepdim=True)  # far from the origin, the products would cancel to noise
    norms = (sets * sets).sum(2).unsqueeze(1)
    with torch.autocast(sets.device.type, enabled=False) if sets.dtype is torch.float32 else nullcontext():
        for some in _tiles(count, size * size, sets.is_cpu):
            for rows in _tiles(size, size, sets.is_cpu):
                # |a - b|² without |a|², which is the same all along a row
                distances = torch.baddbmm(norms[some], sets[some, rows], sets[some].mT, alpha=-2)
                distances.diagonal(rows.start, 1, 2).fill_(torch.inf if exclude_self else -torch.inf)
                nearest.append(distances.topk(k, largest=False).indices.flatten(0, 1))
    return (torch.cat(nearest) if len(nearest) > 1 else nearest[0]).view(count, size, k)


def _within_by_tree(points: Tensor, radius: float, p: float, self_loop: bool) -> tuple[Tensor, Tensor]:
    # The tree measures in float64. It looks a little further, and the points' own precision decides.
    lower, upper = torch.from_numpy(_tree(points).query_pairs(radius * (1 + 1e-5), p, output_type="ndarray")).unbind(1)
    close, count = where(_distances(points, lower, upper, p) <= radius), len(points)
    lower, upper = take(lower, close), take(upper, close)
    loops = torch.arange(count if self_loop else 0, device=points.device)
    sources, targets = torch.cat([lower, upper, loops]), torch.cat([upper, lower, loops])
    _, order = sort_stably(torch.add(targets, sources, alpha=count), count * count)
    return take(sources, order), take(targets, order)


def _within_by_tiles(points: Tensor, radius: float, p: float, self_loop: bool, mode: str) -> tuple[Tensor, Tensor]:
    pairs = []
    for rows in _tiles(len(points), len(points), points.is_cpu):
        close = torch.cdist(points[rows], points, p, mode) <= radius
        close.diagonal(rows.start).fill_(self_loop)
        pairs.append(close.nonzero())
        pairs[-1][:, 0] += rows.start
    sources, targets = torch.cat(pairs).T.contiguous()
    return sources, targets


def _distances(points: Tensor, sources: Tensor, targets: Tensor, p: float) -> Tensor:
    return torch.linalg.vector_norm(take(points, sources) - take(points, targets), p, 1)
