"""What fused, what didn't, and why."""

import contextlib
import os
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from edgefuse.engine.compiler.plan import Call, Pass, Plan, Stage
from edgefuse.engine.modes import setting_through_backward, state
from edgefuse.engine.topology import EDGE

_LIBRARIES = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(torch.__file__).parent}{os.sep}")


class Event(NamedTuple):
    """Its `kind` is "forward" or "backward" for a fused step, and "stored" or "eager" for work that didn't fuse.

    "python" says what `ef.fused` or `ef.accelerate` leaves to Python, which costs time but stores no messages.
    """

    kind: str
    detail: str
    line: str
    kernels: int = 0
    operations: int = 0  # in those kernels together: a measure of the work for each edge or node


class Report:
    """The message passing that ran inside `ef.explain()`. Print it, or read `events`."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    @property
    def fallbacks(self) -> list[Event]:
        return [event for event in self.events if event.kind in ("stored", "eager")]

    @property
    def fused(self) -> bool:
        """Whether something ran, and all of it in fused kernels."""
        return any(event.kind != "python" for event in self.events) and not self.fallbacks

    def kernels(self, kind: str = "forward") -> int:
        """How many kernels the forward or the backward steps took."""
        return sum(event.kernels for event in self.events if event.kind == kind)

    def __str__(self) -> str:
        labels = {"forward": "fused", "backward": "fused backward", "stored": "NOT FUSED", "eager": "NOT FUSED"}
        labels["python"] = "in Python"
        lines = [
            f"{labels[event.kind]}: {event.detail}{f' ({count} times)' if count > 1 else ''}\n    at {event.line}"
            for event, count in Counter(self.events).items()
        ]
        return "\n".join(lines) or "no message passing ran"


@contextlib.contextmanager
def explain() -> Iterator[Report]:
    """Collect what this thread's message passing does inside the block: what fused, what didn't, and why.

    Print the report to see each step with the line of your code that caused it.

    >>> g, x = ef.graph(([0, 1], [1, 0])), torch.ones(2, 4)
    >>> with ef.explain() as report:
    ...     result = ef.aggregate(g, ef.source(g, x).relu())
    >>> report.fused, report.kernels()
    (True, 1)
    """
    report = Report()
    with setting_through_backward("reports", (*state.reports, report)):
        yield report


def note(kind: str, detail: str, kernels: int = 0, operations: int = 0) -> None:
    if not torch.compiler.is_compiling():
        for report in state.reports:
            report.events.append(Event(kind, detail, _users_line(), kernels, operations))


def note_fused_for_show() -> None:
    note("python", "outside ef.explain(), a graph this small is left to PyTorch, which is quicker on it")


def count_events() -> int:
    return sum(len(report.events) for report in state.reports)


def note_plans(kind: str, plans: Sequence[Plan]) -> None:
    stages = [stage for plan in plans for stage in plan.stages]
    kernels = [step.kernel for stage in stages for step in getattr(stage, "steps", [stage]) if isinstance(step, Pass)]
    note(kind, ", ".join(map(_describe, stages)), len(kernels), sum(len(kernel.nodes) for kernel in kernels))


def _describe(stage: Stage) -> str:
    if isinstance(stage, Pass):
        if stage.kernel.side is EDGE:
            return "a kernel over blocks of edges"
        edges = "the edges of " if stage.kernel.has_edges else ""
        return f"a kernel over {edges}each {stage.kernel.side.name.lower()}"
    if isinstance(stage, Call):
        return "a matrix product" if any(node.op in ("linear", "outer") for node in stage.writes) else "work on weights"
    return f"in pieces [{', '.join(map(_describe, stage.steps))}]"


def _users_line() -> str:
    frames = traceback.extract_stack()
    outside = [
        frame for frame in frames if not frame.filename.startswith(_LIBRARIES) and frame.filename != contextlib.__file__
    ]
    frame = (outside or frames)[-1]
    return f"{frame.filename}:{frame.lineno}: {frame.line}"
