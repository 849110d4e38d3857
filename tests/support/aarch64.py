"""A plugin under which every CPU kernel is compiled for AArch64 and runs in qemu: `pytest -p tests.support.aarch64`.

The processor lists SVE and lacks it, as some virtual machines on Apple's do.
"""

import ctypes
import functools
import platform
import shutil
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from edgefuse.engine.backends.cpu import jit, products, target, threads

PROCESSOR = target.Target("aarch64-unknown-linux-gnu", "neoverse-v2", "+neon,+sve,+sve2")
COMPILER, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
PACKAGES = "qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
PAGE, MESSAGE = 4096, struct.Struct("QQ")
DONE, FETCH, CHANGED = range(3)


def is_installed():
    return all(map(shutil.which, (COMPILER, QEMU, "setarch")))


class Emulator:
    def __init__(self, folder):
        self._folder, self._lock = folder, threading.Lock()
        subprocess.run([COMPILER, "-O1", Path(__file__).with_suffix(".c"), "-o", folder / "server"], check=True)
        # The old layout keeps qemu's own memory away from the addresses that ours has.
        command = ["setarch", platform.machine(), "--addr-compat-layout", QEMU, "-cpu", "max,sve=off,sme=off"]
        command += ["-L", "/usr/aarch64-linux-gnu", "-E", "LD_PRELOAD=libm.so.6", folder / "server"]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.kernels = self.launches = 0

    def load(self, code):
        """The kernel's address in the emulator."""
        with self._lock:
            self.kernels += 1
            library = self._folder / f"{self.kernels}.so"
            library.with_suffix(".o").write_bytes(code)
            subprocess.run(["aarch64-linux-gnu-ld", "-shared", library.with_suffix(".o"), "-o", library], check=True)
            return self._ask(MESSAGE.pack(0, len(bytes(library))) + bytes(library))

    def run(self, kernel, words):
        with self._lock:
            self.launches += 1
            self._ask(MESSAGE.pack(kernel, words))

    def close(self):
        self._server.communicate()

    def _ask(self, request):
        self._send(request)
        while True:
            kind, address = MESSAGE.unpack(self._receive(MESSAGE.size))
            if kind == DONE:
                return address
            page = np.ctypeslib.as_array((ctypes.c_uint8 * PAGE).from_address(address))
            if kind == FETCH:
                self._send(page.tobytes())
            else:
                before, after = np.frombuffer(self._receive(2 * PAGE), np.uint8).reshape(2, PAGE)
                page[before != after] = after[before != after]

    def _send(self, data):
        self._server.stdin.write(data)
        self._server.stdin.flush()

    def _receive(self, size):
        if len(data := self._server.stdout.read(size)) < size:
            pytest.exit(f"qemu ended with status {self._server.wait()}", 1)
        return data


class EmulatedCode:
    """In place of `jit.NativeCode`."""

    def __init__(self, emulator, kernel, id_dtype):
        self.address = emulator.load(jit.machine_code(kernel, id_dtype, PROCESSOR))
        self.entry = functools.partial(emulator.run, self.address)


def pytest_configure(config):
    if not is_installed():
        raise pytest.UsageError(f"running AArch64 kernels needs Debian's {PACKAGES}")
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    config.emulator = Emulator(Path(folder.name))
    config.add_cleanup(config.emulator.close)
    jit.NativeCode = functools.partial(EmulatedCode, config.emulator)
    products.beats_blas = lambda: True
    threads._torch_threads = lambda: None


def pytest_sessionfinish(session):
    if hasattr(config := session.config, "workeroutput"):  # each of xdist's workers has its own emulator
        config.workeroutput["emulated"] = config.emulator.kernels, config.emulator.launches


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    kernels, launches = getattr(node, "workeroutput", {}).get("emulated", (0, 0))
    node.config.emulator.kernels += kernels
    node.config.emulator.launches += launches


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(f"qemu ran {config.emulator.kernels} kernels {config.emulator.launches} times")
