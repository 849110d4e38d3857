"""GraphML files. NetworkX's reader takes six times as long and four times the memory, and names no lines."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn
from xml.parsers import expat

import numpy as np

from edgefuse.formats.edges.fields import Field, FieldReader, Fields, numeric_field
from edgefuse.formats.edges.ids import LONGEST_ID, as_ids
from edgefuse.formats.edges.listing import Listing
from edgefuse.formats.files import DataError, File, blaming, excerpt, open_bytes
from edgefuse.formats.tables import Table
from edgefuse.formats.tables.names import distinct
from edgefuse.formats.tables.numbers import is_gap
from edgefuse.formats.tables.table import Style

MOST_GAPS = 10_000_000  # in the data of all nodes or all edges, beyond 100 for each value that is given

_TRUTHS = {"true": True, "1": True, "false": False, "0": False, "": False}


@dataclass
class _Key:
    name: str
    kind: str
    domain: str
    default: str = ""


@dataclass
class _Elements:
    """The nodes, or the edges."""

    ids: list[str] = field(default_factory=list)  # two for an edge
    lines: list[int] = field(default_factory=list)
    data: dict[str, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))  # by key, then by row


def read_graphml(file: File) -> Listing:
    """Nested graphs are flattened. Data that is itself XML, such as a drawing's, is passed over."""
    parsed = _Parser(file)
    nodes, edges = parsed.elements["node"], parsed.elements["edge"]
    declared = as_ids(nodes.ids)
    listing = Listing.of([as_ids(edges.ids)], declared)
    rows = np.arange(len(declared))
    ndata = {name: column.spread(rows, len(listing.ids)) for name, column in _fields(parsed, "node").items()}
    return replace(listing, ndata=ndata, edata=_fields(parsed, "edge"), undirected=np.array(parsed.undirected, bool))


class _Parser:
    """Expat's events, which need no tree in memory and come with their line."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.keys: dict[str, _Key] = {}
        self.elements = {"node": _Elements(), "edge": _Elements()}
        self.undirected: list[bool] = []
        self._open: list[tuple[str, int | str]] = []  # each element's tag, and its row, key or default direction
        self._node_ids: set[str] = set()
        self._text: list[str] | None = None
        self._has_graph = False
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartElementHandler, self._expat.EndElementHandler = self._start, self._end
        self._expat.CharacterDataHandler = lambda text: None if self._text is None else self._text.append(text)
        self._expat.EntityDeclHandler = lambda *_: self._refuse("XML entities can't be declared in a GraphML file")
        with open_bytes(file) as stream, blaming(file, "GraphML"):
            try:
                while packet := stream.read(2**22):
                    self._expat.Parse(packet)
                self._expat.Parse(b"", True)
            except expat.ExpatError as error:
                raise DataError(file, error.lineno, f"the XML is broken: {expat.ErrorString(error.code)}") from None
        if not self._has_graph:
            raise DataError(file, None, "the file has no <graph>")

    def _refuse(self, cause: str) -> NoReturn:
        raise DataError(self.file, self._expat.CurrentLineNumber, cause)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag, self._text = name.rpartition(":")[2], None
        parent, inherited = self._open[-1] if self._open else ("", "")
        note: int | str = ""
        match parent, tag:
            case "graph", "edge":
                note = self._add(tag, attributes, "source", "target")
                directed = attributes.get("directed")
                self.undirected.append(inherited == "undirected" if directed is None else not _TRUTHS.get(directed))
            case ("node" | "edge", "data") | ("key", "default"):
                note, self._text = attributes.get("key", ""), []
            case "graph", "node":
                note = self._add(tag, attributes, "id")
                if (node := self.elements[tag].ids[-1]) in self._node_ids:
                    self._refuse(f"the node {excerpt(node)} is declared twice")
                self._node_ids.add(node)
            case "graphml", "key":
                note = attributes.get("id", "")
                kind, domain = attributes.get("attr.type", "string").lower(), attributes.get("for", "all")
                self.keys[note] = _Key(attributes.get("attr.name", note), kind, domain)
            case "graphml" | "node" | "edge", "graph":
                if parent == "graphml" and self._has_graph:
                    self._refuse("the file has several graphs; expected one")
                note, self._has_graph = attributes.get("edgedefault", "undirected").lower(), True
            case "graph", "hyperedge":
                self._refuse("hyperedges can't be read")
            case "", _ if tag != "graphml":
                self._refuse(f"expected GraphML, which starts with <graphml>, got {excerpt(f'<{name}>')}")
            case _ if parent:
                tag = "other"
        self._open.append((tag, note))

    def _add(self, tag: str, attributes: dict[str, str], *names: str) -> int:
        elements = self.elements[tag]
        for name in names:
            if not 0 < len(node := attributes.get(name, "").strip()) <= LONGEST_ID:
                self._refuse(f"the {tag} needs an attribute {name!r} of 1 to {LONGEST_ID:,} characters")
            elements.ids.append(node)
        elements.lines.append(self._expat.CurrentLineNumber)
        return len(elements.lines) - 1

    def _end(self, name: str) -> None:
        tag, key = self._open.pop()
        if self._text is None:
            return
        text, self._text = "".join(self._text).strip(), None
        parent, owner = self._open[-1]
        if tag == "default":
            self.keys[str(owner)].default = text
        elif key not in self.keys:
            self._refuse(f"no <key> above has the id {excerpt(str(key))}")
        elif text:
            self.elements[parent].data[str(key)][int(owner)] = text


def _fields(parsed: _Parser, domain: str) -> Fields:
    elements, fields = parsed.elements[domain], {}
    by_name: dict[str, list[str]] = defaultdict(list)  # NetworkX writes a key for each type that an attribute has
    for key_id, key in parsed.keys.items():
        if key_id in elements.data or (key.default and key.domain in (domain, "all") and elements.lines):
            by_name[key.name].append(key_id)
    if len(by_name) * len(elements.lines) > MOST_GAPS + 100 * sum(map(len, elements.data.values())):
        raise DataError(parsed.file, None, f"nearly all of the {len(by_name):,} keys are unset on each {domain}")
    taken = ["id"] if domain == "node" else []
    for name, key_ids in zip(distinct([*taken, *by_name])[len(taken) :], by_name.values(), strict=True):
        cells = [parsed.keys[key_ids[0]].default] * len(elements.lines)
        for key_id in key_ids:
            for row, text in elements.data[key_id].items():
                cells[row] = text
        table = Table(parsed.file, elements.lines, {name: cells}, Style(decimal_marks={name: "."}))
        fields[name] = _field(table, name, {parsed.keys[key_id].kind for key_id in key_ids})
    return fields


def _field(table: Table, name: str, kinds: set[str]) -> Field:
    if kinds == {"boolean"}:
        truths = [_TRUTHS.get(cell.lower()) for cell in table[name]]
        return Field(np.array(_checked(truths, table, name, "true or false"), bool))
    is_numeric = kinds <= {"int", "integer", "long", "float", "double"}
    if is_numeric and (name == "weight" or kinds & {"float", "double"}):
        return numeric_field(np.array(_checked(list(map(_float, table[name])), table, name, "a number"), float))
    reader = FieldReader(name, is_numeric)
    reader.add(table)
    return reader.field()


def _checked(values: list[Any], table: Table, name: str, expected: str) -> list[Any]:
    if None in values:
        row = values.index(None)
        raise table.error(row, f"expected {expected} for {name!r}, got {excerpt(table[name][row])}")
    return values


def _float(text: str) -> float | None:
    """As XML Schema and Java spell one: INF, 1.5f and 0x1.8p1 too."""
    try:
        return float(text)
    except ValueError:
        bare = re.sub(r"(?i)^([-+]?0x.*p[-+]?\d+|[^x]*[\d.])[fd]$", r"\1", text)
    try:
        return np.nan if is_gap(text) else float.fromhex(bare) if "0x" in bare.lower() else float(bare)
    except (ValueError, OverflowError):
        return None
