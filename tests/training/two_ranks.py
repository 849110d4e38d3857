"""Run by each of two processes, in test_ranks.py. A check compares their work with what one does alone."""

import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.dataloading import PackedGraphs
from edgefuse.training import Schedule, checkpoints, fit, ranks
from edgefuse.training.adam import Adam
from edgefuse.training.sharing import shared

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
GRAPHS = PackedGraphs.of(ef.graph(tuple(torch.randint(n, (2, 3 * n))), num_nodes=n) for n in range(2, 14))
GRAPHS.ndata["feat"] = torch.randn(sum(range(2, 14)), 3)
TARGETS = torch.randn(12, 2).masked_fill(torch.arange(24).view(12, 2) % 5 < 2, torch.nan)
TARGETS[:3] = torch.nan  # all of the first process's part of the first batch
BATCHES = torch.arange(12).split([7, 1, 2, 2])  # uneven parts, too few rows for two, and one row each


class Model(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.gin = ef.models.GIN(3, 2, hidden_feats=4, rounds=2, dropout=dropout)
        self.unused, self.for_graph_5, self.in_loss = (nn.Parameter(torch.ones(2)) for _ in range(3))

    def forward(self, ids):
        graphs = GRAPHS.batch(ids)
        outputs = self.gin(graphs, graphs.ndata["feat"])
        return outputs + self.for_graph_5 * (ids == 5)[:, None] if 5 in ids else outputs


class Gaps:
    def __init__(self):
        self.gradients = []

    def losses(self, model):
        for ids in BATCHES:
            yield self._loss(model, ids)
            self.gradients.append({name: parameter.grad for name, parameter in model.named_parameters()})

    def metrics(self, model, split):
        return {"loss": float(self._loss(model, torch.arange(1, 12)))}

    def _loss(self, model, ids):
        outputs, targets = shared(lambda part: (model(part), TARGETS[part]), ids)
        return (outputs * model.in_loss - targets.nan_to_num())[~targets.isnan()].square().mean()


def train(seed=0, dropout=0.0, **options):
    torch.manual_seed(seed)
    model, task = Model(dropout), Gaps()
    history = fit(
        model, task, Adam([{"params": model.parameters(), "weight_decay": 0.1}], 0.01), Schedule(3), **options
    )
    return {"weights": model.state_dict(), "losses": history.losses, "scores": history.validation}, task.gradients


def check_dropout_differs_and_shuffles_do_not():
    noise = shared(lambda part: torch.rand(len(part)), torch.arange(8))
    assert len(noise.unique()) == 8
    ranks.check_same({"noise": noise.tolist(), "next": torch.randperm(50).tolist()})


def check_resuming_from_the_first_ones_disk(path):
    def interrupt(history):
        if history.epochs == 2:
            raise KeyboardInterrupt

    checkpoints.LEAST_SECONDS = checkpoints.WORK_PER_WRITE = 0
    unbroken, _ = train(dropout=0.5)
    with pytest.raises(KeyboardInterrupt):
        train(dropout=0.5, checkpoint=path, on_epoch=interrupt)
    resumed, gradients = train(seed=1, dropout=0.5, checkpoint=path)
    assert len(gradients) == 2 * len(BATCHES)
    assert_close(resumed, unbroken, atol=0, rtol=0)


def check_differences_are_named():
    with pytest.raises(ValueError, match=r"differ in: seed$"):
        ranks.check_same({"model": "gin", "seed": ranks.rank()})


def check_losing_a_process_is_an_error():
    if ranks.is_first():
        with pytest.raises(ConnectionError, match="process 0 of 2 lost touch"):
            train()


if __name__ == "__main__":
    alone = train()
    with ranks.joined():
        assert_close(train(seed=ranks.rank()), alone)
        check_dropout_differs_and_shuffles_do_not()
        check_resuming_from_the_first_ones_disk(f"{sys.argv[1]}/{ranks.rank()}")
        check_differences_are_named()
        check_losing_a_process_is_an_error()
