import math

import pytest
import torch

from edgefuse.training import RECIPES, Halving, Schedule, WarmCosine, fit


class Scripted:
    """Each epoch adds 1 to the model's weight, and validation reports the next (loss, accuracy)."""

    def __init__(self, scores):
        self.scores = iter(scores)

    def losses(self, model):
        assert model.training
        yield -model.weight.sum()

    def metrics(self, model, split):
        assert (split, model.training, torch.is_grad_enabled()) == ("validation", False, False)
        return dict(zip(("loss", "accuracy"), next(self.scores), strict=True))


def epochs_run_and_kept(scores, schedule, task=Scripted):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    return fit(model, task(scores), torch.optim.SGD(model.parameters(), lr=1), schedule).epochs, model.weight.item()


SCORES = [(3, 0.1), (2, 0.5), (4, 0.6), (4, 0.2), (1, 0.3), (5, 0.1), (5, 0.1), (0, 1.0)]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (Schedule(epochs=8, patience=2), (4, 2)),
        (Schedule(epochs=8), (8, 8)),
        (Schedule(epochs=6, patience=3), (6, 5)),
        (Schedule(epochs=8, patience=2, watched=("loss", "accuracy")), (7, 2)),
    ],
)
def test_stops_early_and_keeps_the_best_weights(schedule, expected):
    assert epochs_run_and_kept(SCORES, schedule) == expected


class TwoBatches(Scripted):
    def __len__(self):
        return 2

    def losses(self, model):
        for _ in range(2):
            yield from super().losses(model)


IMPROVING = [(2, 0), (1, 0)]


@pytest.mark.parametrize(("task", "total"), [(Scripted, 1 + 1 / 4), (TwoBatches, 1 + 1 / 2 + 1 / 4 + 1 / 8)])
def test_the_rate_changes_with_each_batch_of_a_task_that_has_a_length(task, total):
    assert epochs_run_and_kept(IMPROVING, Schedule(epochs=2, rate=Halving(4)), task) == (2, total)


def test_a_schedule_leaves_the_optimizers_rate_as_it_was():
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    fit(model, Scripted(IMPROVING), optimizer, Schedule(epochs=2, rate=Halving(4)))
    assert optimizer.param_groups[0]["lr"] == 1


def test_warm_cosine_rises_and_falls():
    assert [WarmCosine(0.2)(done) for done in (0, 0.1, 0.2, 0.6, 1)] == pytest.approx([0.1, 0.55, 1, 0.5, 0])


def test_gradients_are_clipped():
    assert epochs_run_and_kept(IMPROVING, Schedule(epochs=2, max_gradient_norm=0.25)) == (2, pytest.approx(0.5, 1e-4))


def test_divergence_is_an_error():
    with pytest.raises(FloatingPointError, match="nan"):
        epochs_run_and_kept([(math.nan, 0.1)] * 2, Schedule(epochs=5, patience=2))


def test_the_gcn_decays_only_its_first_layer():
    model = RECIPES["gcn"].model(4, 2)
    groups = RECIPES["gcn"].optimizer(model).param_groups
    decay = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
    assert (decay[model.hidden.weight], decay[model.output.weight]) == (5e-4, 0)
