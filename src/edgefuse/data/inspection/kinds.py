"""Telling what kind of data a file holds."""

import re
from collections.abc import Callable, Collection
from functools import partial
from itertools import combinations, islice
from pathlib import Path
from typing import Any

from edgefuse.common.options import choose
from edgefuse.data.edges import read_graph
from edgefuse.data.edges.named import named_graph
from edgefuse.data.graph_sets import read_gin, read_tu
from edgefuse.data.inspection.findings import Description
from edgefuse.data.inspection.graphs import describe_graph, describe_set
from edgefuse.data.inspection.tables import describe_layout, describe_table
from edgefuse.formats.edges.detection import graph_format
from edgefuse.formats.edges.ends import MUCH_OVERLAP, SAMPLE_COLUMNS, SAMPLE_ROWS, AmbiguousEnds
from edgefuse.formats.edges.lists import EdgeList
from edgefuse.formats.files import DataError, PathLike, filled_lines, suffix_of
from edgefuse.formats.graph_sets.tu import is_tu
from edgefuse.formats.molecules import MOLECULE_SUFFIXES, read_molecule_table
from edgefuse.formats.tables import Table, read_table
from edgefuse.formats.tables.headers import table_start
from edgefuse.formats.tables.reading import is_text, open_sheet

_GIN_TOP = re.compile(r"\d+\n\d+\s+\S+\n(-?\d+)\s+(\d+)(.*)")


def describe(
    path: PathLike,
    kind: str | None = None,
    *,
    missing: Collection[str] = (),
    source: str | None = None,
    target: str | None = None,
    bipartite: bool | None = None,
) -> Description:
    """Read a file as a "table", as "edges" or as a set of "graphs"; by default, as what it looks like.

    `missing` are further spellings of a gap in a table. The other options are those of `read_graph`, and imply "edges".
    """
    file = Path(path).expanduser()
    ends: dict[str, Any] = {"source": source, "target": target, "bipartite": bipartite}
    readers: dict[str, Callable[[Path], Description]]
    readers = {"table": partial(_table, missing=missing), "edges": partial(_one_graph, **ends), "graphs": _graph_set}
    if kind or any(option is not None for option in ends.values()):
        return {"file": str(file)} | choose(readers, kind or "edges", "kind")(file)
    try:
        return {"file": str(file)} | readers[_kind_of(file)](file)
    except AmbiguousEnds as error:  # no fault, unless the table is meant as edges
        table = read_table(file)
        hint = {"as_edges": error.cause} if _may_be_edges(table) else {}
        return {"file": str(file)} | describe_table(table, missing) | hint


def _may_be_edges(table: Table) -> bool:
    """Whether it has no molecules, and two of its first columns have a value in common."""
    columns = (set(table.take(slice(SAMPLE_ROWS))[name]) - {""} for name in table.names[:SAMPLE_COLUMNS])
    return "smiles" not in table and not all(one.isdisjoint(other) for one, other in combinations(columns, 2))


def _table(file: Path, missing: Collection[str]) -> Description:
    if suffix_of(file) in MOLECULE_SUFFIXES:
        return describe_table(read_molecule_table(file, "smiles", ())[0], missing) | {"header_line": None}
    return describe_table(read_table(file), missing)


def _one_graph(file: Path, **ends: Any) -> Description:
    if name := graph_format(file):
        return {"kind": "graph", "format": name} | describe_graph(read_graph(file, **ends))
    edges = EdgeList(file, **ends)
    graph = named_graph(edges.read().directed(None))
    layout = describe_layout(edges.sheet.style) | {"source": edges.source, "target": edges.target}
    return {"kind": "graph", "format": "edge list"} | layout | describe_graph(graph)


def _graph_set(file: Path) -> Description:
    name, data = ("TU", read_tu(file)) if is_tu(file) else ("GIN", read_gin(file))
    return {"kind": "graph set", "format": name} | describe_set(data)


def _kind_of(file: Path) -> str:
    if is_tu(file):
        return "graphs"
    if suffix_of(file) in MOLECULE_SUFFIXES:
        return "table"
    if graph_format(file):
        return "edges"
    if is_text(file) and _starts_as_gin(file):
        return "graphs"
    try:
        edges = EdgeList(file)
    except AmbiguousEnds:
        raise
    except DataError:
        return "table"
    if edges.names_ends:
        return "edges"
    top = edges.top
    may_be_names = top.style.delimiter == " " and set(top[edges.source]).isdisjoint(top[edges.target])
    if may_be_names and len(open_sheet(file, table_start((), None), may_be_one_column=True).names) == 1:
        return "table"  # of first and last names
    if not top.has_header and len(top.names) > 4:
        return "table"
    return "edges" if _holds_ids(top.take(slice(50_000)), edges.source, edges.target) else "table"


def _starts_as_gin(file: Path) -> bool:
    """The number of graphs, a graph's size and class, and a node with as many neighbours as it says."""
    top = _GIN_TOP.fullmatch("\n".join(line for _, line in islice(filled_lines(file), 3)))
    return bool(top and len(top[3].split()) >= int(top[2][:18]))


def _holds_ids(table: Table, source: str, target: str) -> bool:
    """Whether two columns draw on the same values, or else have no header and hold no sentences or fractions."""
    sources, targets = set(table[source]), set(table[target])
    if any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", cell) for cell in islice(sources | targets, 1000)):
        return False
    if len(sources & targets) > MUCH_OVERLAP * max(len(sources), len(targets)) and len(sources | targets) > 2:
        return True
    return not table.has_header and not any(" " in cell for cell in sources | targets)
