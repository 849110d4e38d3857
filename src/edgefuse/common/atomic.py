"""Writing a file so that it is either whole or absent.

It is written in a hidden folder beside its place, which its writer keeps locked. The system frees the lock of a process
that is killed, and so the next writer in that place knows to remove the folder.
"""

import ctypes
import errno
import os
import platform
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

DRAFT = ".draft-"
_LOCK, _HOST = ".edgefuse-lock", ".edgefuse-host"
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DAY = 24 * 3600
_ACCESS_LIST = 4  # DACL_SECURITY_INFORMATION

_next_search: dict[Path, float] = {}  # for folders so large that searching them before every write would be slow


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write. It takes the place of `path` when the block ends, unless by an error.

    A full disk, or any other failure to write, raises an OSError that names `path` and not the draft.
    """
    try:
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            yield Path(path)  # a pipe or a device, such as /dev/stdout, must stay what it is
            return
        file = Path(path).resolve()  # a link stays, and its target is replaced
        with _draft_folder(file) as folder:
            draft = folder / file.name
            yield draft
            if draft.is_file():
                with draft.open("rb+") as written:
                    os.fsync(written.fileno())
                if file.is_file():
                    _copy_permissions(file, draft)  # a private file stays private
            draft.replace(file)
    except OSError as error:
        if DRAFT in str(error.filename) or (error.filename is None and error.errno in NO_SPACE):
            raise OSError(error.errno, os.strerror(error.errno or errno.EIO), os.fspath(path)) from error
        raise


@contextmanager
def _draft_folder(file: Path) -> Iterator[Path]:
    _remove_abandoned_drafts(file.parent)
    folder = file.parent / (DRAFT + secrets.token_hex(4))
    # On Windows a file keeps the permissions of the folder that it was made in, so a new one needs an ordinary folder.
    folder.mkdir(0o777 if sys.platform == "win32" and not file.exists() else 0o700)
    with ExitStack() as held:
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # where nothing can be locked, nothing is removed
            held.enter_context(FileLock(folder / _LOCK).acquire(blocking=False))
            (folder / _HOST).write_text(platform.node(), encoding="utf-8")
        yield folder


def _copy_permissions(file: Path, draft: Path) -> None:
    if sys.platform == "win32":  # where they are in an access list, which some file systems lack
        security, size = ctypes.WinDLL("advapi32"), ctypes.c_uint32()
        security.GetFileSecurityW(str(file), _ACCESS_LIST, None, 0, ctypes.byref(size))
        descriptor = ctypes.create_string_buffer(size.value)
        if security.GetFileSecurityW(str(file), _ACCESS_LIST, descriptor, size, ctypes.byref(size)):
            security.SetFileSecurityW(str(draft), _ACCESS_LIST, descriptor)
    else:
        shutil.copymode(file, draft)


def _remove_abandoned_drafts(parent: Path) -> None:
    if (start := time.monotonic()) < _next_search.get(parent, 0):
        return
    listing = time.thread_time()
    hosts = list(parent.glob(f"{DRAFT}*/{_HOST}"))
    if (seconds := time.thread_time() - listing) > 0.001:
        _next_search[parent] = start + 100 * seconds
    for host in hosts:
        with suppress(OSError, NotImplementedError):  # it is locked, gone or another user's
            # A shared disk may not show another machine's locks.
            if host.read_bytes() == platform.node().encode() or time.time() - host.stat().st_mtime > _DAY:
                with FileLock(host.with_name(_LOCK)).acquire(blocking=False):
                    pass
                shutil.rmtree(host.parent)
