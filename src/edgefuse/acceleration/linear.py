"""e3nn's layers that mix channels: for each path, out[w, k] += c Σ W[u, w] x[u, k].

That is its `Linear`. In a tensor product with scalars y, such as the elements of the atoms, W is Σ y[v] W[u, v, w].
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from edgefuse.acceleration.forms import PROBE_ROWS, Form, check_rows, occurring
from edgefuse.acceleration.layouts import Runs, join_runs, split_runs
from edgefuse.engine.modes import Unsupported


class Path(NamedTuple):
    source: int  # an entry of the input's irreps, or -1 for a bias
    target: int
    scale: float


def form_of(layer: Any, like: Tensor) -> Form:
    paths = [Path(path.i_in, path.i_out, path.path_weight) for path in layer.instructions]
    function = _function(*_described(layer, layer.irreps_in, paths), False)
    return Form(function, _operands, [(PROBE_ROWS, layer.irreps_in.dim)], layer.irreps_out.dim, with_rows=1)


def form_with_scalars(product: Any, paths: Sequence[Path]) -> Form:
    function = _function(*_described(product, product.irreps_in1, paths), True)
    shapes = [(PROBE_ROWS, irreps.dim) for irreps in (product.irreps_in1, product.irreps_in2)]
    return Form(function, _operands_with_scalars, shapes, product.irreps_out.dim, with_rows=2)


def _described(layer: Any, irreps_in: Any, paths: Sequence[Path]) -> tuple[Runs, Runs, tuple[Path, ...]]:
    inputs, outputs = (tuple((x.mul, x.ir.dim) for x in irreps) for irreps in (irreps_in, layer.irreps_out))
    if not (layer.internal_weights and layer.weight.dim() == 1 and paths) or any(0 in run for run in inputs + outputs):
        raise Unsupported("it has no weights of its own, or an empty entry")
    return inputs, outputs, tuple(paths)


def _operands(layer: Any, features: Tensor) -> list[Tensor]:
    check_rows((features, (layer.irreps_in.dim,)))
    shapes = [path.path_shape for path in layer.instructions]  # the biases come last
    flat = torch.cat([layer.weight, layer.bias]) if layer.bias_numel else layer.weight
    return [features, *(part.view(shape) for part, shape in _parts(flat, shapes))]


def _operands_with_scalars(product: Any, x: Tensor, y: Tensor) -> list[Tensor]:
    check_rows((x, (product.irreps_in1.dim,)), (y, (product.irreps_in2.dim,)))
    weights = [part.view(shape) for part, shape in _parts(product.weight, [p.path_shape for p in product.instructions])]
    if (kept := occurring(y)) is not None:
        y, weights = y.index_select(1, kept), [weight.index_select(1, kept) for weight in weights]
    return [x, y, *(weight.flatten(0, 1) for weight in weights)]


def _parts(flat: Tensor, shapes: Sequence[tuple[int, ...]]) -> Any:
    return zip(flat.split([*map(math.prod, shapes)]), shapes, strict=True)


@functools.lru_cache(256)
def _function(inputs: Runs, outputs: Runs, paths: tuple[Path, ...], has_scalars: bool) -> Any:
    def linear(x: Tensor, *rest: Tensor) -> Tensor:
        parts = split_runs(x, inputs)
        if has_scalars:
            parts = [(part[..., None] * rest[0][:, None, None]).flatten(2) for part in parts]
        totals: dict[int, Tensor] = {}
        for (source, target, scale), weight in zip(paths, rest[has_scalars:], strict=True):
            term = (weight if source < 0 else parts[source] @ weight) * scale
            totals[target] = totals[target] + term if target in totals else term
        zero = (x[:, :1, None] > math.inf).to(x.dtype)  # for each row
        reached = {path.target for path in paths if path.source >= 0}
        return join_runs(
            [
                totals[i] if i in reached else zero.expand(-1, *run[::-1]) + totals.get(i, 0)
                for i, run in enumerate(outputs)
            ]
        )

    return linear
