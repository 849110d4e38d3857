"""From a kernel to a callable address, through a cache of machine code on disk."""

import contextlib
import functools
import hashlib
import itertools
import os
import sys
import threading
from pathlib import Path

import llvmlite
import torch
from llvmlite import binding as llvm

from edgefuse.common.atomic import replacing
from edgefuse.common.cache import cache_folder
from edgefuse.engine.backends.cpu import probe
from edgefuse.engine.backends.cpu.frame import THREAD_NUMBER
from edgefuse.engine.backends.cpu.header import Entry
from edgefuse.engine.backends.cpu.render import ENTRY, Utility, render
from edgefuse.engine.backends.cpu.target import Target, host
from edgefuse.engine.backends.failures import compiling
from edgefuse.engine.caches import trim_heap
from edgefuse.engine.compiler.plan import Kernel
from edgefuse.engine.topology import SLACK
from edgefuse.engine.torch_internals import openmp_thread_number

CACHED_KERNELS = 4096  # a few kB each
KERNELS_OF_A_LINKER = 128
KERNELS_BETWEEN_TRIMS = 16  # new plans live long, and pin the heap among tensors that don't
_DIGEST_BYTES = hashlib.sha256().digest_size
_library_numbers = itertools.count()
_lock = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class NativeCode:
    """A kernel loaded into this process, for as long as this object lives."""

    def __init__(self, kernel: Kernel | Utility, id_dtype: torch.dtype) -> None:
        host()  # a misspelt EDGEFUSE_CPU is the user's to fix
        with _lock, compiling():
            if reason := _why_no_kernel_runs():
                raise OSError(reason)
            self._library = _load(_cached_machine_code(kernel, id_dtype))
            self.address = self._library[ENTRY]
        self.entry = Entry(self.address)


def _load(code: bytes) -> llvm.ResourceTracker:
    library = llvm.JITLibraryBuilder().add_object_img(code)
    library.add_current_process().export_symbol(ENTRY)
    if address := openmp_thread_number():
        library.import_symbol(THREAD_NUMBER, address)
    number = next(_library_numbers)
    if number and number % KERNELS_BETWEEN_TRIMS == 0:
        trim_heap()
    return library.link(_linker(number // KERNELS_OF_A_LINKER), f"kernel{number}")


@functools.cache
def _why_no_kernel_runs() -> str | None:
    """Tried once in each process, before its first kernel, and never from the cache."""
    try:
        llvm.check_jit_execution()
        library = _load(host().machine().emit_object(optimised_module(probe.Probe(), torch.int64, host())))
    except (OSError, RuntimeError) as error:
        return f"LLVM can't load machine code into this process: {error}"
    return None if probe.is_right(Entry(library[ENTRY])) else "a test kernel gave a wrong result"


def machine_code(kernel: Kernel | Utility, id_dtype: torch.dtype, target: Target) -> bytes:
    """An object file for any target."""
    return target.machine().emit_object(optimised_module(kernel, id_dtype, target))


def optimised_module(kernel: Kernel | Utility, id_dtype: torch.dtype, target: Target) -> llvm.ModuleRef:
    module = llvm.parse_assembly(str(render(kernel, id_dtype, target)))
    module.verify()
    _passes().run(module, llvm.create_pass_builder(target.machine(), llvm.create_pipeline_tuning_options(2)))
    return module


@functools.cache  # llvmlite never frees one
def _passes() -> llvm.ModulePassManager:
    """The renderer has already vectorised, unrolled and hoisted, so the standard pipelines would only cost time."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    return passes


def _cached_machine_code(kernel: Kernel | Utility, id_dtype: torch.dtype) -> bytes:
    key = kernel.key if isinstance(kernel, Kernel) else kernel
    identity = repr((key, id_dtype, SLACK, host(), _generator_version())).encode()
    folder = cache_folder() / "kernels"
    path = folder / hashlib.sha256(identity).hexdigest()
    # An entry is a checksum and the code. The cache only saves time: whatever is wrong with it, we compile.
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == hashlib.sha256(identity + entry[_DIGEST_BYTES:]).digest():
            with contextlib.suppress(OSError):
                path.touch()
            return entry[_DIGEST_BYTES:]
    code = machine_code(kernel, id_dtype, host())
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(hashlib.sha256(identity + code).digest() + code)
        _forget_least_used(folder)
    return code


def _forget_least_used(folder: Path) -> None:
    entries = [entry for entry in os.scandir(folder) if entry.is_file()]
    if len(entries) > CACHED_KERNELS:
        for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime_ns)[: -CACHED_KERNELS * 3 // 4]:
            os.unlink(entry)


@functools.cache
def _generator_version() -> str:
    """Changes whenever the code that writes kernels does."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return llvmlite.__version__ + hashlib.sha256(sources).hexdigest()


@functools.lru_cache(1)
def _linker(generation: int) -> llvm.LLJIT:
    """A linker keeps 10 kB of every kernel it ever loaded. So they take turns, and each goes with its last kernel."""
    return llvm.create_lljit_compiler(host().machine(), use_jit_link=sys.platform != "win32")
