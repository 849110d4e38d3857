"""Telling which two columns of a table hold the ends of its edges, or saying why there are several readings."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations, islice

from edgefuse.formats.edges.ids import node_id
from edgefuse.formats.edges.listing import ROWS_AND_COLUMNS, Kinds
from edgefuse.formats.edges.names import (
    are_two_kinds,
    describe_ends,
    is_target_then_source,
    kind_named,
    letters_of,
    named_ends,
    sound_like_ends,
    suggests_kind,
    words_of,
)
from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import Table, row_index_columns
from edgefuse.formats.tables.dates import is_date
from edgefuse.formats.tables.numbers import is_gap, is_number

SAMPLE_ROWS, SAMPLE_COLUMNS = 10_000, 12
MUCH_OVERLAP = 0.3  # of the distinct values: two columns that have so many in common draw on the same nodes
FEWEST_ROWS = 8  # in which values that never repeat are no coincidence

CHOOSE_KINDS = "say --no-bipartite for one kind of node, or --bipartite for two (in Python, bipartite=)"
CHOOSE_ENDS = "name the two columns with --source and --target (in Python, source= and target=)"
AS_ADJACENCY_LIST = "If each row lists a node and its neighbours, an adjacency list, end the file's name in .adjlist"

_ROW_ID = re.compile(
    "(edge|link|row|record|rel|relationship|.*interaction|transaction|trans|txn?|event|payment|transfer|trip|call|review)?"
    "(id|key|no|num|number|hash|index)?"
)
_ABOUT_THE_EDGE = re.compile(
    "(.* )?(weight|score|amount|count|rating|date|time|timestamp|datetime)|value|step|year|label|sign|type|kind|split"
    "|(edge|relation|relationship|interaction) type|rel|relation|relationship|predicate|interaction"
)
_NEIGHBOUR = re.compile("(neighbou?r|nn|friend|parent|child|target)[01a]")  # of the node that is the row's id

Pair = tuple[int, int]


class AmbiguousEnds(DataError):
    """An edge list can be read in several ways, and the user has to choose."""


def choose_ends(table: Table, source: int | None, target: int | None) -> Pair:
    """The positions of the ends' columns. Those that aren't given are told from `table`, the first rows."""
    if source is not None and target is not None:
        if source == target:
            raise ValueError(f"source and target name the same column, {table.names[source]!r}")
        return source, target
    first, second = _only_reading(table.take(slice(SAMPLE_ROWS)))
    if source is not None:
        return source, first if source == second else second
    if target is not None:
        return second if target == first else first, target
    return first, second


def choose_kinds(
    table: Table,
    names: tuple[str, str],
    shared_ids: Callable[[], Sequence[str]],
    *,
    bipartite: bool | None,
    were_named: bool,
) -> Kinds | None:
    """What to call the nodes of the columns `names`, if an id means another node in each, and otherwise None.

    `shared_ids` gives some that are in both. Where there are none, both readings give the same graph.
    """
    if bipartite is None:
        bipartite = are_two_kinds(*names)
        if bipartite is None and were_named and not any(map(suggests_kind, names)):
            return None
        if bipartite is False or not (shared := shared_ids()):
            return None
        if bipartite is None and all(map(str.isdigit, shared)):  # two kinds are often numbered alike, not named alike
            cause = f"{shared[0]} is both in column {names[0]!r} and in {names[1]!r}, and may be one node or two"
            raise AmbiguousEnds(table.file, table.style.first_line, f"{cause}; {CHOOSE_KINDS}")
    if not bipartite:
        return None
    kinds = kind_named(names[0]), kind_named(names[1])
    are_words = kinds[0] != kinds[1] and all(re.search(r"[^\W\d]", kind) for kind in kinds)
    return kinds if are_words else ROWS_AND_COLUMNS


class _Column:
    """A column's values in the sample."""

    def __init__(self, table: Table, position: int) -> None:
        self.table, self.position, self.name = table, position, table.names[position]

    @cached_property
    def values(self) -> set[str]:
        return {node_id(cell) for cell in self.table.distinct(self.name)[0] if cell}

    @cached_property
    def _some(self) -> list[str]:
        return [cell for cell in self.table.take(slice(100))[self.name] if not is_gap(cell)]

    @property
    def is_numeric(self) -> bool:
        return 2 * sum(map(is_number, self._some)) > len(self._some)

    @property
    def holds_dates(self) -> bool:
        return 2 * sum(is_date(cell) and not cell.isdigit() for cell in self._some) > len(self._some)

    @property
    def may_hold_ids(self) -> bool:
        has_fractions = self.is_numeric and any(is_number(x) and re.search("[.,]", node_id(x)) for x in self._some)
        return bool(self._some) and not has_fractions and not self.holds_dates

    @property
    def never_repeats(self) -> bool:
        return len(self.values) == len(self.table)

    def overlap(self, other: "_Column") -> float:
        return len(self.values & other.values) / max(len(self.values), len(other.values), 1)


def _only_reading(table: Table) -> Pair:
    names, named = table.names, named_ends(table.names)
    if named and _Column(table, named[0]).holds_dates:  # from and to, of a period
        named = None
    if len(names) == 2:
        return named or ((1, 0) if is_target_then_source(*names) else (0, 1))
    candidates, row_id = _candidates(table)
    first, second = candidates[:2]
    leading, is_pair = (first.position, second.position), sound_like_ends(first.name, second.name)
    if named:
        may_be_period = letters_of(names[named[0]]) == "start" and not names[named[0]].endswith("_start")
        describes_ends = is_pair and describe_ends([names[end] for end in named], [first.name, second.name])
        if set(named) == set(leading) or not (may_be_period or is_pair) or describes_ends:
            return named
        if not (is_pair and may_be_period):  # after user,friend or drug,target, a source may be a database
            raise _ambiguous(table, [leading, named])
    rivals = _rivals_by_name(candidates, is_pair)
    if row_id and _NEIGHBOUR.fullmatch(letters_of(first.name)):
        rivals.append((row_id.position, first.position))
    if not is_pair:
        if _are_triples(table, candidates):
            return first.position, candidates[2].position
        rivals += _rivals_by_contents(candidates, row_id)
    if rivals:
        raise _ambiguous(table, list(dict.fromkeys([leading, *rivals])))
    return (leading[1], leading[0]) if is_target_then_source(first.name, second.name) else leading


def _candidates(table: Table) -> tuple[list[_Column], _Column | None]:
    """Two or more columns whose names leave open that they are ends, and apart from those any that names the rows."""
    columns = [_Column(table, position) for position in range(min(len(table.names), SAMPLE_COLUMNS))]
    index = row_index_columns(table.select([column.name for column in columns]))
    numbered = [column for column in columns if column.name not in index]
    unclaimed = [column for column in numbered if not _ABOUT_THE_EDGE.fullmatch(" ".join(words_of(column.name)))]
    if len(unclaimed) > 2 and _ROW_ID.fullmatch(letters_of(unclaimed[0].name)) and unclaimed[0].never_repeats:
        return unclaimed[1:], unclaimed[0]
    return (unclaimed if len(unclaimed) > 1 else columns), None


def _rivals_by_name(candidates: list[_Column], starts_with_pair: bool) -> list[Pair]:
    """A pair at the start has a rival only in one that overlaps it, as in order,customer,product."""
    pairs = combinations(candidates[1:3] if starts_with_pair else candidates, 2)
    return [(a.position, b.position) for a, b in pairs if sound_like_ends(a.name, b.name) and not b.holds_dates]


def _are_triples(table: Table, candidates: list[_Column]) -> bool:
    """Rows such as `ann likes bob`: a few words in the middle, between columns that draw on the same nodes."""
    if len(candidates) != 3:
        return False
    head, relation, tail = candidates
    if relation.is_numeric or head.is_numeric != tail.is_numeric or 2 * len(relation.values) > len(table):
        return False
    return not relation.values & (head.values | tail.values) and head.overlap(tail) >= MUCH_OVERLAP


def _rivals_by_contents(candidates: list[_Column], row_id: _Column | None) -> list[Pair]:
    first, second, *others = candidates
    usable = [column for column in ([row_id] if row_id else []) + candidates if column.may_hold_ids]
    if len(usable) < 2 or usable == [first, second]:
        return []
    shared = first.overlap(second)
    pairs = [
        (one, other)
        for one, other in combinations(usable, 2)
        if len(one.values | other.values) > 2 and one.overlap(other) >= max(MUCH_OVERLAP, 2 * shared)
    ]
    if not (first.may_hold_ids and second.may_hold_ids) and shared < MUCH_OVERLAP:
        pairs.append((usable[0], usable[1]))
    elif others and (third := others[0]).may_hold_ids:
        is_long, also_shared = len(first.table) >= FEWEST_ROWS, max(third.overlap(first), third.overlap(second))
        # A first column that never repeats may number the rows, or be the node whose neighbours follow.
        may_number_rows = is_long and shared < MUCH_OVERLAP
        may_have_neighbours = also_shared >= MUCH_OVERLAP and (is_long or not third.is_numeric)
        if first.never_repeats and third.is_numeric == second.is_numeric and (may_number_rows or may_have_neighbours):
            pairs.append((second, third))
        # The second may name a relation between two kinds of node.
        is_few = len(second.values) <= min(max(3, len(first.values) / 3), len(third.values) / 2)
        if is_few and not shared and not second.is_numeric and third.is_numeric == first.is_numeric:
            pairs.append((first, third))
    return [(one.position, other.position) for one, other in pairs]


def _ambiguous(table: Table, readings: Sequence[Pair]) -> AmbiguousEnds:
    top = table.take(slice(1))

    def shown(pair: Pair) -> str:
        names = [table.names[position] for position in pair]
        return f"{' and '.join(map(excerpt, names))} ({' → '.join(excerpt(top[name][0], 20) for name in names)})"

    cause = f"the ends of the edges may be in columns {' or '.join(map(shown, readings[:4]))}; {CHOOSE_ENDS}"
    if not table.has_header and _Column(table, 0).never_repeats:
        cause += f". {AS_ADJACENCY_LIST}"
    if not table.has_header and (0, 2) in readings:
        cause += ". Triples have their ends in columns 1 and 3, and Cytoscape's SIF is known by the suffix .sif"
    return AmbiguousEnds(table.file, table.style.first_line, cause)


def check_is_edge_list(table: Table, source: str, target: str) -> None:
    """Refuse other ways to write a graph as a table. `table` has the first rows."""
    names, top = table.names, table.take(slice(1000))
    if {"_id", "_labels", "_start", "_end"} <= set(names):
        cause = "this is Neo4j's export of nodes and relationships in one table; export the relationships alone"
        raise DataError(table.file, table.style.first_line, cause)
    sources, targets = set(top[source]), set(top[target])
    lists = [parts for cell in targets - sources if len(parts := re.findall(r"""[^\s,;|'"[\]{}()]+""", cell)) > 1]
    known = sum(sources.issuperset(parts) for parts in lists)
    is_bracketed = all(re.fullmatch(r"\[.*\]|\{.*\}", cell) for cell in islice(targets, 20))
    is_plural = re.fullmatch("(neighbou?r|friend|target|link|connection)s|adjacency(list)?", letters_of(target))
    if lists and (is_bracketed or is_plural or known > max(1, len(targets & sources))):
        cause = f"column {target!r} lists several nodes in a cell, as an adjacency list does; give each edge a row"
        raise DataError(table.file, table.style.first_line, cause)


def is_matrix(table: Table) -> bool:
    """Whether the rows are named as the columns are, or there are as many of both and the ids are all 0 or 1."""
    if len(names := table.names) < 4 or len(table) > len(names):
        return False
    is_binary = len(table) == len(names) and {*table[names[0]], *table[names[1]]} <= {"0", "1"}
    return is_binary or (table.has_header and names[1 : len(table) + 1] == table[names[0]])
