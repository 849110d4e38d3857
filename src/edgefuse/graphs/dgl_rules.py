"""Where edgefuse's rule differs from DGL's, and a package that was written for DGL may depend on DGL's.

docs/migrating.md lists the cases, under "Only without the stand-in". The code of each reads `apply`.
"""

import math

import torch
from torch import Tensor

apply = False  # `install_as_dgl` turns it on


def position_dtype(idtype: torch.dtype) -> torch.dtype:
    """The dtype of types and of positions in another graph. DGL gives those as int64, whatever the graph's ids are."""
    return torch.int64 if apply else idtype


def counts(per_graph: Tensor, idtype: torch.dtype) -> Tensor:
    """The numbers of nodes or edges in a batch's graphs, which DGL gives in the dtype of its ids."""
    return per_graph.to(idtype) if apply else per_graph


def reduced(rows: Tensor, reducer: str) -> Tensor:
    """The result of that reducer. Code for DGL masks rows with an infinity, and expects 0 where all are masked."""
    if apply and reducer in ("max", "min") and rows.is_floating_point():
        return rows.nan_to_num(math.nan, 0, 0)
    return rows
