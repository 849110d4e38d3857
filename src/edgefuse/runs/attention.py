"""How much each node of a graph counts in a model's readout."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.nn import GatedMeanMaxPooling, GatedSumPooling, GlobalAttentionPooling, WeightAndSum
from edgefuse.training import Feed

WEIGHTS: dict[type, Callable[[Any, Tensor], Tensor]] = {  # from the readout and one graph's node states
    GlobalAttentionPooling: lambda readout, h: readout.gate_nn(h).softmax(0),
    GatedSumPooling: lambda readout, h: readout.gate_nn(h).sigmoid(),
    GatedMeanMaxPooling: lambda readout, h: readout.gate(h).sigmoid(),
    WeightAndSum: lambda readout, h: readout.atom_weighting(h),
}


def weighing_readouts(model: nn.Module) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, tuple(WEIGHTS))]


@torch.no_grad()
def node_weights(models: list[nn.Module], feed: Feed, row: int) -> list[float]:
    """For the graph of one row: the mean over those readouts of the models."""
    found: list[Tensor] = []

    def note(readout: nn.Module, arguments: tuple[Any, ...]) -> None:
        weigh = next(weigh for kind, weigh in WEIGHTS.items() if isinstance(readout, kind))
        found.append(weigh(readout, arguments[1]).flatten(1).mean(1))

    for model in models:
        with ExitStack() as hooks:
            for readout in weighing_readouts(model):
                hooks.enter_context(readout.register_forward_pre_hook(note))
            feed.outputs(model, torch.tensor([row]))
    return torch.stack(found).mean(0).tolist()
