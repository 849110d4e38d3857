import json
import os
import random
import struct
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.compat.graph_files import load_labels

DGL_DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float64]


def contents(g):
    """All that a graph of either library holds."""
    sides = [(g.srctypes, g.srcnodes, g.num_src_nodes), (g.dsttypes, g.dstnodes, g.num_dst_nodes)]
    nodes = [{ntype: [count(ntype), dict(view[ntype].data)] for ntype in types} for types, view, count in sides]
    edges = {etype: [*g.edges(etype=etype), dict(g.edges[etype].data)] for etype in g.canonical_etypes}
    batches = [] if g.is_block else [*map(g.batch_num_nodes, g.ntypes), *map(g.batch_num_edges, g.canonical_etypes)]
    return [nodes, edges, [counts.long() for counts in batches]]


def assert_same(found, expected):
    assert [(g.ntypes, g.canonical_etypes) for g in found] == [(g.ntypes, g.canonical_etypes) for g in expected]
    assert_close([contents(g) for g in found], [contents(g) for g in expected], atol=0, rtol=0)


def samples(library):
    plain = library.graph(([5, 1, 2, 1], [1, 2, 3, 2]), num_nodes=7)
    plain.ndata["größe"], plain.edata["w"] = torch.arange(14.0).view(2, 7).T, torch.zeros(4, 0, 2)
    relations = {("user", "likes", "film"): ([1, 0], [2, 3]), ("film", "cites", "film"): ([1], [2])}
    typed = library.heterograph({**relations, ("user", "knows", "user"): ([], [])}, idtype=torch.int32)
    typed.nodes["film"].data["year"], typed.edges["likes"].data["stars"] = torch.arange(4), torch.ones(2, 1)
    return [plain, typed, library.graph(([], [])), library.add_self_loop(plain)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graphs.bin"


def test_graphs_of_every_kind_come_back(path):
    graphs = samples(ef)
    block = ef.create_block(([0, 4], [1, 0]), 5, 2)
    block.srcdata["h"], block.dstdata["h"] = torch.rand(5), torch.rand(2, 3)
    graphs += [ef.batch([graphs[0], graphs[3]]), ef.batch([graphs[1]] * 3), block]
    labels = {"y": torch.arange(7), "scale": torch.tensor(0.5)}
    ef.save_graphs(path, graphs, labels)
    loaded, loaded_labels = ef.load_graphs(path)
    assert_same(loaded, graphs)
    assert [g.is_block for g in loaded] == [g.is_block for g in graphs]
    assert_close([loaded_labels, load_labels(path)], [labels, labels])
    assert_same(ef.load_graphs(str(path), [4, 1, 4])[0], [graphs[4], graphs[1], graphs[4]])
    with pytest.raises(ef.DGLError, match=r"graph id 7 is out of range"):
        ef.load_graphs(path, [7])


def test_a_batch_without_counts_of_edges_comes_back(path, g):
    g.set_batch_num_nodes(torch.tensor([5, 7]))
    ef.save_graphs(path, [g, g])
    [loaded], _ = ef.load_graphs(path, [1])
    assert_close([loaded.batch_num_nodes(), loaded.edges()], [g.batch_num_nodes(), g.edges()])


def test_every_dtype_comes_back(path, g):
    others = [torch.bool, torch.bfloat16, torch.uint16, torch.complex64, torch.complex128, torch.float8_e4m3fn]
    for dtype in DGL_DTYPES + others:
        g.ndata[str(dtype)] = (3 * torch.rand(12, 2)).to(dtype)
    ef.save_graphs(path, [g, g])
    assert_same(ef.load_graphs(path)[0], [g, g])


def test_deferred_shared_and_trained_features_are_saved_as_values(tmp_path, g):
    g.ndata["a"] = g.ndata["b"] = torch.rand(12, 2, requires_grad=True)
    g.apply_edges(ef.function.u_add_v("a", "b", "sum"))
    ef.save_graphs(tmp_path / "new" / "g", g, {"a": g.ndata["a"], "row": g.ndata["a"][0]})
    assert_same(ef.load_graphs(tmp_path / "new" / "g")[0], [g])


def test_loaded_graphs_are_independent_of_the_file(path):
    graphs = samples(ef)
    ef.save_graphs(path, graphs)
    first, again = ef.load_graphs(path, [0, 0])[0]
    first.ndata["größe"].zero_()
    os.truncate(path, 0)
    assert_same([again], graphs[:1])


def test_an_empty_list(path):
    ef.save_graphs(path, [])
    assert ef.load_graphs(path) == ([], {})


def test_a_failed_save_leaves_the_old_file(path, g):
    ef.save_graphs(path, [g])
    with pytest.raises(TypeError, match="'y' must be a dense tensor"):
        ef.save_graphs(path, [], {"y": [1, 2]})
    with pytest.raises(TypeError, match="item 1 is a tuple"):
        ef.save_graphs(path, [g, (g, 1)])
    assert_same(ef.load_graphs(path)[0], [g])
    assert list(path.parent.iterdir()) == [path]


def test_other_files_are_refused(path):
    for metadata, message in [
        (None, "save_graphs didn't write it"),
        ({"format": "edgefuse graphs", "version": "2"}, "version 2, which needs a later release"),
    ]:
        safetensors.torch.save_file({"x": torch.ones(1)}, path, metadata)
        with pytest.raises(ef.DGLError, match=message):
            ef.load_graphs(path)
    for data in b"", b"source,target\n0,1\n":
        path.write_bytes(data)
        with pytest.raises(ValueError, match=r"can't load graphs from .*graphs.bin: .*no file of graphs"):
            ef.load_graphs(path)


def test_a_file_of_version_1_opens(path):
    """Written out by hand, so that a change of the format can't go unnoticed."""
    schema = {"ntypes": ["_N"], "target_types": None, "etypes": [["_N", "_E", "_N"]], "fields": [["h"], []]}
    described = json.dumps({"schemas": [{**schema, "idtype": "torch.int64"}], "labels": ["y"]})
    tensors = {"groups": [0], "labels.0": [7], "0.relations.0.sources": [2], "0.relations.0.targets": [0]}
    tensors |= {"0.frames.0.batch_sizes": [1], "0.frames.0.counts": [3], "0.frames.0.fields.0": [4, 5, 6]}
    tensors |= {"0.frames.1.batch_sizes": [1], "0.frames.1.counts": [1]}
    metadata = {"format": "edgefuse graphs", "version": "1", "contents": described}
    safetensors.torch.save_file({key: torch.tensor(x) for key, x in tensors.items()}, path, metadata)
    g = ef.graph(([2], [0]))
    g.ndata["h"] = torch.tensor([4, 5, 6])
    assert_same(ef.load_graphs(path)[0], [g])
    assert load_labels(path) == {"y": 7}


def test_a_file_that_the_first_release_wrote_opens():
    graphs = samples(ef)
    loaded, labels = ef.load_graphs(Path(__file__).with_name("format-1.graphs"))
    assert_same(loaded, [*graphs, ef.batch([graphs[1]] * 2)])
    assert labels["y"].tolist() == [0, 1, 2, 3, 4]


def test_no_changed_byte_goes_unnoticed(path):
    graphs = samples(ef)[:1]
    ef.save_graphs(path, graphs, {"y": torch.tensor([1j])})
    data = path.read_bytes()
    for place in range(len(data)):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        with pytest.raises(ef.DGLError, match="can't load graphs"):
            ef.load_graphs(path)


def test_only_the_blocks_that_are_read_are_checked(path):
    graphs = [ef.graph(([0], [1]), num_nodes=1000) for _ in range(9)]
    for number, g in enumerate(graphs):
        g.ndata["h"] = torch.full((1000, 25), number, dtype=torch.int32)
    ef.save_graphs(path, graphs)
    for place in 0, 99_996:  # the first and the last value of graph 4
        data = bytearray(path.read_bytes())
        data[data.index(struct.pack("<i", 4) * 25_000) + place] = 77
        damaged = path.with_name("damaged")
        damaged.write_bytes(data)
        assert_same(ef.load_graphs(damaged, [0, 8])[0], graphs[::8])
        with pytest.raises(ef.DGLError, match=r"fields.0 doesn't match its checksum"):
            ef.load_graphs(damaged, [4])


@pytest.mark.parametrize("formats", [None, "csr", "csc", ["csr", "csc"], ["coo", "csr", "csc"]])
def test_files_of_dgl(dgl, path, formats):
    graphs = samples(dgl)
    graphs[0].ndata.update({str(dtype): (3 * torch.rand(7, 2)).to(dtype) for dtype in [*DGL_DTYPES, torch.bfloat16]})
    graphs[0].ndata["mask"] = torch.rand(7) < 0.5
    dgl.save_graphs(str(path), graphs, {"y": torch.rand(4, 2), "z": torch.arange(3)}, formats)
    for positions in None, [3, 1]:
        (found, labels), (expected, expected_labels) = (lib.load_graphs(str(path), positions) for lib in (ef, dgl))
        assert_same(found, expected)
        assert_close(labels, expected_labels)


def corrupted(data, start, draw):
    """Cut short, or with a few bytes or a length replaced."""
    data, place = bytearray(data), draw.choice([*range(32), *range(start, len(data) - 8)])
    match draw.randrange(4):
        case 0:
            del data[place:]
        case 1:
            data[place] = draw.choice(b"\x00\x01\x02\x7f\xff0123456789")
        case 2:
            data[place] ^= 1 << draw.randrange(8)
        case 3:
            data[place : place + 8] = struct.pack("<Q", draw.choice([0, 1, 5, 2**31, 2**40, 2**63 - 1, 2**64 - 1]))
    return data


@pytest.mark.cases(20, sample=1)
@pytest.mark.parametrize("writer", ["edgefuse", "coo", "csc"])
def test_a_damaged_file_gives_valid_graphs_or_a_clear_error(dgl, path, writer, seed):
    library, start = (ef, 0) if writer == "edgefuse" else (dgl, 4096)
    library.save_graphs(str(path), samples(library)[:2], {"y": torch.ones(2)}, writer)
    data, draw, refused = path.read_bytes(), random.Random(seed), 0
    for _ in range(300):
        damaged = corrupted(data, start, draw)
        path.write_bytes(damaged)
        try:
            graphs, _ = ef.load_graphs(path)
        except ef.DGLError as error:
            assert str(error).startswith(f"can't load graphs from {path}: ")
            refused += 1
            continue
        assert len(damaged) == len(data)
        for g in graphs:
            for etype in g.canonical_etypes:
                for ids, ntype in zip(g.edges(etype=etype), etype[::2], strict=True):
                    assert all(0 <= node < g.num_nodes(ntype) for node in ids.tolist())
    assert refused > 150


def test_a_full_disk_is_an_os_error_and_keeps_the_old_file(tmp_path):
    resource, path, old = pytest.importorskip("resource"), tmp_path / "graphs.bin", ef.rand_graph(3, 4)
    ef.save_graphs(path, old)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
    try:
        with pytest.raises(OSError, match="File too large") as failure:
            ef.save_graphs(path, ef.rand_graph(100, 5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (failure.value.filename, list(tmp_path.iterdir())) == (str(path), [path])
    assert_same(ef.load_graphs(path)[0], [old])


def test_saved_graphs_get_the_permissions_of_any_new_file(tmp_path):
    (tmp_path / "plain").touch()
    ef.save_graphs(tmp_path / "graphs.bin", ef.rand_graph(3, 4))
    assert (tmp_path / "graphs.bin").stat().st_mode == (tmp_path / "plain").stat().st_mode
