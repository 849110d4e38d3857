"""A small graph in files, whose nodes are best told apart with their neighbours' help."""

import random

from tests.support.tables import write_csv


def write_communities(folder, size=100):
    """The edges and the nodes. Even nodes are joined to even ones, and odd to odd."""
    chance = random.Random(0)
    edges = [(f"n{u}", f"n{chance.randrange(u % 2, size, 2)}") for u in range(size) for _ in range(4)]
    nodes = [(f"n{u}", round(chance.gauss(u % 2, 0.5), 2), ["even", "odd"][u % 2]) for u in range(size)]
    return (
        write_csv(folder / "edges.csv", ["source", "target"], [*edges, ("n0", "unlisted")]),
        write_csv(folder / "nodes.csv", ["id", "x", "label"], nodes),
    )
