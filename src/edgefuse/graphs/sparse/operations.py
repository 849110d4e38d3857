"""Operations on sparse matrices as functions, with DGL's names and arguments."""

import operator
from typing import Any

from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.common.options import choose
from edgefuse.engine.core import source, target
from edgefuse.graphs.parts.fields import column
from edgefuse.graphs.sparse.matrix import SparseMatrix

_BROADCASTS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "truediv": operator.truediv}


def val_like(mat: SparseMatrix, val: Tensor) -> SparseMatrix:
    """A matrix that has the entries `val` at the places of `mat`'s."""
    return mat.with_values(val)


def matmul(A: Any, B: SparseMatrix | Tensor) -> Any:
    """`A @ B`. It is sparse if both are. A sparse `A` with entries [nnz, k] takes a dense `B` of [n, d, k]."""
    return A @ B


def spmm(A: SparseMatrix, X: Tensor) -> Tensor:
    """`A @ X`, for a dense `X`: [n], [n, d] or, if `A` has entries [nnz, k], [n, d, k]."""
    return A @ X


def sddmm(A: SparseMatrix, X1: Tensor, X2: Tensor) -> SparseMatrix:
    """`(X1 @ X2) * A`, computed only at the entries of `A`.

    `X1` is [rows, d] and `X2` is [d, columns]; or they are vectors, for an outer product; or they are [rows, d, k] and
    [d, columns, k], for k products at once, and then the result has entries [nnz, k].

    >>> x = torch.tensor([[1.0], [2.0]])
    >>> ef.sparse.sddmm(ef.sparse.from_coo([0, 1], [1, 1]), x, x.T).val.tolist()
    [2.0, 4.0]
    """
    if X1.dim() == X2.dim() == 1:
        X1, X2 = X1.unsqueeze(1), X2.unsqueeze(0)
    if X1.dim() not in (2, 3) or (X1.shape[0], X2.shape) != (A.shape[0], (X1.shape[1], A.shape[1], *X1.shape[2:])):
        raise InvalidValueError(f"the product of {tuple(X1.shape)} and {tuple(X2.shape)} is no matrix of {A.shape}")
    dots = (target(A.topology, X1) * source(A.topology, X2.transpose(0, 1))).sum(1)
    wider = max(dots, A.val, key=Tensor.dim)
    return A.with_values(operator.mul(*(own if own.dim() > 1 else column(own, wider) for own in (dots, A.val))))


def sp_broadcast_v(A: SparseMatrix, v: Tensor, op: str) -> SparseMatrix:
    """`SparseMatrix.broadcast`, for an `op` that is named: "add", "sub", "mul" or "truediv"."""
    return A.broadcast(v, choose(_BROADCASTS, op, "op"))


def sp_add_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """Each stored entry plus the number of its row or its column in `v`."""
    return A.broadcast(v, operator.add)


def sp_sub_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """Each stored entry minus the number of its row or its column in `v`."""
    return A.broadcast(v, operator.sub)


def sp_mul_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """Each stored entry times the number of its row or its column in `v`."""
    return A.broadcast(v, operator.mul)


def sp_div_v(A: SparseMatrix, v: Tensor) -> SparseMatrix:
    """Each stored entry over the number of its row or its column in `v`."""
    return A.broadcast(v, operator.truediv)
