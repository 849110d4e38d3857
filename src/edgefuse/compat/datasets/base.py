"""What DGL's own data sets share: where their files are, and how they give their graphs."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from edgefuse.compat.dgl_dataset import DGLDataset
from edgefuse.compat.files import download, extract_archive
from edgefuse.graphs.structure import Graph

Transform = Callable[[Graph], Graph] | None
MASKS = ("train_mask", "val_mask", "test_mask")


def local_folder(collection: str, *patterns: str) -> str | None:
    """That folder of EDGEFUSE_DATA, if it holds a file that matches one of `patterns`. Nothing is written there."""
    if not (root := os.environ.get("EDGEFUSE_DATA")):
        return None
    folder = Path(root, collection).expanduser()
    return str(folder) if any(any(folder.glob(pattern)) for pattern in patterns) else None


class DGLBuiltinDataset(DGLDataset):
    """A `DGLDataset` whose `url` is a zip archive, which it unpacks into `raw_path`."""

    def __init__(
        self,
        name: str,
        url: str | None,
        raw_dir: str | None = None,
        hash_key: tuple[Any, ...] = (),
        force_reload: bool = False,
        verbose: bool = False,
        transform: Transform = None,
    ) -> None:
        super().__init__(name, url, raw_dir, None, hash_key, force_reload, verbose, transform)

    def download(self) -> None:
        if self.url is not None:
            extract_archive(download(self.url, Path(self.raw_dir, f"{self.name}.zip")), self.raw_path)


class ListedGraphs(DGLDataset):
    graphs: Sequence[Graph]

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, index: int) -> Any:
        graph = self.graphs[index]
        return graph if self._transform is None else self._transform(graph.local_var())  # some transforms set fields
