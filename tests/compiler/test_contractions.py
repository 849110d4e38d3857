"""`ef.Contraction` is the dense einsum, on nodes and in messages, with derivatives of any order."""

import pickle
import random

import pytest
import torch

import edgefuse as ef
from tests.support.oracle import assert_agree, gradients, outcome

pytestmark = pytest.mark.backends("cpu", "gpu")


def sparse(*shape):
    constant = torch.randn(shape, dtype=torch.float64) * (torch.rand(shape) < 0.3)
    constant[(0,) * len(shape)] = 1
    return constant


def dense(constant, *operands):
    rows = max(map(len, operands))
    wide = [(x if x.dim() == 3 else x[..., None]).expand(rows, -1, -1) for x in operands]
    letters = "ijlm"[: len(operands)]
    result = torch.einsum(f"k{letters},{','.join(f'r{i}c' for i in letters)}->rkc", constant.to(wide[0]), *wide)
    return result if any(x.dim() == 3 for x in operands) else result[..., 0]


def with_second_derivatives(function, inputs):
    first = gradients([result := function()], inputs, create_graph=True)
    return [result, *first, *gradients([sum(x.square().sum() for x in first)], inputs)]


@pytest.mark.cases(40, sample=4)
def test_in_a_message(g, endpoints, seed):
    torch.manual_seed(seed)
    draw, dtype = random.Random(seed), (torch.float64, torch.float32)[seed % 2]
    channels, sizes = draw.choice([1, 3, 16, 40]), [draw.randint(1, 4) for _ in range(4)]
    shapes = (12, sizes[1], channels), (g.num_edges(), sizes[2]), (draw.choice([1, g.num_edges()]), sizes[3], channels)
    inputs = x, y, w = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    constant, (sources, targets) = sparse(*sizes), endpoints
    start, product = torch.zeros(12, sizes[0], channels, dtype=dtype), ef.Contraction(constant)
    with ef.explain() as report:
        actual = with_second_derivatives(lambda: ef.aggregate(g, product(ef.source(g, x), y, w)), inputs)
    expected = with_second_derivatives(lambda: start.index_add(0, targets, dense(constant, x[sources], y, w)), inputs)
    assert_agree(actual, expected)
    assert report.fused, str(report)


@pytest.mark.parametrize("shape", [(9, 4), (9, 4, 20)])
def test_the_same_operand_several_times(shape):
    constant, x = sparse(3, 4, 4, 4), torch.randn(shape, dtype=torch.float64, requires_grad=True)
    product = pickle.loads(pickle.dumps(ef.Contraction(constant.to_sparse())))
    expected = with_second_derivatives(lambda: dense(constant, x, x, x), [x])
    with ef.explain() as report:
        assert_agree(with_second_derivatives(lambda: product(x, x, x), [x]), expected)
    assert report.fused, str(report)
    with ef.eager():
        assert_agree(with_second_derivatives(lambda: product(x, x, x), [x]), expected)


def test_a_constant_of_zeros_and_no_rows():
    x = torch.randn(5, 2, 3, requires_grad=True)
    assert not ef.Contraction(torch.zeros(4, 2))(x).any()
    assert outcome(lambda: ef.Contraction(torch.ones(4, 2))(x[:0]), [x])[0].shape == (0, 4, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ef.Contraction(torch.ones(3)), "one for each operand"),
        (lambda: ef.Contraction(torch.ones(3, 3, requires_grad=True)), "get no gradient"),
        (lambda: ef.Contraction(torch.ones(300, 300)), "at most 50,000"),
        (lambda: ef.Contraction(torch.eye(3))(torch.ones(5, 4)), r"with \(3,\) components"),
        (lambda: ef.Contraction(torch.eye(3))(torch.ones(5, 3).long()), "floating-point"),
        (lambda: ef.Contraction(torch.ones(2, 2, 2))(torch.ones(5, 2), torch.ones(4, 2)), "same number of rows"),
        (lambda: ef.Contraction(torch.ones(2, 2, 2))(torch.ones(5, 2, 3), torch.ones(5, 2, 4)), "number of channels"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
