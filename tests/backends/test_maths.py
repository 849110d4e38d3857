"""The functions that kernels compute by themselves, against more exact ones, over every magnitude."""

import math

import pytest
import torch
import torch.nn.functional as F

import edgefuse as ef
from tests.support.devices import on_a_device

pytestmark = [pytest.mark.backends("cpu", "gpu"), on_a_device]

WIDTH = 16
ULPS = {
    torch.exp: 2,
    torch.exp2: 6,
    torch.expm1: 5,
    torch.log: 4,
    torch.log1p: 5,
    torch.sin: 3,
    torch.cos: 3,
    torch.tan: 6,
    torch.erf: 3,
    torch.tanh: 6,
    torch.sigmoid: 6,
    torch.rsqrt: 2,
    torch.sinh: 5,
    torch.cosh: 5,
    F.logsigmoid: 6,
}


@pytest.fixture(scope="module")
def arguments():
    """Bit patterns spread over all the floats, a fine grid where functions bend, and the floats around their zeros."""
    patterns = torch.arange(-(2**31), 2**31, 8191).int().view(torch.float32)
    grids = [torch.linspace(-limit, limit, 100_001) for limit in (1.1, 8, 160)]
    zeros = torch.cat([torch.arange(1, 60_000, dtype=torch.float64) * (math.pi / 2), torch.ones(1)]).float()
    near_zeros = [(zeros.view(torch.int32) + step).view(torch.float32) for step in (-1, 0, 1)]
    values = torch.cat([torch.tensor([0, -0.0, math.inf, -math.inf, math.nan]), patterns, *grids, *near_zeros])
    return F.pad(values, (0, -len(values) % WIDTH)).view(-1, WIDTH)


def in_kernel(function, x):
    loops = ef.graph((torch.arange(len(x)), torch.arange(len(x))))
    with ef.explain() as report:
        result = ef.aggregate(loops, function(ef.source(loops, x)))
    assert report.fused
    return result


@pytest.mark.parametrize("function", ULPS, ids=lambda function: function.__name__)
def test_error_in_the_last_place(function, arguments):
    actual, exact = in_kernel(function, arguments), function(arguments.double())
    finite = exact.float().isfinite()
    torch.testing.assert_close(actual[~finite], exact.float()[~finite], equal_nan=True)
    # Below the smallest normal number, PyTorch's own sigmoid gives 0.
    last_place = 2 ** (exact.abs().log2().floor() - 23)
    excess = ((actual - exact).abs() - torch.finfo(torch.float32).tiny).clamp(min=0)
    errors = (excess / last_place.clamp(min=1e-300))[finite]
    if function is torch.sigmoid:  # x log₂e is rounded, and the exponential multiplies that error by |x|
        errors -= 1.25 * arguments[finite].neg().clamp(0, 104)
    assert errors.max() <= ULPS[function], f"{errors.max():.1f} units at {arguments[finite][errors.argmax()]}"


@pytest.mark.parametrize("function", [torch.exp, torch.sigmoid, torch.sin], ids=lambda function: function.__name__)
def test_a_value_rounds_alike_at_any_width(function):
    x = torch.randn(48, WIDTH) * 5
    for width in (1, 3):
        assert torch.equal(in_kernel(function, x.view(-1, width)).view_as(x), in_kernel(function, x))


@pytest.mark.parametrize(
    "function", [torch.exp, torch.exp2, torch.expm1, torch.log, torch.tanh], ids=lambda f: f.__name__
)
def test_doubles(function, arguments):
    patterns = torch.arange(-(2**15), 2**15).mul(2**48 - 12345).view(torch.float64).view(-1, WIDTH)
    x = torch.cat([patterns, arguments[::8].double() * 4.7, torch.rand(1000, WIDTH, dtype=torch.float64) + 0.5])
    torch.testing.assert_close(in_kernel(function, x), function(x), rtol=1e-15, atol=1e-323, equal_nan=True)


@pytest.mark.parametrize("exponent", [0.0, 1.5, -2.7, 17.0, 18.0, 40.3, math.inf, math.nan])
def test_powers(exponent, arguments):
    x = torch.cat([arguments[::16], torch.ones(1, WIDTH)])
    exact = (x.double() ** torch.tensor(exponent).double()).float()
    units = 4 if x.is_cuda else 1  # on a GPU it is CUDA's own function, which promises that
    actual = in_kernel(lambda base: base ** torch.tensor(exponent), x)
    torch.testing.assert_close(actual, exact, rtol=units * 1.2e-7, atol=units * 2e-45, equal_nan=True)
