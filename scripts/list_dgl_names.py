"""Write into docs/migrating.md which public names of the installed DGL the stand-in has.

python -m scripts.list_dgl_names
"""

import ast
import importlib
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import edgefuse as ef
from benchmarks.importing import without_dgl

PAGE = Path(__file__).parents[1] / "docs" / "migrating.md"
HEADER = "| Part of DGL | Covered | Not covered |\n| --- | --- | --- |\n"
MODULES = ["transforms", "function", "ops", "nn", "sampling", "dataloading", "geometry", "data", "optim"]
# What DGL exports but doesn't document.
INTERNAL = (
    r".*(MessageFunction|Code|Wrapper|TensorizedDataset|Excluder|_columns)|create_tensorized_dataset|wrap_storage"
    r"|enable_verbose_logging|reshape_lhs_rhs"
)


def names_of(module: ModuleType, home: str) -> list[str]:
    """Its functions and classes whose own module matches `home`."""
    members = inspect.getmembers(module, lambda value: inspect.isfunction(value) or inspect.isclass(value))
    return [name for name, value in members if re.match(home, value.__module__)]


def dgls_names(dgl: ModuleType) -> dict[str, list[str]]:
    names = {
        "dgl": names_of(dgl, r"dgl\.(?!transforms|_ffi|backend|utils)"),
        "dgl.DGLGraph": dir(dgl.DGLGraph),
        **{f"dgl.{own}": names_of(importlib.import_module(f"dgl.{own}"), rf"dgl\.{own}") for own in MODULES},
    }
    # That module can't be imported beside a current PyTorch.
    sources = [ast.parse(path.read_bytes()) for path in Path(dgl.__path__[0], "sparse").glob("[a-z]*.py")]
    functions = [node for source in sources for node in source.body if isinstance(node, ast.FunctionDef)]
    names["dgl.sparse"] = [node.name for node in functions if "Examples" in (ast.get_docstring(node) or "")]
    return {
        part: sorted({name for name in own if name[0] != "_" and not re.fullmatch(INTERNAL, name)}, key=str.lower)
        for part, own in names.items()
    }


def table(dgl: ModuleType) -> str:
    def listed(names: list[str]) -> str:
        return ", ".join(f"`{name}`" for name in names)

    rows, names = [], dgls_names(dgl)
    with without_dgl():
        ef.install_as_dgl()
        for part, own in names.items():
            holder = ef.graph(([0], [0])) if part == "dgl.DGLGraph" else sys.modules.get(part)
            covered = [name for name in own if hasattr(holder, name)]
            lacking = [name for name in own if name not in covered]
            shown = f": {listed(covered)}" if 0 < len(covered) <= 40 else ""
            rows.append(f"| `{part}` | {len(covered)} of {len(own)}{shown} | {listed(lacking)} |\n")
    return HEADER + "".join(rows)


def updated(page: str, dgl: ModuleType) -> str:
    return re.sub(rf"{re.escape(HEADER)}(\|.*\n)*", lambda _: table(dgl), page)


if __name__ == "__main__":
    real = importlib.import_module("benchmarks.peers").dgl()
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8"), real), encoding="utf-8")
