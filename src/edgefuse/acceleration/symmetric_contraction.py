"""The symmetric contraction of the atomic cluster expansion, as MACE and the models derived from it describe it.

out[c, k] = Σ over the orders n and their paths p of wₙ[p, c] Σ Uₙ[k, i₁ … iₙ, p] x[c, i₁] … x[c, iₙ], with weights that
depend on the atom's element. The terms of U that differ only in the order of their factors become one.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from edgefuse.acceleration.forms import PROBE_ROWS, Form, check_rows, occurring
from edgefuse.engine.compiler.polynomials import Polynomial, Term
from edgefuse.engine.contraction import MOST_TERMS
from edgefuse.engine.modes import Unsupported
from edgefuse.engine.recording.calls.contractions import contract

X = 0  # the other operands are the weights, from the highest order down


def form_of(layer: Any, like: Tensor) -> Form:
    terms = []
    for operand, order in enumerate(range(layer.correlation, 0, -1), X + 1):
        constant = layer.U_tensors(order)
        constant = constant.reshape(-1, *constant.shape[-order - 1 :])
        is_entry = constant.abs() > 4 * torch.finfo(like.dtype).eps * constant.abs().max()
        for (k, *factors, path), value in zip(is_entry.nonzero().tolist(), constant[is_entry].tolist(), strict=True):
            terms.append(Term(k, (*((X, i) for i in factors), (operand, path)), value))
    polynomial = Polynomial(len(constant), terms)
    if len(polynomial.terms) > MOST_TERMS:
        raise Unsupported("it has too many terms")
    elements, _, channels = layer.weights_max.shape
    shapes = [(PROBE_ROWS, channels, constant.shape[1]), (PROBE_ROWS, elements)]
    return Form(_function(polynomial), _operands, shapes, len(constant) * channels, with_rows=1 + layer.correlation)


def _operands(layer: Any, x: Tensor, y: Tensor) -> list[Tensor]:
    elements, _, channels = layer.weights_max.shape
    check_rows((x, (channels, layer.U_tensors(1).shape[-2])), (y, (elements,)))
    return [
        x,
        *(_for_each_atom(y, w.flatten(1)).unflatten(1, w.shape[1:]) for w in (layer.weights_max, *layer.weights)),
    ]


def _for_each_atom(elements: Tensor, weights: Tensor) -> Tensor:
    kept = occurring(elements)
    return elements @ weights if kept is None else elements[:, kept] @ weights[kept]


@functools.lru_cache(256)
def _function(polynomial: Polynomial) -> Any:
    def symmetric_contraction(x: Tensor, *weights: Tensor) -> Tensor:
        return contract(polynomial, x.transpose(1, 2), *weights).transpose(1, 2).contiguous().flatten(1)

    return symmetric_contraction
