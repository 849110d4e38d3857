"""The names that a function's code reads."""

import dis
import functools
import re
import types
from collections.abc import Iterator
from typing import NamedTuple

_INCREMENT = re.compile(r"(LOAD_(CONST|SMALL_INT) COPY COPY (BINARY_SUBSCR|\[\]) )?LOAD_(CONST|SMALL_INT) \+=")
_WRITE = re.compile(r"(STORE|DELETE)_(ATTR|GLOBAL|DEREF)")
_WITH_A_CONSTANT_NAME = re.compile(r"LOAD_\w+ (LOAD_ATTR )*LOAD_CONST (LOAD_CONST )?(PRE)?CALL")


class Names(NamedTuple):
    variables: set[str]  # from outside, that are read
    attributes: set[str]  # that are read
    updated: set[str]  # of either kind, that are counted up or appended to, which is not reading
    written: set[str]  # of either kind, that are assigned to or deleted


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> Names:
    names = Names(set(), set(), set(), set())
    for inner in _nested(code):
        instructions = list(dis.get_instructions(inner))
        for position, instruction in enumerate(instructions):
            kind, name, following = instruction.opname, instruction.argval, instructions[position + 1 : position + 8]
            if not isinstance(name, str):
                continue
            if _WRITE.fullmatch(kind):
                names.written.add(name)
            elif _is_only_updated(following):
                names.updated.add(name)
            elif name in ("getattr", "hasattr") and _WITH_A_CONSTANT_NAME.match(_kinds_of(following)):
                pass  # the constant counts as an attribute
            elif (kind, name) == ("LOAD_GLOBAL", "type") and not any(
                one.argval in ("Tensor", "int") for one in following
            ):
                pass  # it gives a stand-in away only in a test such as `type(x) is Tensor`
            elif kind in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "IMPORT_NAME"):
                names.variables.add(name.partition(".")[0])
            elif kind in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "LOAD_CONST", "IMPORT_FROM"):
                names.attributes.add(name)
    return names


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _is_only_updated(following: list[dis.Instruction]) -> bool:
    """Whether the instructions after a load are those of `x += 1`, `x[0] += 1` or `x.append(...)`."""
    if following and following[0].opname in ("LOAD_ATTR", "LOAD_METHOD") and following[0].argval == "append":
        return True
    return bool(_INCREMENT.match(_kinds_of(following)))


def _kinds_of(instructions: list[dis.Instruction]) -> str:
    return " ".join(one.argrepr if one.opname == "BINARY_OP" else one.opname for one in instructions)
