"""Describing a table."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from edgefuse.data.inspection.findings import Description, commonest, counted, gaps_and_distinct, problem, spread
from edgefuse.formats.files import DataError, excerpt
from edgefuse.formats.tables import Table, column_key, row_index_columns
from edgefuse.formats.tables.contents import Contents, contents_of, read_quantities
from edgefuse.formats.tables.dates import read_days
from edgefuse.formats.tables.gap_codes import check_for_gap_codes
from edgefuse.formats.tables.labels import count_labels, labels_in, read_labels, usual_spellings, without_gaps
from edgefuse.formats.tables.table import Style


def describe_layout(style: Style) -> Description:
    return {
        "delimiter": style.delimiter,
        "header_line": style.first_line if style.has_header else None,
        "skipped": [line.strip() for line in style.preamble if line.strip(" \t,;|")],
    }


def describe_table(table: Table, missing: Collection[str] = ()) -> Description:
    problems: list[Description] = []
    columns = [_describe_column(table, name, missing, problems) for name in table.names]
    if empty := [column["name"] for column in columns if column["type"] == Contents.EMPTY]:
        problems.append(problem(f"{counted(len(empty), 'column')} without a value, such as {empty[0]!r}"))
    for name in row_index_columns(table):
        problems.append(problem(f"column {name!r} seems to number the rows, so it is no feature by default"))
    first_rows: dict[int, int] = {}
    rows = enumerate(map(hash, zip(*table.cells.values(), strict=True)))
    if repeats := [(row, first) for row, key in rows if (first := first_rows.setdefault(key, row)) != row]:
        line, earlier = table.lines[list(repeats[0])]
        cause = f"the row repeats line {earlier}; {counted(len(repeats), 'repeated row')} in all"
        problems.append(problem(cause, line))
    layout = describe_layout(table.style)
    return {"kind": "table", **layout, "rows": len(table), "columns": columns, "problems": problems}


def _describe_column(table: Table, name: str, missing: Collection[str], problems: list[Description]) -> Description:
    """A column that can't be read as what it holds gets a problem, and is shown by its cells."""
    contents = Contents.TEXT
    try:
        contents = contents_of(table, name, missing)
        if contents is Contents.NUMBERS:
            values = read_quantities(table, name, missing)
            problems += _gap_codes(table, name, values)
            return {"name": name, "type": contents.value, **gaps_and_distinct(values), **spread(values)}
        if contents is Contents.DATES:
            days = read_days(table, name, missing)[0]
            ends = {"earliest": _as_date(np.nanmin(days)), "latest": _as_date(np.nanmax(days))}
            return {"name": name, "type": contents.value, **gaps_and_distinct(days), **ends}
        read_labels(table, name, missing)  # for its check
    except DataError as error:
        problems.append(problem(error.cause, error.line))
    return {"name": name, "type": contents.value} | _describe_cells(table, name, contents, missing, problems)


def _gap_codes(table: Table, name: str, values: np.ndarray) -> list[Description]:
    try:
        check_for_gap_codes(table, name, values)
    except DataError as error:
        return [problem(error.cause, error.line)]
    return []


def _as_date(days: float) -> str:
    return str(np.datetime64(int(np.floor(days)), "D"))


def _describe_cells(
    table: Table, name: str, contents: Contents, missing: Collection[str], problems: list[Description]
) -> Description:
    cells, positions = table.distinct(name)
    cells = without_gaps(cells, missing)
    listed = labels_in(cells, contents is Contents.LISTS, missing)
    counts = count_labels(listed, positions)
    gaps = int(np.array([not cell for cell in cells])[positions].sum())
    if 2 * len(counts) <= len(table):  # so these are labels
        written, counts = counts, Counter()
        for label, usual in usual_spellings(written).items():
            counts[usual] += written[label]
        alike: dict[str, str] = {}
        for label, _ in written.most_common():
            if (usual := alike.setdefault(column_key(label.rstrip(".")), label)) != label:
                cause = f"{excerpt(label)} in column {name!r} {'is nearly' if label in counts else 'counts as'} "
                row = np.argmax(np.array([label in labels for labels in listed])[positions])
                problems.append(problem(cause + excerpt(usual), table.lines[row]))
                break
    longest = max(map(len, counts), default=0)
    return {"missing": gaps, "distinct": len(counts), "longest": longest, "commonest": commonest(counts.items())}
