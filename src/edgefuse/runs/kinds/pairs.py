"""The examples for predicting links: the pairs of nodes that a file lists, and drawn ones that aren't linked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import Table, category_column
from edgefuse.formats.tables.table import Column
from edgefuse.runs.kind import Examples
from edgefuse.runs.kinds.edge_file import EdgeRows, Kinds
from edgefuse.runs.kinds.link_marks import column_named
from edgefuse.runs.kinds.listed_edges import ListedEdges
from edgefuse.runs.notes import log
from edgefuse.runs.split_columns import marked_splits
from edgefuse.training import Objective
from edgefuse.training.links import KnownLinks, pair_keys

LINK = "link"  # the target's name
FEWEST_NON_LINKS = 10  # that a file must list for none to be drawn


@dataclass(frozen=True, eq=False)
class Pairs:
    ends: Tensor  # [examples, 2]
    messages: Tensor | None = None  # to predict: the links that pass messages, if not the run's
    listed: ListedEdges | None = None  # and those with their repeats and features
    # To train:
    edges: EdgeRows | None = None
    ids: Sequence[str] = ()  # of the nodes
    kinds: Kinds = None
    sides: tuple[Tensor, Tensor] | None = None  # as in `KnownLinks`
    links: np.ndarray = field(default_factory=lambda: np.arange(0))  # the examples that are links
    num_listed: int = 0  # the first examples are the file's, and the others drawn


def pairs_to_train(edges: EdgeRows, split_columns: Sequence[str], every: Tensor | None = None) -> Examples[Pairs]:
    """Their table has the columns source, target and link, and those of the file that may mark a split.

    If the `edges` are a sample, `every` has all the file's pairs, none of which is drawn.
    """
    named = {name: column_named(edges.columns, name) for name in split_columns}
    found = [name for split in marked_splits(edges.columns) for name in split.columns if name not in named.values()]
    rows, reasons = _distinct_rows(edges, list(named.values()), found)
    left_out, listed = np.array(sorted(reasons), np.int64), np.setdiff1d(rows, list(reasons))
    links, non_links = (listed[edges.marks[listed] == mark] for mark in (1, 0))

    sides, unmatched = (
        _sides(edges.ends[listed]),
        _unmatched(links, non_links, edges.columns, [*named.values(), *found]),
    )
    known = KnownLinks(edges.ends[rows] if every is None else every, len(edges.ids), sides)
    drawn = known.unlinked_pairs(len(unmatched), torch.Generator().manual_seed(0))
    if not len(links) or not len(non_links) + len(drawn):
        raise DataError(edges.columns.file, None, "expected some pairs of nodes with a link, and some without")

    ends = torch.cat([edges.ends[listed], drawn, edges.ends[left_out]])
    marks = np.concatenate([edges.marks[listed], np.zeros(len(drawn), np.int8), edges.marks[left_out]])
    origins = edges.columns.take(np.concatenate([listed, unmatched[: len(drawn)], left_out]))
    cells = {name: _ids_as_listed(edges, ends[:, side].numpy(), side) for side, name in enumerate(["source", "target"])}
    cells[LINK] = category_column(marks, ["0", "1"])
    cells |= {name: origins.column(own) for name, own in (named | {name: name for name in found}).items()}

    count = len(listed) + len(drawn)
    pairs = Pairs(
        ends[:count],
        edges=edges,
        ids=edges.ids,
        kinds=edges.kinds,
        sides=sides,
        links=np.flatnonzero(marks[:count] == 1),
        num_listed=len(listed),
    )
    reasons = {position: reasons[row] for position, row in enumerate(left_out.tolist(), count)}
    return Examples(Table(origins.file, origins.lines, cells), pairs, reasons)


def check_is_classification(objective: Objective) -> None:
    if objective.task != "classification":
        raise ValueError(f"links are there or not, so the task can't be {objective.task}")


def _distinct_rows(edges: EdgeRows, named: Sequence[str], found: Sequence[str]) -> tuple[np.ndarray, dict[int, str]]:
    """The first row of each pair, so that none is in training one way and in the test the other; and why some can't be.

    A pair must be marked alike in all its rows. The split columns that were only `found` may yet go unused, so a pair
    that they mark in two ways is left out, and no error.
    """
    _, firsts, same = np.unique(pair_keys(edges.ends).numpy(), return_index=True, return_inverse=True)
    first, reasons = firsts[same], {}
    marks = {None: (["no link", "a link", ""], edges.marks)} | {x: edges.columns.distinct(x) for x in [*named, *found]}
    for name, (words, cells) in marks.items():
        for row in np.flatnonzero(cells != cells[first]).tolist():
            reason = f"is marked both {words[cells[first[row]]]!r} and {words[cells[row]]!r}"
            if name not in found:
                pair = " and ".join(excerpt(edges.ids[node]) for node in edges.ends[row].tolist())
                raise DataError(edges.columns.file, None, f"the pair of {pair} {reason}")
            reasons[int(first[row])] = f"it {reason} in column {name!r}"
    if repeats := len(first) - len(firsts):
        log.warning(f"{repeats:,} edges repeat or reverse an earlier one. Each link is one example.")
    loops = firsts[(edges.ends[firsts, 0] == edges.ends[firsts, 1]).numpy()]
    return np.sort(firsts), reasons | dict.fromkeys(loops.tolist(), "it links a node to itself")


def _unmatched(links: np.ndarray, non_links: np.ndarray, columns: Table, split: Sequence[str]) -> np.ndarray:
    """The links for each of which a pair is drawn, and given its place in the split.

    Those are all if the file has hardly any other pairs, and otherwise the links in parts of its split that have none.
    """
    if len(non_links) < FEWEST_NON_LINKS:
        return links[len(non_links) :]
    lacking = np.zeros(len(links), bool)
    for name in split:
        _, parts = columns.distinct(name)
        lacking |= ~np.isin(parts[links], parts[non_links])
    return links[lacking]


def _sides(pairs: Tensor) -> tuple[Tensor, Tensor] | None:
    """If no node is in both columns, as with users and items, two from one column would be too easy to refuse."""
    sources, targets = pairs[:, 0].unique(), pairs[:, 1].unique()
    return None if torch.isin(sources, targets).any() else (sources, targets)


def _ids_as_listed(edges: EdgeRows, nodes: np.ndarray, side: int) -> Column:
    """A column of their ids, without the kind that its place implies."""
    prefix = f"{edges.kinds[side]} " if edges.kinds else ""
    return category_column(nodes, [name.removeprefix(prefix) for name in edges.ids])
