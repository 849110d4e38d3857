"""Whole training epochs, beside DGL and PyG."""
