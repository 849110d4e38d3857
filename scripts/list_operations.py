"""Write the tables in docs/operations.md, from the operation table and the registry of recorded calls.

python scripts/list_operations.py
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

import torch

from edgefuse.engine.compiler.operations import OPERATIONS
from edgefuse.engine.recording.calls import RECORDERS
from edgefuse.engine.recording.views import VIEW_FUNCTIONS

PAGE = Path(__file__).parents[1] / "docs" / "operations.md"
NAMESPACES = [
    ("", torch),
    ("", torch.Tensor),
    ("", torch.nn.functional),
    ("linalg.", torch.linalg),
    ("special.", torch.special),
]
KINDS = {
    "elementwise": "Elementwise",
    "activations": "Activations, dropout",
    "reductions": "Reductions, normalisation",
    "shapes": "Joining, repeating",
    "products": "Products",
    "einsum": "Products",
    "contractions": "Products",
    "lookups": "Indexing",
    "indexing": "Indexing",
}


def public_names(functions: Container[Any]) -> set[str]:
    return {
        prefix + name
        for prefix, namespace in NAMESPACES
        for name in dir(namespace)
        if not name.startswith("_") and callable(found := getattr(namespace, name)) and found in functions
    } - {"dsmm", "spmm"}  # old names of mm


def table(heading: str, rows: dict[str, Iterable[str]]) -> str:
    lines = [f"| {kind} | {', '.join(f'`{name}`' for name in sorted(names))} |" for kind, names in rows.items()]
    return "\n".join([heading, "| --- | --- |", *lines])


def functions_table() -> str:
    by_kind = defaultdict(set)
    for function, recorder in RECORDERS.items():
        by_kind[KINDS[getattr(recorder, "func", recorder).__module__.rpartition(".")[2]]].add(function)
    rows = {kind: public_names(by_kind[kind]) for kind in KINDS.values()}
    return table("| Kind | Functions |", {**rows, "Views": public_names(VIEW_FUNCTIONS)})


def operations_table() -> str:
    rows = [row for row in OPERATIONS.values() if row.elementwise]
    return table(
        "| Operations | Names |",
        {
            "Primitives, which a back end renders": [row.name for row in rows if not row.lowering],
            "Lowered to primitives": [row.name for row in rows if row.lowering],
            "Done once per node when they read one endpoint": [row.name for row in rows if row.costly],
        },
    )


def updated(page: str) -> str:
    for text in (functions_table(), operations_table()):
        heading = text.partition("\n")[0]
        page, count = re.subn(rf"{re.escape(heading)}\n(\|.*\n)*", f"{text}\n", page)
        assert count == 1, heading
    return page


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
