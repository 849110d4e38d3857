"""The data sets of GraphSAGE (Hamilton et al., 2017), from the archives in which DGL publishes them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

import edgefuse as ef
from edgefuse.common.options import choose
from edgefuse.compat.datasets.base import MASKS, DGLBuiltinDataset, ListedGraphs, Transform, local_folder
from edgefuse.compat.files import _get_dgl_url


class _Archive(ListedGraphs, DGLBuiltinDataset):
    """Its files are read from the `collection` in EDGEFUSE_DATA if that has the file `needed` and there is no
    `raw_dir`. Otherwise they are where DGL keeps them.
    """

    def __init__(self, name: str, collection: str, needed: str, raw_dir: str | None, *options: Any) -> None:
        self._local = None if raw_dir else local_folder(collection, needed)
        super().__init__(name, _get_dgl_url(f"dataset/{name}.zip"), raw_dir or self._local, (), *options)

    @property
    def raw_path(self) -> str:
        return self._local or super().raw_path


class RedditDataset(_Archive):
    """One graph of posts, with the node fields "feat", "label" and the three masks, in DGL's order of nodes."""

    num_classes = num_labels = 41

    def __init__(
        self,
        self_loop: bool = False,
        raw_dir: str | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        name = "reddit_self_loop" if self_loop else "reddit"
        super().__init__(name, "reddit", f"{name}_graph.npz", raw_dir, force_reload, verbose, transform)

    def process(self) -> None:
        from scipy.sparse import load_npz  # slow to import

        g = ef.from_scipy(load_npz(Path(self.raw_path, f"{self.name}_graph.npz")))
        with np.load(Path(self.raw_path, "reddit_data.npz")) as nodes:
            g.ndata["feat"] = torch.from_numpy(nodes["feature"]).float()
            g.ndata["label"] = torch.from_numpy(nodes["label"]).long()
            g.ndata.update({name: torch.from_numpy(nodes["node_types"] == i) for i, name in enumerate(MASKS, 1)})
        self.graphs = [ef.reorder_graph(g, "rcmk", "dst", store_ids=False)]


class PPIDataset(_Archive):
    """The 20, 2 or 2 graphs of proteins of the `mode` "train", "valid" or "test". Nodes have "feat" and "label"."""

    num_classes = num_labels = 121

    def __init__(
        self,
        mode: str = "train",
        raw_dir: str | None = None,
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        self._graph_ids = choose({"train": range(1, 21), "valid": (21, 22), "test": (23, 24)}, mode, "mode")
        self.mode = mode
        super().__init__("ppi", "ppi", f"{mode}_graph.json", raw_dir, force_reload, verbose, transform)

    def process(self) -> None:
        import networkx

        listed = json.loads(Path(self.raw_path, f"{self.mode}_graph.json").read_bytes())
        network = networkx.DiGraph() if listed.get("directed") else networkx.Graph()
        network.add_nodes_from(node["id"] for node in listed["nodes"])
        network.add_edges_from((link["source"], link["target"]) for link in listed["links"])
        self.graph = ef.from_networkx(network.to_directed())
        self.features, self.labels, owners = (
            torch.from_numpy(np.load(Path(self.raw_path, f"{self.mode}_{part}.npy")))
            for part in ("feats", "labels", "graph_id")
        )
        whole = self.graph.local_var()
        whole.ndata.update(feat=self.features.float(), label=self.labels.float())
        self.graphs = [whole.subgraph(owners == graph_id) for graph_id in self._graph_ids]


class LegacyPPIDataset(PPIDataset):
    """`PPIDataset`, whose items are (graph, features, labels)."""

    def __getitem__(self, index: int) -> Any:
        g = super().__getitem__(index)
        return g, g.ndata["feat"], g.ndata["label"]
