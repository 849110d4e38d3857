"""Making a sparse matrix from ids or from PyTorch's, and back. Entries are 1 unless `val` gives them."""

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.topology import Topology
from edgefuse.graphs.endpoints import parts_of
from edgefuse.graphs.parts.adjacency import take
from edgefuse.graphs.parts.ids import Ids
from edgefuse.graphs.sparse.matrix import SparseMatrix

Shape = tuple[int, int] | None


def spmatrix(indices: Tensor, val: Tensor | None = None, shape: Shape = None) -> SparseMatrix:
    """`from_coo`, for the rows and the columns as one tensor [2, nnz]."""
    if len(indices) != 2:
        raise InvalidValueError(f"expected indices of shape [2, nnz], got {len(indices)} rows of them")
    return from_coo(indices[0], indices[1], val, shape)


def from_coo(row: Ids, col: Ids, val: Tensor | None = None, shape: Shape = None) -> SparseMatrix:
    """The matrix with `val[i]`, by default 1, at `(row[i], col[i])`. By default it is just large enough for those."""
    return _matrix((col, row), val, shape)


def from_csr(indptr: Ids, indices: Ids, val: Tensor | None = None, shape: Shape = None) -> SparseMatrix:
    """The matrix whose row i has entries in the columns `indices[indptr[i] : indptr[i + 1]]`."""
    return _matrix(("csc", (indptr, indices, [])), val, shape)  # a row is an edge's target


def from_csc(indptr: Ids, indices: Ids, val: Tensor | None = None, shape: Shape = None) -> SparseMatrix:
    """The matrix whose column i has entries in the rows `indices[indptr[i] : indptr[i + 1]]`."""
    return _matrix(("csr", (indptr, indices, [])), val, shape)


def diag(val: Tensor, shape: Shape = None) -> SparseMatrix:
    """The matrix, by default square, that has `val` on its diagonal."""
    if shape is not None and min(shape) != len(val):
        raise InvalidValueError(f"a matrix of shape {shape} has {min(shape)} entries on its diagonal, got {len(val)}")
    ids = torch.arange(len(val), device=val.device)
    return from_coo(ids, ids, val, shape)


def identity(
    shape: tuple[int, int], d: int | None = None, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> SparseMatrix:
    """The matrix with ones on its diagonal. With `d`, each is a vector of that many."""
    return diag(torch.ones((min(shape),) if d is None else (min(shape), d), dtype=dtype, device=device), shape)


def from_torch_sparse(torch_sparse_tensor: Tensor) -> SparseMatrix:
    """The matrix of a sparse tensor of PyTorch, in any layout. Entries at one place are added up."""
    coo = torch_sparse_tensor.to_sparse_coo().coalesce()
    return spmatrix(coo.indices(), coo.values(), (coo.shape[0], coo.shape[1]))


def to_torch_sparse_coo(spmat: SparseMatrix) -> Tensor:
    """The matrix as a sparse tensor of PyTorch, in the COO layout."""
    shape, values = (*spmat.shape, *spmat.val.shape[1:]), take(spmat.val, torch.arange(spmat.nnz, device=spmat.device))
    return torch.sparse_coo_tensor(spmat.indices(), values, shape, check_invariants=False)


def to_torch_sparse_csr(spmat: SparseMatrix) -> Tensor:
    """The matrix as a sparse tensor of PyTorch, in the CSR layout."""
    return to_torch_sparse_coo(spmat).to_sparse_csr()


def to_torch_sparse_csc(spmat: SparseMatrix) -> Tensor:
    """The matrix as a sparse tensor of PyTorch, in the CSC layout."""
    return to_torch_sparse_coo(spmat).to_sparse_csc()


def of_edges(topology: Topology, val: Tensor | None) -> SparseMatrix:
    return SparseMatrix(topology, torch.ones(topology.num_edges, device=topology.device) if val is None else val)


def _matrix(edges: tuple[object, object], val: Tensor | None, shape: Shape) -> SparseMatrix:
    counts = {} if shape is None else {"row": shape[0], "column": shape[1]}
    [relation], *_ = parts_of({("column", "entry", "row"): edges}, counts)
    return of_edges(relation.topology, val)
