"""`dgl.data`, on small files in the publishers' layouts, against DGL reading the same."""

import argparse
import functools
import http.server
import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.compat.dgl_dataset import _short_hash
from tests.support.twins import assert_twins

TU = {
    "A": "1, 2\n2, 1\n3, 2\n1, 2\n5, 4\n6, 6",
    "graph_indicator": "1\n1\n1\n2\n2\n3",
    "graph_labels": "1\n-1\n1",
    "node_labels": "3\n1\n1\n2\n1\n4",
    "edge_labels": "1\n1\n2\n1\n3\n1",
}


def write_tu(folder, **more):
    folder.mkdir(parents=True)
    for part, text in {**TU, **more}.items():
        (folder / f"SET_{part}.txt").write_text(text + "\n")


def write_reddit(folder):
    folder.mkdir(parents=True)
    matrix = scipy.sparse.random(9, 9, 0.3, random_state=0)
    scipy.sparse.save_npz(folder / "reddit_graph.npz", (matrix + matrix.T).tocoo())
    nodes = np.arange(9)
    np.savez(folder / "reddit_data.npz", feature=np.eye(9), label=nodes % 4, node_types=nodes % 3 + 1, node_ids=nodes)


def write_ppi(folder):
    folder.mkdir(parents=True)
    links = [{"source": u, "target": v} for u, v in [(2, 0), (0, 1), (3, 4), (4, 4)]]
    listed = {"directed": False, "multigraph": False, "nodes": [{"id": i} for i in range(5)], "links": links}
    (folder / "valid_graph.json").write_text(json.dumps({**listed, "edges": links}))  # NetworkX has renamed the key
    for part, rows in {"feats": np.eye(5), "labels": np.eye(5, dtype=int), "graph_id": [21, 21, 21, 22, 22]}.items():
        np.save(folder / f"valid_{part}.npy", rows)


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFUSE_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path / "dgl"))
    return tmp_path / "data"


@pytest.fixture
def dgl_data(dgl):
    return pytest.importorskip("dgl.data")


@pytest.mark.parametrize("attributes", [{}, {"node_attributes": "\n".join(f"{i}.5, 1" for i in range(6))}])
@pytest.mark.parametrize(("name", "options"), [("TUDataset", {}), ("LegacyTUDataset", {"max_allow_node": 2})])
def test_tu_sets(dgl_data, stand_in, local, tmp_path, monkeypatch, name, options, attributes):
    monkeypatch.setattr(dgl_data.tu, "max", np.max, raising=False)  # DGL's `int(max(rows))` fails with today's NumPy
    write_tu(local / "tu" / "SET", **attributes)
    write_tu(tmp_path / f"SET_{_short_hash(dgl_data.TUDataset._url.format('SET'))}" / "SET", **attributes)
    theirs = getattr(dgl_data, name)("SET", raw_dir=str(tmp_path), **options)
    for raw_dir in None, str(tmp_path):
        ours = getattr(stand_in.data, name)("SET", raw_dir=raw_dir, **options)
        assert (len(ours), ours.num_classes, ours.max_num_node) == (
            len(theirs),
            theirs.num_classes,
            theirs.max_num_node,
        )
        for position, (g, label) in enumerate(ours):
            g.ndata.pop("node_label", None)  # DGL documents it, but loses it
            assert_twins(g, theirs[position][0])
            assert_close(label, theirs[position][1])


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder that stands for DGL's site."""

    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path / "site")) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("DGL_REPO", f"http://127.0.0.1:{running.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "site"
        running.shutdown()


@pytest.mark.parametrize(
    ("name", "arguments", "folder", "write"),
    [("RedditDataset", (), "reddit", write_reddit), ("PPIDataset", ("valid",), "ppi", write_ppi)],
)
def test_archives_are_downloaded_or_found(dgl_data, stand_in, local, server, name, arguments, folder, write):
    write(server / folder)
    shutil.make_archive(server / "dataset" / folder, "zip", server / folder)
    downloaded = getattr(stand_in.data, name)(*arguments)
    shutil.rmtree(server)
    theirs = getattr(dgl_data, name)(*arguments)  # finds those files
    shutil.move(downloaded.raw_path, local / folder)
    found = getattr(stand_in.data, name)(*arguments)
    assert Path(found.raw_path) == local / folder and len(found) == len(theirs)
    for position in range(len(theirs)):
        assert_twins(downloaded[position], found[position])
        assert_twins(*(own.to_simple(None) for own in (found[position], theirs[position])))


def test_the_option_of_dgls_examples(stand_in, local):
    write_reddit(local / "reddit")
    stand_in.data.register_data_args(parser := argparse.ArgumentParser())
    assert stand_in.data.load_data(parser.parse_args(["--dataset", "reddit"]))[0].num_nodes() == 9
    with pytest.raises(ValueError, match="--dataset must be one of"):
        stand_in.data.load_data(parser.parse_args([]))


def test_citations_are_read_from_the_data_folder(stand_in, data_dir):
    from dgl.data import citation_graph

    cora = citation_graph.load_cora(None, False, False, True, stand_in.AddSelfLoop())
    assert (cora[0].num_edges(), cora.num_classes) == (10556 + 2708, 7)


class Listed(list):
    name = "listed"


def test_a_set_is_split_alike_in_every_run(stand_in, g):
    g.ndata.update(label=torch.arange(12) % 3, feat=torch.eye(12))
    nodes, again = (stand_in.data.AsNodePredDataset(Listed([g]), [0.5, 0.25, 0.25]) for _ in range(2))
    assert [len(nodes.train_idx), len(nodes.val_idx), nodes.num_classes] == [6, 3, 3] and "val_mask" not in g.ndata
    assert sum(nodes[0].ndata[f"{part}_mask"] for part in ("train", "val", "test")).tolist() == [1] * 12
    assert_close(nodes.test_idx, again.test_idx)
    with pytest.raises(ValueError, match="lack the fields"):
        stand_in.data.AsNodePredDataset(Listed([g]))

    simple = g.to_simple()
    links = stand_in.data.AsLinkPredDataset(Listed([simple]), [0.6, 0.2, 0.2], neg_ratio=2)
    for edges, pairs in links.val_edges, links.test_edges:
        assert simple.has_edges_between(*edges).all() and not links.train_graph.has_edges_between(*edges).any()
        assert len(pairs[0]) == 2 * len(edges[0]) and not simple.has_edges_between(*pairs).any()

    graphs = stand_in.data.AsGraphPredDataset(Listed([(g, 0)] * 10), [0.8, 0.1, 0.1])
    assert sorted(torch.cat([graphs.train_idx, graphs.val_idx, graphs.test_idx]).tolist()) == list(range(10))
    assert (links.feat_size, graphs.node_feat_size, graphs.edge_feat_size, len(graphs)) == (12, 12, None, 10)


def test_files_of_tensors(dgl_data, stand_in, tmp_path):
    tensors, path = {"a": torch.arange(3), "b": torch.rand(2, 2)}, str(tmp_path / "tensors")
    for module in stand_in.data, dgl_data:
        module.save_tensors(path, tensors)
        assert_close(stand_in.data.load_tensors(path), tensors)
    Path(path).write_bytes(Path(path).read_bytes()[:-3])
    with pytest.raises(ef.DGLError, match="can't load"):
        stand_in.data.load_tensors(path)
