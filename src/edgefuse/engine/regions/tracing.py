"""Running a function on stand-ins, and writing what it does on a tape."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from edgefuse.engine.backends.devices import why_no_backend
from edgefuse.engine.compiler import formulas, ir
from edgefuse.engine.compiler.ir import Node
from edgefuse.engine.deferred.gathers import GATHERS
from edgefuse.engine.execution.programs import Formula
from edgefuse.engine.modes import PLAIN_TYPES, state, why_no_kernel_reads
from edgefuse.engine.recording import views
from edgefuse.engine.recording.arguments import Arguments, Keywords, writes_in_place
from edgefuse.engine.recording.randomness import RandomState, draw_seeds
from edgefuse.engine.recording.symbol import AbortTrace
from edgefuse.engine.regions.indexing import Indices, indexed_call
from edgefuse.engine.regions.row_calls import RowCall, may_fuse, row_call, without_edges
from edgefuse.engine.regions.stand_ins import Shape, Size, Traced, TracedTopology
from edgefuse.engine.regions.tape import KernelCall, PythonCall, Tape, Value, leaves_of, with_leaves
from edgefuse.engine.topology import EDGE, SHARED, TARGET, Place, Topology
from edgefuse.engine.torch_internals import is_any_autocast_enabled, is_inside_custom_function, no_torch_function

ROWS = frozenset({0})
_TAKE_THE_ROWS_FIRST = {Tensor.view, Tensor.reshape, torch.reshape, Tensor.expand}
_DEPEND_ON_THE_ROWS = {Tensor.squeeze: 1, torch.squeeze: 1, Tensor.cross: 3, torch.cross: 3}  # if there are that many
# The function that does the same, the position of the tensor, and whether it takes that one's shape.
_READ_NO_DATA = {
    **{getattr(torch, f"{name}_like"): (getattr(torch, name), 0, True) for name in ("zeros", "ones", "full")},
    **{getattr(Tensor, f"new_{name}"): (getattr(torch, name), 0, False) for name in ("zeros", "ones", "full")},
    Tensor.expand_as: (Tensor.expand, 1, True),
}
_NEED_AUTOGRAD = {Tensor.requires_grad_, Tensor.detach_, Tensor.retain_grad, Tensor.backward, torch.autograd.grad}


class Tracer(TorchFunctionMode):
    """While it is on, PyTorch's calls are recorded and not run. What it can't record raises `AbortTrace`.

    `known` has, by id, the tensors that the function may read besides its arguments. Something else watches that those
    are still the ones that it would find.
    """

    def __init__(self, known: Mapping[int, Tensor]) -> None:
        super().__init__()
        self.tape = Tape()
        self.finishers: list[Callable[[], None]] = []  # called when the function has returned
        self.frames: list[Value] = []  # the tables of fields, of all its graphs
        self.constants: dict[Value, Any] = {}
        self._known, self._grad_enabled = known, torch.is_grad_enabled()
        self._began_in_custom_function = is_inside_custom_function()
        self._stand_ins: dict[Any, Any] = {}  # for what existed before the function ran
        self._rows: dict[Value, Value] = {}  # of the kernels' results
        self._row_counts: set[int] = set()  # in this run. A tensor with one of these lengths is taken to have rows
        self._read: set[Value] = set()
        self._written: set[Value] = set()
        self._has_raised = False
        self._indices = Indices(self.tape)

    # What stands in for arguments and for the parts of graphs

    def stand_in(self, value: Value) -> Any:
        """For a tensor or a topology that the caller holds."""
        if value not in self._stand_ins:
            if isinstance(value.example, Topology):
                self._stand_ins[value] = TracedTopology(self, value)
            else:
                with no_torch_function():
                    has_rows = type(value.example) is Tensor and value.example.dim() > 0 and value not in self.constants
                    self._stand_ins[value] = Traced.of(self.tape, value, ROWS if has_rows else frozenset())
                self._stand_ins[value].is_callers = True
        return self._stand_ins[value]

    def look_up(self, function: Callable[..., Any], *args: Any) -> Any:
        """A stand-in for the tensor or the topology that a pure function finds in values and constants."""
        return self.stand_in(self.tape.look_up(function, *args))

    def count_rows(self, function: Callable[..., int], *args: Any) -> Size:
        """The same for a number of rows."""
        value = self.tape.look_up(function, *args)
        self._row_counts.add(value.example)
        return Size(self.tape, value)

    def count_first_tensor(self, tensors: Iterator[Traced]) -> None:
        """With no graph to tell what rows are, they are the first axis of the first tensor."""
        if not self._row_counts and (first := next((x for x in tensors if x.varying), None)) is not None:
            self._row_counts.add(self._rows_of(first).example)

    def on_finish(self, function: Callable[..., Any], *args: Any) -> None:
        """Make that call at the end of every run."""
        self.tape.effects.append(PythonCall(function, self.as_values(args)))

    def as_values(self, tree: Any) -> Any:
        def value_of(x: Any) -> Any:
            x = self._operand(x)
            return x.value if type(x) in (Traced, Size, TracedTopology) else x

        return with_leaves(value_of, tree)

    def finish(self, result: Any) -> Any:
        """What the function has returned, with values in place of its stand-ins."""
        while self.finishers:
            self.finishers.pop()()
        self._indices.choose_endpoints()
        arguments = [x for x in self._read - self.constants.keys() if x in self._stand_ins]
        with no_torch_function():
            alike = [
                pair
                for pair in itertools.product(arguments, self._written)
                if len({_basics(x.example) for x in pair}) == 1
            ]
        if not self._written.isdisjoint(self._read) or any(self.tape.expect(_share_memory, *pair) for pair in alike):
            raise AbortTrace("it reads a buffer that it also changes")
        if self._has_raised:
            raise AbortTrace("it catches an error, which other inputs might not raise")
        if any(isinstance(x, Traced) and x.value.maker and x.is_aliased for x in leaves_of(result)):
            raise AbortTrace("it returns a view of a tensor that its caller also holds")
        return self.as_values(result)

    def has_leaked(self) -> bool:
        """Whether something still holds a stand-in, once the function's arguments and results are gone."""
        self._stand_ins.clear()
        return any(reference() is not None for reference in self.tape.stand_ins)

    # The core functions

    def on_graph(self, topology: Any, place: Place, rows: Any, build: Callable[[Node], Node] | None) -> Tensor:
        """`build` of a tensor with a row for each node or edge of a place. None leaves it as it is."""
        self._check_modes()
        if type(topology) is not TracedTopology or not isinstance(rows, Tensor):
            raise AbortTrace("it passes messages on a graph that is not one of its arguments")
        x = self._operand(rows)
        with no_torch_function():
            example = x.value.example
            if reason := why_no_backend(topology.device) or why_no_kernel_reads(example):
                raise AbortTrace(reason)
            if not example.dim() or example.device != topology.device:
                raise AbortTrace("it passes features that don't fit the graph")
            if not self.tape.compare(operator.eq, self._rows_of(x), topology.count(place).value):
                raise AbortTrace("it passes features that don't fit the graph")
            if build is None:
                return rows
            root = build(ir.input_with_rows(example, place))
            formula = Formula([ir.under_grad_mode(root)])
            return self._kernel_call(formula, [x], topology.count(root.place).value, topology.value)[0]

    # PyTorch's functions

    def __torch_function__(self, function: Any, types: Any, args: Arguments = (), kwargs: Any = None) -> Any:
        args, kwargs = with_leaves(self._operand, (args, kwargs or {}))
        operands = [x for x in leaves_of((args, kwargs)) if isinstance(x, Traced)]
        if function in views.METADATA:
            self._guard(operands[0], _basics)
            return id(args[0]) if function is Tensor.__hash__ else function(operands[0].value.example)
        if function in (views.SHAPE, Tensor.size, Tensor.__len__, Tensor.numel):
            return self._shape_query(function, *args, **kwargs)
        if function in _READ_NO_DATA and len(args) > _READ_NO_DATA[function][1]:
            return self._without_data(function, args, kwargs)
        if operands:
            self._check_modes()
        if function in _NEED_AUTOGRAD or kwargs.get("out") is not None or kwargs.get("requires_grad"):
            raise AbortTrace(f"it calls {_name(function)} in a way that autograd or another tensor must see")
        if function in (F.embedding, F.embedding_bag) and kwargs.get("max_norm") is not None:
            raise AbortTrace("an embedding with `max_norm` writes to its weight")
        writes = writes_in_place(function, kwargs) and bool(operands)
        if writes and not self._may_overwrite(function, args, kwargs):
            return args[0]
        result = (
            self._batch_norm(*args, **kwargs) if function is F.batch_norm else self._by_index(function, args, kwargs)
        )
        if result is None:
            result = self._in_kernels(function, args, kwargs, operands)
        if result is None:
            result = self._in_pytorch(
                _on_a_copy(function) if writes else function, args, kwargs, operands, _name(function)
            )
        if writes:
            args[0].value = result.value
        return args[0] if writes else result

    def _operand(self, x: Any) -> Any:
        if isinstance(x, Tensor) and not isinstance(x, Traced):
            if id(x) not in self._known or type(x) not in PLAIN_TYPES:
                raise AbortTrace("it reads a tensor whose origin can't be watched")
            if id(x) not in self._stand_ins:
                self.constants[value := Value(x)] = x
                self._stand_ins[id(x)] = self.stand_in(value)
            return self._stand_ins[id(x)]
        return x

    def _check_modes(self) -> None:
        if is_inside_custom_function() > self._began_in_custom_function:
            raise AbortTrace("it calls an autograd Function")
        if state.eager or is_any_autocast_enabled() or torch.is_grad_enabled() > self._grad_enabled:
            raise AbortTrace("it turns on autocast, gradients or ef.eager()")

    def _shape_query(self, function: Any, x: Traced, dim: int | None = None) -> Any:
        self._guard(x, _basics)

        def length(axis: int) -> Any:
            if axis in x.varying:
                return Size(self.tape, self.tape.look_up(Tensor.size, x.value, axis) if axis else self._rows_of(x))
            return x.value.example.shape[axis] if x.value.maker else self.tape.expect(Tensor.size, x.value, axis)

        axes = range(x.value.example.dim())
        if function is Tensor.__len__ or dim is not None:
            return length(axes[dim or 0])
        shape = Shape(map(length, axes))
        return shape.numel() if function is Tensor.numel else shape

    def _rows_of(self, x: Traced) -> Value:
        return self.tape.canonical(self._rows.get(x.value) or self.tape.look_up(Tensor.size, x.value, 0))

    def _without_data(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        """A call that reads only the shape or the type of a tensor, which therefore needn't be stored."""
        function, position, takes_shape = _READ_NO_DATA[function]
        x, rest = args[position], [*args[:position], *args[position + 1 :]]
        self._guard(x, _basics)
        shape = [tuple(self._shape_query(views.SHAPE, x))] * takes_shape
        if position:
            return self.__torch_function__(function, (), (*rest, *shape))
        like = {"dtype": x.value.example.dtype, "device": x.value.example.device}
        given = {name: option for name, option in kwargs.items() if option is not None and name != "memory_format"}
        return self.__torch_function__(function, (), (*shape, *rest), like | given)

    def _by_index(self, function: Any, args: Arguments, kwargs: Keywords) -> Any:
        if (found := indexed_call(function, args, kwargs)) is None:
            return None
        self._read.add(found.ids.value)
        if found.ids.value.example.dim() > 1:
            self.tape.expect(_features, found.ids.value)
        count, edges = self._rows_of(found.table), self._rows_of(found.ids)
        for leaf, x in zip(found.formula.leaves, found.operands, strict=True):
            self.tape.compare(operator.eq, self._rows_of(x), edges if leaf.place is EDGE else count)
        self._row_counts |= {count.example, edges.example}
        index, is_gather = self._indices.find(found.ids.value, count, found.wraps), function in GATHERS
        topology = self._indices.topology(index, index)
        (result,) = self._kernel_call(found.formula, found.operands, edges if is_gather else count, topology)
        self._indices.users[result.value.maker] = index
        return result

    def _has_rows(self, x: Traced) -> bool:
        example = x.value.example
        return 0 in x.varying and example.shape[0] in self._row_counts and not why_no_backend(example.device)

    def _guard(self, x: Traced, describe: Callable[[Tensor], Any]) -> None:
        if x.value.maker is None:
            self.tape.expect(describe, x.value)

    def _may_overwrite(self, function: Any, args: Arguments, kwargs: Keywords) -> bool:
        """False for a write to a buffer, which is put off to the end."""
        x = args[0]
        if isinstance(x, Traced) and x.value in self.constants and not x.value.example.requires_grad:
            self._write_at_the_end(function, args, kwargs)
            return False
        if not isinstance(x, Traced) or x.is_callers or x.is_aliased or torch.is_grad_enabled() != self._grad_enabled:
            raise AbortTrace(f"{_name(function)} writes in place, where another tensor or autograd must see it")
        return True

    def _write_at_the_end(self, function: Any, args: Arguments, kwargs: Keywords) -> None:
        if args[0].is_aliased:
            raise AbortTrace("it writes to a buffer that it has a view of")
        self._written.add(args[0].value)
        call = function if torch.is_grad_enabled() == self._grad_enabled else torch.no_grad()(function)
        self.tape.effects.append(PythonCall(call, self.as_values(args), self.as_values(kwargs)))

    def _in_kernels(self, function: Any, args: Arguments, kwargs: Keywords, operands: Sequence[Traced]) -> Any:
        sizes = [x for x in leaves_of((args, kwargs)) if isinstance(x, Size)]
        if not may_fuse(function, args, kwargs) or any(x.varying - ROWS for x in operands):
            return None
        if views.is_view_call(function, args) and not (
            args[0].value.maker or args[0].value.example.is_floating_point()
        ):
            return None  # it may be an index, which must have its values before a region starts
        if sizes and not (
            function in _TAKE_THE_ROWS_FIRST and len(sizes) == 1 and next(leaves_of(args[1:]), 0) is sizes[0]
        ):
            return None
        for main in sorted(filter(self._has_rows, operands), key=lambda x: -x.value.example.dim()):
            count = main.value.example.shape[0]
            if _DEPEND_ON_THE_ROWS.get(function) == count or any(size.value.example != count for size in sizes):
                continue
            alike = [x for x in operands if x is not main and x.varying and x.value.example.shape[0] == count]
            for others in [alike, []] if alike else [[]]:  # failing that, they may be weights
                if found := row_call(function, args, kwargs, [main, *others]):
                    for rows in (*map(self._rows_of, others), *(size.value for size in sizes)):
                        self.tape.compare(operator.eq, self._rows_of(main), rows)
                    if function in _DEPEND_ON_THE_ROWS:
                        self.tape.compare(operator.ne, self._rows_of(main), _DEPEND_ON_THE_ROWS[function])
                    return self._results_of(found, main)
        return None

    def _results_of(self, call: RowCall, main: Traced) -> Any:
        results = self._kernel_call(call.formula, call.sources, self._rows_of(main)) if call.formula.roots else []
        for x in results if call.makes_views else ():
            x.become_view_of(main)
        return with_leaves(lambda place: results[place] if isinstance(place, int) else place, call.result)

    def _kernel_call(self, formula: Formula, sources: Sequence[Any], rows: Value, topology: Value | None = None) -> Any:
        """Without a topology it is row-wise. `rows` are those of its results."""
        tape, device = self.tape, next(x.value.example.device for x in sources if isinstance(x, Traced))
        operands = [
            self._leaf_value(leaf, source, device) for leaf, source in zip(formula.leaves, sources, strict=True)
        ]
        on = topology or tape.look_up(without_edges, rows, device)
        # A weight must be whole before a kernel starts.
        levels = [
            x.level_when_stored if leaf.place is SHARED else x.level
            for leaf, x in zip(formula.leaves, operands, strict=True)
        ]
        call = KernelCall(formula, operands, on, topology is None, max(on.level, *levels))
        tape.calls.append(call)
        for root in formula.roots:
            shape = root.shape if root.place is SHARED else (rows.example, *root.shape)
            call.results.append(Value(torch.zeros((), dtype=root.dtype, device=device).expand(shape), call.level, call))
            if root.place is not SHARED:
                self._rows[call.results[-1]] = rows
        return [Traced.of(self.tape, value, ROWS if value in self._rows else frozenset()) for value in call.results]

    def _leaf_value(self, leaf: Node, source: Any, device: torch.device) -> Value:
        if leaf.op == "number":
            self.constants[value := Value(source)] = source
            return value
        if source is None:
            self.tape.calls.append(PythonCall(draw_seeds, [device], result=(seeds := Value(None))))
            return seeds
        self._read.add(source.value)
        self._guard(source, _as_weight if leaf.place is SHARED else _as_rows)
        if leaf.place is SHARED and source.value in self._rows:
            self.tape.expect(operator.pos, self._rows_of(source))
        return source.value

    def _batch_norm(self, input: Traced, running_mean: Any, running_var: Any, *, training: bool, **options: Any) -> Any:
        """In training, where it takes the statistics of all rows."""
        x, affine = input.value.example, [options[name] for name in ("weight", "bias")]
        statistics = [] if running_mean is None and running_var is None else [running_mean, running_var]
        if not (
            training
            and input.varying == ROWS
            and self._has_rows(input)
            and x.dim() > 1
            and x.dtype in (torch.float32, torch.float64)
        ):
            return None
        vectors = [vector for vector in affine if vector is not None] + statistics
        if not all(
            vector is not None and _as_weight(vector.value.example)[1:] == (x.dtype, x.device, x.shape[1:2])
            for vector in vectors
        ):
            return None
        if not all(vector.value in self.constants for vector in statistics) or isinstance(options["eps"], Size):
            return None
        if why_no_kernel_reads(x) or self.tape.compare(operator.lt, self._rows_of(input), 2):
            return None
        sources: dict[Node, Any] = {
            ir.input_with_rows(x, TARGET): input,
            ir.number(x.dtype): options["eps"],
        }
        weight, bias = (
            None if vector is None else ir.input_(tuple(x.shape[1:2]), x.dtype, SHARED) for vector in affine
        )
        rows, eps = sources
        y, *moments = formulas.batch_norm(rows, eps, weight, bias)
        sources |= {leaf: vector for leaf, vector in zip((weight, bias), affine, strict=True) if leaf}
        formula = Formula([ir.under_grad_mode(y), *map(ir.detach, moments[: len(statistics)])])
        result, *of_batch = self._kernel_call(formula, [sources[leaf] for leaf in formula.leaves], self._rows_of(input))
        for running, now in zip(statistics, of_batch, strict=True):
            self._write_at_the_end(Tensor.lerp_, [running, now, options["momentum"]], {})
        return result

    def _in_pytorch(
        self, function: Any, args: Arguments, kwargs: Keywords, operands: Sequence[Traced], name: str
    ) -> Any:
        call = PythonCall(function, self.as_values(args), self.as_values(kwargs))
        statistics = {x.value for x in _statistics_updated_by(function, args, kwargs) if x is not None}
        self._written |= statistics
        self._read.update(value for value in call.operands if value not in statistics)
        examples = {value: self._example_for_pytorch(value) for value in call.operands}
        real_args, real_kwargs = with_leaves(
            lambda x: examples[x] if isinstance(x, Value) else x, (call.args, call.kwargs)
        )
        random_state = RandomState(operands[0].value.example.device if operands else torch.device("cpu"))
        try:
            result = function(*real_args, **real_kwargs)
        except Exception:
            self._has_raised = True
            raise
        random_state.restore()
        if not any(isinstance(x, Tensor) for x in leaves_of(result)):
            if operands and result is not None:
                raise AbortTrace(f"it takes a Python value from a tensor, with {name}")
            if not operands:
                return result  # a switch such as that of `no_grad`
        if torch.is_grad_enabled() != self._grad_enabled:
            call.function = torch.no_grad()(function)
        call.name = name
        call.result = with_leaves(lambda x: Value(x.detach(), call.level) if isinstance(x, Tensor) else x, result)
        self.tape.calls.append(call)
        memory = {id(examples[x.value].untyped_storage()): x for x in operands}
        return with_leaves(
            lambda x: self._result_of_pytorch(x, call, operands, memory) if isinstance(x, Value) else x, call.result
        )

    def _example_for_pytorch(self, value: Value) -> Any:
        """A copy of a buffer, since some calls change those without a sign of it in their names."""
        example = value.example
        if not isinstance(example, Tensor):
            return example
        return (
            example.clone()
            if value.maker or (type(example) is Tensor and value in self.constants)
            else example.detach()
        )

    def _result_of_pytorch(
        self, value: Value, call: PythonCall, operands: Sequence[Traced], memory: Mapping[int, Traced]
    ) -> Traced:
        """Which of its lengths vary is a guess. A wrong one costs speed, as all that a kernel relies on has a guard."""
        fixed = {n for x in operands for axis, n in enumerate(x.value.example.shape) if axis not in x.varying}
        counts = self._row_counts - fixed
        shape = value.example.shape
        may_vary = any(x.varying for x in operands) or len(call.operands) > len(operands)
        varying = frozenset(axis for axis, n in enumerate(shape) if may_vary and (not axis or n in counts))
        if varying == ROWS and len(shape) > 1 and shape[0] not in fixed and any(map(self._has_rows, operands)):
            self._row_counts.add(shape[0])
        result = Traced.of(self.tape, value, varying)
        if (viewed := memory.get(id(value.example.untyped_storage()))) is not None:
            result.become_view_of(viewed)
        return result


def _basics(x: Tensor) -> Any:
    return type(x) in PLAIN_TYPES and x.layout, x.dtype, x.device, x.dim()


def _features(x: Tensor) -> Any:
    return x.shape[1:]


def _as_rows(x: Tensor) -> Any:
    return type(x) in PLAIN_TYPES and x.layout, x.dtype, x.device, x.shape[1:]


def _as_weight(x: Tensor) -> Any:
    return type(x) in PLAIN_TYPES and x.layout, x.dtype, x.device, x.shape


def _share_memory(first: Tensor, second: Tensor) -> bool:
    return first.untyped_storage() is second.untyped_storage()


def _statistics_updated_by(function: Any, args: Arguments, kwargs: Keywords) -> Sequence[Traced | None]:
    if function is F.batch_norm and kwargs["training"]:
        return args[1:3]
    if function is F.instance_norm and kwargs["use_input_stats"]:
        return kwargs["running_mean"], kwargs["running_var"]
    return ()


def _on_a_copy(function: Any) -> Callable[..., Tensor]:
    """A write in place as a pure function, since earlier calls that read the tensor may run later."""

    def written(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        function(copy := x.clone(), *args, **kwargs)
        return copy

    return written


def _name(function: Any) -> str:
    name = getattr(function, "__name__", repr(function))
    return function.__self__.__name__ if name == "__get__" else name
