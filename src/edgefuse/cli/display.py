"""A run's result in the terminal. A run of version 0.1.0 has fewer keys, and is shown too."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from rich.table import Column, Table

from edgefuse.cli.terminal import print_blocks, printable
from edgefuse.runs.row_names import row_place
from edgefuse.runs.score_names import comparable, interval_text, leading, remarks, score_text, score_title, target_title

MOST_LISTED = 10

Result = dict[str, Any]


def print_result(result: Result) -> None:
    print_blocks(*_blocks(result))


def _blocks(result: Result) -> Iterator[str | Table]:
    sizes = ", ".join(f"{count:,} {name}" for name, count in result["rows"].items())
    folds = f" in the first of {len(result['folds'])} folds" if "folds" in result else ""
    yield f"Task: {result['task']} of {_listed([_target(*item) for item in result['targets'].items()])}"
    yield f"Split: {result['split']}; {sizes}{folds}"
    if left_out := result["left_out"]:
        yield f"Rows left out: {len(left_out):,}, all listed in left_out.csv"
        yield from (f"  {printable(row_place(row))}: {row['reason']}" for row in left_out[:MOST_LISTED])
    yield from _scores(result)
    if len(result.get("members", ())) > 1:
        yield from ("", _members(result))
    if chosen := [trial["name"] for trial in result.get("tried", ()) if trial["chosen"]]:
        yield f" Of {len(result['tried'])} networks tried, the validation rows chose: {chosen[0]}."
    yield f"\nThe run, with its report.html, is in {result['run']}"
    yield _last_line(result)


def _scores(result: Result) -> Iterator[str | Table]:
    targets = result["targets"]
    if len(targets) == 1:
        ((name, target),) = targets.items()
        yield from _of_target(name, target, result)
        return
    for name, target in islice(targets.items(), MOST_LISTED):
        yield from _of_target(name, target, target)
    if len(targets) > MOST_LISTED:
        yield f"\nThe report has {len(targets) - MOST_LISTED:,} more targets."
    part = "test" if result["test"] else "validation"
    counts = Counter(name for target in targets.values() for name in target.get(part, result[part]))
    if shared := [name for name in comparable(result[part], len(targets)) if counts[name] > 1]:
        yield from ("", _score_table("Targets' mean", result, shared))


def _of_target(name: str, target: Result, scores: Result) -> list[str | Table]:
    return ["", _score_table(target_title(name, target), scores), *(f" {text}." for text in remarks(target))]


def _score_table(title: str, scores: Result, names: Sequence[str] = ()) -> Table:
    """A row for each of `names` or else for each score, and a column for each of the `titles` that `scores` has."""
    titles = {"test": "test", "interval": "95% interval", "test_std": "std over folds"}
    titles |= {"baseline": "baseline", "validation": "validation"}
    shown = list(filter(scores.get, titles))
    table = _table(printable(title, 60), [titles[key] for key in shown])
    for name in names or scores["test"] or scores.get("validation", {}):
        cells = ((interval_text if key == "interval" else score_text)(scores[key].get(name), name) for key in shown)
        table.add_row(score_title(name), *cells)
    return table


def _members(result: Result) -> Table:
    columns = [(part, name) for name in leading(result) for part in ("validation", "test") if result[part]]
    table = _table("Model", ["weight", *(f"{part} {score_title(name)}" for part, name in columns)])
    for model, scores in (result["members"] | {"combined": result}).items():
        weight = score_text(scores["weight"], "weight") if "weight" in scores else ""
        table.add_row(model, weight, *(score_text(scores[part].get(name), name) for part, name in columns))
    return table


def _table(title: str, numbers: list[str]) -> Table:
    columns = (Column(name, justify="right", no_wrap=True) for name in numbers)
    return Table(Column(title, overflow="fold"), *columns, box=None)


def _last_line(result: Result) -> str:
    part = "test" if result["test"] else "validation"
    scores = ", ".join(f"{name} {score_text(result[part][name], name)}" for name in leading(result))
    score = f"{part} {scores}" if scores else f"too few {part} rows for a score"
    if len(result["targets"]) > 1:
        score += f" over {len(result['targets']):,} targets"
    elif any(target.get("log") for target in result["targets"].values()):
        score += " in log10 units"
    if rare := [target["rare_class"] for target in result["targets"].values() if "rare_class" in target]:
        found, rows = (sum(counts[key] for counts in rare) for key in ("found", "rows"))
        which = f"the rare class {rare[0]['class']!r}" if len(rare) == 1 else "rare classes"
        score += f", finding {found:,} of {rows:,} rows of {which}"
    effort = f"epochs: {result['epochs']}, " * bool(result["epochs"]) + f"{result['seconds']:.1f} s"
    return f"{result['model'].upper()} on {result['data']}: {score} ({effort})"


def _target(name: str, target: Result) -> str:
    return f"{name!r} ({_listed(list(map(repr, target['classes'])))})" if target["classes"] else repr(name)


def _listed(items: list[str]) -> str:
    return ", ".join(items[:MOST_LISTED]) + (f" and {len(items) - MOST_LISTED:,} more" if items[MOST_LISTED:] else "")
