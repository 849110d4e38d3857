"""`dgl.backend`: DGL's names for common operations on tensors."""

from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

backend_name = "pytorch"
data_type_dict = {
    name: getattr(torch, name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "bfloat16", "float16", "float32", "float64")
}
reverse_data_type_dict = {dtype: name for name, dtype in data_type_dict.items()}
_AS_IN_PYTORCH = """
    bool bfloat16 cat clamp clone count_nonzero cumsum exp float16 float32 float64 int8 int16 int32 int64 inverse
    is_tensor logical_and logical_not mean no_grad reshape split sqrt squeeze stack sum swapaxes uint8 unsqueeze
    zeros_like
"""
globals().update({name: getattr(torch, name) for name in _AS_IN_PYTORCH.split()})

shape, dtype, ndim, context = map(attrgetter, ("shape", "dtype", "ndim", "device"))
astype, equal, repeat = Tensor.to, torch.eq, torch.repeat_interleave
reduce_sum, reduce_mean, reduce_max, reduce_min = torch.sum, torch.mean, torch.max, torch.min
grad, device_type = attrgetter("grad"), attrgetter("type")
record_grad, is_recording, backward = torch.enable_grad, torch.is_grad_enabled, Tensor.backward
zerocopy_from_numpy, floor_div = torch.as_tensor, torch.floor_divide


def cpu() -> torch.device:
    return torch.device("cpu")


def tensor(data: Any, dtype: torch.dtype | None = None) -> Tensor:
    """A number becomes a vector of one. A list of scalar tensors keeps their gradients."""
    if isinstance(data, list) and data and all(isinstance(item, Tensor) for item in data):
        data = torch.stack(data)
    return torch.as_tensor([data] if np.isscalar(data) else data, dtype=dtype)


def asnumpy(input: Tensor) -> np.ndarray:
    return (input.to_dense() if input.is_sparse else input).numpy(force=True)


zerocopy_to_numpy = asnumpy


def as_scalar(data: Tensor) -> Any:
    return data.item()


def copy_to(input: Tensor, ctx: torch.device, **options: Any) -> Tensor:
    return input.to(ctx, **options)


def allclose(x: Tensor, y: Tensor, rtol: float = 1e-4, atol: float = 1e-4) -> bool:
    return torch.allclose(x, y, rtol, atol)


def softmax(input: Tensor, dim: int = -1) -> Tensor:
    return input.softmax(dim)


def unique(input: Tensor, return_inverse: bool = False, return_counts: bool = False) -> Any:
    return input.unique(return_inverse=return_inverse, return_counts=return_counts)


def max(input: Tensor, dim: int) -> Tensor:
    return input.max(dim).values


def min(input: Tensor, dim: int) -> Tensor:
    return input.min(dim).values


def zeros(shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device=ctx)


def ones(shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device) -> Tensor:
    return torch.ones(shape, dtype=dtype, device=ctx)


def empty(shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=ctx)


def arange(start: int, stop: int, dtype: torch.dtype = torch.int64, ctx: torch.device | None = None) -> Tensor:
    return torch.arange(start, stop, dtype=dtype, device=ctx)


def gather_row(data: Tensor, row_index: Tensor) -> Tensor:
    return data.index_select(0, row_index)


def take(data: Tensor, indices: Tensor, dim: int) -> Tensor:
    return data.index_select(dim, indices.flatten()).unflatten(dim, indices.shape)


def sort_1d(input: Tensor) -> tuple[Tensor, Tensor]:
    return input.sort()


def boolean_mask(input: Tensor, mask: Tensor) -> Tensor:
    return input[mask.bool()]


def nonzero_1d(input: Tensor) -> Tensor:
    return input.nonzero().flatten()


def full_1d(length: int, fill_value: float, dtype: torch.dtype, ctx: torch.device) -> Tensor:
    return torch.full((length,), fill_value, dtype=dtype, device=ctx)


def uniform(shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device, low: float, high: float) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=ctx).uniform_(low, high)


def randint(shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device, low: int, high: int) -> Tensor:
    return torch.randint(low, high, shape, dtype=dtype, device=ctx)


def rand_shuffle(arr: Tensor) -> Tensor:
    return arr[torch.randperm(len(arr))]


def scatter_row(data: Tensor, row_index: Tensor, value: Tensor) -> Tensor:
    return data.index_copy(0, row_index.long(), value)


def scatter_row_inplace(data: Tensor, row_index: Tensor, value: Tensor) -> None:
    data[row_index.long()] = value


def pad_packed_tensor(input: Tensor, lengths: Any, value: float, l_min: int | None = None) -> Tensor:
    """Runs of rows of those lengths as [runs, the longest or `l_min`, ...], filled up with `value`."""
    real = _is_within(lengths, torch.as_tensor(lengths).max().clamp(min=l_min or 0), input.device)
    return input.new_full((*real.shape, *input.shape[1:]), value).index_put((real,), input)


def pack_padded_tensor(input: Tensor, lengths: Any) -> Tensor:
    return input[_is_within(lengths, input.shape[1], input.device)]


def _is_within(lengths: Any, width: Any, device: torch.device) -> Tensor:
    return torch.arange(width, device=device) < torch.as_tensor(lengths, device=device)[:, None]


def sparse_matrix(data: Tensor, index: tuple[str, Tensor], shape: tuple[int, int]) -> tuple[Tensor, None]:
    """`index` is ("coo", the rows and the columns)."""
    return torch.sparse_coo_tensor(index[1], data, shape, check_invariants=True), None


def sync() -> None:
    """PyTorch needs no waiting for its results."""


def narrow_row(x: Tensor, start: int, stop: int) -> Tensor:
    return x[start:stop]


def slice_axis(data: Tensor, axis: int, begin: int, end: int) -> Tensor:
    return data.narrow(axis, begin, end - begin)


def argsort(input: Tensor, dim: int, descending: bool) -> Tensor:
    return input.argsort(dim, descending)


def topk(input: Tensor, k: int, dim: int, descending: bool = True) -> Tensor:
    return input.topk(k, dim, descending).values


def argtopk(input: Tensor, k: int, dim: int, descending: bool = True) -> Tensor:
    return input.topk(k, dim, descending).indices


def replace_inf_with_zero(x: Tensor) -> Tensor:
    return x.masked_fill(x.isinf(), 0)


def attach_grad(x: Tensor) -> Tensor:
    x.grad = None
    return x.requires_grad_()


def is_no_grad(x: Tensor) -> bool:
    return x.grad is None or not x.grad.any()
