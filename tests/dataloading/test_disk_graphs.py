import errno
import gc
import json
import mmap
import os
import sys
import tracemalloc
import weakref
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.dataloading import DataLoader, NeighborSampler, infer_by_layer, open_disk_graph, write_disk_graph
from edgefuse.engine.topology import SLACK, TARGET
from edgefuse.formats.disk_graphs import container, paging, sorting, writing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.efg"


def set_chunk_sizes(monkeypatch, edges, size):
    for module in (sorting, writing):
        monkeypatch.setattr(module, "CHUNK_EDGES", edges)
    for module in (container, writing):
        monkeypatch.setattr(module, "CHUNK_BYTES", size)


def contents(g):
    return g.num_nodes(), g.edges(), g.topology.rows(TARGET), dict(g.ndata), dict(g.edata)


@pytest.mark.parametrize("chunk_edges", [50, 1500, 4096])  # a hub spans several of the small ones
def test_a_graph_comes_back_whole_and_sorted(skewed, path, monkeypatch, chunk_edges):
    set_chunk_sizes(monkeypatch, chunk_edges, 256)
    skewed.ndata.update({"half": skewed.ndata["x"].bfloat16().T.contiguous().T, "a/b": skewed.nodes() > 4})
    skewed.edata["none"] = torch.zeros(1500, 0)
    write_disk_graph(path, skewed)
    assert_close(contents(open_disk_graph(path)), contents(skewed), rtol=0, atol=0)
    assert list(path.parent.iterdir()) == [path]
    assert container.PADDING >= SLACK


def test_chunks_and_mapped_arrays(skewed, path, tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(skewed.ndata["x"].numpy().astype(">f8")))
    u, v = (ids.tensor_split([0, 7, 900]) for ids in skewed.edges())
    chunks = ((a.tolist(), b.numpy().astype(np.uint32)) for a, b in zip(u, v, strict=True))
    ndata, edata = (
        {"x": np.load(tmp_path / "x.npy", mmap_mode="r")},
        {"w": iter(skewed.edata["w"].repeat_interleave(2)[::2].split(1499))},
    )
    write_disk_graph(path, chunks, ndata=ndata, edata=edata)
    assert_close(contents(open_disk_graph(path)), contents(skewed), rtol=0, atol=0)


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("simple", [False, True])
def test_reverses_are_added_and_repeats_dropped(skewed, path, monkeypatch, undirected, simple):
    set_chunk_sizes(monkeypatch, 97, 256)
    write_disk_graph(path, [skewed.edges()], undirected=undirected, simple=simple)
    pairs = torch.stack(skewed.edges(), 1).tolist()
    pairs += [[v, u] for u, v in pairs if undirected]
    expected = [[u, v] for u, v in {(u, v) for u, v in pairs if u != v}] if simple else pairs
    g = open_disk_graph(path)
    assert sorted(torch.stack(g.edges(), 1).tolist()) == sorted(expected)
    assert_close(contents(g), contents(ef.graph(g.edges(), num_nodes=g.num_nodes())))


@pytest.mark.parametrize("num_nodes", [None, 3])
def test_no_edges(path, num_nodes):
    write_disk_graph(path, [], num_nodes, simple=num_nodes is None)
    assert_close(contents(open_disk_graph(path)), contents(ef.graph(([], []), num_nodes=num_nodes)))


def test_it_samples_and_passes_messages_like_the_graph_in_memory(skewed, path):
    write_disk_graph(path, skewed)
    results, layer = [], ef.nn.GraphConv(4, 4).double()
    for g in (skewed, open_disk_graph(path)):
        loader = DataLoader(g, g.nodes(), NeighborSampler([3], prob="w"), use_ddp=True, batch_size=64, num_workers=2)
        results.append([layer(g, g.ndata["x"]), *(layer(block, block.srcdata["x"]) for _, _, [block] in loader)])
    assert_close(*results)


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file can't be replaced there")
def test_an_open_graph_and_its_file_leave_each_other_alone(skewed, path):
    write_disk_graph(path, skewed)
    opened = open_disk_graph(path)
    open_disk_graph(path).ndata["x"].zero_()
    assert_close(contents(open_disk_graph(path)), contents(skewed))
    write_disk_graph(path, [([0], [1])])
    assert_close(contents(opened), contents(skewed))


def test_where_copies_are_reserved_only_fields_that_may_be_written_are(skewed, path, monkeypatch):
    write_disk_graph(path, skewed)
    monkeypatch.setattr(paging, "COPIES_ARE_RESERVED", True)
    monkeypatch.setattr(mmap, "ALLOCATIONGRANULARITY", 1 << 16)
    reserved, map_file = [], mmap.mmap

    def noting(file, length, access, offset=0):
        reserved.extend([length] * (access == mmap.ACCESS_COPY))
        return map_file(file, length, access=access, offset=offset)

    monkeypatch.setattr(mmap, "mmap", noting)
    opened = open_disk_graph(path, read_only=True)
    writing.temporary_disk_graph(path.parent, skewed).ndata["x"].zero_()
    assert not reserved
    open_disk_graph(path).ndata["x"].zero_()
    assert len(reserved) == len(skewed.ndata) + len(skewed.edata) and 0 not in reserved
    gc.collect()
    assert_close(contents(opened), contents(skewed))
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux" or mmap.PAGESIZE != 4096, reason="for Linux with small pages")
def test_missing_pages_are_asked_for_together(path, monkeypatch):
    x, requests = torch.randn(100, mmap.PAGESIZE // 8), []
    write_disk_graph(path, [([0], [1])], ndata={"x": x})  # the first array, which begins on the second page
    g = open_disk_graph(path)
    monkeypatch.setattr(paging, "_is_cached", lambda *_: False)
    monkeypatch.setattr(paging.os, "posix_fadvise", lambda _, start, size, advice: requests.append((start, size)))
    [block] = NeighborSampler([0]).sample(g, [40, 3, 1, 2])[2]
    requests.clear()
    assert_close(block.srcdata["x"], x[[40, 3, 1, 2]])
    assert requests == [(mmap.PAGESIZE, 2 * mmap.PAGESIZE), (21 * mmap.PAGESIZE, mmap.PAGESIZE)]
    address = g.ndata["x"].data_ptr()
    del g, block
    gc.collect()
    assert not any(address in span for span in paging._files)


@pytest.mark.parametrize("name", ["RWF_NOWAIT", "preadv", "posix_fadvise", "POSIX_FADV_WILLNEED", "posix_fallocate"])
@pytest.mark.parametrize("fault", [None, NotImplementedError(), OSError(errno.EOPNOTSUPP, "not supported")])
def test_no_optional_call_of_the_system_is_needed(skewed, path, monkeypatch, name, fault):
    def refuse(*_):
        raise fault

    write_disk_graph(path, skewed)
    if "fadv" in name.lower():
        monkeypatch.setattr(paging, "_is_cached", lambda *_: False)
    if fault is None or name.isupper():
        monkeypatch.delattr(os, name, raising=False)
    else:
        monkeypatch.setattr(os, name, refuse, raising=False)
    g = open_disk_graph(path)
    found = infer_by_layer(g, [lambda block, h: block.dstdata["x"]], g.ndata["x"], folder=path.parent)
    assert_close(found, skewed.ndata["x"])


def test_memory_does_not_grow_with_the_edges(path, monkeypatch):
    set_chunk_sizes(monkeypatch, 1 << 13, 1 << 16)

    def peak(chunks):
        random = np.random.default_rng(0)
        tracemalloc.start()
        write_disk_graph(path, (tuple(random.integers(1000, size=(2, 1 << 13))) for _ in range(chunks)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    write_disk_graph(path, [([0], [1])])  # loads the compiled loop
    assert peak(40) < 1.2 * peak(4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([([0, 1], [1, 0]), ([0, 1], [1, 5])], 5), ValueError, r"edge 3 has target id 5.*\[0, 5\)"),
        (([([-1], [0])],), ValueError, "edge 0 has source id -1"),
        (([([0], [10**15])],), ValueError, "number the nodes from 0"),
        (([([0.5], [0])],), TypeError, "must be integers"),
        (([([0, 1], [0])],), ValueError, "2 sources and 1 targets"),
        ((([0, 1], [1, 0]),), TypeError, "chunks of edges"),
        (([(0, 1)],), TypeError, "chunks of edges"),
        (([([0], [3])], None, {"x": np.zeros(3)}), ValueError, "id is 3, but the node fields have only 3 rows"),
        (([], -1), ValueError, "num_nodes"),
        (([([0], [1])], 2, {"x": np.zeros(3)}), ValueError, "'x' has 3 rows, but expected 2"),
        (([([0], [1])], 2, {"x": [1.0, 2.0]}), TypeError, "field 'x' must be an array"),
        (([([0], [1])], 2, {"x": np.array(["a", "b"])}), TypeError, "field 'x' must be an array"),
        (([([0], [1])], 2, {"x": [np.zeros((1, 2)), np.zeros((1, 3))]}), ValueError, "but go on as"),
        (([([0], [1])], 2, {}, {"w": np.zeros(2)}), ValueError, "'w' has 2 rows, but expected 1"),
    ],
)
def test_bad_input_leaves_the_old_file(path, arguments, error, message):
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        write_disk_graph(path, *arguments)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_damage_anywhere_is_an_error_or_harmless(skewed, path):
    write_disk_graph(path, skewed)
    whole, refused = path.read_bytes(), 0
    for position in [*range(16), *range(16, len(whole), 397), *range(len(whole) - 40, len(whole))]:
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match=r"graph\.efg (is damaged|is not a graph)"):
            open_disk_graph(path)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x41]) + whole[position + 1 :])
        try:
            found = open_disk_graph(path)
        except ValueError as error:
            refused += "graph.efg" in str(error)
        else:
            assert_close(contents(found), contents(skewed), rtol=0, atol=0)
            del found  # Windows lets nobody write to a file that is mapped
    assert refused > 150


def test_a_damaged_file_is_no_longer_mapped_while_its_error_is_handled(skewed, path, monkeypatch):
    mappings, mapped_file = [], container.MappedFile
    monkeypatch.setattr(container, "MappedFile", lambda file: mappings.append(weakref.ref(x := mapped_file(file))) or x)
    write_disk_graph(path, skewed)
    whole = path.read_bytes()
    path.write_bytes(whole[:4096] + b"\1" + whole[4097:])
    with pytest.raises(ValueError, match="is damaged") as held:
        open_disk_graph(path)
    assert held.value and mappings[-1]() is None


def rewrite(path, change):
    """Let `change` edit the bytes and the index, and make the checksums fit."""
    data = bytearray(path.read_bytes())
    start = len(data) - container.FOOT.size - container.FOOT.unpack(data[-container.FOOT.size :])[0]
    index = json.loads(data[start : -container.FOOT.size])
    arrays = {name: np.frombuffer(data, a["dtype"], a["shape"][0], a["offset"]) for name, a in index["arrays"].items()}
    for name, array in arrays.items():
        index[name] = array
    change(index)
    for name, array in arrays.items():
        index["arrays"].get(name, {})["crc32"] = zlib.crc32(index.pop(name).data) if array.size else 0
    text = json.dumps(index).encode()
    path.write_bytes(data[:start] + text + container.FOOT.pack(len(text), zlib.crc32(text), container.MAGIC))


@pytest.mark.parametrize(
    "change",
    [
        lambda index: index["neighbours"].put(3, 12),
        lambda index: index["neighbours"].put(44, 99),  # where kernels read ahead
        lambda index: index["edge_ids"].put(3, 43),
        lambda index: index["sources"].put(0, -1),
        lambda index: index["targets"].put(42, 12),
        lambda index: index["offsets"].put(5, 44),
        lambda index: index["offsets"].put(12, 44),
        lambda index: index.update(num_nodes=13),
        lambda index: index.update(num_edges=-1),
        lambda index: index.update(num_edges="43"),
        lambda index: index["arrays"].pop("sources"),
        lambda index: index["arrays"]["sources"].update(offset=1 << 30),
        lambda index: index["arrays"]["sources"].update(dtype="float32"),
    ],
)
def test_wrong_ids_are_refused_even_with_right_checksums(g, path, change):
    write_disk_graph(path, g)
    rewrite(path, lambda index: None)
    open_disk_graph(path)
    rewrite(path, change)
    with pytest.raises(ValueError, match="is damaged"):
        open_disk_graph(path, check_features=False)


def test_a_later_format_is_named(g, path):
    write_disk_graph(path, g)
    path.write_bytes(container.HEAD.pack(container.MAGIC, 2) + path.read_bytes()[container.HEAD.size :])
    with pytest.raises(ValueError, match="format version 2"):
        open_disk_graph(path)


def test_a_graph_that_a_release_wrote_opens_whole():
    """Never remake the file: add another for a new format."""
    g = open_disk_graph(Path(__file__).with_name("format-1.efg"))
    expected = ef.graph(([0, 2, 2, 3, 1], [1, 1, 0, 3, 0]), num_nodes=5)
    expected.ndata.update(x=torch.arange(10.0).view(5, 2), y=torch.tensor([3, 1, 4, 1, 5]))
    expected.edata["w"] = torch.tensor([0.5, 1, 2, 4, 8]).half()
    assert_close(contents(g), contents(expected), rtol=0, atol=0)
