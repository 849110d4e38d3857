"""The links of a typed graph, such as those from users to items."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.reading import joined
from edgefuse.runs.kind import Examples, Fitted, Maker, usable_rows
from edgefuse.runs.kinds.edge_file import EdgeRows
from edgefuse.runs.kinds.listed_edges import pair_keys
from edgefuse.runs.kinds.node_table import reasons_against_pairs
from edgefuse.runs.kinds.pairs import LINK, check_is_classification, pairs_to_train
from edgefuse.runs.kinds.typed.base import ROWS_AT_ONCE, OnTypedGraph, TypedRows, latest_time, namer
from edgefuse.runs.kinds.typed.edge_tables import TimeColumn
from edgefuse.runs.kinds.typed.files import GraphFiles
from edgefuse.runs.kinds.typed.keeping import Changes
from edgefuse.runs.kinds.typed.reading import NumberedEdges
from edgefuse.runs.kinds.typed.relations import AFTER_TRAINING, Rows, chances, is_among, turned_by_chance
from edgefuse.runs.kinds.typed.shortlists import LinkSearch
from edgefuse.runs.kinds.typed.tasks import PairPrediction
from edgefuse.runs.kinds.typed.trees import TreeFeed
from edgefuse.runs.notes import log
from edgefuse.runs.split_columns import marked_splits, possible_split_columns
from edgefuse.runs.splits import Split
from edgefuse.training import Feed, Objective

MOST_PAIRS = 150_000  # of the file's that are examples; its others only pass messages


@dataclass(frozen=True)
class TypedLinks(OnTypedGraph):
    """Predict which pairs the first file of `edges` links, with the help of its other files and tables of `nodes`.

    After a split by date, a pair sees only the edges before its first one. Otherwise the training links are put in a
    random order, and each sees those before it. The arguments are those of `TypedNodes`.
    """

    name = "typed links"
    predict_options = ("edges", "source", "target", "link_column")
    file_options = ("source", "target", "link_column")
    row_name = "edge"
    most_rows = {}  # noqa: RUF012
    rows_are_edges = predicts_links = True

    @property
    def draws_negatives(self) -> bool:
        return True

    def target_columns(self) -> list[str]:
        return [LINK]

    def read(self, columns: Sequence[str]) -> Examples[TypedRows]:
        files = self.read_files(columns[1:], self.date)
        edges, top = files.edges[0], files.edges[0].table.top
        rows = _first_of_each_pair(edges) if self.date else np.arange(len(edges.marks))
        if len(rows) > MOST_PAIRS:
            log.warning(f"About {MOST_PAIRS:,} of the {len(rows):,} links are examples. The others pass messages.")
            rows = rows[chances(edges.ends[:, rows]) * 2**10 % 1 < MOST_PAIRS / len(rows)]
            files = replace(files, edges=[_without_held_out(edges, rows, columns[1:]), *files.edges[1:]])
        named = [name for name in (*columns[1:], *possible_split_columns(top)) if name not in edges.table.ends]
        examples, offset = _pairs(files, rows, edges.table.take(rows).select(named), columns[1:])
        nodes = examples.data.ends.numpy() - [0, offset]
        times = edges.time.read(examples.table, self.missing)[examples.rows] if edges.time else None
        asked = _as_rows(edges.kinds, nodes, times)
        return Examples(examples.table, TypedRows(asked, namer(files.numbers, edges.kinds), files), examples.reasons)

    def fit(self, examples: Examples[TypedRows], train: np.ndarray, model: Maker) -> Fitted:
        files, rows = examples.data.files, examples.data.rows
        assert files is not None
        if rows.times is None:
            edges, times = files.edges[0], np.full(len(rows), AFTER_TRAINING)
            times[train] = chances(rows.nodes[train].T)
            held_out = np.sort(_keys(rows.kinds, np.delete(rows.nodes, train, 0).T))
            is_held_out = is_among(_keys(edges.kinds, edges.ends), held_out)
            edges = replace(edges, times=np.where(is_held_out, AFTER_TRAINING, chances(edges.ends)))
            files, rows = replace(files, edges=[edges, *files.edges[1:]]), replace(rows, times=times)
        assert rows.times is not None
        graph, fitted = self.fit_graph(files, rows.times[train].max(), {})
        return fitted | self.fit_rows(examples, train, graph, rows)

    def task(self, feed: Feed, objective: Objective, values: Tensor, split: Split, **options: Any) -> PairPrediction:
        assert isinstance(feed, TreeFeed)
        check_is_classification(objective)
        return PairPrediction(feed, objective, values, split, **options)

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[TypedRows]]:
        changes, how = self._given_links(fitted), fitted["relations"][0]
        table = self.open_rows(path, how)
        time, names = how["time"] and TimeColumn(**how["time"]), namer(changes.numbers, how["kinds"])
        for chunk in table.large_chunks(ROWS_AT_ONCE):
            sides = [
                (changes.numbers[kind], chunk[column]) for kind, column in zip(how["kinds"], table.ends, strict=True)
            ]
            ids = [numbers.ids_meant(cells) for numbers, cells in sides]
            pairs = np.column_stack([numbers.find(own) for (numbers, _), own in zip(sides, ids, strict=True)])
            reasons = reasons_against_pairs(ids, pairs, are_numbered_apart=how["kinds"][0] != how["kinds"][1])
            times = np.full(len(chunk), np.nan if time else AFTER_TRAINING)
            if time and time.name in chunk:
                times = time.read(chunk, self.missing)
                time.check_as_trained(chunk, times, fitted["times_0"].numpy())
            rows = _as_rows(how["kinds"], pairs, times)[usable_rows(len(chunk), reasons)]
            yield Examples(chunk, TypedRows(rows, names, graph=changes), reasons)

    def link_search(self, fitted: Fitted, models: Sequence[torch.nn.Module]) -> LinkSearch:
        changes, kinds = self._given_links(fitted), fitted["row_kinds"]
        graph, names = changes(fitted), namer(changes.numbers, kinds)

        def examples(table: Table, pairs: np.ndarray) -> Examples:
            rows = _as_rows(kinds, pairs, np.full(len(pairs), latest_time(graph)))
            return Examples(table, TypedRows(rows, names, graph=changes))

        return LinkSearch(graph, [changes.numbers[kind].ids() for kind in kinds], examples)

    def _given_links(self, fitted: Fitted) -> Changes:
        changes = self.given_edges(fitted)
        if changes.replaced and (edges := changes.replaced[0]).times is None:
            changes.replaced[0] = replace(edges, times=chances(edges.ends))
        return changes


def _as_rows(kinds: Sequence[str], nodes: np.ndarray, times: np.ndarray | None) -> Rows:
    """A link within one kind has no direction."""
    return Rows(kinds, turned_by_chance(nodes.T).T if kinds[0] == kinds[1] else nodes, times)


def _keys(kinds: Sequence[str], ends: np.ndarray) -> np.ndarray:
    """A link between two kinds keeps its order, as each kind is numbered from 0."""
    return pair_keys(ends.T) if kinds[0] == kinds[1] else ends[0].astype(np.int64) << 32 | ends[1]


def _first_of_each_pair(edges: NumberedEdges) -> np.ndarray:
    """Its later rows are no new links, and only pass messages."""
    assert edges.times is not None
    order = edges.times.argsort(kind="stable")
    return np.sort(order[np.unique(_keys(edges.kinds, edges.ends)[order], return_index=True)[1]])


def _without_held_out(edges: NumberedEdges, examples: np.ndarray, named: Sequence[str]) -> NumberedEdges:
    """Of the links that are no examples, those that the file keeps out of training pass no messages."""
    names = [name for name in (*named, *possible_split_columns(edges.table.top)) if name not in edges.table.ends]
    if edges.time or not names:
        return edges
    is_hidden = np.zeros(len(edges.marks), bool)
    for split in marked_splits(joined(chunk.select(names) for chunk in edges.table.chunks())):
        is_hidden |= split.marks != "train"
    is_hidden[examples] = False
    return replace(edges, marks=np.where(is_hidden, -1, edges.marks))


def _pairs(files: GraphFiles, rows: np.ndarray, columns: Table, split: Sequence[str]) -> tuple[Examples, int]:
    """Those `rows` of the first file and as many drawn pairs, whose targets are numbered from the second result."""
    edges = files.edges[0]
    sources, targets = (files.numbers[kind].ids() for kind in edges.kinds)
    offset = 0 if edges.kinds[0] == edges.kinds[1] else len(sources)
    ends = torch.from_numpy(edges.ends.T + np.array([0, offset]))
    columns = Table(columns.file, rows + 1, columns.data, columns.style)
    listed = EdgeRows(sources + targets * bool(offset), None, ends[rows], edges.marks[rows], columns)
    return pairs_to_train(listed, split, every=ends), offset
