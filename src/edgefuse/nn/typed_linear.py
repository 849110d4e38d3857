"""A matrix of weights for each type of row."""

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.core import aggregate, on_edges, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.parts.ids import Ids, checked_ids
from edgefuse.graphs.parts.partition import Partition
from edgefuse.nn.dense import linear
from edgefuse.nn.inputs import check_option

SMALL_BLOCK = 64  # the elements of a matrix that a kernel applies faster than BLAS
SMALL_RUN = 100_000  # the products in a run of rows that take less time than a call to BLAS


class TypedLinear(nn.Module):
    """y = x W_t for a row x of type t, from [N, in_size] to [N, out_size].

    With the `regularizer` "basis", W_t = Σ_b coeff_tb V_b over `num_bases` shared matrices. With "bdd", W_t is
    block-diagonal, with `num_bases` blocks (arXiv 1703.06103).

    >>> ef.nn.TypedLinear(8, 4, num_types=2)(torch.randn(3, 8), [1, 0, 1]).shape
    torch.Size([3, 4])
    """

    def __init__(
        self, in_size: int, out_size: int, num_types: int, regularizer: str | None = None, num_bases: int | None = None
    ) -> None:
        super().__init__()
        self.in_size, self.out_size, self.num_types = in_size, out_size, num_types
        self.regularizer, self.num_bases = regularizer, num_bases
        shape: tuple[int, ...] = (num_types, in_size, out_size)
        if regularizer is not None:
            check_option(("basis", "bdd"), regularizer, "regularizer")
            if num_bases is None:
                raise InvalidValueError(f"the regularizer {regularizer!r} needs num_bases")
            if regularizer == "basis":
                shape, self.coeff = (num_bases, in_size, out_size), nn.Parameter(torch.empty(num_types, num_bases))
            elif in_size % num_bases or out_size % num_bases:
                raise InvalidValueError(f"num_bases={num_bases} must divide in_size={in_size} and out_size={out_size}")
            else:
                shape = (num_types, in_size * out_size // num_bases)
        self.W = nn.Parameter(torch.empty(shape))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = (self.in_size // self._num_blocks) ** -0.5
        nn.init.uniform_(self.W, -bound, bound)
        if self.regularizer == "basis":
            nn.init.xavier_uniform_(self.coeff, gain=nn.init.calculate_gain("relu"))

    @property
    def _num_blocks(self) -> int:
        return self.num_bases if self.regularizer == "bdd" and self.num_bases else 1

    def get_weight(self) -> Tensor:
        """W, [num_types, in_size, out_size]; for "bdd" each type's blocks, flattened."""
        return torch.tensordot(self.coeff, self.W, 1) if self.regularizer == "basis" else self.W

    def blocks(self) -> Tensor:
        """W as [num_types, blocks, rows, columns]."""
        return self.get_weight().view(self.num_types, self._num_blocks, self.in_size // self._num_blocks, -1)

    @outside_compiler
    def forward(self, x: Tensor, x_type: Ids, sorted_by_type: bool = False) -> Tensor:
        """`x_type` is t, [N]. Rows that come sorted by type are faster, whatever `sorted_by_type` says."""
        types = checked_ids(x_type, self.num_types, "type", x.device)
        if len(types) != len(x):
            raise InvalidValueError(f"expected a type for each of the {len(x)} rows, got {len(types)}")
        runs = runs_of(types, self.num_types)
        if (types.diff() >= 0).all():
            return run_products(x, self.blocks(), runs)
        order = types.argsort(stable=True)
        products = run_products(x.index_select(0, order), self.blocks(), runs)
        return torch.empty_like(products).index_copy_(0, order, products)

    def extra_repr(self) -> str:
        shared = f", regularizer={self.regularizer!r}, num_bases={self.num_bases}" if self.regularizer else ""
        return f"in_size={self.in_size}, out_size={self.out_size}, num_types={self.num_types}{shared}"


class WeightBasis(nn.Module):
    """`num_outputs` weights of one `shape`, W_o = Σ_b w_comp_ob V_b, from `num_bases` shared ones."""

    def __init__(self, shape: tuple[int, ...], num_bases: int, num_outputs: int) -> None:
        super().__init__()
        self.shape, self.num_bases, self.num_outputs = shape, num_bases, num_outputs
        self.weight, self.w_comp = (
            nn.Parameter(nn.init.xavier_uniform_(torch.empty(size), gain=nn.init.calculate_gain("relu")))
            for size in ((num_bases, *shape), (num_outputs, num_bases))
        )

    def forward(self) -> Tensor:
        """All the weights, [num_outputs, *shape]."""
        return torch.tensordot(self.w_comp, self.weight, 1)


def runs_of(types: Tensor, count: int) -> Partition:
    """The run of rows that each type has once they are sorted by type."""
    return Partition(types.bincount(minlength=count).cpu().numpy().astype(np.int64), types.device)


def run_products(x: Tensor, blocks: Tensor, runs: Partition) -> Tensor:
    """Each run of the rows of x [N, B * k] times its own block-diagonal matrix, [runs, B, k, m], to [N, B * m]."""
    _, count, height, width = blocks.shape
    if x.shape[1:] != (count * height,):
        raise InvalidValueError(f"expected features of shape [rows, {count * height}], got {tuple(x.shape)}")
    if height * width <= SMALL_BLOCK or x.numel() * width <= SMALL_RUN * len(runs):
        return _row_products(runs.membership().reversed(), x.unflatten(1, (count, height)), blocks).flatten(1)
    pairs = zip(x.split(runs.counts.tolist()), blocks, strict=True)
    if count == 1:
        return torch.cat([linear(rows, matrix.squeeze(0).T) for rows, matrix in pairs])
    products = [(rows.unflatten(1, (count, height)).transpose(0, 1) @ matrix).transpose(0, 1) for rows, matrix in pairs]
    return torch.cat(products).flatten(1)


@fused
def _row_products(types_to_rows: Topology, x: Tensor, blocks: Tensor) -> Tensor:
    return aggregate(types_to_rows, (on_edges(types_to_rows, x).unsqueeze(3) * source(types_to_rows, blocks)).sum(2))
