"""A row of a `TypedGraph` as a vector of numbers, from nothing later than its own time.

A node's *profile* is its features and, for each lane, the summary of its edges and of the features at their far ends.
A row has its nodes' profiles, and the mean and maximum of their latest edges and of those neighbours' profiles. So it
reaches two hops. A pair also has the paths between its nodes.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from edgefuse.engine.core import aggregate, source
from edgefuse.engine.topology import Topology
from edgefuse.runs.kinds.edge_summaries import EdgeSummaries
from edgefuse.runs.kinds.typed.paths import paths_between
from edgefuse.runs.kinds.typed.relations import LOW_BITS, Lane, Rows, TypedGraph

MOST_NEIGHBOURS = {1: 100, 2: 20}  # in each lane, for a row that is one node and for a pair
MOST_SHARED = 48  # of a node's features, the first so many reach its neighbours
NEIGHBOURS_AT_ONCE = 80_000
LARGEST = 1e4  # fits in half precision


class _Question(NamedTuple):
    kind: str
    nodes: np.ndarray
    stops: np.ndarray  # [relations, nodes]


def describe_rows(graph: TypedGraph, rows: Rows) -> np.ndarray:
    """[rows, any] in half precision, from one pass over the edges."""
    profiles, stops, size = _Profiles(graph), rows.stops(graph), NEIGHBOURS_AT_ONCE // MOST_NEIGHBOURS[len(rows.kinds)]
    described = None
    for chosen in np.split(np.lexsort(stops), range(size, len(rows), size)):
        part = _described(graph, profiles, rows[chosen], stops[:, chosen])
        described = np.empty((len(rows), part.shape[1]), np.float16) if described is None else described
        described[chosen] = part.clip(-LARGEST, LARGEST)
    assert described is not None
    return described


def _described(graph: TypedGraph, profiles: "_Profiles", rows: Rows, stops: np.ndarray) -> np.ndarray:
    own = [_Question(kind, nodes, stops) for kind, nodes in zip(rows.kinds, rows.nodes.T, strict=True)]
    most = MOST_NEIGHBOURS[len(own)]
    near = [(lane, *lane.latest(x.nodes, stops[lane.index], most)) for x in own for lane in graph.lanes_of(x.kind)]
    summaries = profiles.summaries(own + [_Question(lane.far_kind, far, stops[:, of]) for lane, of, _, far in near])
    blocks = [] if rows.values is None else [rows.values]
    blocks += [graph.features[x.kind][x.nodes] for x in own] + summaries[: len(own)]
    for (lane, of_rows, edges, far), summary in zip(near, summaries[len(own) :], strict=True):
        recency, features = graph.recency(lane, edges, rows, of_rows), graph.features[lane.far_kind][far, :MOST_SHARED]
        heard = np.hstack([lane.relation.values[edges], recency[:, None], features, summary], dtype=np.float32)
        mean, largest = _mean_and_maximum(heard, of_rows, len(rows))
        blocks += [mean, largest]
        if rows.values is not None and lane.index == 0:  # how unusual an edge is for its node; trees can't subtract
            blocks.append(rows.values - mean[:, : rows.values.shape[1]])
    if len(own) == 2:
        blocks.append(np.log1p(paths_between(graph, rows, stops)))
    return np.hstack(blocks, dtype=np.float32)


class _Profiles:
    def __init__(self, graph: TypedGraph) -> None:
        self._graph, self._summaries = graph, dict[Lane, EdgeSummaries]()

    def summaries(self, questions: Sequence[_Question]) -> list[np.ndarray]:
        """For each question, those of its nodes' edges in all lanes. A later call can't go back in time."""
        blocks = [[np.empty((len(question.nodes), 0), np.float32)] for question in questions]
        for lane in self._graph.lanes:
            if asking := [position for position, question in enumerate(questions) if question.kind == lane.kind]:
                asked = [questions[i].stops[lane.index] << 32 | questions[i].nodes for i in asking]
                keys, places = np.unique(np.concatenate(asked), return_inverse=True)
                found = self._of_lane(lane).of(keys & LOW_BITS, keys >> 32)
                for position, own in zip(asking, np.split(places, np.cumsum([*map(len, asked)])[:-1]), strict=True):
                    blocks[position].append(found[own])
        return [np.hstack(parts) for parts in blocks]

    def _of_lane(self, lane: Lane) -> EdgeSummaries:
        if lane not in self._summaries:
            relation, count = lane.relation, len(self._graph.features[lane.kind])
            others = partial(self._far_features, lane)
            self._summaries[lane] = EdgeSummaries(
                relation.ends[lane.side], count, relation.values, relation.featuriser, others=others
            )
        return self._summaries[lane]

    def _far_features(self, lane: Lane, edges: slice) -> np.ndarray:
        return self._graph.features[lane.far_kind][lane.relation.ends[1 - lane.side, edges], :MOST_SHARED]


def _mean_and_maximum(values: np.ndarray, owners: np.ndarray, count: int) -> list[np.ndarray]:
    edges = Topology.trusted(torch.arange(len(values)), torch.from_numpy(owners), len(values), count)
    return [aggregate(edges, source(edges, torch.from_numpy(values)), reduce).numpy() for reduce in ("mean", "max")]
