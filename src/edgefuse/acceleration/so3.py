"""Products of spherical harmonics that list their Clebsch-Gordan coefficients, as those of SchNetPack and matgl do.

Entry n of the list adds clebsch_gordan[n] a[idx_in_1[n], c] b[idx_in_2[n], c] to out[idx_out[n], c]. Those layers store
a row of channels for every entry; a contraction stores none.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from edgefuse.acceleration.forms import PROBE_ROWS, Form, check_rows
from edgefuse.engine.compiler.polynomials import Polynomial, Term
from edgefuse.engine.recording.calls.contractions import contract

DESCRIPTION = ("lmax", "clebsch_gordan", "idx_out", "idx_in_1", "idx_in_2")
PROBE_CHANNELS = 2


def form_of_product(layer: Any, like: Tensor) -> Form:
    """Of two operands [rows, components, channels]."""
    polynomial = _polynomial(layer, layer.idx_in_1, layer.idx_in_2)

    def operands(layer: Any, x1: Tensor, x2: Tensor) -> list[Tensor]:
        check_rows(*((x, (polynomial.components, x1.shape[-1])) for x in (x1, x2)))
        return [x1, x2]

    shapes = [(PROBE_ROWS, polynomial.components, PROBE_CHANNELS)] * 2
    return Form(_product(polynomial), operands, shapes, polynomial.components, with_rows=2)


def form_of_convolution(layer: Any, like: Tensor) -> Form:
    """Node i sums, over its pairs (i, j), the products of the pair's harmonics and x_j, each times a radial filter."""
    polynomial, channels = _polynomial(layer, layer.idx_in_1, layer.idx_in_2, layer.Widx), layer.n_atom_basis
    components = polynomial.components

    def operands(
        layer: Any, x: Tensor, radial_ij: Tensor, dir_ij: Tensor, cutoff_ij: Tensor, idx_i: Tensor, idx_j: Tensor
    ) -> list[Tensor]:
        check_rows((x, (components, channels)))
        check_rows((radial_ij, (layer.n_radial,)), (dir_ij, (components,)), (cutoff_ij, (1,)), (idx_i, ()), (idx_j, ()))
        return [x, layer.filternet(radial_ij), dir_ij, cutoff_ij, idx_i, idx_j]

    ids = torch.arange(PROBE_ROWS, device=like.device)
    shapes = [(PROBE_ROWS, *row) for row in ((components, channels), (layer.n_radial,), (components,), (1,))]
    return Form(_convolution(polynomial), operands, [*shapes, ids // 2, ids.flip(0)], components, with_rows=0)


def _polynomial(layer: Any, *components: Tensor) -> Polynomial:
    """`components` has, for each operand, the one that each entry reads."""
    columns = (column.tolist() for column in (layer.clebsch_gordan, layer.idx_out, *components))
    terms = (Term(k, tuple(enumerate(read)), coefficient) for coefficient, k, *read in zip(*columns, strict=True))
    return Polynomial((layer.lmax + 1) ** 2, terms)


@functools.lru_cache(256)
def _product(polynomial: Polynomial) -> Any:
    def so3_product(x1: Tensor, x2: Tensor) -> Tensor:
        return contract(polynomial, x1, x2)

    return so3_product


@functools.lru_cache(256)
def _convolution(polynomial: Polynomial) -> Any:
    def so3_convolution(x: Tensor, filters: Tensor, harmonics: Tensor, cutoffs: Tensor, i: Tensor, j: Tensor) -> Tensor:
        filters = (filters * cutoffs).unflatten(1, (-1, x.shape[2]))
        return torch.zeros_like(x).index_add(0, i, contract(polynomial, harmonics.unsqueeze(2), x[j], filters))

    return so3_convolution
