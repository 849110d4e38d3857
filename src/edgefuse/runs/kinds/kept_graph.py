"""A graph whose nodes have ids, as a run keeps it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from edgefuse.engine.topology import Topology
from edgefuse.graphs.building.construction import graph
from edgefuse.graphs.structure import Graph
from edgefuse.graphs.transforms.directions import to_bidirected
from edgefuse.nn.sparse import Features, SparseFeatures
from edgefuse.runs.kind import Fitted
from edgefuse.runs.kinds.edge_file import EdgeRows
from edgefuse.runs.kinds.listed_edges import ListedEdges

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Features are sparse if they are wider than a hidden layer, and mostly zeros.
LEAST_WIDTH, MOST_DENSITY = 256, 0.1


@dataclass(frozen=True, eq=False)
class KeptGraph:
    ids: list[str]
    edges: Tensor  # [2, edges]
    listed: ListedEdges | None = None  # if the model learns from the edges' repeats, direction or columns

    @classmethod
    def of(cls, rows: EdgeRows, directed: bool) -> KeptGraph:
        """Of a file's links. Unless `directed`, with each once in each direction."""
        links = graph(rows.ends[rows.marks == 1].unbind(1), num_nodes=len(rows.ids))
        return cls(rows.ids, torch.stack([*(links if directed else to_bidirected(links)).edges()]))

    @classmethod
    def kept_in(cls, fitted: Fitted) -> KeptGraph:
        return cls(fitted["ids"], fitted["edges"], ListedEdges.kept_in(fitted) if "listed" in fitted else None)

    def including(self, ids: Sequence[str]) -> KeptGraph:
        """With a node for each of `ids` that has none."""
        return replace(self, ids=list(dict.fromkeys([*self.ids, *ids])))

    def to_keep(self, features: csr_array) -> Fitted:
        parts = {"values": features.data, "columns": features.indices, "offsets": features.indptr}
        tensors = {f"feature_{name}": torch.from_numpy(part) for name, part in parts.items()}
        kept = {"ids": self.ids, "edges": self.edges, "widths": [int(features.shape[1])], **tensors}
        return kept if self.listed is None else kept | self.listed.to_keep() | {"edges": self.edges[:, :0]}

    def nodes(self, ids: Sequence[str]) -> np.ndarray:
        node_of = {name: node for node, name in enumerate(self.ids)}
        return np.array([node_of[name] for name in ids], np.int64)

    def looped(self, directed: bool) -> Graph:
        """With exactly one self loop a node."""
        if self.listed is not None:
            return self.listed.graph(len(self.ids), one_way=directed)
        return graph((self.edges[0], self.edges[1]), num_nodes=len(self.ids)).remove_self_loop().add_self_loop()


def kept_features(fitted: Fitted) -> csr_array:
    from scipy.sparse import csr_array  # slow to import

    parts = tuple(fitted[f"feature_{name}"].numpy() for name in ("values", "columns", "offsets"))
    features = csr_array(parts, shape=(len(fitted["ids"]), *fitted["widths"]))
    features.check_format()  # they may come from a file
    return features


def are_sparse(features: csr_array) -> bool:
    rows, width = map(int, features.shape)
    return width > LEAST_WIDTH and features.nnz <= MOST_DENSITY * rows * width


def as_features(matrix: csr_array) -> Features:
    rows, width = map(int, matrix.shape)
    if not are_sparse(matrix):
        return torch.from_numpy(matrix.toarray())
    entries = matrix.tocoo()
    nodes, columns = (torch.from_numpy(ids).long() for ids in (entries.row, entries.col))
    return SparseFeatures(Topology(columns, nodes, width, rows), torch.from_numpy(entries.data))
