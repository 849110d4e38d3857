"""What the adjacency matrix says about a plain graph's shape: eigenvalues, and encodings of a node's position."""

import itertools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import TARGET, Topology
from edgefuse.graphs import dgl_rules
from edgefuse.graphs.access.matrices import adj_external
from edgefuse.graphs.access.schema import plain_relation
from edgefuse.graphs.bare import BareGraph
from edgefuse.graphs.batches.boundaries import check_boundaries
from edgefuse.graphs.parts.host import as_weights, on_host
from edgefuse.graphs.relations import Etype

DENSE_NODES = 256  # up to here, work on a dense matrix is faster than on a sparse one


def laplacian_lambda_max(g: BareGraph) -> list[float]:
    """The largest eigenvalue of I - D^-½ A D^-½ for each graph of a batch, with the in-degrees as D."""
    from scipy.sparse.linalg import eigs  # slow to import

    def largest(matrix: Any) -> float:
        if matrix.shape[0] > DENSE_NODES:
            return float(eigs(matrix, 1, v0=_start(matrix), return_eigenvectors=False)[0].real)
        return float(max(np.linalg.eigvals(matrix.toarray()), key=abs, default=0).real)

    laplacian, offsets = _laplacian(g, "laplacian_lambda_max"), g.node_frame().partition.offsets.tolist()
    check_boundaries(g)
    return [largest(laplacian[start:end, start:end]) for start, end in itertools.pairwise(offsets)]


def lap_pe(g: BareGraph, k: int, padding: bool = False, return_eigval: bool = False) -> Any:
    """[nodes, k]: the eigenvectors of that Laplacian for its `k` smallest eigenvalues after the first, in random signs.

    Every edge must have its reverse. With `padding`, a graph of `k` nodes or fewer gets zeros for the missing vectors
    and NaN for their values. With `return_eigval`, the result is (vectors, values).
    """
    laplacian, count = _laplacian(g, "lap_pe"), g.topology.num_targets
    if k >= count and not padding:
        raise InvalidValueError(f"a graph of {count} nodes has fewer than {k} such eigenvectors; set padding=True")
    if abs(laplacian - laplacian.T).sum() <= 1e-9 * count:
        spectrum: Any = np.linalg.eigh(laplacian.toarray())
    elif dgl_rules.apply:
        spectrum = np.linalg.eig(laplacian.toarray())
        spectrum = [own[..., spectrum.eigenvalues.argsort()].real for own in spectrum]
    else:
        raise InvalidValueError("lap_pe needs a reverse for every edge; call to_bidirected first")
    values, vectors = (torch.from_numpy(own[..., 1 : k + 1]).float() for own in spectrum)
    missing = (0, k - len(values))
    vectors = F.pad(vectors * _random_signs(len(values)), missing).to(g.device)
    return (vectors, F.pad(values, missing, value=torch.nan).to(g.device)) if return_eigval else vectors


def svd_pe(g: BareGraph, k: int, padding: bool = False, random_flip: bool = True) -> Tensor:
    """[nodes, 2k]: the adjacency matrix's `k` leading left singular vectors, then the right ones (arXiv 2108.03348).

    Each is scaled by the root of its singular value, and with `random_flip` each pair gets a random sign. With
    `padding`, a graph of fewer than `k` nodes gets zeros after the vectors that it has.
    """
    count = plain_relation(g, "svd_pe").topology.num_targets
    if k > count and not padding:
        raise InvalidValueError(f"a graph of {count} nodes has fewer than {k} singular vectors; set padding=True")
    left, values, right = np.linalg.svd(adj_external(g, scipy_fmt="coo").toarray())
    pairs = torch.from_numpy(np.stack([left[:, :k], right[:k].T], 1) * np.sqrt(values[:k])).float()
    pairs = (pairs * _random_signs(pairs.shape[2]) if random_flip else pairs).flatten(1)
    return F.pad(pairs, (0, 2 * k - pairs.shape[1])).to(g.device)


def random_walk_pe(g: BareGraph, k: int, eweight_name: str | None = None) -> Tensor:
    """[nodes, k]: the chance that a random walk from a node is back there after 1 to `k` steps.

    The walk takes an edge in proportion to the edge field `eweight_name`, or by default any with equal chance.
    """
    _, topology, edata = plain_relation(g, "random_walk_pe")
    weights = None if eweight_name is None else as_weights(edata[eweight_name])
    step = _weighted_adjacency(topology, weights)
    if weights is not None and dgl_rules.apply:
        step = step * _weighted_adjacency(topology, None)
    totals = step.sum(1)
    step = walks = step * (1 / np.where(totals == 0, 1, totals))[:, None]
    chances = np.empty((topology.num_targets, k), np.float32)
    chances[:, :1] = step.diagonal()[:, None]
    for steps in range(2, k + 1):  # a walk back is two halves, so only half the powers are needed
        shorter, walks = walks, step @ walks if steps % 2 else walks
        chances[:, steps - 1] = (walks * shorter.T).sum(1)
    return torch.from_numpy(chances).to(g.device)


def norm_by_dst(g: BareGraph, etype: Etype = None) -> Tensor:
    """One over the in-degree of each edge's target, [edges]: the weights that turn a sum of messages into a mean."""
    topology = g.relation(etype).topology
    return 1 / topology.degrees(TARGET).index_select(0, topology.targets)


def _weighted_adjacency(topology: Topology, weights: np.ndarray | None) -> Any:
    """NumPy's matrix if it is small, and otherwise SciPy's."""
    sources, targets, count = on_host(topology).sources.numpy(), on_host(topology).targets.numpy(), topology.num_targets
    weights = np.ones(len(sources)) if weights is None else weights
    if count <= DENSE_NODES:
        return np.bincount(sources * count + targets, weights, count * count).reshape(count, count)
    from scipy.sparse import csr_array  # slow to import

    return csr_array((weights.astype(float), (sources, targets)), (count, count))


def _laplacian(g: BareGraph, who_needs: str) -> Any:
    from scipy.sparse import identity

    plain_relation(g, who_needs)
    matrix, scale = adj_external(g, scipy_fmt="coo"), g.topology.degrees(TARGET).cpu().numpy().clip(1) ** -0.5
    matrix.data = scale[matrix.row] * scale[matrix.col]
    return identity(len(scale), format="csr") - matrix.tocsr()


def _random_signs(count: int) -> Tensor:
    return 2 * torch.randint(2, (count,), device="cpu") - 1


def _start(matrix: Any) -> np.ndarray:
    """A fixed vector, so that every run gives the same bits."""
    return np.random.default_rng(0).random(matrix.shape[0])
