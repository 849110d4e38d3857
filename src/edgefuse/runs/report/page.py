"""Filling the pages' templates."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import jinja2

from edgefuse.common.atomic import replacing
from edgefuse.formats.files import PathLike
from edgefuse.runs import score_names
from edgefuse.runs.report.confusion import Confusion
from edgefuse.runs.report.contents import ExplainedNode, ExplainedRow, Report
from edgefuse.runs.report.drawing import laid_out
from edgefuse.runs.report.thresholds import yields
from edgefuse.training.progress import HIGHER_IS_BETTER

MOST_FIGURES = 12  # targets with a plot or a matrix of their own
MOST_CONFLICTS = 20
MOST_ROWS = 1000  # in any table


def write_report(report: Report, path: PathLike) -> None:
    from edgefuse.runs.report import charts, examples  # matplotlib is slow to import

    outcomes = [outcome for outcome in report.outcomes if len(outcome.known)]
    numbers = [outcome for outcome in outcomes if not outcome.classes]
    confusions = [(outcome, Confusion.of(outcome)) for outcome in outcomes if outcome.classes]
    is_multi_label = len(confusions) > 1 and all(len(outcome.classes) == 2 for outcome, _ in confusions)
    ranked = [x for x in outcomes if len(x.classes) == 2 and x.confidence is not None and x.actual[x.known].std()]
    ranked = ranked if report.overview else []
    worst = examples.worst(report)
    best = examples.best(report) if report.explain and outcomes else []
    highlights = examples.highlights(report, worst, best)
    _write(
        "page.html",
        path,
        title=report.title,
        report=report,
        curves={metric: charts.learning_curve(report.histories, metric) for metric in _curves(report)},
        numbers=numbers,
        has_bounds=any(outcome.bounds is not None and outcome.bounds.any() for outcome in numbers),
        parities=[(outcome, charts.parity(outcome)) for outcome in numbers[:MOST_FIGURES]],
        rankings=[(outcome, *charts.ranking_curves(outcome)) for outcome in ranked[:MOST_FIGURES]],
        labels=confusions if is_multi_label else [],
        confusions=[] if is_multi_label else confusions,
        worst=worst,
        best=[example for example in best if example.key in highlights and highlights[example.key].is_shaded],
        highlights=highlights,
        reasons=Counter(reason for _, reason in report.left_out).most_common(),
        most_figures=MOST_FIGURES,
        most_conflicts=MOST_CONFLICTS,
        most_rows=MOST_ROWS,
    )


def write_explanations(title: str, rows: Sequence[ExplainedRow], notes: Sequence[str], path: PathLike) -> None:
    from edgefuse.runs.report.shading import highlight  # matplotlib is slow to import

    shaded = [(row, highlight(row.shading, whole=True)) for row in rows]
    _write("explanations.html", path, title=title, rows=shaded, notes=notes)


def write_graph_explanations(title: str, rows: Sequence[ExplainedNode], notes: Sequence[str], path: PathLike) -> None:
    drawn = [(row, laid_out(row.nodes, row.edges)) for row in rows]
    _write("graph_explanations.html", path, title=title, rows=drawn, notes=notes)


def _curves(report: Report) -> list[str]:
    """The loss, and two more of the scores that each epoch has."""
    if not report.histories:
        return []
    scores = score_names.comparable(report.histories[0].validation[0], max(len(report.targets), 1))
    return ["loss", *(name for name in scores if name != "loss")][:3]


def _write(template: str, path: PathLike, **contents: Any) -> None:
    loader = jinja2.PackageLoader("edgefuse.runs.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        score=score_names.score_text,
        interval=score_names.interval_text,
        metric=score_names.score_title,
        target_title=score_names.target_title,
        remarks=score_names.remarks,
        names=_names,
        yields=yields,
        count="{:,}".format,
        clip=_clip,
    )
    environment.tests["higher_is_better"] = lambda metric: metric.startswith(HIGHER_IS_BETTER)
    page = environment.get_template(template).render(**contents)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _names(scores: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(chain(*scores)))


def _clip(value: object, length: int = 80) -> str:
    text = str(value)
    return text if len(text) <= length else text[: length - 1] + "…"
