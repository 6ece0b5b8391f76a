"""A CUDA module that runs on the host, and its kernels."""

from __future__ import annotations

import ctypes
import functools
import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from .._errors import ArgumentError, ClosedError, CompileError, KernelError, UnsupportedError
from ..code.cuda._module import ModuleCode
from ..code.cuda.binaries._ptx import clean
from ..code.cuda.compilers._compile import compile_source
from ..code.cuda.kernels._binary import Binary
from ..code.cuda.kernels._kernel import Geometry, Kernel
from . import _abi
from ._build import BuiltKernel
from ._images import HostImage
from ._runtime import Launched, runtime
from ._sanitizing import Allocation, Region, describe
from ._toolchain import find_compiler, toolchain
from ._variables import Variables
from .translate._context import function_address
from .translate._syntax import Source, Uncovered

TARGET = 80
"""The compute capability that the cpu route presents to a kernel."""

MAX_SHARED = 227 << 10
"""The most shared memory that a block has on any GPU."""

_NEWER_TARGET = 90  # for a file that does not compile without, so that its ordinary kernels still run
_MAX_COOPERATING = 132 * 2048  # the threads that an H100 holds at once, where a smaller block counts as 64
_DEBUGGING = re.compile(r"--?(lineinfo|generate-line-info|G|device-debug)")  # each build chooses its own
_LONGEST_DEBUG_BUILD = 100_000  # statements of one kernel, beyond which it takes minutes to build and to run
_CUTE = re.compile(r"\bcute/(layout|tensor_impl|stride|numeric/\w+|arch/\w+)\.hpp$")
_TAIL_LAUNCH = 3  # cudaStreamTailLaunch


class _Loaded(NamedTuple):
    """A kernel, with all that must outlive a launch of it."""

    code: BuiltKernel
    variables: list[Allocation]
    owner: Variables


class HostModule:
    """CUDA C++ or PTX for the host, with a copy of the module's variables that is its own. Any thread may use it.

    Creation blocks while NVRTC or nvcc runs. Each kernel is translated and built when it is first asked for.
    """

    def __init__(self, code: ModuleCode) -> None:
        if code.kind == "cubin" and code.as_ptx is None:
            raise _only_machine_code(code)
        self.name = code.name
        self._runtime = runtime(toolchain(find_compiler()))
        self._code = _for_host(code)
        self.binary = _with_ptx(self._code)
        """Supplies the kernels and their parameters."""
        self._lock = threading.Lock()
        self._state: tuple[Variables, dict[tuple[str, bool], _Loaded]] | None = Variables(), {}

    def function(self, kernel: Kernel, *, sanitize: bool = False) -> HostFunction:
        """One of the binary's kernels. Blocks to build it, as `sanitize` says; raises `UnsupportedError`."""
        function = HostFunction(self, self.binary.kernel(kernel.symbol))
        self._load(function._kernel, sanitize)
        return function

    def read_symbol(self, name: str) -> bytes:
        """A copy of a `__device__` or `__constant__` variable."""
        with self._variable(name) as variable:
            return ctypes.string_at(variable.address, variable.nbytes)

    def write_symbol(self, name: str, data: bytes, offset: int = 0) -> None:
        """Set a `__device__` or `__constant__` variable, from byte `offset` on."""
        with self._variable(name) as variable:
            if not 0 <= offset <= variable.nbytes - len(data):
                raise ArgumentError(
                    f"{len(data)} bytes at offset {offset} do not fit {name}, which has {variable.nbytes}"
                )
            ctypes.memmove(variable.address + offset, data, len(data))

    def close(self) -> None:
        """Unload the code, as soon as no launch is running it. May be repeated."""
        self._state = None

    def _open(self) -> tuple[Variables, dict[tuple[str, bool], _Loaded]]:
        if (state := self._state) is None:
            raise ClosedError(f"module {self.name} is closed")
        return state

    @contextmanager
    def _variable(self, name: str) -> Iterator[Allocation]:
        variables, _ = self._open()
        symbol = self.binary.symbol(name).symbol
        with self._lock, _refusing(name):
            if symbol not in (source := self._optimised).variables:
                raise Uncovered("a variable that is not in the module's PTX")
            allocation = variables.find(source, symbol)
        yield allocation

    def _load(self, kernel: Kernel, sanitize: bool) -> _Loaded:
        variables, built = self._open()
        key = kernel.symbol, sanitize
        if key not in built:
            with self._lock, _refusing(f"kernel {kernel.name} of {self.name}"):
                if key not in built:
                    source = self._source_to_sanitize(kernel) if sanitize else self._optimised
                    code = BuiltKernel(self._runtime, source, kernel, sanitize=sanitize, optimised=self._optimised)
                    built[key] = _Loaded(
                        code, [variables.find(source, name) for name in code.needs.variables], variables
                    )
        return built[key]

    def _source_to_sanitize(self, kernel: Kernel) -> Source:
        """The debug build where it will do, since the optimiser removes accesses that race.

        In a debug build, each step of CuTe's layout algebra is a call, so its kernels are always too long.
        """
        if self._code.kind != "source" or any(map(_CUTE.search, self._optimised.paths.values())):
            return self._optimised
        is_long = self._debug.is_longer(self._debug.spelling(kernel.symbol), _LONGEST_DEBUG_BUILD)
        return self._optimised if is_long else self._debug

    @functools.cached_property
    def _optimised(self) -> Source:
        return Source(self.binary.ptx or "", self.name, self.binary.files)

    @functools.cached_property
    def _debug(self) -> Source:
        binary = self.binary
        code = replace(self._code, options=(*self._code.options[:-1], "-G"))  # in place of -lineinfo
        code = replace(code, compiler="nvcc") if (binary.compiler or "").startswith("nvcc") else code
        try:
            text = clean(compile_source(code, binary.architecture.number, ptx_only=True).ptx)
        except CompileError as error:
            raise UnsupportedError(
                f"the sanitizer cannot check {self.name}, which does not compile with -G ({str(error).splitlines()[0]}"
                "). Make that line compile, or load the PTX that `nvcc -ptx -lineinfo` makes of the file, whose "
                "optimised loads and stores are then checked"
            ) from error
        return Source(text, self.name, binary.files)


class HostFunction:
    """A kernel of a `HostModule`, usable until that is closed. Any thread may use it."""

    def __init__(self, module: HostModule, kernel: Kernel) -> None:
        self._module = module
        self._kernel = kernel

    def check_shared(self, dynamic_bytes: int) -> None:
        """Raise `ArgumentError` if a block would have more shared memory than any GPU gives one."""
        kernel = self._kernel
        if not 0 <= dynamic_bytes <= MAX_SHARED - kernel.static_shared:
            raise ArgumentError(
                f"{kernel.name} asks for {kernel.static_shared:,} static and {dynamic_bytes:,} dynamic bytes of shared "
                f"memory, and a block has at most {MAX_SHARED:,}"
            )

    def launch(
        self, geometry: Geometry, data: bytes, images: Sequence[HostImage] = (), watched: Sequence[Region] | None = None
    ) -> None:
        """Run a grid, given the results of `Kernel.geometry` and `Kernel.pack`. Blocks without the GIL.

        Raises `KernelError` if a thread traps, faults or can never go on, or for what the sanitizer finds if it is
        told, in `watched`, which memory the launch may touch. What was written until then stays written.
        """
        waiting = self._run(geometry, bytes(data), images, watched)
        while waiting:
            function, geometry, data = self._child(waiting.pop())
            waiting += function._run(geometry, data, images, watched)

    def _run(
        self, geometry: Geometry, data: bytes, images: Sequence[HostImage], watched: Sequence[Region] | None
    ) -> list[Launched]:
        """Returns the launches that the grid made, the last to run first."""
        module, kernel = self._module, self._kernel
        self._check(geometry, data)
        loaded = module._load(kernel, watched is not None)
        try:
            job = _job(loaded, kernel, geometry, data, images)
            if watched is not None:
                with module._lock:
                    variables = [*loaded.variables, *loaded.owner.allocations.values()]
                memories, views = describe(watched, kernel, data, loaded.code.needs, variables, geometry[6])
                job.memories, job.memory_count = _abi.array(_abi.Memory, memories), len(memories)
                job.views, job.view_count = _abi.array(_abi.View, views), len(views)
                job.sanitize = True
            children = module._runtime.launch(kernel.name, job)
        finally:
            del loaded  # or a traceback would keep it loaded
        return sorted(children, key=lambda child: child.stream != _TAIL_LAUNCH)

    def _check(self, geometry: Geometry, data: bytes) -> None:
        kernel, blocks, threads = self._kernel, math.prod(geometry[:3]), math.prod(geometry[3:6])
        self.check_shared(geometry[6])
        if len(data) != kernel.size or min(geometry[:6]) < 1 or threads > 1024:
            raise ArgumentError(f"{kernel.name} cannot be launched as {geometry} with {len(data)} bytes of arguments")
        if kernel.cooperative and blocks > (most := _MAX_COOPERATING // max(threads, 64)):
            raise ArgumentError(
                f"{kernel.name} synchronizes its grid, so all {blocks:,} blocks must run at once, and even a large GPU "
                f"holds only {most:,} of {threads} threads: use a smaller grid"
            )

    def _child(self, child: Launched) -> tuple[HostFunction, Geometry, bytes]:
        binary = self._module.binary
        kernels = map(binary.kernel, binary.kernel_names)
        kernel = next((each for each in kernels if function_address(each.symbol) == child.kernel), None)
        if kernel is None:
            raise KernelError(f"kernel {self._kernel.name} launched something that is not a kernel of its module")
        function = HostFunction(self._module, kernel)
        try:
            geometry = kernel.geometry(child.geometry[:3], child.geometry[3:6], child.geometry[6])
            function.check_shared(geometry[6])
        except ArgumentError as error:
            raise KernelError(f"kernel {self._kernel.name} made a launch that a GPU would turn down: {error}") from None
        return function, geometry, child.parameters[: kernel.size]


def _job(loaded: _Loaded, kernel: Kernel, geometry: Geometry, data: bytes, images: Sequence[HostImage]) -> _abi.Job:
    code, needs = loaded.code, loaded.code.needs
    job = _abi.Job(code.entry, code.places, data, parameter_bytes=len(data), geometry=geometry)
    job.static_end, job.dynamic_start = needs.static_end, needs.dynamic_start
    job.stack_bytes, job.is_recursive = code.stack_bytes, needs.is_recursive
    job.lock_step, job.has_volatile = needs.lock_step, needs.has_volatile
    job.acquires, job.cooperative = needs.acquires, kernel.cooperative
    if loaded.variables:
        job.variables = _abi.array(ctypes.c_uint64, [variable.address for variable in loaded.variables])
    if images:
        job.images = _abi.array(_abi.Image, [each.for_runtime() for each in images])
        job.image_count = len(images)
    return job


def _for_host(code: ModuleCode) -> ModuleCode:
    """Source is compiled as for a GPU, and with its line numbers for reports."""
    if code.kind != "source":
        return code
    options = [option for option in code.options if not _DEBUGGING.fullmatch(option)]
    return replace(code, options=(*options, "-lineinfo"))


def _with_ptx(code: ModuleCode) -> Binary:
    """The build that is translated."""
    try:
        binary = code.build(TARGET, want="ptx", stream=True)
    except CompileError:
        with suppress(CompileError):
            if (binary := code.build(_NEWER_TARGET, want="ptx", stream=True)).ptx:
                return binary
        if code.kind != "fatbin":
            raise
        raise _only_machine_code(code) from None
    if binary.ptx is None:
        raise _only_machine_code(code)
    return binary


def _only_machine_code(code: ModuleCode) -> UnsupportedError:
    return UnsupportedError(
        f"the cpu route cannot run {code.name}, which is a {code.kind} with no PTX for sm_{_NEWER_TARGET} or older: "
        "load its CUDA C++ or PTX, or use a GPU"
    )


@contextmanager
def _refusing(subject: str) -> Iterator[None]:
    try:
        yield
    except Uncovered as error:
        where = f", at {error.place}" if error.place else ""
        raise UnsupportedError(
            f"the cpu route cannot run {subject}: it does not cover {error}{where}. Use a GPU"
        ) from None
    except RecursionError:
        raise UnsupportedError(f"the cpu route cannot run {subject}: its calls or operands nest too deeply") from None
    except MemoryError:
        raise UnsupportedError(f"the cpu route cannot run {subject}: it needs more memory than the host has") from None
