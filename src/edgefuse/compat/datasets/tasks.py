"""Any data set, split for predicting nodes, links or graphs.

DGL draws a split once and keeps it on disk. These draw the same one in every run, so that a model which is scored by
another program than trained it still meets only unseen items.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import edgefuse as ef
from edgefuse.common.errors import InvalidValueError
from edgefuse.compat.datasets.base import MASKS
from edgefuse.compat.dgl_dataset import DGLDataset, split_dataset
from edgefuse.dataloading.negative_sampler import draw_pairs
from edgefuse.graphs.structure import Graph

Shares = Sequence[float] | None
OGB_PARTS = ("train", "valid", "test")


def add_nodepred_split(dataset: Any, ratio: Sequence[float], ntype: str | None = None) -> None:
    """Give each graph the three masks, over those shares of its nodes."""
    for g in (dataset[i] for i in range(len(dataset))):
        _set_masks(g, ntype, _drawn_split(g.num_nodes(ntype), ratio))


class _Task(DGLDataset):
    def __init__(self, dataset: Any, task: str, split_ratio: Shares, **options: Any) -> None:
        self.dataset, self.split_ratio = dataset, split_ratio
        super().__init__(f"{dataset.name}-as-{task}", **{"raw_dir": ".", **options})


class _OnOneGraph(_Task):
    g: Graph

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> Graph:
        return [self.g][index]


class AsNodePredDataset(_OnOneGraph):
    """The first graph, whose nodes of `target_ntype` have a "label" and the three masks: its own, or by `split_ratio`.

    It has `num_classes`, and the ids `train_idx`, `val_idx` and `test_idx`.
    """

    def __init__(self, dataset: Any, split_ratio: Shares = None, target_ntype: str | None = None, **options: Any):
        self.target_ntype = target_ntype
        super().__init__(dataset, "nodepred", split_ratio, **options)

    def process(self) -> None:
        ntype, is_ogb = self.target_ntype, hasattr(self.dataset, "get_idx_split")
        self.g = (self.dataset[0][0] if is_ogb else self.dataset[0]).local_var()
        nodes = self.g.nodes[ntype].data
        if is_ogb:
            nodes["label"] = _of_type(self.dataset[0][1], ntype).squeeze(1)
            _set_masks(self.g, ntype, [_of_type(self.dataset.get_idx_split()[part], ntype) for part in OGB_PARTS])
        if self.split_ratio is not None:
            _set_masks(self.g, ntype, _drawn_split(self.g.num_nodes(ntype), self.split_ratio))
        if missing := [name for name in ("label", *MASKS) if name not in nodes]:
            raise InvalidValueError(f"the nodes lack the fields {missing}; split_ratio makes masks, but no labels")
        self.train_idx, self.val_idx, self.test_idx = (nodes[name].nonzero().flatten() for name in MASKS)
        self.num_classes = getattr(self.dataset, "num_classes", None) or len(nodes["label"].unique())


class AsLinkPredDataset(_OnOneGraph):
    """The first graph, with its edges split by `split_ratio` or as OGB splits them.

    `train_graph` has the training edges. `val_edges` and `test_edges` are ((sources, targets) of edges, the same of up
    to `neg_ratio` times as many pairs that are none).
    """

    def __init__(self, dataset: Any, split_ratio: Shares = None, neg_ratio: int = 3, **options: Any) -> None:
        self.neg_ratio = neg_ratio
        super().__init__(dataset, "linkpred", split_ratio, **options)

    def process(self) -> None:
        self.g = g = self.dataset[0]
        if self.split_ratio is None and hasattr(self.dataset, "get_edge_split"):
            parts = [self.dataset.get_edge_split()[part] for part in OGB_PARTS[1:]]
            self.train_graph, (self.val_edges, self.test_edges) = g, map(_ogb_links, parts)
            return
        if self.split_ratio is None:
            raise InvalidValueError("this data set has no split of its edges; give split_ratio")
        train, val, test = _drawn_split(g.num_edges(), self.split_ratio)
        self.train_graph = ef.graph(g.find_edges(train), num_nodes=g.num_nodes())
        self.train_graph.ndata.update({name: g.ndata[name] for name in g.ndata.keys() & {"feat"}})
        non_edges = draw_pairs(
            (g.num_nodes(), g.num_nodes()),
            self.neg_ratio * (len(val) + len(test)),
            lambda pairs: g.has_edges_between(*pairs.T).cpu() | (pairs[:, 0] == pairs[:, 1]),
            torch.Generator().manual_seed(0),
            replace=False,
        ).to(g.device)
        cut = len(non_edges) * len(val) // max(len(val) + len(test), 1)
        self.val_edges = g.find_edges(val), tuple(non_edges[:cut].T)
        self.test_edges = g.find_edges(test), tuple(non_edges[cut:].T)

    @property
    def feat_size(self) -> int:
        return self.train_graph.ndata["feat"].shape[-1]


class AsGraphPredDataset(_Task):
    """Pairs (graph, label), with the ids `train_idx`, `val_idx` and `test_idx`: the set's own, or by `split_ratio`."""

    def __init__(self, dataset: Any, split_ratio: Shares = None, **options: Any) -> None:
        super().__init__(dataset, "graphpred", split_ratio, **options)

    def process(self) -> None:
        if self.split_ratio is not None:
            parts = _drawn_split(len(self), self.split_ratio)
        elif hasattr(self.dataset, "get_idx_split"):
            parts = [self.dataset.get_idx_split()[part] for part in OGB_PARTS]
        elif hasattr(self.dataset, "train_idx"):
            parts = [self.dataset.train_idx, self.dataset.val_idx, self.dataset.test_idx]
        else:
            raise InvalidValueError("this data set has no split of its graphs; give split_ratio")
        self.train_idx, self.val_idx, self.test_idx = parts
        self.num_classes = getattr(self.dataset, "num_classes", None)
        self.num_tasks = getattr(self.dataset, "num_tasks", 1)
        self.node_feat_size, self.edge_feat_size = (
            fields["feat"].shape[-1] if "feat" in fields else None for fields in (self[0][0].ndata, self[0][0].edata)
        )

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]


def _drawn_split(count: int, shares: Sequence[float]) -> list[Tensor]:
    if len(shares) != 3:
        raise InvalidValueError(f"expected three shares, for training, validation and testing; got {shares}")
    return [torch.from_numpy(np.asarray(part.indices)) for part in split_dataset(range(count), shares, True, 0)]


def _set_masks(g: Graph, ntype: str | None, parts: Sequence[Tensor]) -> None:
    for name, ids in zip(MASKS, parts, strict=True):
        g.nodes[ntype].data[name] = torch.isin(g.nodes(ntype), ids.to(g.device))


def _of_type(value: Any, ntype: str | None) -> Tensor:
    return value[ntype] if isinstance(value, Mapping) else value


def _ogb_links(part: Mapping[str, Tensor]) -> tuple[Any, Any]:
    if "edge" in part:
        return tuple(part["edge"].T), tuple(part["edge_neg"].T)
    sources, strangers = part["source_node"], part["target_node_neg"]
    return (sources, part["target_node"]), (sources.repeat_interleave(strangers.shape[1]), strangers.flatten())
