"""A CUDA module that runs on the host, and its kernels."""

from __future__ import annotations

import ctypes
import math
import weakref

from .._errors import ArgumentError, ClosedError, UnsupportedError
from ..code.cuda._binary import Binary
from ..code.cuda._kernel import Geometry, Kernel
from ..code.cuda._mangling import demangle
from ..code.cuda._module import ModuleCode
from ._build import build, variable_names
from ._runtime import Program, runtime
from ._toolchain import find_compiler, load_library, toolchain, unload_library

MAX_SHARED = 227 << 10
"""The most shared memory that a block has on any GPU."""

_KINDS = {"ptx": "PTX", "cubin": "a cubin", "fatbin": "a fatbin"}


class _Variable(ctypes.Structure):
    """As in include/vkcuda/entry.h."""

    _fields_ = (("address", ctypes.c_void_p), ("size", ctypes.c_size_t), ("writable", ctypes.c_bool))


def require_source(code: ModuleCode) -> None:
    """Raise unless `code` is CUDA C++."""
    if code.kind != "source":
        raise UnsupportedError(
            f"the cpu route cannot run {code.name}, which is {_KINDS[code.kind]}: load its CUDA C++, or use a GPU"
        )


class HostModule:
    """CUDA C++ built for the host, with a copy of the module's variables that is its own. Any thread may use it.

    `binary` is NVRTC's build of `code` for `TARGET`, which supplies the kernels and their parameters. Creation blocks
    while the host compiler runs, and raises `UnsupportedError` for whatever the cpu route does not cover.
    """

    def __init__(self, code: ModuleCode, binary: Binary) -> None:
        require_source(code)
        self.name = code.name
        self._binary = binary
        self._runtime = runtime(toolchain(find_compiler()))
        library = load_library(build(code, binary, self._runtime))
        # A call in progress holds the library, so closing on another thread unloads it only afterwards.
        weakref.finalize(library, unload_library, library._handle).atexit = False
        self._library: ctypes.CDLL | None = library

    def function(self, kernel: Kernel) -> HostFunction:
        """One of the binary's kernels."""
        symbols = [self._binary.kernel(name).symbol for name in self._binary.kernel_names]
        if kernel.symbol not in symbols:
            raise ArgumentError(f"{kernel.name} is not a kernel of {self.name}")
        library = self._open()
        entry = ctypes.c_size_t.in_dll(library, f"vkcuda_kernel_{symbols.index(kernel.symbol)}").value
        margin = ctypes.addressof(ctypes.c_char.in_dll(library, "vkcuda_margin")) if kernel.static_shared else None
        lock_step = ctypes.c_bool.in_dll(library, "vkcuda_lock_step").value
        return HostFunction(self, kernel, Program(kernel.name, entry, margin, lock_step))

    def read_symbol(self, name: str) -> bytes:
        """A copy of a `__device__` or `__constant__` variable."""
        library = self._open()
        variable = self._variable(library, name)
        return ctypes.string_at(variable.address, variable.size)

    def write_symbol(self, name: str, data: bytes, offset: int = 0) -> None:
        """Set a `__device__` or `__constant__` variable, from byte `offset` on."""
        library = self._open()
        variable = self._variable(library, name)
        if not variable.writable:
            raise UnsupportedError(f"the cpu route cannot set {name}, which is const: declare it without const")
        if not 0 <= offset <= variable.size - len(data):
            raise ArgumentError(f"{len(data)} bytes at offset {offset} do not fit {name}, which has {variable.size}")
        ctypes.memmove(variable.address + offset, data, len(data))

    def close(self) -> None:
        """Unload the code, as soon as no launch is running it. May be repeated."""
        self._library = None

    def _open(self) -> ctypes.CDLL:
        if (library := self._library) is None:
            raise ClosedError(f"module {self.name} is closed")
        return library

    def _variable(self, library: ctypes.CDLL, name: str) -> _Variable:
        full_name = demangle(self._binary.symbol(name).symbol).full_name or ""
        try:
            return _Variable.in_dll(library, f"vkcuda_variable_{variable_names(self._binary).index(full_name)}")
        except ValueError:
            raise UnsupportedError(f"the cpu route cannot reach {name}: declare it outside any function") from None


class HostFunction:
    """A kernel of a `HostModule`, usable until that is closed. Any thread may use it."""

    def __init__(self, module: HostModule, kernel: Kernel, program: Program) -> None:
        self._module = module
        self._kernel = kernel
        self._program = program

    def check_shared(self, dynamic_bytes: int) -> None:
        """Raise `ArgumentError` if a block would have more shared memory than any GPU gives one."""
        kernel = self._kernel
        if not 0 <= dynamic_bytes <= MAX_SHARED - kernel.static_shared:
            raise ArgumentError(
                f"{kernel.name} asks for {kernel.static_shared:,} static and {dynamic_bytes:,} dynamic bytes of shared "
                f"memory, and a block has at most {MAX_SHARED:,}"
            )

    def launch(self, geometry: Geometry, data: bytes) -> None:
        """Run a grid, given the results of `Kernel.geometry` and `Kernel.pack`. Blocks without the GIL.

        Raises `KernelError` if a thread traps, faults or can never go on; what was written until then stays written.
        """
        module, kernel = self._module, self._kernel
        self.check_shared(geometry[6])
        if len(data) != kernel.size or min(geometry[:6]) < 1 or math.prod(geometry[3:6]) > 1024:
            raise ArgumentError(f"{kernel.name} cannot be launched as {geometry} with {len(data)} bytes of arguments")
        library = module._open()
        try:
            module._runtime.launch(self._program, geometry, bytes(data))
        finally:
            del library  # or a traceback would keep it loaded
