"""A tape as a Python function, which checks its guards and makes its calls."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from edgefuse.engine.execution.planner import most_rows_stored
from edgefuse.engine.execution.programs import Formula
from edgefuse.engine.regions.partition import Group, partition
from edgefuse.engine.regions.region import Region
from edgefuse.engine.regions.steps import Apply
from edgefuse.engine.regions.tape import ANYTHING, KernelCall, PythonCall, Tape, Value, builder_for, values_in
from edgefuse.engine.source import Source
from edgefuse.engine.topology import EDGE

MISS = object()  # what a replay returns if a guard fails

Replay = Callable[..., Any]


class Compiled(NamedTuple):
    run: Replay  # from the arguments to `MISS`, or else to a tuple
    finish: Replay | None = None  # from that tuple's items to the result. Only this changes what the caller holds
    notes: Sequence[tuple[str, str]] = ()  # for `ef.explain()`


def replay_of(
    tape: Tape, arguments: Sequence[Value], constants: Mapping[Value, Any], result: Any, on_copies: bool
) -> Compiled:
    """With `on_copies`, regions read and save copies of the activations that the caller can reach."""
    kept = list(dict.fromkeys([*values_in(result), *(value for call in tape.effects for value in call.operands)]))
    if torch.is_grad_enabled():
        tape.end_regions_at({value for value in kept if value.maker and value.example.is_floating_point()})
    read = [value for call in tape.python_calls if not call.is_look_up for value in call.operands]
    needed = dict.fromkeys([*kept, *read])
    steps = partition(tape.kernel_calls, needed, lambda call: _fits(tape, call))
    used = {*needed, *(value for step in steps for value in (step.topology, *step.inputs.values()))}
    calls = _without_unused(tape.python_calls, used)

    looked_up = [call.result for call in calls if call.is_look_up]
    reachable = {*map(_memory, [*arguments, *looked_up, *kept])} - {None} if on_copies else set()

    source = _Writer(arguments, constants)
    for level in sorted({call.level for call in calls} | {step.level for step in steps}):
        source.calls(call for call in calls if call.level == level)
        if own := [step for step in steps if step.level == level]:
            later = [value for step in steps if step.level > level for value in step.inputs.values()]
            source.calls([_region_call(own, {*needed, *later}, reachable)])
    finish = _Writer(kept, {})
    finish.calls(tape.effects)
    return Compiled(source.function(tuple(kept)), finish.function(result), list(dict.fromkeys(_notes(calls, steps))))


def _notes(calls: Sequence[PythonCall], steps: Sequence[Group]) -> Iterator[tuple[str, str]]:
    places = {value: node.place for step in steps for value, node in step.outputs.items()}
    for call in calls:
        if EDGE in map(places.get, call.operands):
            yield "stored", f"a tensor on the edges is stored, as {call.name} runs in PyTorch"
        elif any(value.maker for value in call.operands) and call.level <= max(step.level for step in steps):
            yield "python", f"{call.name} runs in PyTorch, between two regions"


def guards_of(tape: Tape, arguments: Sequence[Value], constants: Mapping[Value, Any]) -> Replay:
    """A function that gives `MISS` unless those guards hold which need nothing to be computed."""
    known, calls = {*arguments, *constants}, []
    for call in tape.python_calls:
        if call.is_look_up and known.issuperset(call.operands):
            known.add(call.result)
            calls.append(call)
    source = _Writer(arguments, constants)
    source.calls(_without_unused(calls, set()))
    return source.function(())


def _fits(tape: Tape, call: KernelCall) -> bool:
    """It is a guard, so a graph on the other side of the limit gets a tape of its own."""
    rows = tape.look_up(getattr, call.topology, "num_targets" if call.is_row_wise else "num_edges")
    return tape.compare(int.__lt__, rows, most_rows_stored(call.formula, call.topology.example))


def _without_unused(calls: Sequence[PythonCall], used: set[Value]) -> list[PythonCall]:
    kept = []
    for call in reversed(calls):
        if not call.is_look_up or call.expected is not ANYTHING or call.result in used:
            used.update(call.operands)
            kept.append(call)
    return kept[::-1]


def _region_call(steps: Sequence[Group], needed: set[Value], copied_memory: set[Any]) -> PythonCall:
    made = [value for step in steps for value in step.outputs]
    formulas = [Formula(list(step.outputs.values())) for step in steps]
    reads = [[step.inputs[leaf] for leaf in formula.leaves] for step, formula in zip(steps, formulas, strict=True)]
    inputs = [value for value in dict.fromkeys(value for own in reads for value in own) if value not in set(made)]
    topologies = list(dict.fromkeys(step.topology for step in steps))
    number = {value: position for position, value in enumerate([*inputs, *made])}.__getitem__
    applied = [
        Apply(formula, topologies.index(step.topology), list(map(number, own)), list(map(number, step.outputs)))
        for step, formula, own in zip(steps, formulas, reads, strict=True)
    ]
    outputs = [value for value in made if value in needed]
    region = Region(applied, list(map(number, outputs)))
    copied = [position for position, value in enumerate(inputs) if _memory(value) in copied_memory]
    run = functools.partial(_run_on_copies, region, copied) if copied else region
    return PythonCall(run, [tuple(inputs), tuple(topologies)], result=outputs)


def _memory(value: Value) -> Any:
    """What a tensor shares with its views."""
    return value.example.untyped_storage() if isinstance(value.example, torch.Tensor) else None


def _run_on_copies(region: Region, copied: Sequence[int], inputs: Sequence[Any], topologies: Sequence[Any]) -> Any:
    values = list(inputs)
    for position in copied if torch.is_grad_enabled() else ():
        if values[position].grad_fn is not None:
            values[position] = values[position].clone()
    return region(values, topologies)


class _Writer:
    def __init__(self, arguments: Sequence[Value], constants: Mapping[Value, Any]) -> None:
        self._constants = constants
        self._names = {value: f"v{position}" for position, value in enumerate(arguments)}
        self._source = Source(", ".join(self._names.values()))

    def calls(self, calls: Iterable[PythonCall]) -> None:
        for call in calls:
            arguments = [*map(self._expression, call.args)]
            arguments += [f"**{self._expression(call.kwargs)}"] if call.kwargs else []
            self._assign(call.result, self._source.call(call.function, *arguments))
            if call.expected is not ANYTHING:
                self._guard(f"{self._names[call.result]} != {self._source.name(call.expected)}")

    def function(self, result: Any) -> Replay:
        return self._source.function(self._expression(result))

    def _guard(self, failure: str) -> None:
        self._source.line(f"if {failure}: return {self._source.name(MISS)}")

    def _assign(self, target: Any, expression: str) -> None:
        name = self._source.assign(expression)
        if isinstance(target, Value):
            self._names[target] = name
        elif isinstance(target, list | tuple):
            self._guard(f"len({name}) != {len(target)}")
            for position, item in enumerate(target):
                self._assign(item, f"{name}[{position}]")

    def _expression(self, tree: Any) -> str:
        source = self._source
        if isinstance(tree, Value):
            return self._names.get(tree) or source.name(self._constants[tree])
        if isinstance(tree, slice):
            return f"slice{self._expression((tree.start, tree.stop, tree.step))}"
        if type(tree) is dict:
            return "{" + ", ".join(f"{source.name(key)}: {self._expression(x)}" for key, x in tree.items()) + "}"
        if not isinstance(tree, list | tuple):
            return source.name(tree)
        items = "(" + "".join(f"{self._expression(item)}, " for item in tree) + ")"
        return items if type(tree) is tuple else source.call(builder_for(tree.__class__), items)
