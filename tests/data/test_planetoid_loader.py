import collections
import pickle
import shutil

import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix
from torch.testing import assert_close

from edgefuse.data import DataError, load_planetoid


def dump(folder, part, contents):
    (folder / f"ind.citeseer.{part}").write_bytes(pickle.dumps(contents, protocol=4))


@pytest.fixture
def folder(tmp_path):
    """Three known papers, and test papers 5 and 3, which leaves a gap at 4."""
    dump(tmp_path, "allx", csr_matrix(np.float32([[1, 1], [0, 1], [0, 0]])))
    dump(tmp_path, "tx", csr_matrix(np.float32([[3, 1], [1, 0]])))
    for part, labels in {"y": [0], "ally": [0, 1, 0], "ty": [2, 1]}.items():
        dump(tmp_path, part, np.eye(3, dtype=np.int32)[labels])
    dump(tmp_path, "graph", collections.defaultdict(list, {0: [1, 1, 0], 1: [0], 2: [], 3: [], 4: [5], 5: []}))
    (tmp_path / "ind.citeseer.test.index").write_text("5\n3\n")
    return tmp_path


def test_test_rows_land_on_their_nodes_around_a_gap(folder):
    data = load_planetoid("CiteSeer", folder)
    assert data.labels.tolist() == [0, 1, 0, 1, -1, 2]
    assert data.features.to_dense().tolist() == [[0.5, 0.5], [0, 1], [0, 0], [1, 0], [0, 0], [0.75, 0.25]]
    assert torch.stack(data.graph.edges(), 1).tolist() == [[0, 1], [1, 0], [4, 5], [5, 4]]
    assert [ids.tolist() for ids in data.splits.values()] == [[0], [1, 2], [3, 5]]


def test_a_pickle_runs_no_code(folder):
    class Copier:
        def __reduce__(self):
            return shutil.copy, (str(folder / "ind.citeseer.y"), str(folder / "copy"))

    dump(folder, "graph", Copier())
    with pytest.raises(DataError, match=r"ind\.citeseer\.graph: .*shutil\.copy, which is not allowed"):
        load_planetoid("citeseer", folder)
    assert not (folder / "copy").exists()


def out_of_bounds():
    matrix = csr_matrix(np.ones((2, 2)))
    matrix.indices[0] = 99
    return matrix


@pytest.mark.parametrize(
    ("part", "contents", "message"),
    [
        ("ty", np.array([[None], [None]]), "expected an array of numbers"),
        ("ty", [1, 2], "one-hot classes"),
        ("tx", out_of_bounds(), "can't read the pickle"),
        ("tx", csr_matrix(np.ones((3, 2))), "with the 2 rows"),
        ("tx", csr_matrix(np.ones((2, 3))), "differ in number"),
        ("graph", {0: [7]}, "outside 0 to 0"),
        ("graph", [0], "expected a dict"),
    ],
)
def test_wrong_contents_are_named(folder, part, contents, message):
    dump(folder, part, contents)
    with pytest.raises(DataError, match=rf"ind\.citeseer\.{part}: .*{message}"):
        load_planetoid("citeseer", folder)


@pytest.mark.parametrize(("ids", "message"), [("5\n6\n", "line 2: there is no node 6"), ("5\n1\n", "2 different ids")])
def test_wrong_test_ids(folder, ids, message):
    (folder / "ind.citeseer.test.index").write_text(ids)
    with pytest.raises(DataError, match=message):
        load_planetoid("citeseer", folder)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["cora", "citeseer", "pubmed"])
def test_equals_pyg(data_dir, name):
    reader = pytest.importorskip("torch_geometric.io")
    ours, theirs = (
        load_planetoid(name, data_dir / "planetoid"),
        reader.read_planetoid_data(data_dir / "planetoid", name),
    )
    assert_close(ours.features.to_dense(), theirs.x / theirs.x.sum(1, keepdim=True).clamp(min=1e-9))
    assert torch.equal(ours.labels.clamp(min=0), theirs.y)
    assert sorted(torch.stack(ours.graph.edges(), 1).tolist()) == sorted(theirs.edge_index.T.tolist())
    for ids, mask in zip(ours.splits.values(), (theirs.train_mask, theirs.val_mask, theirs.test_mask), strict=True):
        assert torch.equal(ids, mask.nonzero()[:, 0])
