"""Entering Intel's and LLVM's OpenMP through `__kmpc_fork_call`, because on Windows they lack `GOMP_parallel`."""

import ctypes
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from llvmlite import ir as ll

from edgefuse.engine.backends.cpu.jit import NativeCode
from edgefuse.engine.backends.cpu.vectors import POINTER, VOID, Vectors
from edgefuse.engine.backends.failures import CompileError

RUNTIMES = ("libiomp5md.dll", "libomp.dll")


class _Location(ctypes.Structure):
    """OpenMP's `ident_t`: four integers, of which the second holds flags, and a place in a source file."""

    _fields_ = (("numbers", ctypes.c_int32 * 4), ("source", ctypes.c_char_p))


@dataclass(frozen=True)
class _TaskAddress:
    """Sets its first word to the address of task(thread, thread in team, entry, words), which calls entry(words)."""

    def render(self, b: Vectors) -> None:
        entry = ll.FunctionType(VOID, [POINTER]).as_pointer()
        task = ll.Function(b.module, ll.FunctionType(VOID, [POINTER, POINTER, entry, POINTER]), "task")
        task.linkage = "internal"
        inner = Vectors(task, b.target)
        inner.call(task.args[2], [task.args[3]])
        inner.ret_void()
        b.store(task, b.function.args[0])
        b.ret_void()


class ForkCall:
    """Runs a kernel on each of the runtime's threads."""

    def __init__(self, runtime: ctypes.CDLL) -> None:
        self._fork = runtime["__kmpc_fork_call"]
        self._fork.argtypes, self._fork.restype = [ctypes.c_void_p, ctypes.c_int32, *[ctypes.c_void_p] * 3], None
        self._location = ctypes.pointer(_Location((0, 2, 0, 0), b";unknown;unknown;0;0;;"))
        self._code, self._task = NativeCode(_TaskAddress(), torch.int64), ctypes.c_void_p()
        self._code.entry(ctypes.addressof(self._task))

    def __call__(self, entry: Any, arguments: int) -> None:
        self._fork(self._location, 2, self._task, entry, arguments)


def windows_threads() -> Callable[[Any, int], None] | None:
    """For the runtime that PyTorch has loaded, if it is one of those. Loading a second one would end the process."""
    if sys.platform == "win32":
        find = ctypes.WinDLL("kernel32").GetModuleHandleW
        find.restype = ctypes.c_void_p
        for name in RUNTIMES:
            if handle := find(name):
                try:
                    return ForkCall(ctypes.CDLL(name, handle=handle))
                except (AttributeError, CompileError):
                    break
    return None
