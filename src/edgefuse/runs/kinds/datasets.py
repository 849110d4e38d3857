"""Public data sets by name, each as a kind of data. A run on one predicts as a run on the user's files does."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from edgefuse.data import LabelledGraph, load_cora, load_gin, load_planetoid, load_texts, load_tu
from edgefuse.data.sets.corpora import WITH_SPLITS, WITHOUT_SPLITS
from edgefuse.data.sets.downloads import locate
from edgefuse.data.sets.moleculenet import MOLECULENET
from edgefuse.data.sets.names import known_name
from edgefuse.data.sets.planetoid import PLANETOID
from edgefuse.dataloading import PackedGraphs
from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import Table, category_column
from edgefuse.nn.sparse import SparseFeatures
from edgefuse.runs.forecasts import NETWORK
from edgefuse.runs.kind import Examples, Fitted, Kind, Maker
from edgefuse.runs.kinds.graphs import Graphs, examples_of
from edgefuse.runs.kinds.kept_graph import KeptGraph
from edgefuse.runs.kinds.molecules import Molecules
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.nodes import NodeRows, Nodes
from edgefuse.runs.kinds.recipes import NODE_RECIPES
from edgefuse.runs.kinds.texts import Texts
from edgefuse.training import RECIPES

TU = ("MUTAG", "PROTEINS", "NCI1")
GIN = {"IMDB-BINARY": "IMDBBINARY"}
NAMES = (*PLANETOID, *TU, *GIN, *MOLECULENET, *WITH_SPLITS, *WITHOUT_SPLITS)
TITLES = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}


def dataset(name: str, folder: PathLike | None = None) -> Kind:
    """A public data set to train on, with its published split if it has one.

    `name` is cora, citeseer, pubmed, MUTAG, PROTEINS, NCI1, IMDB-BINARY, esol, freesolv, lipophilicity, bbbp, mr,
    mr-raw, r8, subjectivity or mpqa. Its files are downloaded, or read from the subfolder of `folder` that is named
    after their collection: planetoid, tu, gin, moleculenet, textgcn or mpad.

    >>> dataset("cora").title()
    'Cora'
    """
    name = known_name(name, NAMES)

    def within(collection: str) -> Path | None:
        return None if folder is None else Path(folder).expanduser() / collection

    if name in PLANETOID:
        return _Citations("", "", dataset=name, folder=within("planetoid"))
    if name in MOLECULENET:
        file, target = MOLECULENET[name]
        return Molecules(locate("moleculenet", file, within("moleculenet")), target)
    if name in (*TU, *GIN):
        return _Graphs("", dataset=name, folder=within("tu" if name in TU else "gin"))
    return _Corpus("", dataset=name, folder=within("textgcn" if name in WITH_SPLITS else "mpad"))


@dataclass(frozen=True, kw_only=True)
class _Published(Kind):
    dataset: str
    folder: Path | None

    def title(self) -> str:
        return TITLES.get(self.dataset, self.dataset)

    def checksum(self) -> str:
        return self.dataset

    def options(self) -> dict[str, object]:
        return {name: value for name, value in super().options().items() if name not in ("dataset", "folder")}

    def _table(self, labels: Tensor, classes: list[str], splits: Mapping[str, Tensor], **more: list[str]) -> Table:
        ids, parts = np.arange(len(labels)), np.full(len(labels), -1)
        for index, members in enumerate(splits.values()):
            parts[members.numpy()] = index
        columns = {"id": list(map(str, ids)), **more, "label": category_column(labels.numpy(), classes)}
        if splits:
            columns["split"] = category_column(parts, list(splits))
        return Table(Path(self.dataset), ids + 1, columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Papers(NodeRows):
    published: LabelledGraph


@dataclass(frozen=True)
class _Citations(_Published, Nodes):
    recipes = RECIPES | {name: recipe for name, recipe in NODE_RECIPES.items() if name not in (*RECIPES, NETWORK)}
    members, plain_model = (), None

    def read(self, columns: Sequence[str]) -> Examples[NodeRows]:
        data = load_cora() if self.dataset == "cora" else load_planetoid(self.dataset, self.folder)
        table = self._table(data.labels, data.classes, data.splits)
        graph = KeptGraph(table["id"], torch.stack([*data.graph.edges()]))
        return Examples(table, _Papers(graph.ids, graph, published=data))

    def fit(self, examples: Examples[NodeRows], train: np.ndarray, model: Maker) -> Fitted:
        from scipy.sparse import csr_array  # slow to import

        papers = examples.data
        assert isinstance(papers, _Papers)
        words = papers.published.features
        assert isinstance(words, SparseFeatures)
        rows, columns = (ids.int().numpy() for ids in (words.topology.targets, words.topology.sources))
        features = csr_array((words.values.numpy(), (rows, columns)), shape=words.shape)
        return {"id": "id", "featuriser": asdict(NodeFeaturiser()), **papers.graph.to_keep(features)}


@dataclass(frozen=True)
class _Graphs(_Published, Graphs):
    def read(self, columns: Sequence[str]) -> Examples[PackedGraphs]:
        data = load_gin(GIN[self.dataset], self.folder) if self.dataset in GIN else load_tu(self.dataset, self.folder)
        return examples_of(data, self.dataset)


@dataclass(frozen=True)
class _Corpus(_Published, Texts):
    def read(self, columns: Sequence[str]) -> Examples:
        data = load_texts(self.dataset, self.folder)
        return self.to_train_on(self._table(data.labels, data.classes, data.splits, text=data.texts))
