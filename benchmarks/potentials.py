"""Time interatomic potentials through their own ASE calculators, as they come and after `ef.accelerate`.

A call gives the energy, forces and stress of silicon whose atoms have moved, and includes the neighbour search. Each
contender runs in a process of its own, for its resident memory. Exits with 1 if any results differ.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import resource
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch import nn

import edgefuse as ef
from benchmarks import report
from benchmarks.peers import use_packages_kept_apart

SECONDS, FEWEST_CALLS = 1.5, 2
WARM_UPS = 5  # on a small crystal. `torch.compile` compiles again when the neighbour list first has another length
TOLERANCE = 1e-4  # of the largest force or stress


def sevennet() -> tuple[Any, nn.Module]:
    from sevenn.calculator import SevenNetCalculator

    calculator = SevenNetCalculator("7net-0", device="cpu")
    return calculator, calculator.model


def chgnet() -> tuple[Any, nn.Module]:
    from chgnet.model.dynamics import CHGNetCalculator

    calculator = CHGNetCalculator(use_device="cpu")
    return calculator, calculator.model


def mace(dtype: str) -> tuple[Any, nn.Module]:
    """The size of MACE-MP-0 medium, with random weights."""
    use_packages_kept_apart("mace")
    with torch.serialization.safe_globals([slice]):  # for the constants of its release of e3nn
        from e3nn.o3 import Irreps
    from mace import modules
    from mace.calculators import MACECalculator

    torch.manual_seed(0)
    torch.set_default_dtype(getattr(torch, dtype))
    block, elements = modules.RealAgnosticResidualInteractionBlock, range(1, 90)
    model = modules.ScaleShiftMACE(
        r_max=6.0,
        num_bessel=10,
        num_polynomial_cutoff=5,
        max_ell=3,
        correlation=3,
        interaction_cls=block,
        interaction_cls_first=block,
        num_interactions=2,
        gate=nn.functional.silu,
        hidden_irreps=Irreps("128x0e+128x1o"),
        MLP_irreps=Irreps("16x0e"),
        avg_num_neighbors=60.0,
        num_elements=len(elements),
        atomic_numbers=list(elements),
        atomic_energies=np.zeros(len(elements)),
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
    )
    calculator = MACECalculator(models=[model], device="cpu", default_dtype=dtype)
    return calculator, calculator.models[0]


def compile_convolutions(model: nn.Module) -> None:
    """Their tensor products and filter networks. With the gathers and scatters too, PyTorch 2.13's backward crashes."""
    for name, module in model.named_children():
        if name.endswith("convolution"):
            module.convolution.compile()
            module.weight_nn.compile()


# With the cells along each edge of the crystal. As it comes, MACE needs too much memory for the largest.
POTENTIALS: dict[str, tuple[Callable[[], tuple[Any, nn.Module]], tuple[int, ...]]] = {
    "sevennet": (sevennet, (2, 3, 6)),
    "chgnet": (chgnet, (2, 3, 6)),
    "mace-float32": (partial(mace, "float32"), (2, 3, 5)),
    "mace-float64": (partial(mace, "float64"), (2, 3, 4)),
}
CONTENDERS: dict[str, Callable[[nn.Module], object]] = {
    "stock": lambda model: None,
    "ours": ef.accelerate,
    "compiled": compile_convolutions,
}


class Timing(NamedTuple):
    first_seconds: float
    seconds: float
    peak_bytes: int  # above what the process held before the first call of this run
    results: list[np.ndarray]


def silicon(cells: int, seed: int) -> Any:
    from ase.build import bulk

    atoms = bulk("Si", cubic=True).repeat(cells)
    atoms.rattle(0.08, seed=seed)
    return atoms


def calculator_for(name: str, contender: str) -> Any:
    warnings.simplefilter("ignore")
    if contender == "compiled":
        import e3nn

        e3nn.set_optimization_defaults(jit_mode="eager")  # `torch.compile` can't see into TorchScript
    with contextlib.redirect_stdout(sys.stderr):
        calculator, model = POTENTIALS[name][0]()
    CONTENDERS[contender](model)
    return calculator


def timed_call(calculator: Any, cells: int, seed: int) -> tuple[float, list[np.ndarray]]:
    atoms = silicon(cells, seed)
    atoms.calc, start = calculator, time.perf_counter()
    results = [atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()]
    return time.perf_counter() - start, results


def timings(name: str, contender: str, sizes: list[int]) -> list[Timing]:
    """From the smallest crystal up, so that the peak so far is that of the last."""
    calculator, found = calculator_for(name, contender), []
    resident = psutil.Process().memory_info().rss
    for cells in sizes:
        calls = map(partial(timed_call, calculator, cells), itertools.count())
        (first, results), seconds = next(calls), []
        for _ in range(WARM_UPS if cells <= 3 else 1):
            next(calls)
        while len(seconds) < FEWEST_CALLS or sum(seconds) < SECONDS:
            seconds.append(next(calls)[0])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - resident
        found.append(Timing(first, statistics.median(seconds), peak, results))
    return found


def energy_drift(name: str, contender: str, steps: int) -> tuple[float, float]:
    """The change and the spread of the total energy in meV an atom: 8 atoms, from 1,000 K, in steps of 1 fs."""
    from ase import units
    from ase.md.velocitydistribution import MaxwellBoltzmannDistribution
    from ase.md.verlet import VelocityVerlet

    atoms = silicon(1, seed=0)
    atoms.calc = calculator_for(name, contender)
    MaxwellBoltzmannDistribution(atoms, temperature_K=1000, rng=np.random.default_rng(0))
    with ef.explain():  # so that even this small cell fuses
        totals = np.array([atoms.get_total_energy() for _ in VelocityVerlet(atoms, units.fs).irun(steps)])
    totals *= 1000 / len(atoms)
    return totals[-1] - totals[0], totals.std()


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def difference(ours: Timing, stock: Timing) -> float:
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours.results, stock.results, strict=True))


def cost(timing: Timing | None) -> list[str]:
    return report.cost(timing.seconds, timing.peak_bytes) if timing else ["", ""]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.potentials", description=__doc__)
    parser.add_argument("--model", nargs="*", choices=POTENTIALS, default=list(POTENTIALS), dest="models")
    parser.add_argument("--cells", nargs="+", type=int, help="along each edge of the crystal, of 8 atoms each")
    parser.add_argument("--no-compiled", action="store_true", help="leave out SevenNet under torch.compile")
    parser.add_argument("--dynamics", type=int, default=1000, metavar="STEPS", help="of SevenNet; 0 for none")
    options = parser.parse_args()
    rows, firsts, all_agree = [], [], True
    for name in options.models:
        sizes = sorted(options.cells or POTENTIALS[name][1])
        with TemporaryDirectory() as cache:
            os.environ["EDGEFUSE_CACHE"] = cache
            (cold,) = in_new_process(timings, name, "ours", sizes[1:2] or sizes)
            ours = in_new_process(timings, name, "ours", sizes)
            (warm,) = in_new_process(timings, name, "ours", sizes[1:2] or sizes)
        firsts.append([name, f"{cold.first_seconds:.1f}", f"{warm.first_seconds:.1f}"])
        stock = in_new_process(timings, name, "stock", sizes)
        with_compiler = name == "sevennet" and not options.no_compiled
        for cells, own, theirs in zip(sizes, ours, stock, strict=True):
            # A process for each size, so that it compiles for that one.
            (other,) = in_new_process(timings, name, "compiled", [cells]) if with_compiler else [None]
            all_agree &= (error := difference(own, theirs)) < TOLERANCE
            ratios = f"{theirs.seconds / own.seconds:.1f}", f"{own.peak_bytes / theirs.peak_bytes:.2f}", f"{error:.0e}"
            rows.append([name, str(8 * cells**3), *ratios, *cost(own), *cost(theirs), *cost(other)])
            print(*rows[-1], sep="; ", file=sys.stderr)
    costs = report.cost_columns("ours", "stock", "compiled")
    print(report.saved_table("potentials", ["model", "atoms", "speed_up", "memory_share", "difference", *costs], rows))
    print("\n" + report.saved_table("potentials-first-call", ["model", "empty_cache_s", "warm_cache_s"], firsts))
    if options.dynamics:
        drifts = {own: in_new_process(energy_drift, "sevennet", own, options.dynamics) for own in ("ours", "stock")}
        rows = [
            [own, str(options.dynamics), *(f"{figure:.4f}" for figure in figures)] for own, figures in drifts.items()
        ]
        header = ["contender", "steps", "drift_mev_per_atom", "spread_mev_per_atom"]
        print("\n" + report.saved_table("potentials-dynamics", header, rows))
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
