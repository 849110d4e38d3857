"""Kinds on a graph with several types of node and edge, whose rows each see only what came before their own time."""
