"""A contraction with a sparse constant, as one polynomial in its operands' components for each component of its result.

Each back end evaluates the same nested form, in which common factors have been taken out.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

Factor = tuple[int, int]  # an operand, and one of its components


class Term(NamedTuple):
    component: int  # of the result
    factors: tuple[Factor, ...]
    coefficient: float


class Nested(NamedTuple):
    """constant + Σ factor × rest."""

    constant: float
    products: tuple[tuple[Factor, Nested], ...]


class Polynomial:
    """result[k] = Σ coefficient × Π factors, over the terms of component k. It is immutable."""

    def __init__(self, components: int, terms: Iterable[Term]) -> None:
        merged: dict[tuple[int, tuple[Factor, ...]], float] = defaultdict(float)
        for component, factors, coefficient in terms:
            merged[component, tuple(sorted(factors))] += coefficient
        self.components = components
        self.terms = tuple(Term(*key, coefficient) for key, coefficient in sorted(merged.items()) if coefficient)
        self.operands = sorted({operand for term in self.terms for operand, _ in term.factors})
        self._digest = hashlib.sha256(repr((components, [*map(tuple, self.terms)])).encode()).hexdigest()
        self._derived: dict[Any, Any] = {}

    def __repr__(self) -> str:
        return f"Polynomial({self._digest})"  # it is part of the key of a kernel on disk

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self._digest == other._digest

    def __reduce__(self) -> tuple[Any, ...]:
        return Polynomial, (self.components, self.terms)

    def renumbered(self, numbers: tuple[int, ...]) -> Polynomial:
        """With operand `numbers[i]` in place of operand i. Terms merge where two operands become one."""
        if all(numbers[operand] == operand for operand in self.operands):
            return self
        terms = (term._replace(factors=tuple((numbers[x], i) for x, i in term.factors)) for term in self.terms)
        return self._once(("renumbered", numbers), lambda: Polynomial(self.components, terms))

    def gradient(self, operand: int, components: int, cotangent: int) -> Polynomial:
        """For an operand with that many components. The result's gradient is the new operand `cotangent`."""
        terms = (
            Term(i, (*factors[:at], *factors[at + 1 :], (cotangent, k)), coefficient)
            for k, factors, coefficient in self.terms
            for at, (x, i) in enumerate(factors)
            if x == operand
        )
        return self._once(("gradient", operand, components, cotangent), lambda: Polynomial(components, terms))

    def nested(self, scalars: frozenset[int]) -> list[Nested]:
        """Each component. The operands in `scalars` are the same for all channels, so their sums come innermost."""

        def nest() -> list[Nested]:
            terms: list[list[Term]] = [[] for _ in range(self.components)]
            for term in self.terms:
                terms[term.component].append(term)
            return [_nested(own, scalars) for own in terms]

        return self._once(scalars, nest)

    def _once(self, key: Any, build: Callable[[], T]) -> T:
        return self._derived[key] if key in self._derived else self._derived.setdefault(key, build())


def _nested(terms: Sequence[Term], scalars: Collection[int]) -> Nested:
    """Horner's scheme, with the factor that most terms share taken out first."""
    constant, products = sum(term.coefficient for term in terms if not term.factors), []
    while counts := Counter(factor for term in terms for factor in dict.fromkeys(term.factors)):
        best = max(counts, key=lambda factor: (factor[0] not in scalars, counts[factor]))
        products.append((best, _nested([_without(best, term) for term in terms if best in term.factors], scalars)))
        terms = [term for term in terms if best not in term.factors]
    return Nested(constant, tuple(products))


def _without(factor: Factor, term: Term) -> Term:
    at = term.factors.index(factor)
    return term._replace(factors=term.factors[:at] + term.factors[at + 1 :])


def evaluate(nested: Nested, value_of: Callable[[Factor], Any]) -> Any:
    """With values that have Python's operators. A sum without factors is a plain number."""
    total: Any = nested.constant or None
    for factor, rest in nested.products:
        product = value_of(factor) if rest == (1, ()) else value_of(factor) * evaluate(rest, value_of)
        total = product if total is None else product + total
    return 0.0 if total is None else total
