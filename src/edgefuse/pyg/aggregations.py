"""The modules that a layer's `aggr` stands for. They are called like those of `torch_geometric.nn.aggr`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.passing.options import choose
from edgefuse.pyg.groups import REDUCTIONS, scatter

Aggr = str | nn.Module | Sequence[str | nn.Module]


class NamedAggregation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        choose(REDUCTIONS, name, "aggr")
        self.name = name

    def forward(
        self, x: Tensor, index: Tensor, ptr: Tensor | None = None, dim_size: int | None = None, dim: int = -2
    ) -> Tensor:
        return scatter(x, index, dim, dim_size, self.name)

    def extra_repr(self) -> str:
        return self.name


class SeveralAggregations(nn.Module):
    """Their results side by side, along the last dimension."""

    def __init__(self, parts: Sequence[str | nn.Module]) -> None:
        super().__init__()
        if not parts:
            raise ValueError(f"a list as aggr must name at least one aggregation, got {parts!r}")
        self.aggrs = nn.ModuleList(map(as_module, parts))

    def forward(self, x: Tensor, index: Tensor, **options: Any) -> Tensor:
        return torch.cat([part(x, index, **options) for part in self.aggrs], dim=-1)

    def reset_parameters(self) -> None:
        for part in self.aggrs:
            reset(part)


def as_module(aggr: Aggr) -> nn.Module:
    if isinstance(aggr, nn.Module):
        return aggr
    if isinstance(aggr, str):
        return NamedAggregation(aggr)
    if isinstance(aggr, Sequence):
        return SeveralAggregations(aggr)
    raise TypeError(f"aggr must be a name, a module, a list of those or None, got {aggr!r}")


def reset(module: Any) -> None:
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()
