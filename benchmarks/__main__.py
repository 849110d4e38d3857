"""Time forward plus backward beside DGL, PyG, cuSPARSE and e3nn, and check that the results agree.

Real graphs other than Cora are read from the folder that EDGEFUSE_DATA names. Each suite's table is also saved in
build/results. Exits with 1 if any results differ, if edgefuse fails in a cell, or if the time runs out.
"""

import argparse
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks import graphs, report, traffic
from benchmarks.gpu import warming
from benchmarks.measure import OURS, Step, compare, results_of
from benchmarks.suite import Result, Suite
from benchmarks.suites import CPU_SUITES, GPU_SUITES, SUITES

CONTENDERS = ["ours", "ours-builtin", "ours-uncompiled", "dgl", "pyg", "pyg-compiled", "pyg-sparse", "pyg-cached"]
CONTENDERS += ["torch", "cusparse", "e3nn"]
GPU_SECONDS = 440  # no cell begins later, so that the whole run takes under eight minutes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)

    def several(flag: str, choices: list[str], meaning: str) -> None:
        explanation = f"{meaning}: {', '.join(choices)}"
        parser.add_argument(flag, nargs="+", default=[], choices=choices, metavar="NAME", help=explanation)

    every_suite = [*CPU_SUITES.values(), *GPU_SUITES.values()]
    workloads = list({name: None for suite in every_suite for name in (*suite.workloads, *suite.costs)})
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=SUITES, default=device, help="by default a GPU, if there is one")
    parser.add_argument("--rehearse", action="store_true", help="run the GPU's suites on the CPU, on a tiny graph")
    several("--suite", list(CPU_SUITES | GPU_SUITES), "only these suites")
    several("--workload", workloads, "only these workloads")
    several("--graph", list(graphs.PAIRS), "these graphs in place of each suite's own")
    parser.add_argument("--width", nargs="+", type=int, default=[], help="these widths in place of each graph's own")
    several("--contender", CONTENDERS, "only these contenders")
    several("--skip", CONTENDERS, "all contenders but these")
    parser.add_argument("--seconds", type=float, help=f"begin no cell after this long; on a GPU {GPU_SECONDS}")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the tables to this file")
    parser.add_argument("--warm", nargs=2, type=int, help=argparse.SUPPRESS)  # this process's turn, and their number
    options = parser.parse_args()
    if options.rehearse:
        options.device, options.graph = "cpu", options.graph or ["tiny"]
        options.skip = [*options.skip, "dgl", "pyg-sparse", "pyg-cached"]
    return options


def chosen_suites(options: argparse.Namespace) -> dict[str, Suite]:
    suites = GPU_SUITES if options.rehearse else SUITES[options.device]
    suites = {name: suite for name, suite in suites.items() if not (suite.captured and options.rehearse)}
    return {name: suite for name, suite in suites.items() if name in (options.suite or suites)}


def cells(suite: Suite, options: argparse.Namespace) -> Iterator[tuple[str, str, int]]:
    """Each one's workload, graph and width."""
    usual_widths = next(iter(suite.widths.values()))
    for workload in suite.workloads:
        if workload in (options.workload or suite.workloads):
            for graph in options.graph or suite.widths:
                yield from ((workload, graph, n) for n in options.width or suite.widths.get(graph, usual_widths))


def prepared(
    suite: Suite, workload: str, name: str, width: int, options: argparse.Namespace
) -> tuple[graphs.Graph, dict[str, Step]] | None:
    try:
        graph = graphs.load(name, options.device)
    except FileNotFoundError as error:
        print(f"skipping {name}; set EDGEFUSE_DATA to the folder that holds it ({error})", file=sys.stderr)
        return None
    graph = graph if suite.dtype is graph.dtype else replace(graph, dtype=suite.dtype)
    torch.manual_seed(0)
    contenders = set(options.contender or CONTENDERS) - set(options.skip)
    steps = {own: step for own, step in suite.workloads[workload](graph, width).items() if own in contenders}
    return (graph, steps) if steps else None


def warm(options: argparse.Namespace) -> None:
    """Run this process's share of the workloads once."""
    warming.keep_no_tuning()
    turn, count = options.warm
    shares: dict[tuple[str, str], int] = {}
    for name, suite in chosen_suites(options).items():
        for cell in cells(suite, options) if not suite.captured else ():
            is_ours = shares.setdefault((name, cell[0]), len(shares) % count) == turn
            if is_ours and (found := prepared(suite, *cell, options)):
                for own in found[1].keys() & warming.COMPILING:
                    results_of(found[1][own])
                torch.cuda.empty_cache()


def run(suite: Suite, options: argparse.Namespace, deadline: float) -> Iterator[Result | str]:
    """For each cell, its result, or its name if the time has run out."""
    for workload, name, width in cells(suite, options):
        if time.monotonic() > deadline:
            yield f"{workload} on {name}"
        elif found := prepared(suite, workload, name, width, options):
            graph, steps = found
            measurements, failures = compare(steps, suite.captured)
            moved = traffic.bytes_addressed(steps[OURS]) if graph.on_gpu and OURS in measurements else 0
            result = Result(workload, graph, width, measurements, failures, moved)
            print(report.progress(result), file=sys.stderr)
            yield result


def main() -> int:
    options = parse_arguments()
    if options.warm:
        warm(options)
        return 0
    on_gpu, unfiltered = options.device == "cuda", not (options.workload or options.graph or options.width)
    deadline = time.monotonic() + (options.seconds or (GPU_SECONDS if on_gpu else math.inf))
    if on_gpu or options.rehearse:
        warming.in_other_processes(sys.argv[1:], options.device)
    sections, is_sound = [report.preamble(options.device)], True
    prefix = "gpu-" if on_gpu else "rehearsed-" if options.rehearse else ""
    print(sections[0])
    for name, suite in chosen_suites(options).items():
        outcomes = list(run(suite, options, deadline))
        results, late = ([own for own in outcomes if isinstance(own, kind)] for kind in (Result, str))
        is_sound &= not late and all(suite.accepts(result) for result in results)
        verdicts = [verdict for target in suite.targets for verdict in target.judge(results)]
        verdicts += [measure() for cost, measure in suite.costs.items() if unfiltered or cost in options.workload]
        if outcomes or verdicts:
            sections.append(report.section(prefix + name, results, verdicts, late))
            print(f"\n{sections[-1]}", flush=True)
        if options.markdown:
            options.markdown.write_text("\n\n".join(sections) + "\n")
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
