"""The citation graphs of Planetoid, from edgefuse's own loader."""

from typing import Any

import torch

import edgefuse as ef
from edgefuse.compat.datasets.base import MASKS, ListedGraphs, Transform, local_folder
from edgefuse.data.sets.downloads import locate
from edgefuse.data.sets.planetoid import download_planetoid
from edgefuse.formats.pickles import read_pickle
from edgefuse.nn.sparse import dense


class CitationGraphDataset(ListedGraphs):
    """One graph with the node fields "feat", "label", "train_mask", "val_mask" and "test_mask".

    The files of `load_planetoid` are read from EDGEFUSE_DATA/planetoid, or downloaded into `raw_dir` or edgefuse's
    cache. They list each citation both ways, so `reverse_edge` has no effect. `reorder` numbers the nodes by "rcmk".
    """

    def __init__(
        self,
        name: str,
        raw_dir: str | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        reverse_edge: bool = True,
        transform: Transform = None,
        reorder: bool = False,
    ) -> None:
        name, self.reverse_edge = name.lower(), reverse_edge
        super().__init__(name, raw_dir=raw_dir or ".", verbose=verbose, transform=transform)
        if raw_dir is not None:
            download_planetoid(name, raw_dir)
        folder = raw_dir or local_folder("planetoid", f"ind.{name}.graph")
        loaded = ef.data.load_planetoid(name, folder)
        # DGL keeps the papers that cite themselves. In CiteSeer that is the only edge of 48 of them.
        cited = read_pickle(locate("planetoid", f"ind.{name}.graph", folder))
        loops = [paper for paper, others in cited.items() if paper in others]
        g = ef.add_edges(loaded.graph, loops, loops)
        g.ndata["feat"] = dense(loaded.features)
        g.ndata["label"] = loaded.labels.clamp(min=0)  # in DGL a node without a class has the first
        for split, field in zip(("train", "validation", "test"), MASKS, strict=True):
            g.ndata[field] = torch.zeros(g.num_nodes(), dtype=torch.bool).index_fill(0, loaded.splits[split], True)
        self.graphs = [ef.reorder_graph(g, "rcmk", "dst", store_ids=False) if reorder else g]
        self.num_classes = self.num_labels = len(loaded.classes)


class CoraGraphDataset(CitationGraphDataset):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__("cora", *args, **options)


class CiteseerGraphDataset(CitationGraphDataset):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__("citeseer", *args, **options)


class PubmedGraphDataset(CitationGraphDataset):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__("pubmed", *args, **options)


load_cora, load_citeseer, load_pubmed = CoraGraphDataset, CiteseerGraphDataset, PubmedGraphDataset
