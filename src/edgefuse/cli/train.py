"""`edgefuse train`."""

import argparse
import dataclasses
import json
import time
from collections.abc import Callable

import torch
from tqdm import tqdm

from edgefuse.data import load_cora
from edgefuse.training import RECIPES, History, NodeClassification, evaluate, fit


def add_command(commands: argparse._SubParsersAction) -> None:
    summary = "train a model on Cora and print its test accuracy"
    limits = ", ".join(f"{recipe.schedule.epochs} for {name}" for name, recipe in RECIPES.items())
    parser = commands.add_parser("train", help=summary, description=summary)
    parser.add_argument("--model", choices=RECIPES, type=str.lower, default="gcn", help="default: gcn")
    parser.add_argument("--seed", type=_integer_from(0), default=0, help="for weights and dropout (default: 0)")
    parser.add_argument("--epochs", type=_integer_from(1), help=f"the most to train for (default: {limits})")
    parser.add_argument("--device", type=_device, help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument("--json", action="store_true", help="print one JSON object and no progress bar")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    device = arguments.device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    recipe, data = RECIPES[arguments.model], load_cora().to(device)
    schedule = dataclasses.replace(recipe.schedule, epochs=arguments.epochs or recipe.schedule.epochs)
    task = NodeClassification(data)
    torch.manual_seed(arguments.seed)
    model = recipe.model(data.features.shape[1], len(data.classes)).to(device)
    optimizer = recipe.optimizer(model)

    title = f"{arguments.model.upper()} on Cora"
    start = time.perf_counter()
    with tqdm(desc=title, total=schedule.epochs, unit="epoch", disable=arguments.json) as bar:

        def show(history: History) -> None:
            bar.set_postfix_str(f"validation accuracy {history.validation[-1]['accuracy']:.1%}", refresh=False)
            bar.update()

        epochs = fit(model, task, optimizer, schedule, show).epochs
        bar.total = epochs  # stopping early is finishing
    seconds = time.perf_counter() - start

    scores = {split: evaluate(model, task, split) for split in ("validation", "test")}
    if arguments.json:
        settings = {"model": arguments.model, "data": "cora", "seed": arguments.seed, "device": str(device)}
        print(json.dumps({**settings, "epochs": epochs, "seconds": round(seconds, 3), **scores}))
    else:
        print(f"{title}: test accuracy {scores['test']['accuracy']:.1%} (epochs: {epochs}, {seconds:.1f} s)")


def _device(text: str) -> torch.device:
    try:
        torch.zeros(1, device=text).item()
    except Exception as error:  # each kind of device fails in its own way
        raise argparse.ArgumentTypeError(f"can't compute on {text}: {str(error).splitlines()[0]}") from None
    return torch.device(text)


def _integer_from(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not lowest <= int(text) < 2**63:
            raise argparse.ArgumentTypeError(f"expected an integer from {lowest} to 2^63 - 1, got {text}")
        return int(text)

    return integer
