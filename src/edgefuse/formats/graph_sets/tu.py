"""Sets of graphs in the text format of TUDataset (Morris et al., 2020): a file for each array."""

import re
from pathlib import Path

import numpy as np

from edgefuse.formats.files import DataError, File, PathLike, excerpt, files_in, filled_lines, read_ids, read_numbers
from edgefuse.formats.graph_sets.graph_set import GraphSet
from edgefuse.formats.tables.numbers import is_word


def is_tu(path: PathLike) -> bool:
    """Whether it is a folder or a zip archive, as no other kind of data is."""
    return bool(path) and ((file := Path(path).expanduser()).is_dir() or file.suffix.lower() == ".zip")


def parse_tu(path: PathLike) -> GraphSet:
    files = _find_parts(Path(path).expanduser())
    graph_of_node, classes = _read_members(files)
    edges, lines = read_ids(files["a"], range(1, len(graph_of_node) + 1), "node", width=2)
    joined = graph_of_node[edges] + 1
    if (crosses := joined[:, 0] != joined[:, 1]).any():
        edge = crosses.argmax()
        raise DataError(files["a"], lines[edge], "the edge joins graphs {} and {}".format(*joined[edge]))
    return GraphSet(
        graph_of_node,
        edges,
        ndata=_read_fields(files, "node", len(graph_of_node)),
        edata=_read_fields(files, "edge", len(edges)),
        classes=classes,
        attributes=_read_rows(files.get("graph_attributes"), np.float64, "graph", len(classes)),
    )


def count_targets(path: PathLike) -> tuple[int, int]:
    """The columns of the graphs' labels and of their attributes, without reading the graphs."""
    files = _find_parts(Path(path).expanduser())
    labels = _read_classes(files["graph_labels"]).shape[1] if "graph_labels" in files else 0
    return labels, read_numbers(files["graph_attributes"], np.float64)[0].shape[1] if "graph_attributes" in files else 0


def _read_members(files: dict[str, File]) -> tuple[np.ndarray, np.ndarray]:
    """The graph of each node, and the classes of each graph."""
    indicator = files["graph_indicator"]
    if "graph_labels" not in files:
        num_nodes = sum(1 for _ in filled_lines(indicator))
        graph_of_node = read_ids(indicator, range(1, num_nodes + 1), "graph")[0][:, 0]
        return graph_of_node, np.empty((graph_of_node.max() + 1, 0), object)
    classes = _read_classes(files["graph_labels"])
    graph_of_node = read_ids(indicator, range(1, len(classes) + 1), "labelled graph")[0][:, 0]
    if (last := graph_of_node.max() + 1) != len(classes):
        cause = f"it has {len(classes)} labels, but {indicator.name} has {last} graphs"
        raise DataError(files["graph_labels"], None, cause)
    return graph_of_node, classes


def _find_parts(path: Path) -> dict[str, File]:
    """The set's files, by what follows its name in theirs, in lower case."""
    files = files_in(path)
    names = [file.name[: -len("_A.txt")] for file in files if file.name.lower().endswith("_a.txt")]
    if len(names) != 1:
        raise DataError(path, None, f"expected the edges of one TU set, in a file NAME_A.txt, found {names or 'none'}")
    pattern = re.compile(re.escape(names[0]) + r"_(\w+)\.txt", re.IGNORECASE)
    parts = {match[1].lower(): file for file in files if (match := pattern.fullmatch(file.name))}
    if "graph_indicator" not in parts:
        raise DataError(path, None, f"{names[0]}_graph_indicator.txt is missing")
    return parts


def _read_classes(file: File) -> np.ndarray:
    """Commas part the columns. So do spaces, between numbers."""
    rows: list[list[str]] = []
    for number, line in filled_lines(file):
        cells = [cell.strip() for cell in re.split("[,;\t]", line)]
        rows.append(line.split() if len(cells) == 1 and not any(map(is_word, line.split())) else cells)
        if len(rows[-1]) != len(rows[0]):
            raise DataError(file, number, f"expected as many labels as the first graph has, got {excerpt(line)}")
    if not rows:
        raise DataError(file, None, "the file is empty")
    classes = np.array(rows, object)
    return classes[:, (classes != "").any(0)]


def _read_fields(files: dict[str, File], kind: str, count: int) -> dict[str, np.ndarray]:
    fields = {}
    if (labels := _read_rows(files.get(f"{kind}_labels"), np.int64, kind, count)) is not None:
        fields["label"] = labels[:, 0] if labels.shape[1] == 1 else labels
    if (attributes := _read_rows(files.get(f"{kind}_attributes"), np.float64, kind, count)) is not None:
        fields["attr"] = attributes
    return fields


def _read_rows(file: File | None, dtype: type[np.number], kind: str, count: int) -> np.ndarray | None:
    if file is None:
        return None
    if len(rows := read_numbers(file, dtype)[0]) != count:
        raise DataError(file, None, f"expected a line for each of the {count} {kind}s, got {len(rows)}")
    return rows
