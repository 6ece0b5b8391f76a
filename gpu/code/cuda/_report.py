"""`gpu.compile`: a build for a named architecture, on any machine, with what each kernel needs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal, Unpack

from ..._errors import ArgumentError, show
from ._module import CompileOptions, ModuleCode, configure, load
from .kernels._binary import Binary
from .kernels._kernel import Kernel

QUEUE_SHARED_BYTES = 47 << 10
"""What a Vulkan queue on NVIDIA's GPUs gives a block."""


@dataclass(frozen=True)
class KernelInfo:
    """What one kernel takes and needs. Made by `gpu.compile`.

    Attributes:
        symbol: Its name in the binary, which is mangled unless it is `extern "C"`.
    """

    name: str
    """What `Module.function` takes."""
    symbol: str
    signature: str
    """Such as "scale(float*, float, int)". Where a binary hides a parameter's type, its size stands in."""
    registers: int | None
    """For each thread. None for PTX, whose registers the driver chooses."""
    shared_bytes: int
    """Static shared memory for each block."""
    max_threads: int
    """The largest block that its registers and launch bounds allow."""
    in_queue: bool
    """Whether a Vulkan queue takes it. A launch can still go to the stream for its dynamic shared memory."""
    reason: str | None
    """Why a queue does not."""


@dataclass(frozen=True)
class CompiledModule:
    """CUDA code built for one architecture. Made by `gpu.compile`; `Bridge.module` takes it.

    Attributes:
        name: The name of its file, for messages.
        format: What `binary` is.
        kernels: What each kernel takes and needs.
    """

    name: str
    target: str
    """Such as "sm_90"."""
    compiler: str | None
    """Such as "NVRTC 13.0". None if the input was already compiled."""
    format: Literal["cubin", "ptx", "fatbin"]
    binary: bytes = field(repr=False)
    """The content of a file in that format."""
    kernels: tuple[KernelInfo, ...] = field(repr=False)
    _code: ModuleCode = field(repr=False, compare=False)
    _built: Binary = field(repr=False, compare=False)

    def kernel(self, name: str | None = None) -> KernelInfo:
        """A kernel by its plain, template or mangled name, or the only one."""
        symbol = self._built.kernel(name).symbol
        return next(each for each in self.kernels if each.symbol == symbol)


def compile(
    path: object = None, *, source: str | bytes | None = None, target: str | int, **options: Unpack[CompileOptions]
) -> CompiledModule:
    """Build CUDA code for `target`, such as "sm_90", and describe its kernels. Needs no GPU and no driver.

    It takes the inputs and settings of `Bridge.module`, and blocks.

    Raises:
        CompileError: It does not build.

    Examples:
        built = gpu.compile(source="__global__ void f(float *x) { *x = 1; }", target="sm_90")
        assert built.kernel("f").in_queue
    """
    match = re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)([af]?)", str(target)) if isinstance(target, str | int) else None
    if match is None:
        raise ArgumentError(f"target is an architecture such as 'sm_90' or 'sm_90a', not {show(target)}")
    number = int(match[1] + match[2])
    code = load(path, source=source, **options)
    if match[3] and code.kind == "source":
        code = configure(code, [f"-arch=sm_{number}{match[3]}"])
    binary = code.build(number, stream=True)
    architecture = binary.architecture.number
    if code.kind == "source" and architecture != number and not any("arch" in option for option in code.options):
        raise ArgumentError(
            f"{binary.compiler} does not know sm_{number}: the closest that it has is sm_{architecture}"
        )
    kernels = tuple(_describe(binary.kernel(name)) for name in binary.kernel_names)
    data = binary.data.removesuffix(b"\0") if binary.format == "ptx" else binary.data
    return CompiledModule(
        code.name, f"sm_{number}{match[3]}", binary.compiler, binary.format, data, kernels, code, binary
    )


def _describe(kernel: Kernel) -> KernelInfo:
    shared, reason = kernel.static_shared, kernel.stream_only
    if reason is None and shared > QUEUE_SHARED_BYTES:
        reason = f"it needs {shared:,} bytes of shared memory, and a Vulkan queue allows {QUEUE_SHARED_BYTES:,}"
    registers = kernel.registers or None
    return KernelInfo(
        kernel.name, kernel.symbol, kernel.signature, registers, shared, kernel.max_threads, not reason, reason
    )
