"""The steps of a region, and running them in reverse for its gradients. Values and topologies are known by numbers."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.compiler.plan import Add
from edgefuse.engine.execution.programs import Formula

T = TypeVar("T")


class Apply(NamedTuple):
    formula: Formula
    topology: int
    inputs: Sequence[int]  # one for each leaf
    outputs: Sequence[int]


Step = Apply | Add


def reads(step: Step) -> Sequence[int]:
    return step.terms if isinstance(step, Add) else step.inputs


def writes(step: Step) -> Sequence[int]:
    return [step.total] if isinstance(step, Add) else step.outputs


def live_steps(steps: Sequence[Step], outputs: Collection[int]) -> list[Step]:
    """Those that the outputs depend on, each without the results that they don't depend on."""
    needed, live = set(outputs), []
    for step in reversed(steps):
        if needed.intersection(writes(step)):
            live.append(step if isinstance(step, Add) or needed.issuperset(step.outputs) else _only(needed, step))
            needed.update(reads(live[-1]))
    return live[::-1]


def _only(needed: Collection[int], step: Apply) -> Apply:
    roots = {value: root for value, root in zip(step.outputs, step.formula.roots, strict=True) if value in needed}
    formula, values = Formula([*roots.values()]), dict(zip(step.formula.leaves, step.inputs, strict=True))
    return Apply(formula, step.topology, [values[leaf] for leaf in formula.leaves], [*roots])


def likes_of(steps: Sequence[Step]) -> dict[int, tuple[Node, int]]:
    """For each value, a node that it is like and the topology on which it is."""
    likes: dict[int, tuple[Node, int]] = {}
    for step in steps:
        nodes = itertools.repeat(step.like) if isinstance(step, Add) else (*step.formula.leaves, *step.formula.roots)
        for value, node in zip((*reads(step), *writes(step)), nodes, strict=False):
            likes.setdefault(value, (node, step.topology))
    return likes


def renumbered(step: Step, read_as: Callable[[int], int], written_as: Callable[[int], int]) -> Step:
    if isinstance(step, Add):
        return step._replace(terms=[*map(read_as, step.terms)], total=written_as(step.total))
    return step._replace(inputs=[*map(read_as, step.inputs)], outputs=[*map(written_as, step.outputs)])


def in_reverse(
    steps: Sequence[Step],
    cotangents: Mapping[int, int],
    active: Collection[int],
    differentiate: Callable[[int, list[int | None]], tuple[T, Mapping[int, int]]],
    new_values: Iterator[int],
) -> tuple[list[T | Add], dict[int, int]]:
    """The steps of a backward pass, and the gradient of each input that gets one.

    `cotangents` are by output, and only `active` values take gradients. For the position of a step and the cotangents
    of its outputs, `differentiate` gives its backward step and the gradients that this makes, by leaf.
    """
    backward: list[T | Add] = []
    likes, terms = likes_of(steps), defaultdict(list, {value: [given] for value, given in cotangents.items()})
    shared = set(cotangents.values())  # a gradient that is one of these needs a copy, to have memory of its own

    def total(value: int, must_own_memory: bool = False) -> int | None:
        own = terms.pop(value, None)
        if not own or value not in active:
            return None
        if len(own) == 1 and not (must_own_memory and own[0] in shared):
            return own[0]
        backward.append(Add(*likes[value], own, summed := next(new_values)))
        return summed

    for position, step in reversed(list(enumerate(steps))):
        totals = [total(value) for value in writes(step)]
        if isinstance(step, Add) and totals[0] is not None:
            shared.add(totals[0])
            for value in step.terms:
                terms[value].append(totals[0])
        elif isinstance(step, Apply) and any(value is not None for value in totals):
            own_step, gradients = differentiate(position, totals)
            backward += [own_step] if gradients else []
            for leaf, gradient in gradients.items():
                terms[step.inputs[leaf]].append(gradient)
    of_inputs = {value: total(value, must_own_memory=True) for value in sorted(terms)}
    return backward, {value: gradient for value, gradient in of_inputs.items() if gradient is not None}
