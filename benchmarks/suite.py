"""What a suite is made of: workloads, the cells to run them in, and targets to hold the results to."""

import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from benchmarks.graphs import Graph
from benchmarks.measure import OURS, Measurement, Step

Workload = Callable[[Graph, int], dict[str, Step]]
"""From a graph and a width to each contender's step."""


@dataclass(frozen=True)
class Result:
    workload: str
    graph: Graph
    width: int
    measurements: Mapping[str, Measurement]
    failures: Mapping[str, str]  # of the contenders without a measurement
    bytes_addressed: int = 0  # by our GPU kernels

    def speedup(self, against: str | None = None) -> float | None:
        """How many times faster we are than `against`, by default the fastest of the others, if both ran."""
        others = [m.seconds for name, m in self.measurements.items() if name != OURS and against in (None, name)]
        return min(others) / self.measurements[OURS].seconds if others and OURS in self.measurements else None

    def memory_saving(self, against: str | None) -> float | None:
        """How many times our peak memory `against` took, if both ran."""
        if against not in self.measurements or OURS not in self.measurements:
            return None
        return self.measurements[against].peak_bytes / self.measurements[OURS].peak_bytes


@dataclass(frozen=True)
class Verdict:
    claim: str
    measured: str
    target: str
    met: bool


@dataclass(frozen=True)
class Target:
    """A lower bound on a summary of the speed-ups, or of another figure, in some cells."""

    claim: str
    at_least: float
    workloads: Collection[str]
    summary: Callable[[Iterable[float]], float] = statistics.geometric_mean
    against: str | None = None
    min_edges: int = 0
    figure: Callable[[Result, str | None], float | None] = Result.speedup

    def judge(self, results: Sequence[Result]) -> list[Verdict]:
        """The verdict, or none if no cell that it is about was run."""
        cells = [r for r in results if r.workload in self.workloads and r.graph.num_edges >= self.min_edges]
        speedups = [speedup for cell in cells if (speedup := self.figure(cell, self.against))]
        if not speedups:
            return []
        value = self.summary(speedups)
        claim = f"{self.claim} (cells: {len(speedups)})"
        return [Verdict(claim, f"{value:.2f}x", f"at least {self.at_least:.3g}x", value >= self.at_least)]


@dataclass(frozen=True)
class Suite:
    workloads: Mapping[str, Workload]
    widths: Mapping[str, Sequence[int]]  # by graph
    targets: Sequence[Target]
    costs: Mapping[str, Callable[[], Verdict]] = field(default_factory=dict)  # figures that involve no peer
    captured: bool = False  # in CUDA graphs, which takes Python out of every contender's time
    dtype: torch.dtype = torch.float32

    def accepts(self, result: Result) -> bool:
        """In half precision the peers may differ or fail: they round each partial sum, and lack some kernels."""
        if self.dtype is not torch.float32:
            return OURS not in result.failures
        fails = OURS in result.failures or any(why.startswith("FAILS") for why in result.failures.values())
        return not fails and all(own.agrees for own in result.measurements.values())
