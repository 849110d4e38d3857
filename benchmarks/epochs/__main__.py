"""Train one model from the same weights in each library, and time its epochs: batching, steps and optimiser.

The data is read from the folder that EDGEFUSE_DATA names. Exits with 1 if the libraries' first outputs differ.
"""

import argparse
import statistics
import sys
from collections.abc import Mapping
from typing import NamedTuple

import torch

from benchmarks import report
from benchmarks.epochs.jobs import JOBS, Trainer
from benchmarks.measure import OURS, TOLERANCE, seconds_of

CONTENDERS = [OURS, "dgl", "pyg", "pyg-compiled"]
TURNS = 5
OUT_OF_THE_RACE = 3  # a peer this many times behind the fastest peer stops after its first turn


class Outcome(NamedTuple):
    seconds: float
    score: str  # if it trained to the end


def race(trainers: Mapping[str, Trainer], epochs: int) -> dict[str, Outcome]:
    """The contenders take turns, so that a change in the machine's speed hits everyone."""
    for trainer in trainers.values():
        trainer.epoch()  # compiles
    times: dict[str, list[float]] = {name: [] for name in trainers}
    racing = list(trainers)
    for turn in torch.arange(epochs).chunk(TURNS):
        for name in racing:
            times[name] += [seconds_of(trainers[name].epoch) for _ in turn]
        fastest_peer = min((min(times[name]) for name in trainers if name != OURS), default=0)
        racing = [name for name in racing if name == OURS or min(times[name]) < OUT_OF_THE_RACE * fastest_peer]
    return {
        name: Outcome(statistics.median(own), score(trainers[name]) if len(own) == epochs else "")
        for name, own in times.items()
    }


def score(trainer: Trainer) -> str:
    outputs, targets = trainer.test()
    if targets.is_floating_point():
        return f"MAE {(outputs - targets).abs().mean():.3f}"
    return f"{(outputs.argmax(1) == targets).float().mean():.1%}"


def agree(trainers: Mapping[str, Trainer]) -> bool:
    first, *others = (trainer.test()[0] for trainer in trainers.values())
    return all((other - first).norm() <= TOLERANCE * first.norm() for other in others)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.epochs", description=__doc__)
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS), metavar="NAME", help=", ".join(JOBS))
    parser.add_argument("--contender", nargs="+", choices=CONTENDERS[1:], default=CONTENDERS[1:], dest="peers")
    options = parser.parse_args()
    rows, ratios, all_agree = [], [], True
    for name in options.job:
        torch.manual_seed(0)
        try:
            trainers = {own: each for own, each in JOBS[name].trainers().items() if own in (OURS, *options.peers)}
        except FileNotFoundError as error:
            print(f"skipping {name}; set EDGEFUSE_DATA to the folder that holds it ({error})", file=sys.stderr)
            continue
        all_agree &= (same := agree(trainers))
        outcomes = race(trainers, JOBS[name].epochs)
        ratios.append(min(outcomes[peer].seconds for peer in options.peers) / outcomes[OURS].seconds)
        entries = [", ".join(filter(None, [report.milliseconds(own.seconds), own.score])) for own in outcomes.values()]
        rows.append([name, f"{ratios[-1]:.2f}x" if same else "DIFFERS", *entries])
        print(*rows[-1], sep="; ", file=sys.stderr)
    if rows:
        print(report.table(["job", "speed-up", *outcomes], rows))
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x; worst {min(ratios):.2f}x.")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
