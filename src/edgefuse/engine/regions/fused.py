"""`ef.fused`: a function whose Python runs once, and is replayed from its tape after that."""

import functools
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

from edgefuse.engine import report
from edgefuse.engine.compiler.polynomials import Polynomial
from edgefuse.engine.modes import PLAIN_TYPES, setting, state, why_nothing_is_recorded
from edgefuse.engine.recording.randomness import RandomState
from edgefuse.engine.recording.symbol import AbortTrace
from edgefuse.engine.regions.replay import MISS, Compiled, guards_of, replay_of
from edgefuse.engine.regions.stand_ins import Traced
from edgefuse.engine.regions.surroundings import Surroundings
from edgefuse.engine.regions.tape import Value, leaves_of, with_leaves
from edgefuse.engine.regions.tracing import Tracer
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.engine.torch_internals import is_any_autocast_enabled, no_torch_function

P = ParamSpec("P")
T = TypeVar("T")

KINDS = 128  # of arguments, for one function and owner
FREE_SHAPES = 1024  # of arguments, whose first trace costs no credit
VARIANTS = 8  # for one kind
FIRST_TRACES, CALLS_PER_TRACE = 16, 1000  # so that a function that keeps changing spends little time on traces
CALLS_PER_RETRY = 50  # of code that nobody asked to trace, and that couldn't be
_OPTIONS = frozenset({type(None), bool, int, str, torch.dtype, torch.device, Polynomial, types.BuiltinFunctionType})


def fused(function: Callable[P, T]) -> Callable[P, T]:
    """Compile a function of graphs and tensors, or a module's `forward`, as a whole.

    Its Python runs once for each kind of arguments: their dtypes and feature shapes, but not the sizes of the graphs.
    Later calls replay what it did. Message passing on any of its graphs, and the work on the rows in between, such as
    `Linear`, batch norm and activations, become one step of autograd. That matters most on small graphs.

    A change to anything that the function reads, such as `self.training`, a sub-module or a closure's tensor, is
    noticed, and it is traced again. Where that isn't possible it runs as if it were not decorated, and `ef.explain()`
    says why. Its side effects, such as printing or counting calls, happen only when its Python runs.

    >>> @ef.fused
    ... def two_hops(g, x):
    ...     h = ef.aggregate(g, ef.source(g, x)).relu()
    ...     return ef.aggregate(g, ef.source(g, h) - ef.target(g, x))
    >>> two_hops(ef.graph(([0, 1], [1, 2])), torch.tensor([4.0, 2.0, 1.0])).tolist()
    [0.0, -2.0, 3.0]
    """
    if isinstance(function, types.MethodType) and isinstance(function.__self__, nn.Module):
        return types.MethodType(fused(function.__func__), function.__self__)  # which `deepcopy` binds to its copy
    return replayed(function, function, transparent=False)


def replayed(function: Callable[P, T], otherwise: Callable[P, T], transparent: bool) -> Callable[P, T]:
    """`function` from its traces, and `otherwise` where it has none.

    `transparent` is for code whose author never asked for this. It gets no trace if it has side effects, and its caller
    may go on writing to the activations that it read.
    """
    name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
    without_owner = _Traces()
    by_owner: weakref.WeakKeyDictionary[nn.Module, _Traces] = weakref.WeakKeyDictionary()

    @functools.wraps(function, updated=())
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if why_nothing_is_recorded() or state.tracer or state.recording or is_any_autocast_enabled():
            return otherwise(*args, **kwargs)
        arguments = _Arguments(args, kwargs)
        result, reason, owner = MISS, arguments.why_untraceable, arguments.owner
        if not reason:
            traces = without_owner if owner is None else by_owner.get(owner) or by_owner.setdefault(owner, _Traces())
            result, reason = traces.run(function, arguments, transparent)
        if result is not MISS:
            return result  # type: ignore[return-value]
        if state.reports and reason is not _DEFERRED:
            report.note("python", f"{name} runs its Python on every call, as {reason}")
        return otherwise(*args, **kwargs)

    return outside_compiler(call)


_DEFERRED = "an argument is a deferred value or another subclass of Tensor"


class _Arguments:
    """One call's arguments, taken apart.

    Besides tensors and topologies, `values` may be objects with two methods. `kind_for_tracing()` gives a key for all
    about the object that a trace may rely on, or None; `stand_in(tracer, value)` gives what the function gets for it.
    """

    __slots__ = ("args", "kind", "kwargs", "objects", "owner", "values", "why_untraceable")

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.values: list[Any] = []
        self.objects: list[Any] = []  # functions and modules
        self.owner: nn.Module | None = None  # the first module, such as `self`. The traces go when it does
        self.why_untraceable: str | None = None
        named = (*kwargs, self._kinds(kwargs.values())) if kwargs else None
        self.kind = self._kinds(args), named, torch.is_grad_enabled(), torch.get_default_dtype()

    def _kinds(self, arguments: Any) -> Hashable:
        kinds: list[Any] = []
        for x in arguments:
            kind = type(x)
            if kind in PLAIN_TYPES or isinstance(x, Topology) or hasattr(kind, "stand_in"):
                kinds.append(self._kind_of_value(x))
            elif kind in _OPTIONS or kind is float:
                kinds.append((kind, x or repr(x)))  # 0.0 equals -0.0
            elif kind is tuple or kind is list:
                kinds.append((kind, self._kinds(x)))
            elif kind is dict:
                kinds.append((kind, *x, self._kinds(x.values())))
            elif isinstance(x, Tensor):
                self.why_untraceable = _DEFERRED
            elif isinstance(x, nn.Module | types.FunctionType) and type(x).__eq__ is object.__eq__:
                if self.owner is None and isinstance(x, nn.Module):
                    self.owner = x
                kinds.append((kind, None if x is self.owner else x))
                self.objects.append(x)
            else:
                self.why_untraceable = f"it takes a {kind.__name__}"
        return tuple(kinds)

    def _kind_of_value(self, x: Any) -> Hashable:
        for position, seen in enumerate(self.values):
            if seen is x:
                return position
        self.values.append(x)
        if isinstance(x, Tensor):
            if x.__dict__ and not all(name.startswith("_") for name in x.__dict__):  # PyTorch's own marks do
                self.why_untraceable = "it takes a tensor with attributes of its own"
            return type(x), x.dtype, x.device, x.shape[1:] if x.is_floating_point() else None
        kind = x.kind_for_tracing()
        if kind is None:
            self.why_untraceable = f"it takes a {type(x).__name__} that can't be traced"
        return kind

    def stand_ins(self, tracer: Tracer, values: Sequence[Value]) -> Any:
        own = {id(value.example): value for value in values}
        made = {
            key: value.example.stand_in(tracer, value) if hasattr(value.example, "stand_in") else tracer.stand_in(value)
            for key, value in own.items()
        }
        tracer.count_first_tensor(x for x in made.values() if isinstance(x, Traced))
        return with_leaves(lambda x: made.get(id(x), x), (self.args, self.kwargs))


@dataclass
class _Variant:
    """One trace. If it failed, `replay` has only its guards, and `reason` says why."""

    surroundings: Surroundings
    replay: Compiled
    reason: str | None = None


@dataclass
class _Traces:
    """Those of one function and owner. For each kind of arguments, the one last used comes first."""

    by_kind: dict[Hashable, list[_Variant]] = field(default_factory=dict)
    credit: int = FIRST_TRACES * CALLS_PER_TRACE  # each call earns 1
    shapes: set[Hashable] = field(default_factory=set)  # of the arguments so far. The first trace for each is free
    calls: int = 0

    def run(self, function: Callable[..., Any], arguments: _Arguments, transparent: bool) -> tuple[Any, str | None]:
        """The result, or else `MISS` and why the function must run as it is."""
        variants = self.by_kind.get(arguments.kind, [])
        self.credit, self.calls = self.credit + 1, self.calls + 1
        # Its Python is always right, so a failed trace needs no guard on each call. A whole model's are thousands.
        # The second call does look, as a first one often changes things for good, such as by a lazy import.
        has_only_failed = transparent and variants and all(variant.reason for variant in variants)
        if has_only_failed and (self.calls - 2) % CALLS_PER_RETRY and not state.reports:
            return MISS, variants[0].reason
        for variant in variants:
            if variant.surroundings.is_unchanged(arguments.owner) and (outcome := _replayed(variant, arguments)):
                if variant is not variants[0]:
                    self.by_kind[arguments.kind] = [variant, *(other for other in variants if other is not variant)]
                return outcome
        if (shapes := _without_numbers(arguments.kind)) not in self.shapes and len(self.shapes) < FREE_SHAPES:
            self.shapes.add(shapes)
        elif self.credit < CALLS_PER_TRACE:
            return MISS, "it depends on sizes, numbers or attributes that keep changing"
        else:
            self.credit = min(self.credit, FIRST_TRACES * CALLS_PER_TRACE) - CALLS_PER_TRACE
        if not variants and len(self.by_kind) >= KINDS:
            del self.by_kind[next(iter(self.by_kind))]
        variant = _trace(function, arguments, transparent)
        self.by_kind[arguments.kind] = [variant, *variants[: VARIANTS - 1]]
        return _replayed(variant, arguments) or (MISS, "it depends on shapes that depend on the values of tensors")


def _without_numbers(kind: Any) -> Hashable:
    if type(kind) is not tuple:
        return kind
    is_changing = kind and (kind[0] is int or kind[0] is float or kind[0] is types.FunctionType)
    return kind[0] if is_changing else tuple(map(_without_numbers, kind))


def _replayed(variant: _Variant, arguments: _Arguments) -> tuple[Any, str | None] | None:
    """None if a guard fails."""
    try:
        results = variant.replay.run(*arguments.values)
    except (RuntimeError, LookupError, ValueError, TypeError) as error:  # if it is the function's own, it comes again
        return MISS, f"its replay raised {error!r}"
    if results is MISS:
        return None
    if variant.replay.finish is None:
        return MISS, variant.reason
    for note in variant.replay.notes if state.reports else ():
        report.note(*note)
    return variant.replay.finish(*results), None


def _trace(function: Callable[..., Any], arguments: _Arguments, transparent: bool) -> _Variant:
    surroundings = Surroundings(function, arguments.objects, arguments.owner, transparent)
    tracer, values = Tracer(surroundings.tensors), [Value(x) for x in arguments.values]
    try:
        return _variant(function, arguments, surroundings, tracer, values, transparent)
    finally:
        tracer.tape.forget_examples(values)


def _variant(
    function: Callable[..., Any],
    arguments: _Arguments,
    surroundings: Surroundings,
    tracer: Tracer,
    values: list[Value],
    transparent: bool,
) -> _Variant:
    reason = surroundings.why_unwatchable
    if not reason:
        random_state = RandomState(torch.device("cpu"))
        try:
            result = _run_on_stand_ins(function, arguments, tracer, values)
            if not surroundings.is_unchanged(arguments.owner):
                raise AbortTrace("it changes something that it reads")
            with no_torch_function():
                return _Variant(surroundings, replay_of(tracer.tape, values, tracer.constants, result, transparent))
        except AbortTrace as why:
            reason = str(why)
        except Exception as error:
            reason = f"its trace raised {error!r}"
        finally:
            random_state.restore()
        surroundings.restore()
    return _Variant(surroundings, Compiled(guards_of(tracer.tape, values, tracer.constants)), reason)


def _run_on_stand_ins(
    function: Callable[..., Any], arguments: _Arguments, tracer: Tracer, values: Sequence[Value]
) -> Any:
    """What it returns, with values in place of tensors."""
    args, kwargs = arguments.stand_ins(tracer, values)
    given = with_leaves(lambda x: (id(x), x), (args, kwargs))  # with each, so that no other takes its id
    with setting("tracer", tracer), tracer:
        result = tracer.finish(function(*args, **kwargs))
        if with_leaves(lambda x: (id(x), x), (args, kwargs)) != given:
            raise AbortTrace("it changes a list or a dict among its arguments")
    del args, kwargs, given
    if not all(type(leaf) in (Value, float, *_OPTIONS) for leaf in leaves_of(result)):
        raise AbortTrace("it returns something other than tensors and numbers")
    if tracer.has_leaked():
        raise AbortTrace("it keeps a tensor, a size or a graph for later")
    return result
