"""Time forward plus backward of whole models from other packages, as they come and after `ef.accelerate`.

Geometries are QM9's, from the folder that EDGEFUSE_DATA names. Exits with 1 if any results or gradients differ.
"""

import argparse
import copy
import statistics
import sys
import warnings
from functools import partial

import torch

import edgefuse as ef
from benchmarks import report
from benchmarks.indexing.models import CASES, OTHERS, Case
from benchmarks.measure import OURS, Step, compare

SIZES = ("small", "medium", "large")


def steps_of(case: Case) -> dict[str, Step]:
    models = {"stock": case.model, OURS: ef.accelerate(copy.deepcopy(case.model))}
    outputs = case.call(case.model)
    total = sum(output.sum() for output in (outputs if isinstance(outputs, tuple) else [outputs]))
    weights = {name: x for name, x in case.model.named_parameters() if x.requires_grad}
    gradients = torch.autograd.grad(total, list(weights.values()), allow_unused=True)
    used = [name for name, gradient in zip(weights, gradients, strict=True) if gradient is not None]
    return {own: Step(partial(case.call, model), [*map(model.get_parameter, used)]) for own, model in models.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.indexing", description=__doc__)
    parser.add_argument("--model", nargs="+", choices=CASES, default=list(CASES), dest="models")
    parser.add_argument("--size", nargs="+", choices=SIZES, default=SIZES, dest="sizes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows, speedups, all_agree = [], {size: [] for size in options.sizes}, True
    for name in options.models:
        for size in options.sizes:
            torch.manual_seed(0)
            try:
                case = CASES[name](SIZES.index(size))
            except FileNotFoundError as error:
                print(f"skipping {name}; set EDGEFUSE_DATA to the folder that holds QM9 ({error})", file=sys.stderr)
                break
            stock, ours = compare(steps_of(case))[0].values()
            speedups[size] += [stock.seconds / ours.seconds] * (name in OTHERS)
            all_agree &= ours.agrees
            speedup = f"{stock.seconds / ours.seconds:.2f}" if ours.agrees else f"DIFFERS by {ours.error:.1e}"
            entries = (cell for own in (ours, stock) for cell in report.cost(own.seconds, own.peak_bytes))
            rows.append([name, str(case.edges), speedup, *entries])
            print(*rows[-1], sep="; ", file=sys.stderr)
    print(report.saved_table("indexing", ["model", "edges", "speed_up", *report.cost_columns(OURS, "stock")], rows))
    means = ", ".join(f"{size} {statistics.geometric_mean(own):.2f}x" for size, own in speedups.items() if own)
    print(f"\nGeometric means, without SevenNet and PaiNN: {means}.")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
