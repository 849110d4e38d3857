"""e3nn's linear layer: for each path, out[v, k] += c Σ w[u, v] x[u, k]."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.acceleration.forms import PROBE_ROWS, Form, check_rows
from edgefuse.acceleration.layouts import Runs, join_runs, split_runs
from edgefuse.engine.modes import Unsupported


class _Path(NamedTuple):
    source: int
    target: int
    scale: float


def form_of(layer: Any, like: Tensor) -> Form:
    inputs, outputs = (tuple((x.mul, x.ir.dim) for x in irreps) for irreps in (layer.irreps_in, layer.irreps_out))
    paths = tuple(_Path(path.i_in, path.i_out, path.path_weight) for path in layer.instructions)
    if not (layer.internal_weights and layer.weight.dim() == 1 and paths) or any(0 in run for run in inputs + outputs):
        raise Unsupported("it has no weights of its own, or an empty entry")
    return Form(_function(inputs, outputs, paths), _operands, [(PROBE_ROWS, layer.irreps_in.dim)], layer.irreps_out.dim)


def _operands(layer: Any, features: Tensor) -> list[Tensor]:
    check_rows((features, (layer.irreps_in.dim,)))
    return [features, layer.weight, *[layer.bias] * bool(layer.bias_numel)]


@functools.lru_cache(256)
def _function(inputs: Runs, outputs: Runs, paths: tuple[_Path, ...]) -> Any:
    products, biases = [path for path in paths if path.source >= 0], [path for path in paths if path.source < 0]
    shapes = [(inputs[path.source][0], outputs[path.target][0]) for path in products]

    def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        parts = split_runs(x, inputs)
        totals: dict[int, Tensor] = {}
        terms = [
            (path.target, parts[path.source] @ own.view(shape) * path.scale)
            for path, shape, own in zip(products, shapes, weight.split([*map(math.prod, shapes)]), strict=True)
        ]
        if bias is not None:
            own_biases = bias.split([outputs[path.target][0] for path in biases])
            terms += [(path.target, own * path.scale) for path, own in zip(biases, own_biases, strict=True)]
        for target, term in terms:
            totals[target] = totals[target] + term if target in totals else term
        column = x[:, :1, None]
        reached = {path.target for path in products}
        return join_runs(
            [
                totals[i] if i in reached else (torch.zeros_like(column).expand(-1, *run[::-1]) + totals.get(i, 0))
                for i, run in enumerate(outputs)
            ]
        )

    return linear
