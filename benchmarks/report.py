"""Results as Markdown tables, padded so that they also read well in a terminal."""

import platform
from collections.abc import Sequence
from importlib.metadata import distributions

import torch

from benchmarks.measure import OURS
from benchmarks.suite import Result, Verdict
from benchmarks.traffic import copy_bandwidth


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
        f"{machine}; {versions}.\nEach entry is the median time of forward plus backward, and the peak memory in "
        "PyTorch's allocator.\nThe speed-up is over the fastest other entry of its row, and the lowest comes first."
    )


def progress(result: Result) -> str:
    entries = "; ".join(f"{name} {_entry(result, name)}" for name in (*result.measurements, *result.failures))
    return f"{result.workload} on {result.graph.name}, width {result.width}: {_speedup(result)}  ({entries})"


def section(name: str, results: Sequence[Result], verdicts: Sequence[Verdict], late: Sequence[str] = ()) -> str:
    contenders = list(dict.fromkeys(own for result in results for own in (*result.measurements, *result.failures)))
    results = sorted(results, key=lambda result: result.speedup() or 0)
    cells = [
        [r.workload, r.graph.name, str(r.width), _speedup(r), *(_entry(r, c) for c in contenders)] for r in results
    ]
    claims = [[v.claim, v.measured, v.target, "yes" if v.met else "NO"] for v in verdicts]
    tables = [
        table(["workload", "graph", "width", "speed-up", *contenders], cells),
        table(["figure", "measured", "target", "met"], claims),
        f"The time ran out before {', '.join(late)}." * bool(late),
    ]
    return "\n\n".join([f"## {name}", *filter(None, tables)])


def _speedup(result: Result) -> str:
    speedup = result.speedup()
    return f"{speedup:.2f}x" if speedup else ""


def _entry(result: Result, contender: str) -> str:
    measurement = result.measurements.get(contender)
    if measurement is None:
        return result.failures.get(contender, "")
    entry = f"{milliseconds(measurement.seconds)}, {_rounded(measurement.peak_bytes / 1e6)} MB"
    if contender == OURS and result.bytes_addressed:
        entry += f", {result.bytes_addressed / measurement.seconds / 1e9:,.0f} GB/s"
    return entry if measurement.agrees else f"{entry}, DIFFERS by {measurement.error:.1e}"


def milliseconds(seconds: float) -> str:
    return f"{_rounded(seconds * 1e3)} ms"


def _rounded(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def table(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
