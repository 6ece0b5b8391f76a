"""The library that schedules a kernel's threads. It is built from runtime/, and stays loaded."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import signal
import threading
from typing import NamedTuple

from .._errors import Error, KernelError, OutOfMemoryError, UnavailableError, UnsupportedError
from ..code._cache import cached
from ..code.cuda.compilers._compiler import Rejected
from ._abi import Child, Job
from ._toolchain import PACKAGE, Toolchain, build_folder, instruction_set, load_library, own_sources

STALL_SECONDS = 10.0
"""How long every running thread may spin on unchanging memory before the launch is given up."""

_FLAGS = (
    "-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-fno-exceptions", "-fno-math-errno",
    "-ftree-vectorize", "-ffp-contract=off", "-frounding-math", "-fno-semantic-interposition", "-Wl,-Bsymbolic",
    "-Wl,-z,now",
    # Kernels find the C library's functions through this one.
    "-Wl,--no-as-needed", "-lm",
    # Both of these take a change of stack for corruption.
    "-U_FORTIFY_SOURCE", "-fcf-protection=none",
)  # fmt: skip
_ERRORS: dict[int, type[Error]] = {1: KernelError, 2: UnsupportedError, 3: OutOfMemoryError}
_INTERRUPTED = 4


class Launched(NamedTuple):
    """A launch that a kernel made."""

    kernel: int
    stream: int
    geometry: tuple[int, ...]
    parameters: bytes


class Runtime:
    """The runtime as one compiler builds it. Any thread may use it."""

    def __init__(self, toolchain: Toolchain) -> None:
        self.toolchain = toolchain
        key = (toolchain.identity.encode(errors="replace"), *map(str.encode, instruction_set()), *own_sources())
        self.name = f"libvkcuda-{hashlib.sha256(b''.join(key)).hexdigest()[:32]}.so"
        """What modules are linked against. The loader finds it by this name among the libraries that it has loaded."""
        self.image = cached("cpu-runtime", [self.name], lambda: (self._build(), {}))
        self._library = load_library(self.image)

    def launch(self, name: str, job: Job) -> list[Launched]:
        """Run a grid, and give the launches that it made, the latest first. Blocks without the GIL."""
        job.cores, job.interruptible = len(os.sched_getaffinity(0)), _ctrl_c_raises()
        job.stall_seconds = STALL_SECONDS
        outcome = self._library.vkcuda_launch(ctypes.byref(job))
        children = []
        while address := job.last_child:
            child = Child.from_address(address)
            children.append(Launched(child.kernel, child.stream, tuple(child.geometry), bytes(child.parameters)))
            job.last_child = child.earlier
            self._library.vkcuda_free_child(ctypes.c_void_p(address))
        if outcome == _INTERRUPTED:
            raise KeyboardInterrupt
        if outcome:
            reason = job.message.decode(errors="replace")
            raise _ERRORS[outcome](f"kernel {name} stopped on the cpu route {reason}")
        return children

    def _build(self) -> bytes:
        with build_folder() as folder:
            # As one unit it builds sooner, and the paths that every barrier takes are inlined.
            parts = sorted(file.name for file in (PACKAGE / "runtime").glob("*.cpp"))
            (folder / "all.cpp").write_text("".join(f'#include "runtime/{part}"\n' for part in parts))
            flags = (*_FLAGS, *instruction_set(), f"-I{PACKAGE}", f"-Wl,-soname,{self.name}")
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
