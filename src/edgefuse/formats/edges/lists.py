"""Edge lists: tables in which two columns hold node ids."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise

import numpy as np

from edgefuse.formats.edges import ends
from edgefuse.formats.edges.comments import without_comments
from edgefuse.formats.edges.detection import check_is_readable
from edgefuse.formats.edges.dicts import with_dicts_as_columns
from edgefuse.formats.edges.fields import FieldReader, Fields, field_names
from edgefuse.formats.edges.headers import edges_start
from edgefuse.formats.edges.ids import Ids, as_text, blaming_ids, ids_in, interleaved, number_nodes, whole_number
from edgefuse.formats.edges.listing import ROWS_AND_COLUMNS, Kinds, Listing, with_kind
from edgefuse.formats.edges.names import named_ends, sound_like_ends
from edgefuse.formats.files import DataError, File, excerpt, read_blocks
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.delimited import DELIMITERS, TextSheet
from edgefuse.formats.tables.reading import is_text, open_sheet, position_in
from edgefuse.formats.tables.sheet import Sheet


@dataclass(frozen=True, eq=False)
class Edges:
    """Some edges of a file."""

    ends: np.ndarray  # [edges, 2]: int64 if every id here is a whole number from 0, and otherwise strings
    data: Table  # the further columns
    kinds: Kinds | None = None  # if sources and targets are two kinds of node, with which their ids then start

    @property
    def file(self) -> File:
        return self.data.file

    @property
    def lines(self) -> np.ndarray:
        return self.data.lines

    def whole_numbers(self) -> np.ndarray:
        """The ends as int64, for a file whose ids must be whole numbers from 0."""
        for position, name in enumerate(self.ends.flat if self.ends.dtype == object else ()):
            if whole_number(name) is None or name.startswith("-"):
                raise self.data.error(position // 2, f"expected a whole number from 0 as an id, got {excerpt(name)}")
        return self.ends.astype(np.int64, copy=False)


class EdgeList:
    """An open edge list, whose rows can be read once. `source` and `target` are the names of its ends' columns."""

    def __init__(
        self,
        file: File,
        *,
        source: str | None = None,
        target: str | None = None,
        bipartite: bool | None = None,
        header: bool | None = None,
    ) -> None:
        self.file, self._header, self._bipartite = file, header, bipartite
        self._reopen = partial(EdgeList, file, source=source, target=target, header=header)
        self._comments: list[str] = []
        self._named = [name for name in (source, target) if name is not None]
        self.sheet = sheet = self._open_text() if is_text(file) else open_sheet(file, edges_start(self._named, header))
        if len(sheet.names) < 2:
            cause = "expected two node ids in each row, with a comma, a semicolon, a tab or a space between them"
            raise DataError(file, sheet.style.first_line, cause)
        given = [None if name is None else position_in(sheet, name) for name in (source, target)]
        self._chunks = filter(len, sheet.chunks())
        if (top := next(self._chunks, None)) is None:
            raise DataError(file, sheet.style.first_line, "there are no edges below the header")
        if ends.is_matrix(top):
            raise top.error(0, "this is an adjacency matrix; expected a row for each edge")
        if self._konect_format and not self._named:
            given = [0, 1]
        self.top = top
        self.source, self.target = (sheet.names[position] for position in ends.choose_ends(top, *given))
        ends.check_is_edge_list(top, self.source, self.target)

    @property
    def names_ends(self) -> bool:
        """Whether the header itself says that these columns are an edge's ends."""
        is_pair = len(self.source) > 1 and sound_like_ends(self.source, self.target)  # x and y may be anything
        return is_pair or bool(named_ends([self.source, self.target]))

    @property
    def is_undirected(self) -> bool:
        """Whether a comment says so, as in KONECT's and SNAP's files."""
        return self._konect_format == "sym" or any(re.match(r"#\s*Undirected graph\b", x) for x in self._comments)

    @property
    def is_bipartite(self) -> bool:
        """Whether a comment says so, as in KONECT's files."""
        return self._konect_format == "bip"

    @property
    def _konect_format(self) -> str | None:
        match = re.match(r"%\s*(sym|asym|bip)\b", "".join(self._comments[:1]))
        return match[1] if match else None

    def tables(self) -> Iterator[Table]:
        return chain([self.top], self._chunks)

    def __iter__(self) -> Iterator[Edges]:
        kinds = self._kinds(self._some_shared_ids)
        further = [name for name in self.sheet.names if name not in (self.source, self.target)]
        for table in self.tables():
            pairs = self._pairs_in(table)
            if kinds:
                pairs = np.column_stack(list(map(with_kind, kinds, pairs.T)))
            yield Edges(pairs, table.select(further), kinds)

    def _pairs_in(self, table: Table) -> np.ndarray:
        pairs = self._ids_in(table)
        if not isinstance(pairs, np.ndarray):
            with blaming_ids(self.file):
                ids, positions = number_nodes([pairs])
            pairs = ids[positions]
        return (as_text(pairs) if pairs.dtype != object and pairs.min() < 0 else pairs).reshape(-1, 2)

    def _some_shared_ids(self) -> list[str]:
        """From a pass of its own, which ends at the first chunk that has any. Of a pipe, only the top can be seen."""
        sources, targets = set[str](), set[str]()
        for table in self._reopen().tables() if self.file.is_file() else [self.top]:
            new_sources, new_targets = (set(map(str, set(ids.tolist()))) for ids in self._pairs_in(table).T)
            sources |= new_sources
            targets |= new_targets
            if shared := (new_sources & targets) | (new_targets & sources):
                return sorted(shared)
        if not self.file.is_file() and next(self._chunks, None):
            raise DataError(self.file, None, f"a pipe is read once, so {ends.CHOOSE_KINDS}")
        return []

    def _ids_in(self, table: Table) -> Ids:
        """The source and the target of each row in turn."""
        return interleaved(ids_in(table, self.source), ids_in(table, self.target))

    def _kinds(self, shared_ids: Callable[[], Sequence[str]]) -> Kinds | None:
        if self._konect_format and self._bipartite is None:
            return ROWS_AND_COLUMNS if self.is_bipartite else None
        names, were_named = (self.source, self.target), len(self._named) == 2
        return ends.choose_kinds(self.top, names, shared_ids, bipartite=self._bipartite, were_named=were_named)

    def read(self, columns: Sequence[str] | None = None) -> Listing:
        """The whole file, with these columns as the edges' fields, or all."""
        if columns is None:
            kept = [name for name in self.sheet.names if name not in (self.source, self.target, "")]
        else:
            kept = [self.sheet.names[position_in(self.sheet, name)] for name in columns]
        fields = [FieldReader(name, True if name.lower() == "weight" else None) for name in kept]

        def ids() -> Iterator[Ids]:
            for table in self.tables():
                yield self._ids_in(table)
                for column in fields:
                    column.add(table)

        with blaming_ids(self.file):
            listing = Listing.of(ids())
        self._check_first_row(listing)
        if kinds := self._kinds(listing.shared_ids):
            listing = listing.bipartite(kinds)
        return replace(listing, edata=_edge_data(fields), symmetric=self.is_undirected)

    def _open_text(self) -> Sheet:
        self._comments, blocks = without_comments(self.file, read_blocks(self.file))
        first = next(blocks)
        check_is_readable(self.file, first[1])
        keys, blocks = with_dicts_as_columns(self.file, chain([first], blocks))
        sheet = TextSheet(self.file, blocks, edges_start(self._named, self._header if keys is None else False))
        if keys is not None:
            sheet.rename(["source", "target", *keys][: len(sheet.names)])
            return sheet
        if not sheet.style.has_header and self._header is not False:
            self._take_names_from_comment(sheet)
        marks = sheet.delimiter if len(sheet.names) > 1 else DELIMITERS
        if len(self._named) < 2 and not named_ends(sheet.names) and any(_is_ragged(first[1], x) for x in marks):
            cause = f"the rows differ in length. {ends.AS_ADJACENCY_LIST}; otherwise {ends.CHOOSE_ENDS}"
            raise ends.AmbiguousEnds(self.file, sheet.style.first_line, cause)
        return sheet

    def _take_names_from_comment(self, sheet: TextSheet) -> None:
        """As SNAP and BioGRID name their columns."""
        for comment in reversed(self._comments):
            names = [name.strip() for name in comment.lstrip("#% \t").split(sheet.delimiter.strip(" ") or None)]
            if len(names) != len(sheet.names):  # the comment may be spaced, above rows with tabs
                names = comment.lstrip("#% \t").split()
            has_ends = named_ends(names) or any(sound_like_ends(*pair) for pair in pairwise(names[:4]))
            if len(names) == len(sheet.names) and (has_ends or (self._named and set(self._named) <= set(names))):
                sheet.rename(names)
                return

    def _check_first_row(self, listing: Listing) -> None:
        """A title or header of unknown words shows only in the whole file, as an edge that touches no other."""
        sheet, ids, pairs = self.sheet, listing.ids, listing.ends
        if self._header is not None or sheet.style.has_header or sheet.header[0] != "1":
            return
        if ids.dtype != object or len(pairs) < 3:
            return
        is_lone = np.bincount(pairs.ravel()) == 1
        if not is_lone[pairs[0]].all() or all(map(str.isdigit, ids[pairs[0]])):
            return
        if is_lone[pairs].all(1).sum() > 1 + len(pairs) // 1000:
            return
        is_set_apart = (np.diff(self.top.lines[:3]) > 1).tolist() == [True, False]  # by a blank line
        if len(pairs) >= 10 or is_set_apart or all(map(str.isdigit, ids[pairs[1:]].flat)):
            both = " and ".join(map(excerpt, ids[pairs[0]]))
            cause = f"{both} are in no other edge, so this may be a title or a header"
            fix = "put # before it; if not, add a header that names source and target (in Python, pass `header`)"
            raise DataError(self.file, sheet.style.first_line, f"{cause}; if so, {fix}")


def _is_ragged(text: str, delimiter: str) -> bool:
    """Whether the first rows are as an adjacency list's: of many lengths, and each about another node."""
    rows = [line.split(delimiter.strip(" ") or None) for line in text[:20_000].split("\n")[:-1] if '"' not in line]
    rows = [cells for row in rows if (cells := list(filter(str.strip, row)))]
    lengths = [len(row) for row in rows]
    is_varied = len(set(lengths[1:])) > 2 or (len(set(lengths)) > 2 and lengths[0] > 1 and 1 in lengths)
    return is_varied and len({row[0] for row in rows}) == len(rows)


def _edge_data(columns: list[FieldReader]) -> Fields:
    """Without a header, a third column is the weight or, if it is text, the label. So is the middle of a triple."""
    fields: Fields = {}
    for name, column in zip(field_names(column.name for column in columns), columns, strict=True):
        if name in ("2", "3") and column.is_numeric is False and "label" not in fields:
            name = "label"
        elif name == "3" and column.is_numeric is not False:
            name = "weight"
        fields[name] = column.field(as_floats=name == "weight")
    return fields
