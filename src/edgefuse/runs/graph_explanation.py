"""Explaining chosen rows of a graph by the features, neighbours and edges around them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from edgefuse.formats.files import DataError, PathLike, excerpt
from edgefuse.formats.tables import TableWriter
from edgefuse.nn.shapley import edge_and_feature_effects
from edgefuse.runs.kind import Examples
from edgefuse.runs.members.member import output_columns
from edgefuse.runs.notes import log
from edgefuse.runs.occlusion import Explanation
from edgefuse.runs.progress import progress_bar
from edgefuse.runs.report import DrawnEdge, DrawnNode, ExplainedNode
from edgefuse.runs.surroundings import Surroundings, hops_from
from edgefuse.runs.trained import Run

MOST_ROWS = 50
MOST_LISTED, MOST_DRAWN = 100, 10  # of a row's edges; and as many of its neighbours and features are listed
LEAST_DRAWN = 0.05  # of the strongest edge's effect


def explain_in_graph(
    run: Run,
    path: PathLike,
    ids: Sequence[str],
    lines: Collection[int],
    targets: Sequence[int],
    *,
    device: torch.device,
    progress: bool,
) -> list[ExplainedNode]:
    """For each row with one of the `ids` or on one of the `lines`, and each of the `targets`."""
    if len(run.folds) > 1:
        log.warning(f"These are the predictions of the first of the run's {len(run.folds)} folds.")
    chosen, explained = _chosen(run, path, ids, lines), list[ExplainedNode]()
    layers = [len(module) for model in run.models for module in model.modules() if isinstance(module, nn.ModuleList)]
    with progress_bar("Explaining" if progress else None, len(chosen), "rows") as bar:
        for name, examples, example in chosen:
            around = run.kind.surroundings(examples, example, run.folds[0].fitted, max([2, *layers]))
            explained += map(_Explainer(run, name, around, device).explained, targets)
            bar.update()
    return explained


def write_graph_effects(table: TableWriter, explained: Sequence[ExplainedNode]) -> None:
    for row in explained:
        parts = [(what, part, effect) for what, effects in row.effects.items() for part, effect in effects]
        same = {"row": row.name, "target": row.target, "effect_on": row.measure}
        columns = {name: [cell] * len(parts) for name, cell in same.items()}
        columns |= {"among": [what for what, _, _ in parts], "part": [part for _, part, _ in parts]}
        table.write({**columns, "effect": np.array([effect for _, _, effect in parts], np.float32)})


def _chosen(run: Run, path: PathLike, ids: Sequence[str], lines: Collection[int]) -> list[tuple[str, Examples, int]]:
    """Each with its name, and its number among its examples."""
    chosen, absent_ids, absent_lines = list[tuple[str, Examples, int]](), dict.fromkeys(ids), dict.fromkeys(lines)
    prefix = f"{run.folds[0].fitted.get('id_of')} "  # with two kinds of node in one graph, 3 may stand for user 3
    for examples in run.kind.stream(path, run.folds[0].fitted):
        names, starts = run.kind.ids(examples, range(len(examples.rows))), examples.table.lines
        for row, reason in examples.reasons.items():
            if starts[row] in absent_lines:
                raise examples.table.error(row, f"the row can't be explained: {reason}")
        for example, (name, line) in enumerate(zip(names, starts[examples.rows].tolist(), strict=True)):
            asked = name if name in ids else name.removeprefix(prefix)
            if asked in ids or line in lines or not (ids or lines):
                chosen.append((name, examples, example))
                absent_ids.pop(asked, None)
                absent_lines.pop(line, None)
            if len(chosen) > MOST_ROWS:
                raise DataError(
                    Path(path), None, f"at most {MOST_ROWS} rows are explained; choose with --rows or --lines"
                )
    if absent_ids:
        raise DataError(
            Path(path), None, f"no row that the run can predict has the id {excerpt(next(iter(absent_ids)))}"
        )
    if absent_lines:
        raise DataError(Path(path), None, f"no row starts on line {next(iter(absent_lines))}")
    return chosen


@dataclass(frozen=True, eq=False)
class _Explainer:
    run: Run
    name: str
    around: Surroundings
    device: torch.device

    def explained(self, index: int) -> ExplainedNode:
        """For the target with that `index`."""
        around, target = self.around, self.run.folds[0].objective.targets[index]
        whole = self._predicted(np.ones(len(around.ends), bool), np.ones(len(around.features), bool), index)
        label, predicted, measure = Explanation(target, whole, whole[None]).in_words()

        def value(kept_edges: np.ndarray, kept_features: np.ndarray) -> float:
            without = self._predicted(kept_edges, kept_features, index)[None]
            return -float(Explanation(target, whole, without).effects(label)[0])

        of_edges, of_features = edge_and_feature_effects(value, self._groups, len(around.features))
        effects = {
            "features": [(around.features[x], float(of_features[x])) for x in _strongest(of_features)],
            "neighbours": list(self._of_neighbours(of_edges)),
            "edges": [(self._edge_name(edge), float(of_edges[edge])) for edge in _strongest(of_edges)],
        }
        return ExplainedNode(self.name, target.name, predicted, measure, effects, *self._drawing(of_edges))

    def _predicted(self, edges: np.ndarray, features: np.ndarray, index: int) -> np.ndarray:
        examples, fitted = self.around.variant(edges, features)
        fold = replace(self.run.folds[0], fitted=fitted)
        (row,) = fold.forecast(self.run.kind, examples, self.device).mean.numpy()
        return row[output_columns(fold.objective)[index]]

    @cached_property
    def _paths(self) -> tuple[np.ndarray, np.ndarray]:
        roots, ends = self.around.roots, self.around.ends
        hops, before = hops_from(roots, ends, max(ends.max(initial=0), *roots) + 1)
        return hops.astype(np.int64), before

    @cached_property
    def _groups(self) -> np.ndarray:
        """[2, edges]: the neighbour through which each is reached, and how far out it lies."""
        (hops, before), ends = self._paths, self.around.ends
        neighbours = np.arange(len(hops))
        for distance in range(2, hops.max() + 1):
            neighbours[hops == distance] = neighbours[before[hops == distance]]
        near, far = np.take_along_axis(ends, hops[ends].argsort(1), 1).T
        return np.array([neighbours[np.where(hops[near] == 0, far, near)], hops[near].clip(max=3)])

    def _of_neighbours(self, of_edges: np.ndarray) -> Iterator[tuple[str, float]]:
        """That of the edges to each, and of all that lies beyond it."""
        totals = np.bincount(self._groups[0], of_edges)
        return ((self.around.node_name(node), float(totals[node])) for node in _strongest(totals))

    def _edge_name(self, edge: int) -> str:
        source, target = map(self.around.node_name, self.around.ends[edge].tolist())
        return f"{source} → {target}" + (f" ({cells})" if (cells := self.around.edge_cells(edge)) else "")

    def _drawing(self, effects: np.ndarray) -> tuple[list[DrawnNode], list[DrawnEdge]]:
        """The strongest edges, and the paths that lead to them."""
        (hops, before), ends, least = self._paths, self.around.ends, LEAST_DRAWN * abs(effects).max(initial=0)
        strongest = [edge for edge in _strongest(effects)[:MOST_DRAWN] if abs(effects[edge]) >= least]
        drawn: list[tuple[int, int, float | None]] = [
            (int(ends[edge, 0]), int(ends[edge, 1]), float(effects[edge])) for edge in strongest
        ]
        nodes = list(dict.fromkeys([*self.around.roots, *ends[strongest].ravel().tolist()]))
        for node in nodes:  # which grows
            if hops[node] and not any(node in (u, v) and min(hops[u], hops[v]) < hops[node] for u, v, _ in drawn):
                drawn.append((int(before[node]), node, None))
                if before[node] not in nodes:
                    nodes.append(int(before[node]))
        edges = [DrawnEdge(nodes.index(source), nodes.index(target), effect) for source, target, effect in drawn]
        return [DrawnNode(self.around.node_name(node), int(hops[node])) for node in nodes], edges


def _strongest(effects: np.ndarray) -> list[int]:
    return [place for place in np.argsort(-abs(effects), kind="stable")[:MOST_LISTED].tolist() if effects[place]]
