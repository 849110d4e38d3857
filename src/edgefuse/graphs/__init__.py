"""Graphs with features on their nodes and edges."""
