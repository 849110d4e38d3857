"""`ef.Contraction`: a product of several tensors with a constant that is mostly zero, as in equivariant networks."""

import torch
from torch import Tensor

from edgefuse.common.errors import InvalidTypeError, InvalidValueError
from edgefuse.engine.compiler.polynomials import Polynomial, Term
from edgefuse.engine.recording.calls.contractions import contract
from edgefuse.engine.regions.fused import fused

MOST_TERMS = 50_000  # each is compiled


class Contraction:
    """out[r, k, c] = Σ coefficients[k, i, j, ...] a[r, i, c] b[r, j, c] ..., for each row r and channel c.

    `coefficients` is a constant, dense or sparse, such as Clebsch-Gordan coefficients. It is read once, and only its
    non-zeros, at most 50,000, are ever multiplied. Call the contraction with one operand for each axis after the first.
    An operand is [rows, components, channels], or [rows, components] if all channels share it. One with a single row,
    such as a weight, is shared by all rows. The result is [rows, components, channels], or without channels if no
    operand has any. It fuses into messages, and has derivatives of any order.

    >>> cross = torch.zeros(3, 3, 3)
    >>> for k in range(3):
    ...     cross[k, k - 2, k - 1], cross[k, k - 1, k - 2] = 1, -1
    >>> ef.Contraction(cross)(torch.tensor([[1.0, 0, 0]]), torch.tensor([[0.0, 2, 0]]))
    tensor([[0., 0., 2.]])
    """

    def __init__(self, coefficients: Tensor) -> None:
        if not isinstance(coefficients, Tensor) or coefficients.is_complex():
            raise InvalidTypeError("the coefficients must be a tensor of real numbers")
        if coefficients.dim() < 2 or not coefficients.numel():
            raise InvalidValueError(
                f"expected an axis for the result and one for each operand, got shape {tuple(coefficients.shape)}"
            )
        if coefficients.requires_grad:
            raise InvalidValueError("the coefficients are constant and get no gradient; pass weights as an operand")
        entries = coefficients.to_sparse().coalesce()
        if len(entries.values()) > MOST_TERMS or not entries.values().isfinite().all():
            raise InvalidValueError(f"the coefficients must be finite, and at most {MOST_TERMS:,} of them not zero")
        places, values = entries.indices().T.tolist(), entries.values().to(torch.float64).tolist()
        terms = (Term(k, tuple(enumerate(rest)), value) for (k, *rest), value in zip(places, values, strict=True))
        self.shape = tuple(coefficients.shape)
        self._polynomial = Polynomial(self.shape[0], terms)

    def __call__(self, *operands: Tensor) -> Tensor:
        self._check(operands)
        with_channels = {id(x): x if x.dim() == 3 else x.unsqueeze(2) for x in operands}
        result = _contract(self._polynomial, *[with_channels[id(x)] for x in operands])
        return result if any(x.dim() == 3 for x in operands) else result.squeeze(2)

    def _check(self, operands: tuple[Tensor, ...]) -> None:
        if not all(isinstance(x, Tensor) and x.is_floating_point() and x.dtype == operands[0].dtype for x in operands):
            raise InvalidTypeError("the operands must be floating-point tensors of one dtype")
        if tuple([x.shape[1] if x.dim() in (2, 3) else None for x in operands]) != self.shape[1:]:
            raise InvalidValueError(
                f"expected operands [rows, components] or [rows, components, channels] with {self.shape[1:]} "
                f"components, got shapes {[tuple(x.shape) for x in operands]}"
            )
        for what, lengths in (
            ("rows", [x.shape[0] for x in operands]),
            ("channels", [x.shape[2] for x in operands if x.dim() == 3]),
        ):
            others = [length for length in lengths if length != 1]
            if any(length != others[0] for length in others):
                raise InvalidValueError(f"the operands must have the same number of {what}, or 1; got {lengths}")


_contract = fused(contract)
