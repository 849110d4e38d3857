"""The part of a typed graph that one row sees, to explain its prediction by."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from edgefuse.runs.kind import Examples, Fitted
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.typed.profiles import MOST_NEIGHBOURS
from edgefuse.runs.kinds.typed.relations import Rows, TypedGraph
from edgefuse.runs.surroundings import Cells, Surroundings, cells_by_column, without_cells


def typed_surroundings(
    graph: TypedGraph,
    row: Rows,
    ids: Mapping[str, Sequence[str]],
    fitted: Fitted,
    hops: int,
    as_examples: Callable[[TypedGraph, Rows], tuple[Examples, Fitted]],
) -> Surroundings:
    graph, row, nodes = _cropped(graph, row, hops)
    relations, kinds = graph.relations, list(graph.features)
    firsts = dict(zip(kinds, np.cumsum([0, *map(len, nodes.values())]).tolist(), strict=False))
    starts = np.cumsum([0, *map(len, relations)])
    own_values = np.empty((1, 0), np.float16) if row.values is None else row.values
    matrices = [own_values, *graph.features.values(), *(relation.values for relation in relations)]
    features = _features(graph, row, fitted, matrices)

    def variant(kept_edges: np.ndarray, kept_features: np.ndarray) -> tuple[Examples, Fitted]:
        values, *others = without_cells(
            matrices, [x for x, kept in zip(features, kept_features, strict=True) if not kept]
        )
        changed = [replace(x, values=own) for x, own in zip(relations, others[len(kinds) :], strict=True)]
        if not kept_edges.all():
            masks = np.split(kept_edges, starts[1:-1])
            changed = [relation.only(np.flatnonzero(mask)) for relation, mask in zip(changed, masks, strict=True)]
        part = replace(graph, features=dict(zip(kinds, others, strict=False)), relations=changed)
        return as_examples(part, row if row.values is None else replace(row, values=values))

    def node_name(node: int) -> str:
        kind = next(kind for kind in reversed(kinds) if firsts[kind] <= node)
        name = ids[kind][nodes[kind][node - firsts[kind]]]
        return name if len(kinds) == 1 or name.casefold().startswith(kind) else f"{kind} {name}"

    def edge_cells(edge: int) -> str:
        index = int(starts.searchsorted(edge, "right")) - 1
        relation, time, edge = relations[index], fitted["relations"][index]["time"], edge - starts[index]
        when = _time_text(relation.times[edge], time["has_dates"]) if time and relation.times is not None else ""
        cells = [relation.name * (len(relations) > 1), relation.featuriser.cells(relation.values[edge]), when]
        return ", ".join(filter(None, cells))

    ends = np.vstack([each.ends.T + [firsts[kind] for kind in each.kinds] for each in relations])
    roots = [firsts[kind] + int(node) for kind, node in zip(row.kinds, row.nodes[0], strict=True)]
    return Surroundings(roots, ends, node_name, edge_cells, [each.name for each in features], variant)


def _cropped(graph: TypedGraph, row: Rows, hops: int) -> tuple[TypedGraph, Rows, dict[str, np.ndarray]]:
    """With the nodes numbered anew, and each kind's old numbers."""
    stops, none = row.stops(graph)[:, 0], np.empty(0, np.int64)
    level, edges = list(zip(row.kinds, row.nodes.T, strict=True)), [[none] for _ in graph.relations]
    nodes = {kind: [none, *(own for other, own in level if other == kind)] for kind in graph.features}
    for _ in range(hops):
        lanes, level = [(lane, own) for kind, own in level for lane in graph.lanes_of(kind)], []
        for lane, own in lanes:
            _, found, far = lane.latest(own, stops[lane.index], -1)
            edges[lane.index].append(found)
            nodes[lane.far_kind].append(far)
            level.append((lane.far_kind, np.unique(lane.latest(own, stops[lane.index], MOST_NEIGHBOURS[1])[2])))
    old = {kind: np.unique(np.concatenate(parts)) for kind, parts in nodes.items()}

    def renumbered(kinds: Sequence[str], ends: np.ndarray) -> np.ndarray:
        return np.array([old[kind].searchsorted(own) for kind, own in zip(kinds, ends, strict=True)])

    parts = [each.only(np.unique(np.concatenate(own))) for each, own in zip(graph.relations, edges, strict=True)]
    parts = [each.with_edges(renumbered(each.kinds, each.ends), each.values, each.times) for each in parts]
    cropped = replace(graph, features={kind: graph.features[kind][own] for kind, own in old.items()}, relations=parts)
    return cropped, replace(row, nodes=renumbered(row.kinds, row.nodes.T).T), old


def _features(graph: TypedGraph, row: Rows, fitted: Fitted, matrices: Sequence[np.ndarray]) -> list[Cells]:
    """Their matrices are those of the row's own values, of each kind of node, and of each relation."""
    found = []
    if row.values is not None:
        found += cells_by_column("", graph.relations[0].featuriser.positions, matrices, 0, np.array([0]))
    for index, kind in enumerate(graph.features, 1):
        positions = NodeFeaturiser(**fitted["featurisers"][kind]).positions
        own = row.nodes[0, np.array(row.kinds) == kind]
        found += cells_by_column(f" of its {kind}" * (len(row.kinds) > 1), positions, matrices, index, own)
        others = np.delete(np.arange(len(matrices[index])), own)
        found += cells_by_column(f" of nearby {kind} nodes", positions, matrices, index, others)
    for index, relation in enumerate(graph.relations, 1 + len(graph.features)):
        every = np.arange(len(relation))
        found += cells_by_column(f" of nearby {relation.name}", relation.featuriser.positions, matrices, index, every)
    return found


def _time_text(time: float, is_date: bool) -> str:
    if not is_date:
        return f"at {time:.12g}"
    return f"{datetime(1970, 1, 1) + timedelta(seconds=round(time * 86400)):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
