"""Which kind of node each table describes, and which kind is at each end of each file's edges."""

import re
from collections.abc import Mapping, Sequence

from edgefuse.formats.edges.ids import node_id
from edgefuse.formats.edges.names import is_known_kind, kind_named, names_a_peer, names_a_role
from edgefuse.formats.files import DataError
from edgefuse.formats.tables import Table
from edgefuse.runs.kinds.node_table import ID_NAMES, IdColumn
from edgefuse.runs.kinds.typed.edge_tables import EdgeTable

ANY_KIND = "node"


def node_id_column(table: Table, named: Sequence[str], edges: Sequence[EdgeTable], taken: Sequence[str]) -> str:
    """One that is `named`; or one that is called id; or the first that is called as an end is; or else the first."""
    ends = {kind_named(name) for each in edges for name in each.ends if not name.isdigit()}
    like_ends = [name for name in table.names if kind_named(name) in ends and kind_named(name) == _stem(table)]
    name = next((name for name in (*named, *ID_NAMES, *like_ends) if name in table), None)
    taken = [name for name in taken if name in table]
    return IdColumn.to_train(table, id=name, id_of=None, kinds=None, taken=taken, ids=()).name


def kind_described(table: Table, id_column: str) -> str:
    """By the name of its ids, such as user_id, or else by its own, such as users.csv."""
    kind = kind_named(id_column)
    return kind if re.search(r"[^\W\d]", kind) and kind not in ("id", "name", "key", ANY_KIND) else _stem(table)


def kinds_at_ends(
    edges: Sequence[EdgeTable], described: Mapping[str, set[str]], given: Sequence[str], bipartite: bool | None
) -> list[tuple[str, str]]:
    """`described` has the ids of each table's kind, and `given` what the user says, such as "sender=user"."""
    chosen, known, found = _parsed(given, edges), {kind: set(ids) for kind, ids in described.items()}, []
    for table in edges:
        are_two, kinds = True if table.is_bipartite else bipartite, list[str]()
        for column in table.ends:
            ids = {node_id(cell) for cell in table.top.distinct(column)[0]}
            if column in chosen:
                kind = chosen[column]
            elif kinds and (are_two is False or (not are_two and names_a_peer(column))):
                kind = kinds[0]
            else:
                others = {kind: own for kind, own in known.items() if not (are_two and kind in kinds)}
                kind = _kind_among(others, table, column, ids) or _new_kind(table, column, kinds, are_two)
            kinds.append(kind)
            known.setdefault(kind, set()).update(ids)
        found.append((kinds[0], kinds[1]))
    _check_joined(edges, found, list(described))
    return found


def _kind_among(known: Mapping[str, set[str]], table: EdgeTable, column: str, ids: set[str]) -> str | None:
    """By the column's name, or else by its ids. Two kinds are often numbered alike, but seldom named alike."""
    words = set(kind_named(column).split())
    if named := [kind for kind in known if set(kind.split()) <= words]:
        return max(named, key=len)
    holders = [kind for kind, own in known.items() if not own.isdisjoint(ids)]
    is_doubtful = all(map(str.isdigit, ids)) and not _names_a_role(table, column)
    if not holders or (is_doubtful and is_known_kind(column)):
        return None
    if len(holders) == 1 and not is_doubtful:
        return holders[0]
    choices = " or ".join(f"--kinds '{column}={kind}'" for kind in [*holders, *[kind_named(column)] * is_doubtful])
    cause = f"it isn't clear which kind of node the ids in column {column!r} stand for; add {choices}"
    raise DataError(table.top.file, None, cause)


def _new_kind(table: EdgeTable, column: str, before: Sequence[str], are_two: bool | None) -> str:
    if _names_a_role(table, column) and not are_two:
        return before[0] if before else ANY_KIND
    kind = kind_named(column)
    return f"column {column}" if kind in before or kind.isdigit() else kind


def _names_a_role(table: EdgeTable, column: str) -> bool:
    return names_a_role(column, table.ends[table.ends[0] == column])


def _parsed(given: Sequence[str], edges: Sequence[EdgeTable]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for text in given:
        column, _, kind = text.rpartition("=")
        names = [table.top.name_of(column) for table in edges if column and column in table.top]
        if not kind or not (ends := [name for name in names if any(name in table.ends for table in edges)]):
            known = ", ".join(dict.fromkeys(repr(name) for table in edges for name in table.ends))
            raise ValueError(f"--kinds takes COLUMN=KIND for the edges' ends, which are {known}; got {text!r}")
        chosen |= dict.fromkeys(ends, _singular(kind_named(kind)))
    return chosen


def _check_joined(edges: Sequence[EdgeTable], kinds: Sequence[tuple[str, str]], described: Sequence[str]) -> None:
    ends = {kind for pair in kinds for kind in pair}
    if unused := [kind for kind in described if kind not in ends]:
        found = ", ".join(map(repr, sorted(ends)))
        cause = f"a table describes the kind {unused[0]!r}, but the edges have only {found}"
        raise ValueError(f"{cause}; say which column has its ids with --kinds 'COLUMN={unused[0]}'")
    reached = set(kinds[0])
    for _ in kinds:
        reached.update(kind for pair in kinds if reached.intersection(pair) for kind in pair)
    for table, pair in zip(edges, kinds, strict=True):
        if pair[0] not in reached:
            cause = f"its kinds of node, {pair[0]!r} and {pair[1]!r}, are not joined to those of {edges[0].name}"
            raise DataError(table.top.file, None, f"{cause}; say which they are with --kinds COLUMN=KIND")


def _stem(table: Table) -> str:
    return _singular(kind_named(table.file.name.partition(".")[0])) or ANY_KIND


def _singular(noun: str) -> str:
    return noun if is_known_kind(noun) else re.sub(r"(?<=ss)es$|(?<![su])s$", "", re.sub(r"(?<!mov)ies$", "y", noun))
