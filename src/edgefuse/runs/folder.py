"""Claiming the folder of a run, so that none is overwritten and one that broke off goes on.

Until a run is finished, its folder has a subfolder with its plan and its checkpoints.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from edgefuse.common.atomic import DRAFT
from edgefuse.runs.notes import log
from edgefuse.runs.plans import Plan
from edgefuse.runs.storage import RUN, read_json, write_json

DEFAULT_PARENT = Path("edgefuse-runs")
UNFINISHED = "unfinished"
GRAPH = "graph"  # the subfolder for a graph on disk


def default_folder(name: str, plan: Plan, resume: bool) -> Path:
    """The first free one of name-1, name-2 and so on or, to resume, the last one with this plan."""
    stem = re.sub(r"[^\w-]+", "-", name.lower()).strip("-")[:60]
    if resume:
        last_first = sorted(DEFAULT_PARENT.glob(f"{stem}-*"), key=lambda path: (len(path.name), path.name))[::-1]
        changes = {folder: plan.changes_since(stored) for folder in last_first if (stored := _plan_in(folder))}
        if same := [folder for folder in changes if not changes[folder]]:
            return same[0]
        if unfinished := [folder for folder in changes if not is_finished(folder)]:
            log.warning(f"A new run begins, as {unfinished[0]} has different {', '.join(changes[unfinished[0]])}.")
    DEFAULT_PARENT.mkdir(exist_ok=True)
    return next(filter(_reserve, (DEFAULT_PARENT / f"{stem}-{number}" for number in count(1))))


def is_finished(folder: Path) -> bool:
    return (folder / RUN).exists()


@contextmanager
def claimed(folder: Path, plan: Plan, resume: bool) -> Iterator[None]:
    """Holds `folder` for this run alone. If the run fails before its first checkpoint, nothing is left of it."""
    _check_free(folder, plan, resume)
    work = folder / UNFINISHED
    if is_finished(folder):
        shutil.rmtree(work, ignore_errors=True)
        yield
        return
    is_default = folder.parent == DEFAULT_PARENT
    made = [folder, DEFAULT_PARENT] if is_default else [p for p in (folder, *folder.parents) if not p.exists()]
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"another process is training in {folder}") from None
    try:
        with lock:
            # A killed process leaves these, and an earlier release's have no lock that would tell.
            for draft in folder.glob(f"{DRAFT}????????/"):
                shutil.rmtree(draft)
            write_json(work / "plan.json", {"plan": plan.fields})
            yield
    finally:
        _tidy(folder, made)


def checkpoint_file(folder: Path, model: int, stage: str = "") -> Path:
    return folder / UNFINISHED / f"checkpoint-{model + 1}{stage}.safetensors"


def released_model(folder: Path) -> str | None:
    """The model of a run that version 0.1.0 began in `folder`. Its default was one network alone."""
    stored = _plan_in(folder)
    return stored["model"] if stored and "recipe" not in stored else None


def _reserve(folder: Path) -> bool:
    """In one step, so that runs that start together get different folders."""
    with suppress(FileExistsError):
        folder.mkdir()
        return True
    return False


def _tidy(folder: Path, made: list[Path]) -> None:
    if is_finished(folder):
        shutil.rmtree(folder / UNFINISHED)
    elif not any((folder / UNFINISHED).glob("*.safetensors")):
        for name in (GRAPH, UNFINISHED):
            shutil.rmtree(folder / name, ignore_errors=True)
        with suppress(OSError):  # not empty
            for path in made:
                path.rmdir()


def _check_free(folder: Path, plan: Plan, resume: bool) -> None:
    stored = _plan_in(folder)
    if stored is None:
        if folder.is_file() or any(_is_foreign(path.relative_to(folder)) for path in folder.rglob("*")):
            raise FileExistsError(f"{folder} exists and is not an empty folder; choose another")
    elif not resume:
        state = "a run; choose another" if is_finished(folder) else "an unfinished run; --resume it, or choose another"
        raise FileExistsError(f"{folder} already holds {state} folder")
    elif changes := plan.changes_since(stored):
        raise ValueError(f"can't resume the run in {folder} with different {', '.join(changes)}")


def _is_foreign(path: Path) -> bool:
    """Unless it is what a run leaves if it is killed before its plan is written."""
    return not re.fullmatch(rf"{UNFINISHED}(/lock|/{re.escape(DRAFT)}.*)?", path.as_posix())


def _plan_in(folder: Path) -> dict[str, Any] | None:
    files = (file for file in (folder / RUN, folder / UNFINISHED / "plan.json") if file.is_file())
    return next((read_json(file).get("plan") for file in files), None)
