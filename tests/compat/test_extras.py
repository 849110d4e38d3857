"""What only the stand-in has: traversal, transforms, data sets and their files."""

import functools
import gzip
import hashlib
import http.server
import os
import shutil
import tarfile
import threading

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef


@pytest.mark.parametrize("reverse", [False, True])
def test_searches(dgl, stand_in, endpoints, reverse):
    def frontiers(library):
        g = library.batch([library.graph(endpoints, num_nodes=12)] * 2)
        downhill = library.graph(tuple(ids[endpoints[0] < endpoints[1]] for ids in endpoints))
        return [
            library.bfs_nodes_generator(g, [3, 17], reverse),
            library.bfs_edges_generator(g, 4, reverse),
            library.topological_nodes_generator(downhill, reverse),
            library.dfs_edges_generator(g, [3, 17], reverse),
            library.traversal.dfs_labeled_edges_generator(g, [3, 17], reverse, True, True),
        ]

    assert_close(frontiers(stand_in), frontiers(dgl))
    with pytest.raises(ef.DGLError, match="has a cycle"):
        stand_in.topological_nodes_generator(ef.graph(endpoints))


def test_propagation_in_order(dgl, stand_in):
    def sizes(library, name, *source):
        g, fn = library.graph(([0, 1, 1, 3], [1, 2, 3, 4])), library.function
        g.ndata["h"], g.ndata["m"] = torch.ones(5), torch.zeros(5)
        update = lambda nodes: {"h": nodes.data["h"] + nodes.data["m"]}  # noqa: E731
        getattr(library, name)(g, *source, fn.copy_u("h", "m"), fn.sum("m", "m"), apply_node_func=update)
        return g.ndata["h"]

    for call in ["prop_nodes_topo"], ["prop_nodes_bfs", 1], ["prop_edges_dfs", 0]:
        assert_close(sizes(stand_in, *call), sizes(dgl, *call))


@pytest.mark.parametrize("name", ["AddSelfLoop", "RemoveSelfLoop", "AddReverse", "ToSimple"])
def test_transforms(dgl, stand_in, endpoints, name):
    def edges(library):
        g = library.heterograph({("a", "x", "a"): endpoints, ("a", "y", "b"): endpoints})
        new = library.transforms.Compose([getattr(library, name)()])(g)
        return {etype: sorted(torch.stack(new.edges(etype=etype), 1).tolist()) for etype in new.canonical_etypes}

    assert edges(stand_in) == edges(dgl)


def test_dropping(stand_in):
    g = ef.graph((torch.arange(1000), torch.arange(1000)))
    assert 700 < stand_in.DropEdge(0.25)(g).num_edges() < 800
    assert 700 < stand_in.DropNode(0.25)(g).num_nodes() < 800


def test_the_steps_of_a_data_set(dgl, tmp_path):
    def steps(library, cached, loads=True, **options):
        log = []

        class Logged(library.data.DGLDataset):
            download, process, save = (lambda _, step=step: log.append(step) for step in "dps")
            has_cache = lambda _: cached  # noqa: E731
            load = lambda _: log.append("l" if loads else 1 / 0)  # noqa: E731

        dataset = Logged("rings", raw_dir=str(tmp_path), **options)
        return log, dataset.hash, dataset.raw_path, dataset.save_path

    for options in (
        {"cached": True},
        {"cached": False, "url": "u", "hash_key": (1,)},
        {"cached": True, "force_reload": True},
    ):
        assert steps(ef, **options) == steps(dgl, **options)
    with pytest.warns(UserWarning, match="its cache can't be loaded"):
        assert steps(ef, cached=True, loads=False)[0] == ["d", "p", "s"]


@pytest.mark.parametrize("options", [{}, {"frac_list": [0.5, 0.3, 0.2], "shuffle": True, "random_state": 1}])
def test_split_dataset(dgl, stand_in, options):
    ours, theirs = (library.data.utils.split_dataset(range(23), **options) for library in (stand_in, dgl))
    assert list(map(list, ours)) == list(map(list, theirs))


def test_the_tutorials_data_sets(stand_in, data_dir):
    cora = stand_in.data.CoraGraphDataset(data_dir / "planetoid", transform=stand_in.AddSelfLoop())
    [g] = cora
    assert (cora.num_classes, g.num_edges(), g.ndata["feat"].shape) == (7, 10556 + 2708, (2708, 1433))
    assert [int(g.ndata[f"{split}_mask"].sum()) for split in ("train", "val", "test")] == [140, 500, 1000]
    mutag = stand_in.data.GINDataset("MUTAG", self_loop=True, raw_dir=data_dir / "gin")
    batch, labels = next(iter(stand_in.dataloading.GraphDataLoader(mutag, batch_size=5)))
    assert (len(mutag), mutag.gclasses, batch.ndata["attr"].shape[1], labels.shape) == (188, 2, mutag.dim_nfeats, (5,))


def test_download_and_unpack(stand_in, tmp_path, monkeypatch):
    utils, served = stand_in.data.utils, tmp_path / "served"
    utils.makedirs(served / "inner")
    (served / "inner" / "a.txt").write_text("text")
    (served / "a.txt.gz").write_bytes(gzip.compress(b"text"))
    for kind in "zip", "gztar":
        shutil.make_archive(served / "a", kind, served / "inner")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        for name in "a.zip", "a.tar.gz", "a.txt.gz":
            checksum = hashlib.sha1((served / name).read_bytes()).hexdigest()
            file = utils.download(url + name, tmp_path, sha1_hash=checksum, log=False)
            utils.extract_archive(file, tmp_path / f"from {name}")
            assert (tmp_path / f"from {name}" / "a.txt").read_text() == "text"
        with pytest.raises(OSError, match="could not download"):
            utils.download(url + "a.zip", file, sha1_hash="0" * 40, retries=0, log=False)
        assert utils.check_sha1(file, checksum)
        server.shutdown()

    with tarfile.open(tmp_path / "escaping.tar", "w") as archive:
        archive.add(served / "inner" / "a.txt", "../escaped.txt")
    with pytest.raises(tarfile.FilterError):
        utils.extract_archive(tmp_path / "escaping.tar", tmp_path / "unpacked")
    assert not os.path.exists(tmp_path / "escaped.txt")
