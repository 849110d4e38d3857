"""Pajek's networks.

NetworkX's reader takes the *Edges below an *Arcs section for arcs, reads only the first neighbour of an *Edgeslist,
and merges vertices that have one label.
"""

import re
from dataclasses import replace

import numpy as np

from edgefuse.formats.edges.fields import numeric_field
from edgefuse.formats.edges.ids import as_ids, node_id
from edgefuse.formats.edges.listing import MOST_ISOLATED, Listing
from edgefuse.formats.files import DataError, File, excerpt, filled_lines

_CELL = re.compile(r'"([^"]*)"|(\S+)')
_SECTIONS = ("*network", "*vertices", "*arcs", "*edges", "*arcslist", "*edgeslist")


def read_pajek(file: File) -> Listing:
    """The vertices' labels are their ids if no two are the same, and otherwise their numbers are."""
    count, section, labels = 0, "", dict[int, str]()
    edges: list[tuple[int, int, float, bool]] = []  # the ends from 0, the weight, and whether it is undirected

    def vertex(cell: str) -> int:
        return range(1, count + 1).index(int(cell))

    for number, line in filled_lines(file):
        cells = [quoted or bare for quoted, bare in _CELL.findall(line)]
        if line.startswith("*") and (
            (section := cells[0].lower()) not in _SECTIONS or (count and section in _SECTIONS[:2])
        ):
            raise DataError(file, number, f"Pajek's {excerpt(line)} can't be read here; expected one network's edges")
        try:
            if line.startswith(("*", "%")):
                count = int(cells[1]) if cells[0].lower() == "*vertices" else count
            elif section == "*vertices":
                labels[vertex(cells[0])] = (cells[1] if len(cells) > 1 else cells[0]).strip()
            elif section.endswith("list"):
                edges += [(vertex(cells[0]), vertex(cell), 1, section == "*edgeslist") for cell in cells[1:]]
            else:
                weight = float(cells[2]) if len(cells) > 2 and not cells[2][0].isalpha() else 1
                edges.append((vertex(cells[0]), vertex(cells[1]), weight, section == "*edges"))
        except (ValueError, IndexError):
            cause = f"expected Pajek's numbers of vertices, from 1 to {count}, got {excerpt(line)}"
            raise DataError(file, number, cause) from None
    if count > len(labels) + 2 * len(edges) + MOST_ISOLATED:
        raise DataError(file, None, f"of the {count:,} vertices, at most {MOST_ISOLATED:,} may be without an edge")
    names = [labels.get(node) or str(node + 1) for node in range(count)]
    nodes = as_ids(names) if len(set(map(node_id, names))) == count else np.arange(1, count + 1)
    table = np.array(edges, float).reshape(-1, 4)
    ends, edata = table[:, :2].astype(np.int64), {"weight": numeric_field(table[:, 2])}
    return replace(Listing.of([], nodes), ends=ends, edata=edata, undirected=table[:, 3] == 1)
