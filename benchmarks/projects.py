"""Training steps of DGL-LifeSci's, ALIGNN's and matgl's own models, on DGL and through `install_as_dgl()`.

A step batches the graphs, runs forward and backward, and updates the weights with Adam. The stand-in is timed alone,
and with `ef.accelerate(model)`.
"""

import argparse
import importlib
import statistics
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

import edgefuse as ef
from benchmarks.importing import projects
from benchmarks.measure import OURS, TOLERANCE, interleaved_seconds, relative_error
from benchmarks.project_models import CASES, MATGL_CASES, without_dropout
from benchmarks.report import saved_table

NOISE = 3e-6
STAND_IN = "stand-in"  # without `accelerate`


def disagreement(name: str, count: int) -> tuple[float, dict]:
    """The larger error in results and gradients relative to DGL's, with its weights; and each contender's case."""
    cases = {who: CASES[name](projects(who != "DGL", name in MATGL_CASES), count) for who in (STAND_IN, OURS, "DGL")}
    ef.accelerate(cases[OURS][0])
    found = {}
    for who, (model, forward) in cases.items():
        model.load_state_dict(cases["DGL"][0].state_dict())
        without_dropout(model)
        outputs = forward()
        parameters = [parameter for _, parameter in sorted(model.named_parameters()) if parameter.requires_grad]
        gradients = torch.autograd.grad(_loss(outputs), parameters, materialize_grads=True)
        # Each result is judged by itself, as forces may be far below the energy.
        found[who] = [*([output.detach()] for output in outputs), _without_noise(gradients)]
        model.train()
    pairs = [pair for who in (STAND_IN, OURS) for pair in zip(found[who], found["DGL"], strict=True)]
    errors = torch.tensor([relative_error(*pair) for pair in pairs])
    return float(errors.max()), cases  # unlike Python's, this maximum keeps a NaN


def _without_noise(gradients: Sequence[Tensor]) -> list[Tensor]:
    """A bias before a batch norm has no gradient on paper. DGL's rounding leaves it a millionth of the largest."""
    floor = NOISE * max(gradient.norm() for gradient in gradients)
    return [gradient * (gradient.norm() > floor) for gradient in gradients]


def _loss(outputs: list[Tensor]) -> Tensor:
    return sum((y - torch.arange(y.numel()).cos().view(y.shape)).square().mean() for y in outputs)


def training_step(model: nn.Module, forward: Callable[[], list[Tensor]]) -> Callable[[], None]:
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-4)

    def step() -> None:
        optimiser.zero_grad()
        _loss(forward()).backward()
        optimiser.step()

    for _ in range(2):
        step()
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), help=f"any of {', '.join(CASES)}")
    parser.add_argument("--batch", type=int, default=64, help="molecules in a batch; crystals are an eighth as many")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    importlib.import_module("benchmarks.peers").dgl()  # only here: it changes settings of torch.compile
    rows, gains = [], []
    for name in options.models:
        error, cases = disagreement(name, options.batch)
        *ours, theirs = interleaved_seconds({who: training_step(*case) for who, case in cases.items()}).values()
        gains.append([theirs / seconds for seconds in ours])
        rows.append([name, f"{1e3 * theirs:.1f}", *(f"{gain:.2f}" for gain in gains[-1])])
        print(f"{name}: error {error:.0e}" + ("" if error <= TOLERANCE else " DISAGREES"), flush=True)
    print(saved_table("projects", ["model", "dgl_ms", "stand_in_speed_up", "accelerated_speed_up"], rows))
    plain, accelerated = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(f"\nGeometric means: {plain:.2f}× for the stand-in, and {accelerated:.2f}× accelerated.")


if __name__ == "__main__":
    main()
