"""The sets of graphs of GIN and of TUDataset, read by edgefuse's own parsers."""

from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

import edgefuse as ef
from edgefuse import data
from edgefuse.common.errors import InvalidValueError
from edgefuse.compat.datasets.base import ListedGraphs, Transform, local_folder
from edgefuse.data.sets.downloads import download
from edgefuse.data.sets.names import plain_name
from edgefuse.formats.graph_sets.graph_set import GraphSet
from edgefuse.formats.graph_sets.tu import parse_tu
from edgefuse.graphs.batches.batching import unbatch
from edgefuse.graphs.transforms.edits import add_self_loop


class TUDataset(ListedGraphs):
    """Pairs (graph, label [1]). Classes count from 0 without gaps; a set for regression has its targets instead.

    Where the set has them, nodes have "node_labels" and "node_attr", and edges "edge_labels" and "edge_attr". An edge
    that is listed twice stays. The set is a folder or zip archive below `raw_dir` or EDGEFUSE_DATA/tu, or is downloaded
    into `raw_dir` or edgefuse's cache.
    """

    graph_lists, num_classes = property(attrgetter("graphs")), property(attrgetter("num_labels"))

    def __init__(
        self,
        name: str,
        raw_dir: str | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__(name, raw_dir=raw_dir or ".", verbose=verbose, transform=transform)
        listed = parse_tu(_tu_files(plain_name(name), raw_dir))
        whole = ef.graph(tuple(listed.edges.T), num_nodes=len(listed.graph_of_node))
        classes = listed.classes.astype(np.int64) if listed.classes.shape[1] else None
        labels = self._label(whole, listed, classes)
        if labels is None and listed.attributes is None:
            raise InvalidValueError(f"the set {name} has neither labels nor attributes for its graphs")
        self.graph_labels = torch.as_tensor(listed.attributes if labels is None else labels)
        self.num_labels = None if labels is None else int(labels.max()) + 1
        sizes = np.bincount(listed.graph_of_node)
        edge_counts = np.bincount(listed.graph_of_node[listed.edges[:, 0]], minlength=len(sizes))
        self.graphs = unbatch(whole.subgraph(listed.graph_of_node.argsort(kind="stable")), sizes, edge_counts)
        self.max_num_node = int(sizes.max())

    def _label(self, whole: ef.Graph, listed: GraphSet, classes: np.ndarray | None) -> np.ndarray | None:
        """Give the graph of all nodes its fields, and return the graphs' classes."""
        for kind, frame, fields in ("node", whole.ndata, listed.ndata), ("edge", whole.edata, listed.edata):
            if "label" in fields:
                frame[f"{kind}_labels"] = _from_zero(fields["label"]).view(frame.num_rows, -1)
            if "attr" in fields:
                frame[f"{kind}_attr"] = torch.from_numpy(fields["attr"])
        if "edge_attr" in whole.edata:
            whole.edata["node_labels"] = whole.edata["edge_attr"]  # the name that DGL 2.1 gives them
        return None if classes is None else np.searchsorted(np.unique(classes), classes)

    def __getitem__(self, index: int) -> Any:
        return super().__getitem__(index), self.graph_labels[index]

    def statistics(self) -> tuple[int, int | None, int]:
        """(the width of "feat", the number of classes, the most nodes of a graph)."""
        return self.graphs[0].ndata["feat"].shape[1], self.num_labels, self.max_num_node


class LegacyTUDataset(TUDataset):
    """`TUDataset` with a label [] whose classes may have gaps, and without graphs of over `max_allow_node` nodes.

    A node's "feat" is its attributes, or else its "node_label" one-hot, or else `hidden_size` ones.
    """

    def __init__(
        self,
        name: str,
        use_pandas: bool = False,
        hidden_size: int = 10,
        max_allow_node: int | None = None,
        raw_dir: str | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self.hidden_size, self.max_allow_node = hidden_size, max_allow_node
        super().__init__(name, raw_dir, force_reload, verbose, transform)
        if max_allow_node is not None:
            kept = [position for position, g in enumerate(self.graphs) if g.num_nodes() <= max_allow_node]
            self.graphs, self.graph_labels = [self.graphs[position] for position in kept], self.graph_labels[kept]
            self.max_num_node = max_allow_node

    def _label(self, whole: ef.Graph, listed: GraphSet, classes: np.ndarray | None) -> np.ndarray | None:
        features = torch.ones(whole.num_nodes(), self.hidden_size)
        if "label" in listed.ndata:
            whole.ndata["node_label"] = _from_zero(listed.ndata["label"])
            features = torch.nn.functional.one_hot(whole.ndata["node_label"])
        whole.ndata["feat"] = torch.as_tensor(listed.ndata.get("attr", features)).float()
        return None if classes is None else _from_zero(classes).squeeze(1).numpy()


def _tu_files(name: str, raw_dir: str | None) -> Path:
    patterns = f"{name}/{name}_A.txt", f"{name}_*/{name}/{name}_A.txt", f"{name}.zip"  # the second is DGL's layout
    folder = raw_dir or local_folder("tu", *patterns)
    found = [path for pattern in patterns for path in Path(folder).expanduser().glob(pattern)] if folder else []
    if not found:
        return download("tu", f"{name}.zip", raw_dir)
    return found[0] if found[0].suffix == ".zip" else found[0].parent


def _from_zero(labels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(labels - labels.min())


class GINDataset(ListedGraphs):
    """Pairs (graph, class). Nodes have a "label", and in "attr" its one-hot form, with `dim_nfeats` columns.

    Classes and columns are numbered as in DGL, so that trained weights carry over. Unless `name`.txt lies below
    `raw_dir` or EDGEFUSE_DATA/gin, the archive of `load_gin` is downloaded into `raw_dir`, or into edgefuse's cache.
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
        raw_dir = raw_dir or local_folder("gin", f"**/{name}.txt")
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
