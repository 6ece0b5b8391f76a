"""The library that schedules a kernel's threads. It is built from runtime/, and stays loaded."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import signal
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

from .._errors import Error, KernelError, OutOfMemoryError, UnavailableError, UnsupportedError
from ..code._cache import cached
from ..code.cuda._compiler import Rejected
from ..code.cuda._kernel import Geometry
from ._toolchain import PACKAGE, Toolchain, load_library, own_sources

STALL_SECONDS = 10.0
"""How long every running thread may spin on unchanging memory before the launch is given up."""

MARGIN_BYTES = 16 << 10
"""The room on either side of a module's `__shared__` variables."""

_FLAGS = (
    "-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-fno-exceptions", "-fno-math-errno",
    "-ffp-contract=off", "-frounding-math", "-fno-semantic-interposition", "-Wl,-Bsymbolic", "-Wl,-z,now",
    # Both of these take a change of stack for corruption.
    "-U_FORTIFY_SOURCE", "-fcf-protection=none",
)  # fmt: skip
_ERRORS: dict[int, type[Error]] = {1: KernelError, 2: UnsupportedError, 3: OutOfMemoryError}
_INTERRUPTED = 4


class _Request(ctypes.Structure):
    """As in runtime/worker.h."""

    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("margin", ctypes.c_void_p),
        ("parameters", ctypes.c_char_p),
        ("margin_bytes", ctypes.c_uint32),
        ("parameter_bytes", ctypes.c_uint32),
        ("geometry", ctypes.c_uint32 * 7),
        ("cores", ctypes.c_uint32),
        ("lock_step", ctypes.c_uint32),
        ("interruptible", ctypes.c_uint32),
        ("stall_seconds", ctypes.c_double),
        ("message", ctypes.c_char * 1024),
    )


class Program(NamedTuple):
    """A kernel in a loaded module."""

    name: str
    entry: int
    margin: int | None
    """The function that finds the margins, if the kernel has static shared memory."""
    lock_step: bool


class Runtime:
    """The runtime as one compiler builds it. Any thread may use it."""

    def __init__(self, toolchain: Toolchain) -> None:
        self.toolchain = toolchain
        key = (toolchain.identity.encode(errors="replace"), *own_sources())
        self.name = f"libvkcuda-{hashlib.sha256(b''.join(key)).hexdigest()[:32]}.so"
        """What modules are linked against. The loader finds it by this name among the libraries that it has loaded."""
        self.image = cached("cpu-runtime", [self.name], lambda: (self._build(), {}))
        self._launch = load_library(self.image).vkcuda_launch

    def launch(self, program: Program, geometry: Geometry, data: bytes) -> None:
        """Run a grid. Blocks without the GIL, and raises what stopped it."""
        name, entry, margin, lock_step = program
        cores = len(os.sched_getaffinity(0))
        request = _Request(
            entry, margin, data, MARGIN_BYTES, len(data), geometry, cores, lock_step, _ctrl_c_raises(), STALL_SECONDS
        )
        outcome = self._launch(ctypes.byref(request))
        if outcome == _INTERRUPTED:
            raise KeyboardInterrupt
        if outcome:
            reason = request.message.decode(errors="replace")
            raise _ERRORS[outcome](f"kernel {name} stopped on the cpu route {reason}")

    def _build(self) -> bytes:
        with tempfile.TemporaryDirectory(prefix="vkcuda-") as temporary:
            folder = Path(temporary)
            # As one unit it builds sooner, and the paths that every barrier takes are inlined.
            parts = sorted(file.name for file in (PACKAGE / "runtime").glob("*.cpp"))
            (folder / "all.cpp").write_text("".join(f'#include "runtime/{part}"\n' for part in parts))
            flags = (*_FLAGS, f"-I{PACKAGE}", f"-Wl,-soname,{self.name}")
            try:
                self.toolchain.run(*flags, "all.cpp", "-o", "runtime.so", folder=folder)
                return (folder / "runtime.so").read_bytes()
            except (Rejected, FileNotFoundError) as error:
                raise UnavailableError(
                    f"{self.toolchain.command} cannot build the cpu route's runtime: name g++ 11, clang++ 14 or a "
                    f"newer one in $CXX\n{error}"
                ) from None


@functools.cache
def runtime(toolchain: Toolchain) -> Runtime:
    """The process's runtime for this compiler. The first call blocks."""
    return Runtime(toolchain)


def _ctrl_c_raises() -> bool:
    """Only then may Ctrl-C cut a launch short: otherwise the program would go on with half a result."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return on_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler
