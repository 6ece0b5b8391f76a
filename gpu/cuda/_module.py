"""Loaded code: modules, their variables, and their kernels."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .._array import Operand
from .._dtypes import as_dtype, whole_number
from .._errors import ArgumentError, CudaError
from .._libcuda import Made, bindings, call, driver_version, failure
from .._lifetime import Record, Resource, allocate, creation, hold, holding
from .._targets import attribute
from ._device import device_handle
from ._memory import Memory, any_readonly, as_memory, blank, note_use, place
from ._parent import Parent
from ._raw import ffi
from ._stream import ours
from ._tracking import History

if TYPE_CHECKING:
    from ..code.cuda._module import ModuleCode
    from ..code.cuda.kernels._binary import Binary
    from ..code.cuda.kernels._kernel import Kernel

_LOG_BYTES = 1 << 14
_DEFAULT_SHARED_BYTES = 48 << 10
# The image is invalid, is for another GPU, has bad or too new PTX, needs a missing compiler, or fails to link.
_REFUSALS = frozenset({200, 209, 218, 221, 222, 223, 300, 302, 303, 500})


@dataclass(frozen=True, kw_only=True)
class JitOptions:
    """How the driver compiles PTX. Code that is a cubin already is refused, if they would have changed it.

    Attributes:
        max_registers: The most registers for each thread, from 1 to 255.
        optimization_level: From 0 to 4.
        debug_info: Whether to keep information for a debugger.
        line_info: Whether to keep line numbers, for a profiler.
        verbose: Whether to say more in `Module.log`.
    """

    max_registers: int | None = None
    optimization_level: int | None = None
    debug_info: bool = False
    line_info: bool = False
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.max_registers is not None:
            whole_number(self.max_registers, "max_registers", 1, 255)
        if self.optimization_level is not None:
            whole_number(self.optimization_level, "optimization_level", 0, 4)

    def _for_driver(self) -> dict[str, object]:
        values = {
            "MAX_REGISTERS": self.max_registers,
            "OPTIMIZATION_LEVEL": self.optimization_level,
            "GENERATE_DEBUG_INFO": self.debug_info or None,
            "GENERATE_LINE_INFO": self.line_info or None,
            "LOG_VERBOSE": self.verbose or None,
        }
        return {name: int(value) for name, value in values.items() if value is not None}


class Module(Resource):
    """Code loaded into a context, with its own copy of its variables. Made by `Context.load_module`."""

    @creation
    def __init__(self, parent: Parent, code: ModuleCode, jit: JitOptions | None, label: str | None) -> None:
        if not isinstance(jit, JitOptions | None):
            raise ArgumentError(f"jit= takes a gpu.cuda.JitOptions, not a {type(jit).__name__}")
        major, minor = parent.context.device.compute_capability
        version = driver_version()
        self._parent, self._code = parent, code
        self._binary: Binary = code.build(
            major * 10 + minor, want="ptx" if jit else "cubin", driver_version=version, stream=True
        )
        if jit and self._binary.format == "cubin" and set(jit._for_driver()) - {"LOG_VERBOSE"}:
            raise ArgumentError(
                f"{code.name} is a cubin, which jit= cannot change: load its source or PTX, or load it without jit="
            )
        self._history = History()
        native, size = parent.native, len(self._binary.data)
        label = label or code.name
        with parent.stalling_record("CUDA module", label) as record, native.bound():
            made = native.freed_by(record, "cuModuleUnload")
            self._handle = allocate(partial(self._load, made, jit or JitOptions(), version), size)
        self._record = record

    def _details(self) -> str:
        return f"with {list(self.kernel_names)}"

    def _load(self, made: Made, jit: JitOptions, version: int) -> int:
        notes, errors = bytearray(_LOG_BYTES), bytearray(_LOG_BYTES)
        options = jit._for_driver()
        options.update(INFO_LOG_BUFFER=notes, INFO_LOG_BUFFER_SIZE_BYTES=_LOG_BYTES)
        options.update(ERROR_LOG_BUFFER=errors, ERROR_LOG_BUFFER_SIZE_BYTES=_LOG_BYTES)
        keys = [getattr(bindings().CUjit_option, f"CU_JIT_{name}") for name in options]
        try:
            handle = int(made.by("cuModuleLoadDataEx", self._binary.data, len(keys), keys, list(options.values())))
        except CudaError as error:
            if error.code not in _REFUSALS:
                raise
            raise self._binary.refusal(version, _text(errors) or str(error)) from error
        self._log = _text(notes)
        return handle

    @property
    def handle(self) -> int:
        """The CUmodule, valid until this is closed."""
        self._check_open()
        return self._handle

    @property
    def log(self) -> str:
        """What the driver's compiler said about PTX."""
        return self._log

    @property
    def kernel_names(self) -> tuple[str, ...]:
        """The names that `function` takes."""
        return tuple(self._binary.kernel_names)

    def function(self, name: str | None = None) -> Function:
        """A kernel by its plain, qualified, template or mangled name, or the only one. It keeps the module loaded."""
        self._check_open()
        return Function(self, self._binary.kernel(name))

    def symbol(self, name: str, dtype: object = "uint8") -> Memory:
        """A `__constant__` or `__device__` variable, as a flat array to read and write. It keeps the module loaded."""
        element = as_dtype(dtype)
        with Record("CUDA variable", name, needs=[self]) as record:
            address, nbytes = self._symbol(name)
            self._binary.check_variable(name, element)
            memory = blank(Memory, self._parent, nbytes // element.itemsize, element)
        return place(memory, address, record, self._history)

    def _symbol(self, name: str) -> tuple[int, int]:
        symbol = self._binary.symbol(name).symbol
        with self._parent.native.bound():
            address, nbytes = call("cuModuleGetGlobal", self._handle, symbol.encode())
        return int(address), int(nbytes)


def _text(log: bytearray) -> str:
    return log.partition(b"\0")[0].decode(errors="replace").strip()


class _Arguments(threading.local):
    """Each thread's copy of a kernel's parameter block, and the pointers into it that a launch takes."""

    def __init__(self, kernel: Kernel) -> None:
        self._memory = memory = ffi().new("uint64_t[]", kernel.size // 8 + 1)
        self.block = memoryview(ffi().buffer(memory, kernel.size))
        start = int(ffi().cast("size_t", memory))
        self.pointers = ffi().new("size_t[]", [start + parameter.offset for parameter in kernel.parameters] + [0])


class Function(Resource):
    """A kernel. Made by `Module.function`."""

    def __init__(self, module: Module, kernel: Kernel) -> None:
        self._parent = parent = module._parent
        self._kernel, self._history = kernel, module._history
        self._knows_const = module._code.kind == "source"
        self._raw = parent.native.raw
        self._arguments = _Arguments(kernel)
        self._cooperative = kernel.cooperative
        with Record("CUDA function", kernel.name, needs=[module]) as record, parent.native.bound():
            self._handle = int(call("cuModuleGetFunction", module._handle, kernel.symbol.encode()))
            self._static_shared = int(call("cuFuncGetAttribute", _attribute("SHARED_SIZE_BYTES"), self._handle))
            self._max_threads = int(call("cuFuncGetAttribute", _attribute("MAX_THREADS_PER_BLOCK"), self._handle))
        self._allowed_shared = max(_DEFAULT_SHARED_BYTES - self._static_shared, 0)
        self._record = record

    @property
    def name(self) -> str:
        """The kernel's name."""
        return self._kernel.name

    @property
    def handle(self) -> int:
        """The CUfunction, valid until this is closed."""
        self._check_open()
        return self._handle

    def launch(
        self,
        grid: int | Sequence[int],
        block: int | Sequence[int] | None,
        *args: object,
        shared_bytes: int | None = None,
        stream: object = None,
    ) -> None:
        """Enqueue the kernel, after checking `args` against its signature. Does not block.

        A pointer takes `Memory`, another library's contiguous CUDA tensor, an address or None. Memory and tensors are
        kept until the kernel has ended, except in a captured graph, whose owner must keep them.
        """
        parent, kernel = self._parent, self._kernel
        with holding(self, *ours(stream)) as watch, parent.native.bound(), ExitStack() as cleanup:
            geometry = kernel.geometry(grid, block, shared_bytes)
            self._admit(geometry)
            handle = parent.stream(stream)
            values = tuple([self._resolve(value, index, handle, cleanup) for index, value in enumerate(args, 1)])
            data, read, written, late = kernel.pack(values, _locate)
            arrays = [each for each in (*read, *written) if isinstance(each, Memory)]
            if late:
                raise ArgumentError(f"gpu.param({late[0].name!r}) belongs in a recording: pass the value itself")
            if self._knows_const and any_readonly(arrays, written):
                raise ArgumentError(
                    f"{self.name} may write to a read-only tensor: make its pointer const, with no cast"
                )
            hold(watch, arrays)
            self._enqueue(handle, geometry, data)
            note_use(parent, handle, arrays, self._history)

    def _details(self) -> str:
        return self._kernel.signature

    def _resolve(self, value: object, index: int, stream: int, cleanup: ExitStack) -> object:
        if isinstance(value, (int, float)) or (isinstance(value, Memory) and value.context is self._parent.context):
            return value
        if isinstance(value, Mapping):  # a struct by its members, which may be tensors too
            return {name: self._resolve(each, index, stream, cleanup) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._resolve(each, index, stream, cleanup) for each in value]
        what = f"argument {index} of {self.name}"
        memory = as_memory(self._parent, value, stream, what, cleanup)
        # An array may also be the value of a struct or a scalar, so only a pointer can call it misplaced.
        if memory is None and hasattr(value, "__dlpack__") and self._takes_pointer(index):
            raise ArgumentError(f"{what} is in host memory: copy it in with Context.array, or map it with Context.pin")
        return memory or value

    def _takes_pointer(self, index: int) -> bool:
        parameters = self._kernel.parameters
        return index <= len(parameters) and parameters[index - 1].type.kind == "pointer"

    def _admit(self, geometry: tuple[int, ...]) -> None:
        """Raise if the device lacks the registers or the shared memory for a launch."""
        if (threads := geometry[3] * geometry[4] * geometry[5]) > self._max_threads:
            raise ArgumentError(f"{self.name} has registers for {self._max_threads} threads a block, not {threads}")
        if geometry[6] > self._allowed_shared:
            self._allow_shared(geometry[6])

    def _allow_shared(self, dynamic_bytes: int) -> None:
        """Above 48 KiB of shared memory, a kernel must opt in."""
        device = self._parent.context.device
        limit = attribute(device_handle(device.ordinal), "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        if dynamic_bytes + self._static_shared > limit:
            raise ArgumentError(
                f"{self.name} needs {self._static_shared:,} static and {dynamic_bytes:,} dynamic bytes of shared "
                f"memory, and {device} has {limit:,} for a block"
            )
        # Opt in to all of it, so that no other thread or wrapper of this kernel can lower the setting.
        with self._parent.native.bound():
            call(
                "cuFuncSetAttribute",
                self._handle,
                _attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"),
                limit - self._static_shared,
            )
        self._allowed_shared = limit - self._static_shared

    def _enqueue(self, stream: int, geometry: tuple[int, ...], data: bytes) -> None:
        arguments = self._arguments
        arguments.block[:] = data
        gx, gy, gz, bx, by, bz, shared = geometry
        if self._cooperative:
            if code := self._raw.cuLaunchCooperativeKernel(self._handle, *geometry, stream, arguments.pointers):
                raise failure("cuLaunchCooperativeKernel", code)
        elif code := self._raw.cuLaunchKernel(
            self._handle, gx, gy, gz, bx, by, bz, shared, stream, arguments.pointers, 0
        ):
            raise failure("cuLaunchKernel", code)


def _attribute(name: str) -> Any:
    return getattr(bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


def _locate(operand: Operand) -> int:
    if not isinstance(operand, Memory):
        raise ArgumentError(f"{operand!r} has no address in this context: launch through its bridge")
    return operand.pointer
