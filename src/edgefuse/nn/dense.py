"""PyTorch's Linear, Dropout and Sequential, with the same arguments and state, in kernels where those are faster."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.engine.dense import is_quicker_in_kernels, linear_in_kernels
from edgefuse.engine.node_pass import node_pass
from edgefuse.engine.torch_internals import is_tracing
from edgefuse.nn.shortcuts import is_stock
from edgefuse.nn.sparse import Features, SparseFeatures

LEAST_NETWORK = 1 << 16  # a `FusedSequential` fuses once its widest layer gives this many elements
_ACTIVATIONS = {nn.ReLU: torch.relu, nn.Tanh: torch.tanh, nn.Sigmoid: torch.sigmoid, nn.SiLU: F.silu}

# A module in the form that a `fused` function can take: a function, and its further arguments.
Step = tuple[Any, ...]


class Linear(nn.Linear):
    """y = x Wᵀ + b, from [..., in_features] to [..., out_features].

    It is `torch.nn.Linear`, with the same arguments and state, and is faster for large inputs on some processors.
    """

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Dropout(nn.Dropout):
    """In training, zeroes each element with probability `p` and divides the others by 1 − p.

    It is `torch.nn.Dropout`, but on a CPU it draws its mask many times faster and stores none. For the same seed,
    that mask differs from PyTorch's.
    """

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.p and not self.inplace:
            return _dropout(input, p=self.p)
        return super().forward(input)


class FusedSequential(nn.Sequential):
    """A Sequential that runs as one node pass if it holds only stock Linears, Dropouts and common activations."""

    def forward(self, input: Tensor) -> Tensor:
        if type(input) is Tensor and input.dim() == 2:
            steps = [as_step(module) for module in self]
            widest = max([step[1].shape[0] for step in steps if step[0] is linear], default=0)
            if input.shape[0] * widest >= LEAST_NETWORK and not any(isinstance(step[0], partial) for step in steps):
                return _in_turn(input, steps=steps)
        return super().forward(input)


Network = FusedSequential  # its name in models that were pickled with the first release


def linear(x: Any, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, which the layers call for every product of rows and a matrix of weights.

    `x` is a tensor, `SparseFeatures`, or the rows inside a `fused` function.
    """
    if is_quicker_in_kernels(x, weight.shape[0]):
        return linear_in_kernels(x, weight=weight, bias=bias)
    return F.linear(x, weight, bias)


def is_stock_linear(module: Any) -> bool:
    """Whether it is a stock Linear with a plain weight. A quantised one's is a subclass that only `forward` can use."""
    return is_stock(module, Linear, nn.Linear) and (type(module.weight) in (nn.Parameter, Tensor) or is_tracing())


def is_stock_dropout(module: Any) -> bool:
    return is_stock(module, Dropout, nn.Dropout)


def is_stock_mlp(module: nn.Module) -> bool:
    """Whether it is made of stock parts that map each row by itself, so that it can take the rows in any grouping."""
    parts = nn.Sequential, FusedSequential, Linear, nn.Linear, nn.Identity, nn.ConstantPad1d, *_ACTIVATIONS
    return all(is_stock(part, *parts) for part in module.modules())


def as_step(module: Any) -> Step:
    """A stock module as a function and plain arguments, which a `fused` function records once.

    Any other module stays an object. Such a function can't be recorded with one, so it calls it each time.
    """
    if is_stock_linear(module):
        return linear, module.weight, module.bias
    if is_stock_dropout(module):
        return F.dropout, module.p if module.training else 0.0
    return (_ACTIVATIONS[type(module)] if is_stock(module, *_ACTIVATIONS) else partial(module),)


def apply_step(step: Step, x: Tensor) -> Tensor:
    function, *arguments = step
    return function(x, *arguments)


def apply_module(module: Callable[[Any], Any], features: Features) -> Any:
    """`module(features)`. Sparse features are a short cut too: only a stock Linear or Dropout gets them as they are."""
    if isinstance(features, SparseFeatures) and not (is_stock_linear(module) or is_stock_dropout(module)):
        features = features.to_dense()
    return module(features)


@node_pass
def _dropout(x: Tensor, *, p: float) -> Tensor:
    return F.dropout(x, p)


@node_pass
def _in_turn(x: Tensor, *, steps: list[Step]) -> Tensor:
    for step in steps:
        x = apply_step(step, x)
    return x
