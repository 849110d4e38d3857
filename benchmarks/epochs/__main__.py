"""Train one model from the same weights in each library, and time its epochs: batching, steps and optimiser.

The data is read from the folder that EDGEFUSE_DATA names. Exits with 1 if the libraries' first outputs differ.
"""

import argparse
import statistics
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from sklearn.metrics import roc_auc_score
from torch.profiler import profile

from benchmarks import report
from benchmarks.epochs.jobs import JOBS, Trainer
from benchmarks.measure import OURS, TOLERANCE, seconds_of

PEERS = ["dgl", "pyg", "pyg-compiled"]
PRODUCTS = ("aten::mm", "aten::addmm", "aten::bmm")
TURNS = 5
OUT_OF_THE_RACE = 1.5  # a peer this many times behind the fastest peer stops after its first turn


class Score(NamedTuple):
    merit: float
    name: str
    text: str


class Outcome(NamedTuple):
    seconds: float
    score: Score | None  # the best after any turn, if it took them all


def dense_floor(peer: Trainer) -> float:
    """The time that an epoch spends in PyTorch's dense matrix products, which no model can do without."""
    with profile() as recording:
        peer.epoch()
    events = [event for event in recording.events() if event.name in PRODUCTS]
    return sum(event.self_cpu_time_total for event in events if not _is_sparse(event)) / 1e6


def _is_sparse(event: Any) -> bool:
    return event is not None and ("SPMM" in event.name or _is_sparse(event.cpu_parent))


def race(trainers: Mapping[str, Trainer], epochs: int) -> dict[str, Outcome]:
    """The contenders take turns, so that a change in the machine's speed hits everyone."""
    for trainer in trainers.values():
        trainer.epoch()  # compiles
    times: dict[str, list[float]] = {name: [] for name in trainers}
    scores: dict[str, list[Score]] = {name: [] for name in trainers}
    racing = list(trainers)
    for turn in torch.arange(epochs).chunk(TURNS):
        for name in racing:
            times[name] += [seconds_of(trainers[name].epoch) for _ in turn]
            scores[name].append(score(trainers[name]))
        fastest_peer = min(min(times[name]) for name in trainers if name in PEERS)
        racing = [name for name in racing if name not in PEERS or min(times[name]) < OUT_OF_THE_RACE * fastest_peer]
    return {
        name: Outcome(statistics.median(own), max(scores[name]) if len(own) == epochs else None)
        for name, own in times.items()
    }


def score(trainer: Trainer) -> Score:
    outputs, targets = trainer.test()
    if targets.is_floating_point():
        error = float((outputs - targets).abs().mean())
        return Score(-error, "MAE", f"{error:.3f}")
    if targets.bincount().max() > 0.7 * len(targets):  # accuracy would say little
        auc = roc_auc_score(targets, outputs.softmax(1)[:, 1])
        return Score(auc, "AUC", f"{auc:.3f}")
    accuracy = float((outputs.argmax(1) == targets).float().mean())
    return Score(accuracy, "accuracy", f"{accuracy:.3f}")


def cells(outcome: Outcome | None) -> list[str]:
    if outcome is None:
        return ["", ""]
    return [report.milliseconds(outcome.seconds), outcome.score.text if outcome.score else ""]


def agree(trainers: Mapping[str, Trainer]) -> bool:
    first, *others = (trainer.test()[0] for trainer in trainers.values())
    return all((other - first).norm() <= TOLERANCE * first.norm() for other in others)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.epochs", description=__doc__)
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS), metavar="NAME", help=", ".join(JOBS))
    parser.add_argument("--contender", nargs="+", choices=PEERS, default=PEERS, dest="peers")
    options = parser.parse_args()
    rows, ratios, all_agree = [], [], True
    for name in options.job:
        torch.manual_seed(0)
        try:
            trainers = {own: each for own, each in JOBS[name].trainers().items() if own in (OURS, *options.peers)}
        except FileNotFoundError as error:
            print(f"skipping {name}; set EDGEFUSE_DATA to the folder that holds it ({error})", file=sys.stderr)
            continue
        peers = [peer for peer in options.peers if peer in trainers]
        if not peers:
            continue
        all_agree &= (same := agree(trainers))
        outcomes = race(trainers, JOBS[name].epochs)
        speedup = min(outcomes[peer].seconds for peer in peers) / outcomes[OURS].seconds
        ratios += [speedup] if JOBS[name].is_in_mean else []
        entries = [cell for own in (OURS, *options.peers) for cell in cells(outcomes.get(own))]
        floor = report.milliseconds(dense_floor(trainers[peers[0]]))
        rows.append([name, f"{speedup:.2f}" if same else "DIFFERS", outcomes[OURS].score.name, *entries, floor])
        print(*rows[-1], sep="; ", file=sys.stderr)
    columns = [report.column(own, unit) for own in (OURS, *options.peers) for unit in ("ms", "score")]
    print(report.saved_table("epochs", ["job", "speed_up", "score", *columns, "dense_products_ms"], rows))
    if ratios:
        print(f"\nOur models: geometric mean {statistics.geometric_mean(ratios):.2f}x; worst {min(ratios):.2f}x.")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
