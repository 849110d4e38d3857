"""The data sets of DGL's tutorials, with its names for their fields, from edgefuse's own loaders."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from edgefuse import data
from edgefuse.compat.dgl_dataset import DGLDataset
from edgefuse.data.sets.downloads import download, locate
from edgefuse.data.sets.planetoid import download_planetoid
from edgefuse.formats.pickles import read_pickle
from edgefuse.graphs.batches.batching import unbatch
from edgefuse.graphs.structure import Graph
from edgefuse.graphs.transforms.edits import add_edges, add_self_loop
from edgefuse.nn.sparse import dense

__all__ = ["CiteseerGraphDataset", "CoraGraphDataset", "GINDataset", "PubmedGraphDataset"]

Transform = Callable[[Graph], Graph] | None
MASKS = {"train": "train_mask", "validation": "val_mask", "test": "test_mask"}


class _Graphs(DGLDataset):
    graphs: Sequence[Graph]

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, index: int) -> Any:
        return self.graphs[index] if self._transform is None else self._transform(self.graphs[index])


class CitationGraphDataset(_Graphs):
    """One graph with the node fields "feat", "label", "train_mask", "val_mask" and "test_mask".

    The files of `load_planetoid` are downloaded into `raw_dir`, or by default into edgefuse's cache.
    """

    def __init__(
        self,
        name: str,
        raw_dir: str | None = None,
        force_reload: bool = False,
        verbose: bool = True,
        *,
        transform: Transform = None,
    ) -> None:
        name = name.lower()
        super().__init__(name, raw_dir=raw_dir or ".", verbose=verbose, transform=transform)
        if raw_dir is not None:
            download_planetoid(name, raw_dir)
        loaded = data.load_planetoid(name, raw_dir)
        # DGL keeps the papers that cite themselves. In CiteSeer that is the only edge of 48 of them.
        cited = read_pickle(locate("planetoid", f"ind.{name}.graph", raw_dir))
        loops = [paper for paper, others in cited.items() if paper in others]
        g = add_edges(loaded.graph, loops, loops)
        g.ndata["feat"] = dense(loaded.features)
        g.ndata["label"] = loaded.labels.clamp(min=0)  # in DGL a node without a class has the first
        for split, field in MASKS.items():
            g.ndata[field] = torch.zeros(g.num_nodes(), dtype=torch.bool).index_fill(0, loaded.splits[split], True)
        self.graphs = [g]
        self.num_classes = self.num_labels = len(loaded.classes)


CoraGraphDataset, CiteseerGraphDataset, PubmedGraphDataset = (
    partial(CitationGraphDataset, name) for name in ("cora", "citeseer", "pubmed")
)


class GINDataset(_Graphs):
    """Pairs (graph, class). Nodes have a "label", and in "attr" its one-hot form, with `dim_nfeats` columns.

    Classes and columns are numbered as in DGL, so that trained weights carry over. Unless `name`.txt lies below
    `raw_dir`, the archive of `load_gin` is downloaded into that folder, or by default into edgefuse's cache.
    """

    def __init__(
        self,
        name: str,
        self_loop: bool,
        degree_as_nlabel: bool = False,
        raw_dir: str | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__(name, raw_dir=raw_dir or ".", verbose=verbose, transform=transform)
        is_there = raw_dir is not None and any(Path(raw_dir).expanduser().rglob(f"{name}.txt"))
        loaded = data.load_gin(name, raw_dir if is_there else download("gin", "dataset.zip", raw_dir))
        whole = add_self_loop(loaded.graphs.batch()) if self_loop else loaded.graphs.batch()
        del whole.ndata["feat"]
        tags = whole.ndata["label"]
        if degree_as_nlabel:
            whole.ndata["label"] = whole.in_degrees()
            columns = whole.in_degrees().unique(return_inverse=True)[1]
        else:
            whole.ndata["label"] = columns = _numbered_by_appearance(tags)
            if torch.equal(tags.unique(), columns.unique()):  # then DGL renumbers them a second time
                columns = torch.empty_like(tags.unique()).scatter(0, tags, columns)[columns]
        if "attr" not in whole.ndata:
            whole.ndata["attr"] = torch.nn.functional.one_hot(columns).float()
        self.graphs, self.labels = unbatch(whole), _numbered_by_appearance(loaded.labels)
        self.dim_nfeats = whole.ndata["attr"].shape[1]
        self.num_classes = self.gclasses = len(loaded.classes)

    def __getitem__(self, index: int) -> Any:
        return super().__getitem__(index), self.labels[index]


def _numbered_by_appearance(values: torch.Tensor) -> torch.Tensor:
    numbers: dict[int, int] = {}
    return values.new_tensor([numbers.setdefault(value, len(numbers)) for value in values.tolist()])
