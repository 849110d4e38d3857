"""Where the public data sets are published, and the cache that holds them once fetched."""

import re
import sys
import tarfile
import zipfile
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

from edgefuse.common.atomic import replacing
from edgefuse.common.cache import cache_folder
from edgefuse.formats.files import PathLike, blaming, excerpt

_DEEPCHEM = "https://deepchemdata.s3-us-west-1.amazonaws.com/datasets"

# The address of each collection's files, with {} for a file's name.
SOURCES = {
    "planetoid": "https://github.com/kimiyoung/planetoid/raw/af6abf468a772cc055bec88c52e4d6f51b7c37e3/data/{}",
    "tu": "https://www.chrsmrrs.com/graphkerneldatasets/{}",
    "gin": "https://raw.githubusercontent.com/weihua916/powerful-gnns/master/{}",
    "moleculenet": _DEEPCHEM + "/{}",
    "qm9": _DEEPCHEM + "/molnet_publish/{}",
    "qm9-2026": "https://deepchemdata.s3.us-west-1.amazonaws.com/datasets/{}",
    "qm9-uncharacterized": "https://ndownloader.figshare.com/files/3195404",
    "textgcn": "https://github.com/CRIPAC-DIG/TextING/raw/afbeca7b6e35606c0973c5619e7a21680213ef73/data/{}",
    "mpad": "https://github.com/giannisnik/mpad/raw/5af1167e24cd5e0921d4894257148705d857eb06/datasets/{}",
}

# For files without a pinned checksum: a pattern in their text, or in an archive's list of names. It tells them from
# the error and login pages that servers and proxies send as a success.
_SIGNATURES = {
    "tu": r"_A\.txt$",
    "gin": r"\.txt$",
    "moleculenet": r"\A[^<{\n]*\bsmiles\b.*\n.*,",
    "qm9": r"\.sdf\.csv$",
    "qm9-2026": r"\.sdf\.csv$",
    "qm9-uncharacterized": r"\A(?!\s*[<{]).*\n(.*\n)*? *\d+\s",
}


class DownloadError(OSError):
    """A data set's file couldn't be fetched, or what arrived isn't that file. Nothing of it is kept."""


def locate(collection: str, name: str, folder: PathLike | None) -> Path:
    """A collection's file in the user's folder or, given none, in the cache."""
    return download(collection, name) if folder is None else Path(folder).expanduser() / name


def download(collection: str, name: str, folder: PathLike | None = None) -> Path:
    """A collection's file in `folder`, fetched if it is missing; or in the cache, fetched also if it is damaged."""
    import pooch  # slow to import

    if folder is not None:
        path = Path(folder).expanduser() / name
        if not path.exists():
            _fetch_published(collection, name, path)
        return path
    path = cache_folder() / "data" / collection / name
    pinned, note = _pinned_checksums().get(f"{collection}/{name}"), path.with_name(path.name + ".sha256")
    is_intact = path.exists() and pooch.file_hash(path) == (pinned or (note.exists() and note.read_text()))
    if is_intact and _has_signature(collection, path):  # version 0.1.0 kept whatever came first
        return path
    path.unlink(missing_ok=True)
    _fetch_published(collection, name, path)
    if pinned is None:
        note.write_text(pooch.file_hash(path))
    return path


def fetch(
    url: str, path: Path, checksum: str | None, check: Callable[[Path], None], retries: int = 0, **options: Any
) -> None:
    """Download `url`. It reaches `path` only if it has the `checksum`, if any, and `check` raises no ValueError.

    `options` go to pooch's `HTTPDownloader`.
    """
    import pooch

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        name = draft.name
        source = pooch.create(draft.parent, "", registry={name: checksum}, urls={name: url}, retry_if_failed=retries)
        try:
            check(Path(source.fetch(name, downloader=pooch.HTTPDownloader(**options))))
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
            raise DownloadError(f"could not download {url}: {error}") from error


def _fetch_published(collection: str, name: str, path: Path) -> None:
    def check(draft: Path) -> None:
        if not _has_signature(collection, draft):
            with draft.open(errors="replace") as text:
                raise ValueError(f"what arrived is damaged or another file, starting {excerpt(text.read(100))}")

    url, pinned = SOURCES[collection].format(name), _pinned_checksums().get(f"{collection}/{name}")
    try:
        fetch(url, path, pinned, check, progressbar=sys.stderr.isatty())
    except DownloadError as error:
        raise DownloadError(f"{error}\nTo work offline, pass the folder that holds the data set.") from error


def _has_signature(collection: str, path: Path) -> bool:
    if collection not in _SIGNATURES:
        return True
    try:
        with blaming(path, "an archive"):
            return bool(re.search(_SIGNATURES[collection], _contents(path), re.MULTILINE | re.IGNORECASE))
    except ValueError:
        return False


def _contents(path: Path) -> str:
    """A file's text, or the names in an archive, which is read to its end so that damage shows."""
    if path.name.endswith(".zip"):
        with zipfile.ZipFile(path) as archive:
            return "" if archive.testzip() else "\n".join(archive.namelist())
    if path.name.endswith(".tar.gz"):
        with tarfile.open(path) as tar:
            return "\n".join(tar.getnames())
    return path.read_text("latin-1")


def _pinned_checksums() -> dict[str, str]:
    lines = resources.files(__package__).joinpath("checksums.txt").read_text().splitlines()
    return {name: checksum for checksum, name in map(str.split, lines)}
