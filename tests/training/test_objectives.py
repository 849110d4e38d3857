import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from edgefuse.training import Muon, Objective, Target

nan = math.nan
MIXED = Objective([Target("a", "xyz"), Target("b", mean=10, scale=2), Target("c", "01"), Target("d", "01")])


def test_the_loss_sums_over_known_values_of_any_mix_of_targets():
    outputs = torch.randn(2, 8, requires_grad=True)
    loss = MIXED.loss(outputs, MIXED.standardise(torch.tensor([[2, 14, nan, 1], [nan, nan, 0, nan]])))
    entropies = [(outputs[0, :3], 2), (outputs[0, 6:], 1), (outputs[1, 4:6], 0)]
    expected = (outputs[0, 3] - 2) ** 2 + sum(F.cross_entropy(logits, torch.tensor(y)) for logits, y in entropies)
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss, outputs), torch.autograd.grad(expected, outputs))


def test_predictions_are_probabilities_and_numbers_in_their_units():
    assert MIXED.predict(torch.ones(1, 8)).tolist() == [pytest.approx([1 / 3] * 3 + [12] + [0.5] * 4)]


def test_scores_skip_gaps_and_what_is_undefined():
    on = torch.tensor([[0.9, 0.6], [0.4, 0.1], [0.3, 0.1], [0.6, 0.1]])
    predicted = torch.stack([1 - on, on], 2).flatten(1)
    labels = Objective([Target("a", "01"), Target("b", "01")])
    values = torch.tensor([[1, 0], [1, 0], [0, nan], [0, nan]])
    assert labels.task == "multi-label"
    assert labels.scores_by_target(predicted, values) == {
        "a": {"accuracy": 0.5, "f1": 0.5, "auc": 0.75},
        "b": {"accuracy": 0.5},
    }
    assert labels.scores(predicted, values) == {"accuracy": 0.5, "f1": 0.5, "auc": 0.75}


def test_muon_steps_as_pytorchs_does_and_leaves_vectors_to_adam():
    ours, theirs = (torch.nn.Linear(24, 16) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    muon = torch.optim.Muon([theirs.weight], 0.01, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimizers = [Muon([{"params": ours.parameters()}], 0.1, 0.01), muon, torch.optim.Adam([theirs.bias], 0.1)]
    for _ in range(3):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours.state_dict(), theirs.state_dict(), atol=3e-4, rtol=0)  # theirs rounds to bfloat16


def test_muon_steps_a_stack_as_the_matrix_of_its_rows():
    stack = torch.nn.Parameter(torch.randn(2, 3, 4, 16))
    matrix = torch.nn.Parameter(stack.detach().reshape(24, 16).clone())
    optimizer = Muon([{"params": [stack, matrix]}], 0.1, 0.01, stacks=[stack])
    for _ in range(2):
        stack.grad = torch.randn_like(stack)
        matrix.grad = stack.grad.reshape(24, 16).clone()
        optimizer.step()
    torch.testing.assert_close(stack.reshape(24, 16), matrix)
