"""Adam, straight on PyTorch's fused kernel.

Making any `torch.optim` optimizer imports `torch._dynamo`, which takes longer than training a small model does.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Adam:
    """Gives the same weights as `torch.optim.Adam(groups, lr, fused=True)`, for dense parameters on one device.

    Each group has "params", and may have its own "lr" and "weight_decay".
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float) -> None:
        self.param_groups = [{"lr": lr, "weight_decay": 0.0, **group} for group in groups]
        self._state: dict[Tensor, list[Tensor]] = {}  # the gradient's mean, its mean square, and the steps taken
        for group in self.param_groups:
            group["params"] = list(group["params"])

    def zero_grad(self) -> None:
        for parameter in self._parameters():
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            if parameters := [parameter for parameter in group["params"] if parameter.grad is not None]:
                gradients = [parameter.grad for parameter in parameters]
                means, squares, steps = zip(*map(self._moments, parameters), strict=True)
                torch._foreach_add_(steps, 1)
                settings = {"lr": group["lr"], "weight_decay": group["weight_decay"], **_FIXED}
                torch._fused_adam_(parameters, gradients, means, squares, [], steps, **settings)

    def state_dict(self) -> dict[str, Any]:
        return {"state": [self._state.get(parameter) for parameter in self._parameters()]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state.clear()
        for parameter, saved in zip(self._parameters(), state_dict["state"], strict=True):
            if saved is not None:
                torch._foreach_copy_(self._moments(parameter), saved)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _moments(self, parameter: Tensor) -> list[Tensor]:
        if (state := self._state.get(parameter)) is None:
            steps = parameter.new_zeros((), dtype=torch.float32)
            state = self._state[parameter] = [torch.zeros_like(parameter), torch.zeros_like(parameter), steps]
        return state


_FIXED = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}
