"""Cora, CiteSeer and PubMed with the split of Yang, Cohen and Salakhutdinov (2016)."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgefuse.data.downloads import locate
from edgefuse.data.files import DataError, PathLike, read_ids
from edgefuse.data.labelled import LabelledGraph
from edgefuse.data.names import known_name
from edgefuse.graphs.construction import graph
from edgefuse.nn.sparse import SparseFeatures
from edgefuse.topology import Topology

PLANETOID = ("cora", "citeseer", "pubmed")
VALIDATION_NODES = 500


def load_planetoid(name: str, folder: PathLike | None = None) -> LabelledGraph:
    """A citation graph with an edge each way for a citation, no self loops, and features scaled to sum to 1.

    `folder` holds the files `ind.<name>.*`; without it they are downloaded. CiteSeer has 15 papers with no features
    and no class: their label is -1, and they are in no split.
    """
    name = known_name(name, PLANETOID)
    parts = ("y", "allx", "ally", "tx", "ty", "graph", "test.index")
    files = {part: locate("planetoid", f"ind.{name}.{part}", folder) for part in parts}
    num_nodes, citations = _read_citations(files["graph"])
    known_words, known_classes = _read_papers(files["allx"], files["ally"])
    test_words, test_classes = _read_papers(files["tx"], files["ty"])
    num_known, num_train = len(known_classes), len(_unpickle(files["y"], np.ndarray))

    test = read_ids(files["test.index"], range(num_nodes), "node")[0][:, 0]
    node_of_row = np.concatenate([np.arange(num_known), test])
    if len(test) != len(test_classes) or len(np.unique(node_of_row)) != len(node_of_row):
        cause = f"expected {len(test_classes)} different ids from {num_known} up, one for each row of {files['ty']}"
        raise DataError(files["test.index"], None, cause)
    if (known_words.shape[1], known_classes.shape[1]) != (test_words.shape[1], test_classes.shape[1]):
        raise DataError(files["tx"], None, f"its words or classes differ in number from those of {files['allx']}")

    labels = np.full(num_nodes, -1, np.int64)
    labels[node_of_row] = np.concatenate([known_classes, test_classes]).argmax(1)
    splits = {
        "train": torch.arange(num_train),
        "validation": torch.arange(num_train, min(num_train + VALIDATION_NODES, num_known)),
        "test": torch.from_numpy(np.sort(test)),
    }
    return LabelledGraph(
        graph((citations[0], citations[1]), num_nodes=num_nodes),
        _scaled_features([known_words, test_words], node_of_row, num_nodes),
        torch.from_numpy(labels),
        [str(label) for label in range(known_classes.shape[1])],
        splits,
    )


def _read_citations(file: Path) -> tuple[int, torch.Tensor]:
    cited = _unpickle(file, dict)
    pairs = np.array([(paper, other) for paper in cited for other in cited[paper] if other != paper], np.int64)
    if ((pairs < 0) | (pairs >= len(cited))).any():
        raise DataError(file, None, f"a citation names a paper outside 0 to {len(cited) - 1}")
    one, other = pairs.reshape(-1, 2).T
    edges = np.union1d(one * len(cited) + other, other * len(cited) + one)
    return len(cited), torch.from_numpy(np.stack(np.divmod(edges, len(cited))))


def _read_papers(words_file: Path, classes_file: Path) -> tuple[Any, np.ndarray]:
    """Papers' words as a SciPy matrix, and their classes, one-hot."""
    from scipy.sparse import csr_matrix  # slow to import

    stored, classes = _unpickle(words_file, _StoredMatrix), _unpickle(classes_file, np.ndarray)
    try:
        words = csr_matrix((stored.data, stored.indices, stored.indptr), stored._shape)
        words.check_format()
    except (AttributeError, ValueError) as error:
        raise DataError(words_file, None, f"the matrix is damaged ({error})") from None
    if classes.ndim != 2 or len(classes) != words.shape[0]:
        raise DataError(classes_file, None, f"expected a row for each of {words.shape[0]} papers, got {classes.shape}")
    return words, classes


def _scaled_features(matrices: list[Any], node_of_row: np.ndarray, num_nodes: int) -> SparseFeatures:
    from scipy.sparse import vstack

    entries = vstack(matrices).tocoo()
    entries.eliminate_zeros()
    totals = np.bincount(entries.row, entries.data)
    words, papers = torch.from_numpy(entries.col).long(), torch.from_numpy(node_of_row[entries.row])
    values = torch.from_numpy(entries.data / totals[entries.row]).float()
    return SparseFeatures(Topology(words, papers, entries.shape[1], num_nodes), values)


class _StoredMatrix:
    """Takes the fields of a pickled SciPy matrix, so that they are checked before SciPy works on them."""


class _Unpickler(pickle.Unpickler):
    """Builds only what the published files hold. Any other name in a pickle could run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("builtins", "list"): list,
            ("collections", "defaultdict"): collections.defaultdict,
            ("numpy", "dtype"): np.dtype,
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("scipy", "csr_matrix"): _StoredMatrix,
        }
        # These names have moved within their packages, and a file holds the place that they had when it was written.
        package = module.partition(".")[0].replace("__builtin__", "builtins")
        if (package, name) not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return allowed[package, name]


def _unpickle(file: Path, expected: type) -> Any:
    with file.open("rb") as stream:
        try:
            contents = _Unpickler(stream, encoding="latin1").load()
        except Exception as error:  # a damaged pickle can raise anything
            raise DataError(file, None, f"not a Planetoid file: {error}") from None
    if not isinstance(contents, expected):
        raise DataError(file, None, f"not the Planetoid file of this name: it holds a {type(contents).__name__}")
    return contents
