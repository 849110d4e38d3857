"""DGL's files of graphs, and loading a file that either DGL or edgefuse wrote."""

from edgefuse.compat.graph_files.loading import load_graphs, load_labels, load_tensors, save_tensors

__all__ = ["load_graphs", "load_labels", "load_tensors", "save_tensors"]
