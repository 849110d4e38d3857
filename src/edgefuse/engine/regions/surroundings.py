"""All that a function could read besides its arguments' values, and a quick test of whether any of it has changed.

It is found without running anything: from the names in the function's code, through its globals and its closure, to
the attributes of those names on every object that is reached, and on to the code of those that are functions.
"""

import enum
import functools
import inspect
import numbers
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.engine.compiler.polynomials import Polynomial
from edgefuse.engine.regions.bytecode import names_in
from edgefuse.engine.source import Source
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_internals import has_hooks

MOST_WATCHED = 50_000

_CONSTANTS = (
    type(None),
    type(...),
    numbers.Number,
    str,
    bytes,
    range,
    torch.dtype,
    torch.device,
    torch.memory_format,
)
# What these do depends on their arguments alone, or is a call that the tracer sees.
_TRUSTED = {
    *("torch", "edgefuse", "numpy", "builtins", "math", "operator", "_operator", "functools", "itertools", "copy"),
    *("collections", "typing", "types", "abc", "contextlib", "dataclasses", "reprlib", "enum", "warnings", "argparse"),
}
_TRUSTED_MODULES = {f"torch_geometric.utils.{name}" for name in ("_scatter", "_softmax", "_degree")}
_WITH_STATE = ("numpy.random", "torch.distributed", "edgefuse.training")  # parts of those, which are not trusted
_UNTRUSTED_BUILTINS = frozenset(["open", "input", "eval", "exec", "globals", "id", "type", "__import__"])
_UNTRUSTED_ATTRIBUTES = frozenset(["random", "manual_seed", "seed", "set_rng_state", "load", "save"])
_UNSEEN_EFFECTS = frozenset(["print", "breakpoint", "setattr", "delattr"])
_READ_ANY_ATTRIBUTE = frozenset(["getattr", "hasattr", "vars", "__dict__"])
_NEVER_CALLED_BY_OPERATORS = frozenset(["__init__", "__post_init__", "__repr__", "__getstate__", "__setstate__"])
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


class Unwatchable(Exception):
    """The function reads something whose changes can't be noticed."""


class _Plain:
    """An object that has no state but its attributes."""


@dataclass
class _Watched:
    items: list[tuple[Any, Any, Any]] = field(default_factory=list)  # a container, a key, and what was there
    attributes: list[tuple[Any, str, Any]] = field(default_factory=list)
    containers: list[tuple[Any, Any]] = field(default_factory=list)  # lists, dicts and sets, each with a copy
    namespaces: list[tuple[Any, int]] = field(default_factory=list)  # of objects, each with its length
    modules: list[nn.Module] = field(default_factory=list)
    tensors: dict[int, Tensor] = field(default_factory=dict)

    def restore(self) -> None:
        for namespace, length in self.namespaces:
            for name in list(namespace)[length:] if isinstance(namespace, dict) else ():
                del namespace[name]
        for container, contents in self.containers:
            container.clear()
            (container.extend if isinstance(container, list) else container.update)(contents)
        for container, key, item in self.items:
            if isinstance(container, dict):
                container[key] = item
        for owner, name, attribute in self.attributes:
            if getattr(owner, name, None) is not attribute:
                setattr(owner, name, attribute)


class Surroundings:
    """Those of a function, and of the `objects` among its arguments. It holds no reference to their *owner*.

    `is_unchanged(owner)` is the test. If the function is the `forward` of its owner, the owner's hooks run outside it.
    If it must be `transparent`, what its code writes is watched like what it reads, so that no replay skips a write.
    """

    def __init__(self, function: Any, objects: Sequence[Any], owner: nn.Module | None, transparent: bool) -> None:
        self._watched, self._updated = _Watched(), _Watched()  # the second is only counted up or appended to
        self.tensors = self._watched.tensors  # by id
        self.why_unwatchable: str | None = None
        try:
            is_ours = isinstance(function, types.FunctionType) and _is_trusted(function.__module__)
            _Search(self._watched, self._updated, owner, not is_ours, transparent).run([function, *objects])
        except Unwatchable as why:
            self.why_unwatchable = str(why)
        if getattr(function, "__name__", None) == "forward":
            self._watched.modules = [module for module in self._watched.modules if module is not owner]
        if any(map(has_hooks, self._watched.modules)):
            self.why_unwatchable = "a module has hooks, which must run on every call"
        self._test = _test_of(self._watched, owner)
        self._watched.modules.clear()

    def is_unchanged(self, owner: Any) -> bool:
        try:
            return self._test(owner)
        except (LookupError, AttributeError, ValueError):
            return False

    def restore(self) -> None:
        """Undo what a trace has changed, so that the function can run as if it hadn't."""
        self._watched.restore()
        self._updated.restore()


def _test_of(watched: _Watched, owner: Any) -> Callable[[Any], bool]:
    source = Source("owner")
    name = source.name
    changes = [f"{name(container)}[{name(key)}] is not {name(item)}" for container, key, item in watched.items]
    changes += [f"{name(x)}.{attribute} is not {name(value)}" for x, attribute, value in watched.attributes]
    changes += [f"len({name(namespace)}) != {length}" for namespace, length in watched.namespaces]
    changes += [  # a new attribute comes last, also where another has gone
        f"next(reversed({name(namespace)})) != {name([*namespace][-1])}"
        for namespace, length in watched.namespaces
        if length and isinstance(namespace, dict)
    ]
    for container, contents in watched.containers:
        has_order = len(contents) > 1 and not isinstance(contents, list)  # a list's items are watched by position
        changes.append(
            f"[*{name(container)}] != {name([*container])}"
            if has_order or isinstance(contents, set)
            else f"len({name(container)}) != {len(contents)}"
        )
    for module in watched.modules:
        changes.append(
            f"{source.call(has_hooks, 'owner' if module is owner else name(module))} is not {has_hooks(module)}"
        )
    for change in changes:
        source.line(f"if {change}: return False")
    return source.function("True")


class _Search:
    def __init__(
        self, found: _Watched, updated: _Watched, owner: Any, allows_users_code: bool, transparent: bool
    ) -> None:
        self._found, self._updated, self._owner = found, updated, owner
        self._allows_users_code, self._transparent = allows_users_code, transparent
        self._seen: set[int] = set()
        self._names: set[str] = set()  # that some code reads
        self._updated_names: set[str] = set()
        self._unread: list[tuple[Any, str]] = []  # attributes that no code has named so far, with their namespaces
        self._pending: list[Any] = []

    def run(self, roots: Iterable[Any]) -> None:
        self._pending += roots
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
                if len(self._seen) + len(self._found.items) > MOST_WATCHED:
                    raise Unwatchable("it can reach too many objects to watch")
            reads_all, unread, self._unread = not self._names.isdisjoint(_READ_ANY_ATTRIBUTE), self._unread, []
            for namespace, name in unread:
                if name in self._names or reads_all:
                    self._watch_attribute(namespace, name)
                else:
                    self._unread.append((namespace, name))
        for namespace, name in self._unread:
            if name in self._updated_names:
                self._keep_for_restoring(namespace if isinstance(namespace, dict) else vars(namespace), name)

    def _visit(self, x: Any) -> None:
        if (isinstance(x, _CONSTANTS) and not hasattr(x, "__dict__")) or type(x) is Polynomial or id(x) in self._seen:
            return
        self._seen.add(id(x))
        if isinstance(x, Tensor):
            self._found.tensors[id(x)] = x
            self._own_attributes(x)
        elif isinstance(x, (tuple, frozenset, list, dict, set, enum.Enum, *_CONSTANTS)):
            self._container(x)
            self._class_of(x)
            self._own_attributes(x)
        elif isinstance(x, types.FunctionType):
            self._function(x)
        elif isinstance(x, weakref.ref):
            self._pending.append(x())
        elif isinstance(x, types.MethodType | classmethod | staticmethod):
            self._pending += x.__func__, getattr(x, "__self__", None)
        elif isinstance(x, functools.partial):
            self._pending += x.func, x.args, x.keywords
        elif isinstance(x, property):
            self._pending.append(x.fget)
        elif isinstance(x, types.ModuleType | type):
            self._module_or_class(x)
        elif isinstance(x, types.BuiltinFunctionType):
            self._pending.append(x.__self__)
        elif isinstance(x, types.MethodDescriptorType | types.WrapperDescriptorType | types.GetSetDescriptorType):
            pass
        else:
            self._instance(x)

    def _container(self, x: Any) -> None:
        if isinstance(x, list | dict | set):
            self._found.containers.append((x, _contents(x)))
        if isinstance(x, tuple | frozenset | set):
            self._pending += x
        elif isinstance(x, list | dict):
            for key in x if isinstance(x, dict) else range(len(x)):
                self._watch_item(x, key)

    def _function(self, function: types.FunctionType) -> None:
        is_trusted = _is_trusted(function.__globals__.get("__name__"))
        if is_trusted and hasattr(function, "__wrapped__"):
            self._pending += vars(function).values()
            return
        variables, attributes, updated, written = names_in(function.__code__)
        if self._transparent and not is_trusted:
            if effects := variables & _UNSEEN_EFFECTS:
                raise Unwatchable(f"it may call `{min(effects)}`")
            variables, attributes = variables | updated | written, attributes | updated | written
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name in variables and _is_filled(cell):
                self._watch_attribute(cell, "cell_contents")
            elif name in updated and _is_filled(cell):
                self._updated.attributes.append((cell, "cell_contents", cell.cell_contents))
                self._keep_for_restoring({name: cell.cell_contents}, name)
        self._pending += *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        if is_trusted:
            return
        if not self._allows_users_code:  # whose author never asked for it to run only once
            raise Unwatchable(f"it may call {function.__qualname__}, which is no layer of edgefuse's or PyTorch's")
        if (
            untrusted := (variables & _UNTRUSTED_BUILTINS) - function.__globals__.keys()
            or attributes & _UNTRUSTED_ATTRIBUTES
        ):
            raise Unwatchable(f"it may call `{min(untrusted)}`")
        self._names |= attributes | (variables & _READ_ANY_ATTRIBUTE)
        self._updated_names |= updated
        self._found.attributes += [(function, name, getattr(function, name)) for name in ("__code__", "__defaults__")]
        self._own_attributes(function)
        for name in updated & function.__globals__.keys():
            self._keep_for_restoring(function.__globals__, name)
        for name in variables:
            if name in function.__globals__:
                self._watch_item(function.__globals__, name)
            elif name in sys.modules and name in function.__code__.co_varnames:  # imported inside the function
                self._pending.append(sys.modules[name])

    def _module_or_class(self, x: Any, is_constructed: bool = True) -> None:
        name = x.__module__ if isinstance(x, type) else x.__name__
        if _is_trusted(name):
            return
        if name.partition(".")[0] in sys.stdlib_module_names:
            raise Unwatchable(f"it may use `{name}`")
        self._found.namespaces.append((vars(x), len(vars(x))))
        for attribute, member in vars(x).items():
            is_operator = isinstance(x, type) and attribute.startswith("__") and callable(member)
            is_operator &= not attribute.startswith("__annotate")  # from Python 3.14 on; it reads the whole class
            if is_operator and (is_constructed or attribute not in _NEVER_CALLED_BY_OPERATORS):
                self._watch_attribute(x, attribute)
            elif not attribute.startswith("__"):
                self._unread.append((x, attribute))
        for base in getattr(x, "__bases__", ()):
            self._names |= _names_in_methods(base)
            self._module_or_class(base, is_constructed)

    def _instance(self, x: Any) -> None:
        kind = type(x)
        if isinstance(x, Topology):
            raise Unwatchable("it can reach a graph that is not one of its arguments")
        if not hasattr(x, "__dict__") or kind.__basicsize__ > _Plain.__basicsize__:
            if callable(x) and _is_trusted(kind.__module__) and not hasattr(x, "cache_info"):
                return
            raise Unwatchable(f"it can read a {kind.__name__}")
        namespace = vars(x)
        self._found.namespaces.append((namespace, len(namespace)))
        if x is not self._owner:
            self._found.attributes.append((x, "__class__", kind))
        if isinstance(x, nn.Module):
            self._found.modules.append(x)
        self._class_of(x)
        for name, attribute in namespace.items():
            if isinstance(x, nn.Module) and name in _OF_EVERY_MODULE and isinstance(attribute, dict | set):
                self._pending += [attribute] if name in ("_parameters", "_buffers", "_modules") else []
            elif _is_trusted(kind.__module__):
                self._watch_item(namespace, name)
            else:
                self._unread.append((namespace, name))

    def _class_of(self, x: Any) -> None:
        kind = type(x)
        if -id(kind) not in self._seen:
            self._seen.add(-id(kind))
            self._module_or_class(kind, is_constructed=False)
            if isinstance(x, nn.Module):
                self._found.attributes.append((kind, "forward", kind.forward))

    def _own_attributes(self, x: Any) -> None:
        """Of a tensor, a function or a container. Only a user's code would look for any."""
        if self._allows_users_code and hasattr(x, "__dict__"):
            self._found.namespaces.append((vars(x), len(vars(x))))
            self._unread += [(vars(x), name) for name in vars(x)]

    def _keep_for_restoring(self, namespace: Any, name: str) -> None:
        self._updated.items.append((namespace, name, x := namespace[name]))
        if isinstance(x, list | dict):
            self._updated.containers.append((x, _contents(x)))

    def _watch_item(self, container: Any, key: Any) -> None:
        self._found.items.append((container, key, container[key]))
        self._pending.append(container[key])

    def _watch_attribute(self, x: Any, name: str) -> None:
        if isinstance(x, dict):
            self._watch_item(x, name)
        elif isinstance(x, type | types.ModuleType):
            self._watch_item(vars(x), name)
        else:
            self._found.attributes.append((x, name, getattr(x, name)))
            self._pending.append(getattr(x, name))


def _is_trusted(module: str | None) -> bool:
    name = module or ""
    return name in _TRUSTED_MODULES or (name.partition(".")[0] in _TRUSTED and not name.startswith(_WITH_STATE))


def _contents(container: Any) -> Any:
    return (list if isinstance(container, list) else dict if isinstance(container, dict) else set)(container)


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


@functools.lru_cache(1024)
def _names_in_methods(kind: type) -> frozenset[str]:
    """The attributes that a trusted class's own code reads, which a subclass may set or override."""
    classes = [base for base in kind.__mro__ if _is_trusted(base.__module__)]
    functions = [getattr(member, "fget", member) for base in classes for member in vars(base).values()]
    unwrapped = (inspect.unwrap(function) for function in functions if isinstance(function, types.FunctionType))
    codes = [function.__code__ for function in unwrapped if isinstance(function, types.FunctionType)]
    return frozenset().union(*(names_in(code).attributes for code in codes)) - _READ_ANY_ATTRIBUTE
