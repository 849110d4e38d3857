"""Laying out a few nodes and edges: a column for each distance from the row's own nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgefuse.runs.report.contents import DrawnEdge, DrawnNode

WIDTH, MARGIN, ROW_HEIGHT, BEND = 960, 210, 48, 44  # a margin has room for a name


@dataclass(frozen=True)
class Curve:
    path: str  # in SVG
    middle: tuple[float, float]
    number: int | None  # of the edge in the table, if it is drawn for its effect
    share: float  # of the strongest effect, with its sign


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    nodes: list[tuple[DrawnNode, float, float, str]]  # each with its place, and SVG's anchor for its name
    curves: list[Curve]


def laid_out(nodes: Sequence[DrawnNode], edges: Sequence[DrawnEdge]) -> Drawing:
    sizes = Counter(node.hops for node in nodes)
    height, places = ROW_HEIGHT * max(2, *sizes.values()) + ROW_HEIGHT // 2, np.zeros((len(nodes), 2))
    for hops in sorted(sizes):
        column = [index for index, node in enumerate(nodes) if node.hops == hops]
        column.sort(key=lambda node: max(places[_neighbours(node, edges), 1], default=0))  # near its inner neighbours
        places[column, 0] = MARGIN + hops * (WIDTH - 2 * MARGIN) / max(max(sizes), 1)
        places[column, 1] = (np.arange(len(column)) + 0.5) * height / len(column)
    strongest, curves = max((abs(edge.effect or 0) for edge in edges), default=0) or 1, []
    pairs = [tuple(sorted((edge.source, edge.target))) for edge in edges]
    for number, (edge, pair) in enumerate(zip(edges, pairs, strict=True), 1):
        start, end = places[list(pair)]
        across = np.array([end[1] - start[1], start[0] - end[0]]) if pair[0] != pair[1] else np.array([1.0, 0])
        before = pairs[: number - 1].count(pair)
        turns = before + 1 if start[0] == end[0] else before - (pairs.count(pair) - 1) / 2  # so that none hides another
        bend = across / np.hypot(*across) * BEND * turns
        path = "M {:.0f} {:.0f} Q {:.0f} {:.0f} {:.0f} {:.0f}".format(*start, *((start + end) / 2 + bend), *end)
        x, y = ((start + end + bend) / 2).round().tolist()
        curves.append(Curve(path, (x, y), None if edge.effect is None else number, (edge.effect or 0) / strongest))
    anchors = {max(sizes): "start", 0: "end"}  # the outer columns' names go outside, where no edge crosses them
    placed = zip(nodes, places.round().tolist(), strict=True)
    return Drawing(WIDTH, height, [(node, x, y, anchors.get(node.hops, "middle")) for node, (x, y) in placed], curves)


def _neighbours(node: int, edges: Sequence[DrawnEdge]) -> list[int]:
    return [edge.source + edge.target - node for edge in edges if node in (edge.source, edge.target)]
