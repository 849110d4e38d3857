"""A table with a row for each node: which columns are what, and how its ids meet those of the edges."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

import numpy as np

from edgefuse.data import DataError
from edgefuse.formats.edges.names import kind_named
from edgefuse.formats.files import PathLike, as_file, excerpt
from edgefuse.formats.tables import Table, row_index_columns, stream_table
from edgefuse.formats.tables.names import is_position
from edgefuse.runs.kind import Fitted, as_list
from edgefuse.runs.kinds.edge_file import Kinds
from edgefuse.runs.kinds.node_features import NodeFeaturiser
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.notes import log
from edgefuse.runs.split_columns import without_split_columns

ID_NAMES = ("id", "node", "node_id", "node id", "nodeid")  # failing these, the first column
_PADDING = re.compile(r"(?<![^ ])['0]+")  # before an id, which may follow its kind: user 007

RowsOf = Callable[[np.ndarray], Table]  # some rows of a table, which ascend, with all its columns


@dataclass(frozen=True)
class IdColumn:
    name: str
    kind: str | None  # of its nodes, if the graph has two and its cells don't say which

    @classmethod
    def to_train(
        cls, table: Table, *, id: str | None, id_of: str | None, kinds: Kinds, taken: Sequence[str], ids: Sequence[str]
    ) -> IdColumn:
        """`taken` are the columns of the targets and the split, and `ids` those of the edges, if they are at hand."""
        taken = list(map(table.name_of, taken))
        name = table.name_of(id) if id else _named_as_ids(table, kinds)
        if name is None:
            name = table.names[0]
            if name in row_index_columns(table):
                name = _index_or_other(table, taken, set(ids))
        if name in taken:
            raise DataError(table.file, None, f"column {name!r} can't hold the ids too; say which does with --id")
        return cls(name, _kind_of(table, name, id_of, kinds))

    @classmethod
    def to_predict(cls, table: Table, fitted: Fitted, *, id: str | None, id_of: str | None, kinds: Kinds) -> IdColumn:
        trained, index = fitted["id"], row_index_columns(table)
        has_trained = trained in table and table.name_of(trained) not in index
        name = id or (trained if has_trained else _named_as_ids(table, kinds))
        if name is None and trained in index:
            log.warning("The ids are taken from the column that numbers the rows, as in training.")
            name = trained
        if name is None:
            name = next((name for name in table.names if name not in index), None)
            if name is None or name in _described_by(table, fitted):
                raise DataError(table.file, None, f"there is no column {trained!r}; say which holds the ids with --id")
        name = table.name_of(name)
        usual = fitted.get("id_of") if trained in table and name == table.name_of(trained) else None
        return cls(name, _kind_of(table, name, id_of, kinds, usual))

    def ids(self, table: Table, nodes: NodeNumbers) -> list[str]:
        """Each row's id, as the graph spells it."""
        return nodes.ids_meant(table[self.name], self.kind)

    def to_keep(self) -> Fitted:
        return {"id": self.name, "id_of": self.kind}


def names_to_find(path: PathLike, id: str | None, fitted: Fitted, nodes: NodeNumbers) -> list[str]:
    """What to find the header of a table to predict by. A lone column of ids has no shape that would tell."""
    if id or not as_file(path).is_file():  # a pipe can be read only once
        return as_list(id or ())
    for name in (fitted["id"], "id"):
        with suppress(DataError):
            if name and not is_position(name) and next(stream_table(path, [name])):
                return [name]
    first_cell = next(stream_table(path, header=False))["1"][:1]
    return ["1"] if nodes.find(nodes.ids_meant(first_cell))[0] >= 0 else []  # then there is no header


def feature_columns(top: Table, whole: Table, chosen: Sequence[str] | None, taken: Sequence[str]) -> list[str]:
    """By default all but the `taken` ones and row numbers, and never the split. `whole` need only have the split's."""
    others = {*map(top.name_of, taken), *([] if chosen else row_index_columns(top))}
    wanted = [top.name_of(name) for name in as_list(chosen or top.names)]
    for name in sorted(others.intersection(wanted if chosen else ())):
        log.warning(f"Column {name!r} holds the ids, a target or the split, so it is no feature.")
    return without_split_columns(whole, [name for name in wanted if name not in others], named_by_user=bool(chosen))


def given_features(table: Table, fitted: Fitted, ids: IdColumn) -> list[str]:
    """The run's features in a table to predict. A note says so if it has other columns in place of them."""
    found, trained = (
        [name for name in _described_by(table, fitted) if name != ids.name],
        NodeFeaturiser(**fitted["featuriser"]).columns,
    )
    if trained and not found and len(table.names) > 1:
        log.warning(f"The table has none of the run's features, such as {trained[0]!r}, so the run's own are used.")
    return found


def _described_by(table: Table, fitted: Fitted) -> list[str]:
    """The table's columns that are among the run's features."""
    return [table.name_of(name) for name in NodeFeaturiser(**fitted["featuriser"]).columns if name in table]


def reasons_against_ids(ids: Sequence[str], rows_of: RowsOf, compared: Sequence[str]) -> dict[int, str]:
    """For the rows without an id, and those that repeat one. It is an error if they differ in a `compared` column."""
    reasons, repeats, first_rows = dict[int, str](), dict[int, int](), dict[str, int]()
    for row, name in enumerate(ids):
        if not name:
            reasons[row] = "it has no id"
        elif (first := first_rows.setdefault(name, row)) != row:
            repeats[row] = first
    if not repeats:
        return reasons
    rows = np.unique([*repeats, *repeats.values()])
    table, later, earlier = rows_of(rows), rows.searchsorted([*repeats]), rows.searchsorted([*repeats.values()])
    for column in compared:
        _, cells = table.distinct(column)
        if (differs := cells[later] != cells[earlier]).any():
            row, line = later[differs][0], table.lines[earlier[differs][0]]
            raise table.error(row, f"the id {excerpt(ids[rows[row]])} is on line {line} too, with another {column!r}")
    return reasons | {row: f"it repeats line {line}" for row, line in zip(repeats, table.lines[earlier], strict=True)}


def reasons_against_unknown(ids: Sequence[str], nodes: np.ndarray) -> dict[int, str]:
    """For the rows whose node is -1."""
    unknown = np.flatnonzero(nodes < 0).tolist()
    return {row: f"the graph has no node {excerpt(ids[row])}" if ids[row] else "it has no id" for row in unknown}


def reasons_against_pairs(
    ids: Sequence[Sequence[str]], pairs: np.ndarray, are_numbered_apart: bool = False
) -> dict[int, str]:
    """For the rows of `pairs`, [rows, 2], that can't be links. `ids` has those of each end."""
    first, second = pairs.T
    loops = [] if are_numbered_apart else np.flatnonzero(first == second).tolist()
    reasons = dict.fromkeys(loops, "it pairs a node with itself")
    return reasons | reasons_against_unknown(ids[1], second) | reasons_against_unknown(ids[0], first)


def check_overlap(
    edges: PathLike, id_column: str, ids: Sequence[str], joined: int, with_edges: int, table: str = "the table"
) -> None:
    """Of the table's distinct `ids`, `joined` are among the nodes `with_edges`."""
    if ids and not joined:
        cause = f"no id in column {id_column!r}, such as {excerpt(ids[0])}, has an edge; is it the right column?"
        raise DataError(str(edges), None, cause)
    if lone := len(ids) - joined:
        log.warning(f"{lone:,} nodes of {table} have no edge.")
    if unlisted := with_edges - joined:
        log.warning(f"{unlisted:,} nodes of the edges have no row in {table}.")


def check_spelling(file: PathLike, known: Collection[str], new: Collection[str]) -> None:
    """Refuses `new` ids of a file that are mostly `known` ones in another letter case, or with leading zeros."""

    def loosely(name: str) -> str:
        return _PADDING.sub("", name).casefold()

    wanted = set(map(loosely, new))  # and not the known ids, which may fill much of the memory
    twin_of = {key: name for name in known if (key := loosely(name)) in wanted} if new else {}
    respelled = [name for name in new if loosely(name) in twin_of]
    if 2 * len(respelled) > len(new) and len(set(map(loosely, known))) == len(known):  # or else such ids do differ
        name, twin = excerpt(respelled[0]), excerpt(twin_of[loosely(respelled[0])])
        cause = f"the id {name} is unknown, but {twin} is a node; if they are one, spell them alike in all files"
        raise DataError(str(file), None, f"{cause}, and if not, rename one")


def check_known(edges: PathLike, known: NodeNumbers, ids: Sequence[str], otherwise: str) -> None:
    """For the `ids` of other edges than the run's."""
    new = list(compress(ids, known.find(ids) < 0))
    check_spelling(edges, known.ids(), new)
    if len(new) == len(ids) > 0:
        raise DataError(str(edges), None, f"none of its nodes, such as {excerpt(ids[0])}, is known to the run")
    if new:
        log.warning(f"{len(new):,} nodes of the edges are new to the run, so {otherwise}.")


def check_new_nodes(table: PathLike, known: NodeNumbers, ids: Sequence[str]) -> None:
    """For the distinct `ids` of a table to predict on the run's graph, before they join it."""
    if new := list(compress(ids, known.find(ids) < 0)):
        check_spelling(table, known.ids(), new)
        log.warning(f"{len(new):,} ids, such as {excerpt(new[0])}, are new to the run, and so have no edges.")


def _named_as_ids(table: Table, kinds: Kinds) -> str | None:
    of_a_kind = [name for name in table.names if kind_named(name) in kinds] if kinds else []
    return next((table.name_of(name) for name in (*ID_NAMES, *of_a_kind) if name in table), None)


def _index_or_other(table: Table, taken: Sequence[str], of_edges: set[str]) -> str:
    """The ids of a table that begins with row numbers: its one column that has all the edges' ids, or else some."""
    index, nodes = table.names[0], NodeNumbers(of_edges)
    ids = {name: nodes.ids_meant(table[name]) for name in table.names if name not in taken and _is_key(table, name)}
    if any(name != index and own == ids.get(index) for name, own in ids.items()):
        del ids[index]
    meeting = [name for name in ids if not of_edges.isdisjoint(ids[name])]
    complete = [name for name in meeting if of_edges.issubset(ids[name])]
    if meeting == complete == [index] or (len(complete or meeting) == 1 and (complete or meeting) != [index]):
        name = (complete or meeting)[0]
        log.warning(f"The ids are taken from {'the unnamed first column' if name == index else f'column {name!r}'}.")
        return name
    others = [f"If column {name!r} holds them, add --id {name!r}." for name in meeting or ids if name != index]
    readings = ["If the first column, which numbers the rows, holds them, add --id 1.", *others[:10]]
    raise DataError(table.file, None, "\n  ".join(["it isn't clear which column holds the nodes' ids.", *readings]))


def _is_key(table: Table, name: str) -> bool:
    """Whether most of a column's cells are distinct, and they are no fractions."""
    try:
        if (table.numbers(name) % 1 > 0).any():
            return False
    except DataError:
        pass
    return 2 * len(table.distinct(name)[0]) > len(table)


def _kind_of(table: Table, column: str, id_of: str | None, kinds: Kinds, usual: str | None = None) -> str | None:
    if id_of is not None and not {id_of, kind_named(id_of)} & set(kinds or ()):
        raise ValueError(
            f"id_of must be {' or '.join(kinds)}" if kinds else "id_of is for edges with two kinds of node"
        )
    if not kinds:
        return None
    if kind := next((kind for kind in (id_of, kind_named(id_of or column), usual) if kind in kinds), None):
        return kind
    prefixes = tuple(f"{kind} " for kind in kinds)
    if bare := next((cell for cell in table[column] if cell and not cell.startswith(prefixes)), None):
        meanings, options = (" or ".join(form.format(kind, bare) for kind in kinds) for form in ("{} {}", "--id-of {}"))
        raise DataError(
            table.file, None, f"the id {excerpt(bare)} in column {column!r} may be {meanings}; add {options}"
        )
    return None
