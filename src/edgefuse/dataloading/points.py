"""A few points that cover a cloud, as in PointNet++ (arXiv 1706.02413)."""

import numpy as np
import torch
from torch import Tensor

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.torch_compile import outside_compiler


@outside_compiler
def farthest_point_sampler(pos: Tensor, npoints: int, start_idx: int | None = None) -> Tensor:
    """The ids of `npoints` points of each cloud in `pos` [clouds, points, d], as [clouds, npoints].

    The first is `start_idx`, or a random one, and each next is the farthest from all before it. It runs on the CPU.

    >>> ef.geometry.farthest_point_sampler(torch.tensor([[[0.0], [1.0], [4.0], [9.0]]]), 3, start_idx=0).tolist()
    [[0, 3, 2]]
    """
    from edgefuse.dataloading import compiled

    if pos.dim() != 3 or not 0 < npoints <= pos.shape[1]:
        raise InvalidValueError(
            f"expected clouds [clouds, points, d] of {npoints} points or more, got {tuple(pos.shape)}"
        )
    clouds, size, _ = pos.shape
    if start_idx is not None and not 0 <= start_idx < size:
        raise InvalidValueError(f"start_idx must be in [0, {size}), got {start_idx}")
    picks = np.empty((clouds, npoints), np.int64)
    picks[:, 0] = torch.randint(size, (clouds,), device="cpu").numpy() if start_idx is None else start_idx
    points = pos.detach().to("cpu", torch.promote_types(pos.dtype, torch.float32)).numpy()
    compiled.pick_farthest(np.ascontiguousarray(points.transpose(0, 2, 1)), picks)
    return torch.from_numpy(picks).to(pos.device)
