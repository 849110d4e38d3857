"""Data sets, files, molecules and texts, as graphs."""

from edgefuse.data.cora import load_cora
from edgefuse.data.downloads import DownloadError
from edgefuse.data.files import DataError
from edgefuse.data.labelled import LabelledGraph
from edgefuse.data.planetoid import load_planetoid

__all__ = ["DataError", "DownloadError", "LabelledGraph", "load_cora", "load_planetoid"]
