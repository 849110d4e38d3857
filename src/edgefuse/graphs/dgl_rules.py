"""Where edgefuse's rule differs from DGL's, and a package that was written for DGL may depend on DGL's.

| Case | By default | While standing in for DGL |
| --- | --- | --- |
| Edges added to a batch | Follow those of their own graph | Come last |
| An infinite maximum or minimum | Stays | Becomes 0 |
| A maximum or minimum over relations | Skips one that sent nothing | Counts its row |
| An edit in place inside `local_scope` | Is undone | Stays |
| `nodes.nodes()` in `update_all` | The graph's own ids | The field `NID`, if there is one |
| A subgraph of a batch | Is a batch, if its ids come graph by graph | Is one graph |
| `g.adj()` | PyTorch's sparse tensor | A `SparseMatrix` |
| `lap_pe` without reverse edges | An error | The real parts |
| Weighted parallel edges in `random_walk_pe` | Add up | Their sum times their number |
"""

import math

from torch import Tensor

apply = False  # `install_as_dgl` turns it on


def reduced(rows: Tensor, reducer: str) -> Tensor:
    """The result of that reducer. Code for DGL masks rows with an infinity, and expects 0 where all are masked."""
    if apply and reducer in ("max", "min") and rows.is_floating_point():
        return rows.nan_to_num(math.nan, 0, 0)
    return rows
