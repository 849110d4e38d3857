"""Results as Markdown tables, padded so that they also read well in a terminal."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

import torch

from benchmarks.measure import Measurement
from benchmarks.suite import Result, Verdict


def preamble() -> str:
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "dgl", "torch-geometric"))
    return (
        f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()}; "
        f"{versions}.\nEach entry is the median time of forward plus backward, and the peak memory in PyTorch's "
        "allocator.\nThe speed-up is over the fastest other entry of its row."
    )


def progress(result: Result) -> str:
    entries = "; ".join(f"{name} {_entry(measurement)}" for name, measurement in result.measurements.items())
    return f"{result.workload} on {result.graph.name}, width {result.width}: {_speedup(result)}  ({entries})"


def section(name: str, results: Sequence[Result], verdicts: Sequence[Verdict]) -> str:
    contenders = list(dict.fromkeys(contender for result in results for contender in result.measurements))
    cells = [
        [r.workload, r.graph.name, str(r.width), _speedup(r), *(_entry(r.measurements.get(c)) for c in contenders)]
        for r in results
    ]
    claims = [[v.claim, v.measured, v.target, "yes" if v.met else "NO"] for v in verdicts]
    tables = [
        _table(["workload", "graph", "width", "speed-up", *contenders], cells),
        _table(["figure", "measured", "target", "met"], claims),
    ]
    return "\n\n".join([f"## {name}", *filter(None, tables)])


def _speedup(result: Result) -> str:
    speedup = result.speedup()
    return f"{speedup:.2f}x" if speedup else ""


def _entry(measurement: Measurement | None) -> str:
    if measurement is None:
        return ""
    entry = f"{_rounded(measurement.seconds * 1e3)} ms, {_rounded(measurement.peak_bytes / 1e6)} MB"
    return entry if measurement.agrees else f"{entry}, DIFFERS by {measurement.error:.1e}"


def _rounded(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
