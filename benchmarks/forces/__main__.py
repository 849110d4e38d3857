"""Time training steps of a force field and of a model with triplets, from the same weights in each library.

A step builds its graphs from neighbour lists, runs forward and backward, and updates the weights with Adam. Geometries
are QM9's, from the folder that EDGEFUSE_DATA names. Exits with 1 if any results or gradients differ.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial
from tempfile import TemporaryDirectory

import torch
from torch import nn

from benchmarks import report
from benchmarks.costs import printed_by
from benchmarks.forces import systems
from benchmarks.forces.contenders import PEERS, TASKS, Predict, contenders
from benchmarks.measure import OURS, TOLERANCE, Step, interleaved_seconds, peak_bytes, relative_error, seconds_of

SYSTEMS = {"molecules": systems.molecules, "cluster": systems.cluster}


def training(model: nn.Module, predict: Predict, batches: Sequence[systems.Batch]) -> Callable[[], None]:
    """A step on each batch. The targets are zeros, which cost what any others would."""
    optimiser = torch.optim.Adam(model.parameters(), 1e-5, fused=True)

    def steps() -> None:
        for batch in batches:
            optimiser.zero_grad()
            sum(output.square().mean() for output in predict(batch)).backward()
            optimiser.step()

    return steps


def compare(name: str, batches: Sequence[systems.Batch], peers: Sequence[str]) -> tuple[list[str], bool]:
    """A row of the table, and whether all agree."""
    torch.manual_seed(0)
    model = TASKS[name].model()
    racing = {own: predict for own, predict in contenders(TASKS[name], model).items() if own in (OURS, *peers)}
    steps = {own: Step(partial(predict, batches[0]), list(model.parameters())) for own, predict in racing.items()}
    found = {own: [tensor.detach() for tensor in step()] for own, step in steps.items()}
    error = max(relative_error(own, found[OURS]) for own in found.values())
    peaks = {own: peak_bytes(step) for own, step in steps.items()}
    passes = {own: training(model, predict, batches) for own, predict in racing.items()}
    for warm_up in passes.values():
        warm_up()
    seconds = interleaved_seconds(passes)
    fastest = min(peers, key=seconds.__getitem__)
    speedup = f"{seconds[fastest] / seconds[OURS]:.2f}" if error <= TOLERANCE else f"DIFFERS by {error:.1e}"
    entries = [cell for own in (OURS, *peers) for cell in report.cost(seconds[own] / len(batches), peaks[own])]
    return [speedup, f"{peaks[OURS] / peaks[fastest]:.2f}", *entries], error <= TOLERANCE


def first_step_seconds(name: str) -> float:
    task = TASKS[name]
    model = task.model()
    return seconds_of(training(model, contenders(task, model)[OURS], systems.molecules(task.triplets, batches=1)))


def first_steps(name: str) -> list[str]:
    """Each in a new process: with an empty kernel cache, and then with what that one left."""
    code = f"from benchmarks.forces.__main__ import first_step_seconds; print(first_step_seconds({name!r}))"
    with TemporaryDirectory() as cache:
        return [name, *(f"{printed_by(code, EDGEFUSE_CACHE=cache):.2f}" for _ in range(2))]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.forces", description=__doc__)
    parser.add_argument("--model", nargs="+", choices=TASKS, default=list(TASKS), dest="models")
    parser.add_argument("--system", nargs="*", choices=SYSTEMS, default=list(SYSTEMS), dest="systems")
    parser.add_argument("--contender", nargs="+", choices=PEERS, default=PEERS, dest="peers")
    parser.add_argument("--no-first-step", action="store_true", help="leave out the first steps, which compile")
    options = parser.parse_args()
    try:
        systems.molecules(triplets=False, batches=1)
    except FileNotFoundError as error:
        print(f"skipping all; set EDGEFUSE_DATA to the folder that holds QM9 ({error})", file=sys.stderr)
        return 0
    rows, all_agree = [], True
    for name in options.models:
        for system in options.systems:
            batches = SYSTEMS[system](TASKS[name].triplets)
            edges, *triplets = (str(graph.index.shape[1]) for graph in batches[0].graphs)
            entries, agree = compare(name, batches, options.peers)
            rows.append([name, system, str(len(batches[0].elements)), edges, *(triplets or [""]), *entries])
            all_agree &= agree
            print(*rows[-1], sep="; ", file=sys.stderr)
    header = ["model", "system", "atoms", "edges", "triplets", "speed_up", "memory_share"]
    print(report.saved_table("forces", [*header, *report.cost_columns(OURS, *options.peers)], rows))
    print("\nTargets: at least 3x the fastest peer, with under a third of its memory.", flush=True)
    if not options.no_first_step:
        rows = list(map(first_steps, options.models))
        print("\n" + report.saved_table("forces-first-step", ["model", "empty_cache_s", "warm_cache_s"], rows))
        print("\nTargets: at most 5 s and 1 s.")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
