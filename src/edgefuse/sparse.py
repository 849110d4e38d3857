"""Message passing written as algebra on sparse matrices, as in `dgl.sparse`."""

import operator

from edgefuse.graphs.sparse.conversions import (
    diag,
    from_coo,
    from_csc,
    from_csr,
    from_torch_sparse,
    identity,
    spmatrix,
    to_torch_sparse_coo,
    to_torch_sparse_csc,
    to_torch_sparse_csr,
)
from edgefuse.graphs.sparse.matrix import SparseMatrix
from edgefuse.graphs.sparse.operations import (
    matmul,
    sddmm,
    sp_add_v,
    sp_broadcast_v,
    sp_div_v,
    sp_mul_v,
    sp_sub_v,
    spmm,
    val_like,
)

bsddmm, bspmm, spspmm = sddmm, spmm, matmul
add, sub, mul, div, power, neg = operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.neg
sp_add, sp_sub, sp_mul, sp_div, sp_power = add, sub, mul, div, power
inv, softmax, reduce, sum = SparseMatrix.inv, SparseMatrix.softmax, SparseMatrix.reduce, SparseMatrix.sum
smean, smax, smin, sprod = SparseMatrix.smean, SparseMatrix.smax, SparseMatrix.smin, SparseMatrix.sprod

__all__ = [
    "SparseMatrix",
    "add",
    "bsddmm",
    "bspmm",
    "diag",
    "div",
    "from_coo",
    "from_csc",
    "from_csr",
    "from_torch_sparse",
    "identity",
    "inv",
    "matmul",
    "mul",
    "neg",
    "power",
    "reduce",
    "sddmm",
    "smax",
    "smean",
    "smin",
    "softmax",
    "sp_add",
    "sp_add_v",
    "sp_broadcast_v",
    "sp_div",
    "sp_div_v",
    "sp_mul",
    "sp_mul_v",
    "sp_power",
    "sp_sub",
    "sp_sub_v",
    "spmatrix",
    "spmm",
    "sprod",
    "spspmm",
    "sub",
    "sum",
    "to_torch_sparse_coo",
    "to_torch_sparse_csc",
    "to_torch_sparse_csr",
    "val_like",
]
