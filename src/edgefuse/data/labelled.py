"""One graph whose nodes have classes."""

from dataclasses import dataclass

from torch import Tensor

from edgefuse.graphs.structure import Graph
from edgefuse.nn.sparse import Features


@dataclass(frozen=True, eq=False)
class LabelledGraph:
    graph: Graph
    features: Features  # [N, features]
    labels: Tensor  # [N], indices into `classes`
    classes: list[str]
    splits: dict[str, Tensor]  # the node ids of "train", "validation" and "test"
