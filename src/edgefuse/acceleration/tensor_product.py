"""e3nn's channel-wise tensor products, each as a single contraction.

For each path, out[u, k] += w[u] Σ C[i, j, k] x[u, i] y[j]. That is e3nn's mode "uvu" with one channel in y, which
convolutions use. In its mode "uuu", y has the channels u as well.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from edgefuse.acceleration.forms import PROBE_ROWS, Form, check_rows
from edgefuse.acceleration.layouts import Layout, Runs, channels_first, channels_last
from edgefuse.acceleration.linear import Path, form_with_scalars
from edgefuse.engine.compiler.polynomials import Polynomial, Term
from edgefuse.engine.contraction import MOST_TERMS
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording.calls.contractions import contract

X, Y, WEIGHT = range(3)


def form_of(product: Any, like: Tensor) -> Form:
    paths = [path for path in product.instructions if 0 not in path.path_shape]
    modes = set(map(_mode, paths))
    if modes == {"uvw"} and len(product.irreps_in2) == 1 == product.irreps_in2[0].ir.dim:
        starts = itertools.accumulate((math.prod(path.path_shape) for path in paths), initial=0)
        scales = (
            next(_coefficients(product, path, start, like))[-1] for path, start in zip(paths, starts, strict=False)
        )
        return form_with_scalars(product, [Path(p.i_in1, p.i_out, c) for p, c in zip(paths, scales, strict=True)])
    if modes not in ({"uv"}, {"uuu"}):
        raise Unsupported("it mixes channels")
    shares_y = modes == {"uv"}
    unit = _unit(product)
    if not shares_y and any(entry.mul % unit for entry in product.irreps_in2):
        raise Unsupported("an operand has channels that no path reads")
    x, out = Layout(product.irreps_in1, unit), Layout(product.irreps_out, unit)
    y = Layout(product.irreps_in2, 1 if shares_y else unit)
    terms, first_weight = [], 0
    for path in paths:
        blocks = range(path.path_shape[0] // unit)
        for (i, j, k, coefficient), block in itertools.product(
            _coefficients(product, path, first_weight, like), blocks
        ):
            factors = (X, x.row(path.i_in1, i, block)), (Y, y.row(path.i_in2, j, 0 if shares_y else block))
            weight = [(WEIGHT, first_weight // unit + block)] * path.has_weight
            terms.append(Term(out.row(path.i_out, k, block), (*factors, *weight), coefficient))
        first_weight += path.path_shape[0] * path.has_weight
    if len(terms) > MOST_TERMS:
        raise Unsupported("its numbers of channels have too little in common")
    shapes: list[tuple[int, ...]] = [(PROBE_ROWS, product.irreps_in1.dim), (PROBE_ROWS, product.irreps_in2.dim)]
    shapes += [(*[PROBE_ROWS] * (not product.shared_weights), product.weight_numel)] * bool(product.weight_numel)
    function = _function(Polynomial(out.rows, terms), (x.runs, y.runs, out.runs), unit, 1 if shares_y else unit)
    return Form(function, _operands, shapes, product.irreps_out.dim, with_rows=2 if product.shared_weights else 3)


def _unit(product: Any) -> int:
    """The most channels that every path has a multiple of."""
    return math.gcd(*(entry.mul for irreps in (product.irreps_in1, product.irreps_out) for entry in irreps))


def _mode(path: Any) -> str:
    return "uv" if path.connection_mode == "uvu" and path.path_shape[1] == 1 else path.connection_mode


def _coefficients(product: Any, path: Any, first_weight: int, like: Tensor) -> Iterator[tuple[int, int, int, float]]:
    """i, j, k and C[i, j, k], from what the layer makes of unit vectors: stored models differ in their signs."""
    entries = (product.irreps_in1, path.i_in1), (product.irreps_in2, path.i_in2), (product.irreps_out, path.i_out)
    starts = [irreps.slices()[entry].start for irreps, entry in entries]
    sizes = [irreps[entry].ir.dim for irreps, entry in entries]
    pairs = torch.tensor([*itertools.product(range(sizes[0]), range(sizes[1]))], device=like.device)
    x, y = (
        torch.nn.functional.one_hot(starts[side] + pairs[:, side], entries[side][0].dim).to(like) for side in (X, Y)
    )
    weight = like.new_zeros((*[len(pairs)] * (not product.shared_weights), product.weight_numel))
    forward = functools.partial(type(product).forward, product, x, y)
    result = forward(weight if product.weight_numel else None)
    if path.has_weight:
        weight[..., first_weight] = 1
        result = forward(weight) - result
    constant = result[:, starts[2] : starts[2] + sizes[2]].unflatten(0, sizes[:2])
    places = (constant.abs() > 4 * torch.finfo(like.dtype).eps * constant.abs().max()).nonzero().tolist()
    return ((i, j, k, constant[i, j, k].item()) for i, j, k in places)


def _operands(product: Any, x: Tensor, y: Tensor, weight: Tensor | None = None) -> list[Tensor]:
    check_rows((x, (product.irreps_in1.dim,)), (y, (product.irreps_in2.dim,)))
    if not product.weight_numel:
        return [x, y]
    weight = product.weight if weight is None else weight
    if not product.shared_weights:
        check_rows((x, (product.irreps_in1.dim,)), (weight, (product.weight_numel,)))
    elif weight.shape != (product.weight_numel,):
        raise Unsupported("its weight has another shape than it expects")
    return [x, y, weight.view(1, -1, _unit(product)) if product.shared_weights else weight]


@functools.lru_cache(256)
def _function(polynomial: Polynomial, runs: tuple[Runs, Runs, Runs], unit: int, unit_of_y: int) -> Any:
    """Layers that are alike share it, and so what is recorded from it."""

    def tensor_product(x: Tensor, y: Tensor, *weight: Tensor) -> Tensor:
        operands = channels_last(x, runs[0], unit), channels_last(y, runs[1], unit_of_y)
        weights = [w if w.dim() == 3 else w.unflatten(1, (-1, unit)) for w in weight]
        return channels_first(contract(polynomial, *operands, *weights), runs[2])

    return tensor_product
