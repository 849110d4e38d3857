"""Muon (Jordan et al., 2024): each weight matrix moves equally far in every direction that its gradient has.

PyTorch's always computes in bfloat16. On the default molecule model, its step was measured at 18 times as long as this
one with AVX2 alone (61 ms and 3.4 ms), and half as long on a processor with bfloat16 instructions.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from edgefuse.training.adam import Adam

MOMENTUM = 0.9
DECAY = 0.1  # each step shrinks a matrix by this times the learning rate
SIDES = range(16, 1025)  # outside these, as for a table of words or a last layer, Adam does better or costs less


class Muon(Adam):
    """Muon at `matrix_lr` for the weight matrices, and Adam at `lr` for the rest.

    `groups` are as for `Adam`. A matrix has two sides from 16 to 1,024, and decays by `matrix_lr` / 10 in each step.
    `stacks` are parameters with more axes that count as matrices too, whose rows run along all axes but the last.
    """

    def __init__(
        self, groups: Iterable[dict[str, Any]], lr: float, matrix_lr: float, stacks: Iterable[Tensor] = ()
    ) -> None:
        super().__init__(groups, lr)
        matrices = {*stacks, *filter(_is_matrix, self._parameters())}
        self._matrices: dict[str, Any] = {"params": [x for x in self._parameters() if x in matrices], "lr": matrix_lr}
        for group in self.param_groups:
            group["params"] = [parameter for parameter in group["params"] if parameter not in matrices]
        self.param_groups.append(self._matrices)

    @torch.no_grad()
    def step(self) -> None:
        """Updates each parameter that has a gradient."""
        rate = self._matrices["lr"]
        for matrix in self._matrices["params"]:
            if matrix.grad is not None:
                mean = self._moments(matrix)[0].lerp_(matrix.grad, 1 - MOMENTUM)
                direction = _orthogonal(matrix.grad.lerp(mean, MOMENTUM).flatten(0, -2))
                size = 0.2 * max(direction.shape) ** 0.5  # that of a step of Adam
                matrix.mul_(1 - rate * DECAY).sub_(direction.reshape_as(matrix), alpha=rate * size)
                matrix.grad = None  # so Adam passes it by
        super().step()


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.dim() == 2 and all(side in SIDES for side in parameter.shape)


def _orthogonal(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values moved near 1, by Newton-Schulz steps with the authors' coefficients."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
