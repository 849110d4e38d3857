"""docs/explain.md lists the reasons that `ef.explain()` can give: all of them, and no others."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ["acceleration", "compat", "engine", "graphs", "nn", "pyg"]

# Where the source words a reason.
CALLS = re.compile("note|Unsupported|AbortTrace|Unwatchable|CompileError|_stop|data_for|as_plain|_on_buffers")
VARIABLES = re.compile(r"reason|fallback|why_\w+|_TRACING")
FUNCTIONS = re.compile(r"_?why_\w+|_checked_form|_notes")
# The caller of each of these drops it, or raises an error in its place.
NEVER_REPORTED = {"it works on several graphs", "it returns something that wasn't recorded", "its recording is over"}


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def holders_of_reasons(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=function) if CALLS.fullmatch(name_of(function)):
                yield from [*node.args, *node.keywords]
            case ast.Assign(targets=[target]) if VARIABLES.fullmatch(name_of(target)):
                yield node.value
            case ast.FunctionDef(name=name) if FUNCTIONS.fullmatch(name):
                yield from (inner for inner in ast.walk(node) if isinstance(inner, ast.Return | ast.Yield))
            case ast.Tuple(elts=[ast.Name(id="MISS"), reason]):
                yield reason


def phrases_in(node):
    """Its strings of several words, with {} for each part that varies."""
    if isinstance(node, ast.JoinedStr | ast.Constant):
        parts = node.values if isinstance(node, ast.JoinedStr) else [node]
        text = "".join(str(part.value) if isinstance(part, ast.Constant) else "{}" for part in parts)
        return {text.replace("{}.{}", "{}")} if len(text.split()) > 1 else set()
    return {phrase for child in ast.iter_child_nodes(node) for phrase in phrases_in(child)}


def reasons_in_the_source():
    files = [file for package in PACKAGES for file in (ROOT / "src" / "edgefuse" / package).rglob("*.py")]
    holders = [holder for file in files for holder in holders_of_reasons(ast.parse(file.read_bytes()))]
    return {phrase for holder in holders for phrase in phrases_in(holder)}


def reasons_on_the_page():
    """The code in the first column of the tables that are headed "It says"."""
    page = (ROOT / "docs" / "explain.md").read_text(encoding="utf-8")
    rows = "".join(re.findall(r"(?m)^\| It says \|.*\n((?:\|.*\n)+)", page)).splitlines()
    spans = [span for row in rows for _, span in re.findall(r"(`+) ?(.+?) ?\1", row.split(" | ")[0])]
    return {re.sub(r"<\w+>", "{}", span) for span in spans}


def test_the_page_lists_every_reason_and_no_other():
    in_source, on_page = reasons_in_the_source(), reasons_on_the_page()
    assert in_source - on_page == NEVER_REPORTED, "add the new reason to docs/explain.md"
    assert not on_page - in_source, "the source no longer gives this reason"
