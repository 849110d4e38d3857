"""A file is replaced whole or not at all, and stays what it was."""

import errno
import os
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from edgefuse.common import atomic
from edgefuse.common.atomic import replacing


def test_an_error_leaves_the_old_file_and_nothing_else(tmp_path):
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(file) as draft:
        draft.write_text("new")
        raise KeyboardInterrupt
    assert file.read_text() == "old" and list(tmp_path.iterdir()) == [file]


@pytest.mark.skipif(os.name != "posix", reason="needs modes, links and pipes")
def test_modes_links_and_pipes_stay(tmp_path):
    file, link, pipe = (tmp_path / name for name in ("file", "link", "pipe"))
    file.touch(0o600)
    link.symlink_to(file)
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        for path in (link, pipe):
            with replacing(path) as draft:
                draft.write_text("new")
        assert reader.read() == file.read_text() == "new"
    assert link.is_symlink() and pipe.is_fifo() and stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("system", ["linux", "win32"])
def test_a_draft_is_private_unless_its_file_would_stay_so(system, tmp_path, monkeypatch):
    modes, mkdir = [], Path.mkdir
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(atomic, "_copy_permissions", lambda file, draft: None)
    monkeypatch.setattr(Path, "mkdir", lambda path, *mode, **rest: modes.extend(mode) or mkdir(path, *mode, **rest))
    for _ in ("new", "replaced"):
        with replacing(tmp_path / "file") as draft:
            draft.touch()
    assert modes == [0o777 if system == "win32" else 0o700, 0o700]


WRITER = """
import sys
from edgefuse.common.atomic import replacing

with replacing(sys.argv[1]) as draft:
    draft.write_text("half")
    print(draft, flush=True)
    input()
"""


def test_a_killed_writers_draft_is_removed_and_nothing_else_is(tmp_path):
    def write():
        with replacing(tmp_path / "other") as draft:
            draft.write_text("new")

    (own := tmp_path / ".draft-chapter1").mkdir()
    (own / "notes").write_text("mine")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "file"], **pipes) as writer:
        theirs = writer.stdout.readline().strip()
        write()
        assert os.path.exists(theirs)
        writer.kill()
    with replacing(tmp_path / "outer") as ours:
        ours.write_text("kept")
        write()
    assert sorted(path.name for path in tmp_path.iterdir()) == [own.name, "other", "outer"]
    assert (tmp_path / "outer").read_text() == "kept" and list(own.iterdir()) == [own / "notes"]


def test_an_error_names_the_file_and_not_its_draft(tmp_path):
    with pytest.raises(OSError, match=r"No space left on device: '.*file'"), replacing(tmp_path / "file"):
        raise OSError(errno.ENOSPC, "as a library words it")
    with pytest.raises(FileNotFoundError, match=r"absent.+file'"), replacing(tmp_path / "absent" / "file"):
        pass
