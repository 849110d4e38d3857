"""Every source is pointed at a server on this machine."""

import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from edgefuse.data import QM9_ACCURACY, DownloadError, load_gin, load_qm9, load_texts, load_tu
from edgefuse.data.sets import downloads


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if (body := self.server.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.withheld))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.withheld = {}, [], 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for collection in downloads.SOURCES:
            monkeypatch.setitem(
                downloads.SOURCES, collection, f"http://127.0.0.1:{server.server_port}/{collection}/{{}}"
            )
        monkeypatch.setenv("EDGEFUSE_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def zipped(members):
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return contents.getvalue()


TOY = zipped({"T/T_A.txt": "1, 2", "T/T_graph_indicator.txt": "1\n1", "T/T_graph_labels.txt": "yes"})


def cached_files(folder):
    return [file for file in folder.rglob("*") if file.is_file()]


def test_a_file_is_fetched_once_and_again_if_damaged(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)  # a log gets no progress bar
    server.files["/tu/T.zip"] = TOY
    assert load_tu("T").classes == load_tu("T").classes == ["yes"]
    assert (len(server.requests), "100%" in capsys.readouterr().err) == (1, True)
    (tmp_path / "data" / "tu" / "T.zip").write_bytes(TOY[:-9])
    assert (load_tu("T").classes, len(server.requests)) == (["yes"], 2)


def test_a_pinned_file_must_match(server, tmp_path, monkeypatch):
    server.files["/mpad/mpqa.txt"] = contents = b"1\tgood\n"
    with pytest.raises(DownloadError, match=r"mpqa\.txt.*SHA256"):
        load_texts("mpqa")
    assert cached_files(tmp_path) == []
    monkeypatch.setattr(downloads, "_pinned_checksums", lambda: {"mpad/mpqa.txt": hashlib.sha256(contents).hexdigest()})
    assert load_texts("mpqa").texts == ["good"]


def test_failed_downloads_leave_nothing(server, tmp_path):
    with pytest.raises(DownloadError, match=r"/tu/T\.zip: 404"):
        load_tu("T")
    server.files["/tu/T.zip"], server.withheld = TOY, 5
    with pytest.raises(DownloadError):
        load_tu("T")
    with pytest.raises(ValueError, match="expected the name of a data set"):
        load_tu("../T")
    assert cached_files(tmp_path) == []


def test_gins_archive(server):
    folds = {f"dataset/T/10fold_idx/{split}_idx-1.txt": ids for split, ids in (("train", "1"), ("test", "0"))}
    server.files["/gin/dataset.zip"] = zipped({"dataset/T/T.txt": "2\n1 0\n0 0\n1 1\n0 0", **folds})
    assert [(fold["train"].tolist(), fold["test"].tolist()) for fold in load_gin("T").folds] == [([1], [0])]


def tarred(members):
    with tarfile.open(fileobj=(contents := io.BytesIO()), mode="w:gz") as archive:
        for name, text in members.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return contents.getvalue()


@pytest.mark.parametrize(
    ("address", "pack", "name", "title"),
    [
        ("/qm9-2026/qm9.tar.gz", tarred, "qm9.sdf", "gdb {}\t157.7118\t157.70997\t0.\t13.21"),
        ("/qm9/qm9.zip", zipped, "gdb9.sdf", "gdb_{}"),
    ],
)
def test_qm9s_archives(server, address, pack, name, title):
    chem = pytest.importorskip("rdkit.Chem")
    molecules = [chem.AddHs(chem.MolFromSmiles(smiles)) for smiles in "CNO"] + [chem.MolFromSmiles("F")]
    sdf = "".join(f"{title.format(index)}{chem.MolToMolBlock(one)}$$$$\n" for index, one in enumerate(molecules, 1))
    table = [",".join(["mol_id", *QM9_ACCURACY])] + [f"gdb_{index}" + f",{index}" * 12 for index in (4, 3, 2, 1)]
    server.files[address] = pack({name: sdf, f"{name}.csv": "\n".join(table)})
    server.files["/qm9-uncharacterized/uncharacterized.txt"] = b"A list of 1 molecule\n===\n# Index\n   2   N\n===\n"
    with pytest.warns(UserWarning, match="call for hydrogens"):
        data = load_qm9()
    assert data.targets[:, 0].tolist() == [1, 3]
    assert data.targets[:, 2].tolist() == pytest.approx([27.211386, 81.634159])


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>\n 1 smiles,\n 2 log, in</html>", b"Try again later\n", TOY[:-30], TOY.replace(b"yes", b"yet")],
    ids=["empty", "page", "message", "cut short", "damaged"],
)
@pytest.mark.parametrize(
    "file", ["tu/T.zip", "moleculenet/SAMPL.csv", "qm9-2026/qm9.tar.gz", "qm9-uncharacterized/uncharacterized.txt"]
)
def test_a_bad_first_download_is_not_kept(server, tmp_path, file, body):
    server.files[f"/{file}"] = body
    with pytest.raises(DownloadError, match="damaged or another file"):
        downloads.download(*file.split("/"))
    assert cached_files(tmp_path) == []


def test_a_bad_file_that_was_cached_with_its_checksum_is_replaced(server, tmp_path):
    (folder := tmp_path / "data" / "tu").mkdir(parents=True)
    (folder / "T.zip").write_bytes(b"<html>")
    (folder / "T.zip.sha256").write_text(hashlib.sha256(b"<html>").hexdigest())
    server.files["/tu/T.zip"] = TOY
    assert load_tu("T").classes == ["yes"]


def test_a_download_into_a_folder_replaces_no_file(server, tmp_path):
    server.files["/tu/T.zip"] = TOY
    file = downloads.download("tu", "T.zip", tmp_path / "raw")
    assert (cached_files(tmp_path), file.read_bytes()) == ([tmp_path / "raw" / "T.zip"], TOY)
    file.write_text("mine")
    assert downloads.download("tu", "T.zip", tmp_path / "raw").read_text() == "mine"


def test_the_published_files_have_their_signatures(data_dir):
    for file in [data_dir / "tu" / "MUTAG.zip", *data_dir.glob("moleculenet/*.csv")]:
        assert downloads._has_signature(file.parent.name, file)


def test_the_pinned_checksums_are_those_of_the_published_files(data_dir):
    for name, checksum in downloads._pinned_checksums().items():
        assert hashlib.sha256((data_dir / name).read_bytes()).hexdigest() == checksum
