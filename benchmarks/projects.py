"""Training steps of DGL-LifeSci's, ALIGNN's and matgl's own models, on DGL and through `install_as_dgl()`.

A step batches the graphs, runs forward and backward, and updates the weights with Adam.
"""

import argparse
import importlib
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.importing import projects
from benchmarks.measure import OURS, TOLERANCE, interleaved_seconds, relative_error
from benchmarks.project_models import CASES, MATGL_CASES, without_dropout


def disagreement(name: str, count: int) -> tuple[float, dict]:
    """The error in results and gradients relative to DGL's, with its weights; and the case on each library."""
    cases = {library: CASES[name](projects(library == OURS, name in MATGL_CASES), count) for library in (OURS, "DGL")}
    cases[OURS][0].load_state_dict(cases["DGL"][0].state_dict())
    found = []
    for model, forward in cases.values():
        without_dropout(model)
        outputs = forward()
        parameters = [parameter for _, parameter in sorted(model.named_parameters()) if parameter.requires_grad]
        gradients = torch.autograd.grad(_loss(outputs), parameters, materialize_grads=True)
        found.append([tensor.detach() for tensor in (*outputs, *gradients)])
        model.train()
    return relative_error(*found), cases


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
    print("| Model | edgefuse, ms | DGL, ms | Speed-up | Error |\n| --- | --- | --- | --- | --- |")
    for name in options.models:
        error, cases = disagreement(name, options.batch)
        ours, theirs = interleaved_seconds({library: training_step(*case) for library, case in cases.items()}).values()
        verdict = f"{error:.0e}" + ("" if error <= TOLERANCE else " DISAGREES")
        print(f"| {name} | {1e3 * ours:.1f} | {1e3 * theirs:.1f} | {theirs / ours:.2f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
