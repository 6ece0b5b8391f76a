"""Has Triton compile a variant ahead of time, and packs its launch."""

from __future__ import annotations

import atexit
import hashlib
import linecache
import re
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import sympy
import torch

from ...code._packed import Relocation
from ...code.cuda._module import ModuleCode
from ...networks._code import POINTER_ALIGNMENT, Compiled
from ...work._actions import Launch
from ...work._steps import Number, Step
from .._model import headline
from .._symbols import multiple_of
from ._layout import Layout
from ._source import AMPERE, KernelCall, Machine, Variant
from ._turing import for_turing

_POINTEES = {
    torch.bool: "i1", torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64", torch.uint8: "u8",
    torch.uint16: "u16", torch.uint32: "u32", torch.uint64: "u64", torch.float16: "fp16", torch.bfloat16: "bf16",
    torch.float32: "fp32", torch.float64: "fp64",
}  # fmt: skip
_WARP = 32
_PTX_VERSION = 87
"""Drivers from 570 on read this. Triton would take its own assembler's, which may be newer than any driver."""
_KNOWN_TO_THAT_VERSION = (75, 80, 86, 87, 89, 90, 100, 120)
_one_parse = threading.Lock()
_OPTIONS = {"debug": False, "sanitize_overflow": False, "enable_reflect_ftz": False}


class BuildJob(NamedTuple):
    """All that decides a cubin."""

    variant: Variant
    signature: tuple[tuple[str, str, int], ...]
    """Each parameter's name and type, and a power of two that divides it."""


class Built(NamedTuple):
    """A kernel that a queue can launch."""

    compiled: Compiled
    geometry: tuple[Any, ...]
    parameters: tuple[tuple[str, int, int], ...]
    """The name, offset and size of each."""
    size: int
    """Of its arguments."""


def job_for(call: KernelCall, variant: Variant) -> BuildJob:
    """Equal for calls that can share a cubin."""
    signature = []
    for name, value in call.arguments.items():
        if isinstance(value, torch.Tensor):
            aligned = multiple_of(value.storage_offset() * value.itemsize) == POINTER_ALIGNMENT
            signature.append((name, f"*{_POINTEES[value.dtype]}", POINTER_ALIGNMENT if aligned else 1))
        elif type(value) is int:
            signature.append((name, "i32" if abs(value) < 1 << 31 else "i64", 1 if value % 16 else 16))
        elif not isinstance(value, sympy.Expr):
            raise NotImplementedError(f"the kernel of {call.op} takes a {type(value).__name__}")
        elif not isinstance(variant.function, str) or re.search(rf"\b{name}\b", variant.function):
            signature.append((name, "i32", multiple_of(value)))
    return BuildJob(variant, tuple(signature))


def build(wanted: BuildJob, machine: Machine) -> Built | str:
    """The kernel, or why a queue cannot have it. Any thread may call this, and Triton keeps a cache of its own."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon._runtime import GluonASTSource

    variant, signature = wanted
    function = _define(variant.function) if isinstance(variant.function, str) else variant.function
    types = {name: kind for name, kind, _ in signature} | {name: "constexpr" for name, _ in variant.constants}
    multiples = {(function.arg_names.index(name),): [["tt.divisibility", by]] for name, _, by in signature if by > 1}
    options = {"num_warps": variant.warps, "num_stages": variant.stages, "maxnreg": variant.registers, **_OPTIONS}
    options |= {"ptx_version": _PTX_VERSION} if machine.target in _KNOWN_TO_THAT_VERSION else {}
    try:
        language = GluonASTSource if function.is_gluon() else triton.compiler.ASTSource
        source = language(function, types, dict(variant.constants), multiples)
        source.hash, source.make_ir = partial(_alone, source.hash), partial(_alone, source.make_ir)
        target = AMPERE if variant.is_amperes else machine.target
        compiled = triton.compile(source, GPUTarget("cuda", target, _WARP), options)
    except (triton.TritonError, RuntimeError) as error:  # another variant may suit this target
        return f"has a kernel that Triton {triton.__version__} cannot compile ({headline(error)})"
    metadata, ptx = compiled.metadata, compiled.asm["ptx"]
    code = for_turing(ptx) if variant.is_amperes else Compiled(compiled.asm["cubin"], ptx.encode())
    if code is None:
        return "has an instruction that Turing lacks"
    kernel = ModuleCode(metadata.name, "cubin", data=code.cubin).build(machine.target).kernel()
    if (shared := metadata.shared + kernel.static_shared) > machine.shared:
        return f"needs {shared:,} bytes of shared memory, and a Vulkan queue allows {machine.shared:,}"
    # After its own parameters come Triton's pointers to scratch memory, which may be null only if it needs none.
    sizes = [4 if kind == "i32" else 8 for _, kind, _ in signature]
    given, hidden = kernel.parameters[: len(sizes)], kernel.parameters[len(sizes) :]
    if metadata.global_scratch_size or getattr(metadata, "profile_scratch_size", 0) or kernel.stream_only:
        return f"has a kernel that a queue cannot launch ({kernel.stream_only or 'it needs scratch memory'})"
    if [each.size for each in given] != sizes or len(hidden) > 2:
        raise NotImplementedError(f"Triton {triton.__version__} launches {metadata.name} in a way that is not known")
    geometry = (*variant.grid, *kernel.geometry(1, metadata.num_warps * _WARP, metadata.shared)[3:])
    parameters = tuple((name, each.offset, each.size) for (name, _, _), each in zip(signature, given, strict=True))
    return Built(code, geometry, parameters, kernel.size)


def launch(call: KernelCall, built: Built, layout: Layout) -> Step:
    """The step that launches a call's kernel."""
    arguments, relocations, numbers = bytearray(built.size), [], []
    for name, at, nbytes in built.parameters:
        if isinstance(value := call.arguments[name], torch.Tensor):
            if reach := layout.range(value):
                relocations.append(Relocation(at, reach, name in call.written))
        elif isinstance(size := layout.size(value), int):
            arguments[at : at + nbytes] = size.to_bytes(nbytes, "little", signed=True)
        else:
            numbers.append(Number(at, nbytes, size))
    action = Launch(built.compiled, call.op, tuple(map(layout.size, built.geometry)))
    return Step(action, (), bytes(arguments), tuple(relocations), numbers=tuple(numbers))


@atexit.register
def _release_gluon() -> None:
    """Triton 3.9 keeps Gluon's classes for ever once it has compiled with them, and lists what they hold as leaks."""
    for name, module in [*sys.modules.items()]:
        if name.startswith("triton.experimental.gluon"):
            vars(module).clear()


def _alone(stage: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Run a stage of Triton's that parses the kernel and the functions that it calls.

    Python 3.11 keeps one count of depth for all threads that build syntax trees, and fails if two do so at once.
    """
    with _one_parse:
        return stage(*args, **keywords)


def _define(source: str) -> Any:
    """Triton reads a function's source through `inspect`, which looks in the line cache."""
    name = f"<kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope: dict[str, Any] = {"__name__": "vkcuda"}
    exec(compile(source, name, "exec", dont_inherit=True), scope)
    return scope.popitem()[1]
