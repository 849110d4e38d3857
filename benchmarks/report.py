"""Results as tables, which are printed as padded Markdown and saved as CSV files like those in docs/results.

Numbers are bare, and a column's name ends in its unit.
"""

import csv
import os
import platform
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

import torch

from benchmarks.measure import OURS
from benchmarks.suite import Result, Verdict
from benchmarks.traffic import copy_bandwidth

FOLDER = Path(__file__).parents[1] / "build" / "results"


def preamble(device: str) -> str:
    if device == "cuda":
        machine = f"{torch.cuda.get_device_name()}, which copies at {copy_bandwidth() / 1e9:,.0f} GB/s"
    else:
        machine = (
            f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()}"
        )
    packages = ["torch", "torch-geometric", *(["triton", "e3nn"] if device == "cuda" else ["dgl"])]
    versions = ", ".join(f"{name} {own.version}" for name in packages for own in distributions(name=name))
    return (
        f"{machine}; {versions}.\nTimes are medians of forward plus backward, and memory is the peak in "
        "PyTorch's allocator.\nThe speed-up is over the fastest other contender of its row, and the lowest comes first."
    )


def progress(result: Result) -> str:
    times = [f"{name} {milliseconds(own.seconds)} ms" for name, own in result.measurements.items()]
    return f"{result.workload} on {result.graph.name}, width {result.width}: {'; '.join([*times, *_faults(result)])}"


def section(name: str, results: Sequence[Result], verdicts: Sequence[Verdict], late: Sequence[str] = ()) -> str:
    contenders = list(dict.fromkeys(own for result in results for own in result.measurements))
    header = ["workload", "graph", "width", "speed_up", *cost_columns(*contenders), "ours_gb_per_s", "faults"]
    rows = [_row(result, contenders) for result in sorted(results, key=lambda result: result.speedup() or 0)]
    claims = [[v.claim, v.measured, v.target, "yes" if v.met else "NO"] for v in verdicts]
    tables = [
        saved_table(name, header, rows),
        _markdown(["figure", "measured", "target", "met"], claims),
        f"The time ran out before {', '.join(late)}." * bool(late),
    ]
    return "\n\n".join([f"## {name}", *filter(None, tables)])


def _row(result: Result, contenders: Sequence[str]) -> list[str]:
    speedup, measured = result.speedup(), result.measurements
    row = [result.workload, result.graph.name, str(result.width), f"{speedup:.2f}" if speedup else ""]
    for own in map(measured.get, contenders):
        row += cost(own.seconds, own.peak_bytes) if own else ["", ""]
    rate = f"{result.bytes_addressed / measured[OURS].seconds / 1e9:.0f}" if result.bytes_addressed else ""
    return [*row, rate, "; ".join(_faults(result))]


def _faults(result: Result) -> list[str]:
    differing = {name: f"DIFFERS by {own.error:.1e}" for name, own in result.measurements.items() if not own.agrees}
    return [f"{name}: {fault}" for name, fault in {**differing, **result.failures}.items()]


def column(subject: str, unit: str) -> str:
    return f"{subject}_{unit}".replace("-", "_")


def cost_columns(*contenders: str) -> list[str]:
    return [column(contender, unit) for contender in contenders for unit in ("ms", "mb")]


def cost(seconds: float, peak_bytes: int) -> list[str]:
    return [milliseconds(seconds), _rounded(peak_bytes / 1e6)]


def milliseconds(seconds: float) -> str:
    return _rounded(seconds * 1e3)


def _rounded(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def saved_table(name: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Saves the table as a CSV file, without its empty columns, and returns it as Markdown."""
    if not rows:
        return ""
    header, *rows = zip(*(cells for cells in zip(header, *rows, strict=True) if any(cells[1:])), strict=True)
    held_to = "-avx2" if os.environ.get("EDGEFUSE_CPU") == "avx2" else ""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / f"{name}{held_to}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
    return _markdown(header, rows)


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, cells)) for cells in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
