"""From a kind of data to a finished run in its folder."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from edgefuse.formats.files import PathLike
from edgefuse.runs.earlier import Earlier
from edgefuse.runs.folder import claimed, default_folder, is_finished, released_model
from edgefuse.runs.kind import Kind, as_list
from edgefuse.runs.kinds.routing import suited
from edgefuse.runs.notes import collected_notes
from edgefuse.runs.plans import Plan
from edgefuse.runs.problem import read_problem
from edgefuse.runs.report import write_report
from edgefuse.runs.reporting import report_on
from edgefuse.runs.results import summary, write_rows
from edgefuse.runs.settings import Settings, usable_device
from edgefuse.runs.trained import Run, load, save
from edgefuse.runs.trainer import Trainer
from edgefuse.training import ranks


def train(
    kind: Kind,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    device: torch.device | str | None = None,
    progress: bool = False,
    **options: Any,
) -> Run | None:
    """Trains on `kind` with the `options` of `Settings`, scores the result, and stores it in the folder `out`.

    With `resume`, a run that broke off goes on, a finished one is returned, and a missing one begins. Of the processes
    that `torchrun` starts, the first writes the run and returns it, and the others return None.

    >>> run = ef.runs.train(ef.runs.dataset("cora"), epochs=2, out="cora-run")
    >>> run.result["rows"]
    {'train': 140, 'validation': 500, 'test': 1000}
    """
    settings, start = Settings(**options), time.perf_counter()
    plain_model = kind.plain_model or next(iter(kind.recipes))
    if resume and out and settings.model is None and released_model(Path(out).expanduser()) == plain_model:
        settings = replace(settings, model=plain_model)
    kind = replace(kind, missing=tuple(as_list(settings.missing or kind.missing)))
    kind, settings = suited(kind, settings)
    name, recipe = settings.recipe(kind)
    earlier = Earlier.open(kind, settings)
    with ExitStack() as stack:
        device = stack.enter_context(ranks.joined(usable_device(device)))
        notes, plan = stack.enter_context(collected_notes()), Plan.of(kind, settings)
        ranks.check_same(plan.fields)
        stem = f"{kind.title().partition('.')[0]}-{name}"
        folder = Path(ranks.from_first(lambda: str(out or default_folder(stem, plan, resume)))).expanduser()
        if ranks.is_first():
            stack.enter_context(claimed(folder, plan, resume))
        if ranks.from_first(lambda: is_finished(folder)):
            return load(folder, None if settings.names_model else recipe) if ranks.is_first() else None

        kind = kind.at(folder)
        problem = read_problem(kind, settings, earlier)
        recipe = earlier.recipe if earlier else settings.recipe(kind, len(problem.splits[0]["train"]))[1]
        title = f"{name.upper()} on {kind.title()}"
        shown = title if progress and ranks.is_first() else None
        trainer = Trainer(problem, settings, recipe, earlier, device, folder, shown)
        stack.enter_context(torch.random.fork_rng([]))
        results = list(trainer.results())
        if not ranks.is_first():
            return None

        facts = {"run": str(folder), "kind": kind.name, "data": kind.title(), "model": name, "seed": settings.seed}
        facts |= {"device": str(device), "seconds": round(time.perf_counter() - start, 2), "notes": notes}
        run = Run(
            folder,
            facts | summary(problem, results, settings),
            kind,
            [result.fold for result in results],
            recipe.batch_size,
        )
        write_rows(folder, problem, results)
        write_report(report_on(problem, results, run.result, device), folder / "report.html")
        save(run, plan.fields, recipe)
        return run
