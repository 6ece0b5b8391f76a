"""Has Triton compile a variant ahead of time, and packs its launch."""

from __future__ import annotations

import hashlib
import linecache
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ...code._packed import Range, Relocation
from ...code.cuda._module import ModuleCode
from ...networks._code import POINTER_ALIGNMENT, Compiled
from ...work._actions import Launch
from ...work._steps import Step
from ._calls import Place
from ._source import Call, Machine, Variant

_POINTEES = {
    torch.bool: "i1", torch.int8: "i8", torch.int16: "i16", torch.int32: "i32", torch.int64: "i64", torch.uint8: "u8",
    torch.uint16: "u16", torch.uint32: "u32", torch.uint64: "u64", torch.float16: "fp16", torch.bfloat16: "bf16",
    torch.float32: "fp32", torch.float64: "fp64",
}  # fmt: skip
_WARP = 32


class Request(NamedTuple):
    """All that decides a cubin."""

    variant: Variant
    signature: tuple[tuple[str, str, bool], ...]
    """Each parameter's name and type, and whether it is a multiple of 16."""


class Built(NamedTuple):
    """A kernel that a queue can launch."""

    compiled: Compiled
    geometry: tuple[int, int, int, int, int, int, int]
    offsets: tuple[int, ...]
    size: int
    """Of its arguments."""


def request(call: Call, variant: Variant) -> Request:
    """Equal for calls that can share a cubin."""
    signature = []
    for name, value in call.arguments.items():
        if isinstance(value, torch.Tensor):
            aligned = value.storage_offset() * value.itemsize % POINTER_ALIGNMENT == 0
            signature.append((name, f"*{_POINTEES[value.dtype]}", aligned))
        elif type(value) is int:
            signature.append((name, "i32" if abs(value) < 1 << 31 else "i64", value % 16 == 0))
        else:
            raise NotImplementedError(f"the kernel of {call.op} takes a {type(value).__name__}")
    return Request(variant, tuple(signature))


def build(wanted: Request, machine: Machine) -> Built | str:
    """The kernel, or why a queue cannot have it. Any thread may call this, and Triton keeps a cache of its own."""
    import triton
    from triton.backends.compiler import GPUTarget

    variant, signature = wanted
    function = triton.jit(_define(variant.function)) if isinstance(variant.function, str) else variant.function
    types = {name: kind for name, kind, _ in signature} | {name: "constexpr" for name, _ in variant.constants}
    multiples = {(function.arg_names.index(name),): [["tt.divisibility", 16]] for name, _, is_so in signature if is_so}
    compiled = triton.compile(
        triton.compiler.ASTSource(function, types, dict(variant.constants), multiples),
        GPUTarget("cuda", machine.target, _WARP),
        {"num_warps": variant.warps, "num_stages": variant.stages, "debug": False, "sanitize_overflow": False},
    )
    metadata, cubin = compiled.metadata, compiled.asm["cubin"]
    kernel = ModuleCode(metadata.name, "cubin", data=cubin).build(machine.target).kernel()
    if (shared := metadata.shared + kernel.static_shared) > machine.shared:
        return f"needs {shared:,} bytes of shared memory, and a Vulkan queue allows {machine.shared:,}"
    # After its own parameters come Triton's pointers to scratch memory, which may be null only if it needs none.
    sizes = [4 if kind == "i32" else 8 for _, kind, _ in signature]
    given, hidden = kernel.parameters[: len(sizes)], kernel.parameters[len(sizes) :]
    needs_more = metadata.global_scratch_size or getattr(metadata, "profile_scratch_size", 0) or kernel.stream_only
    if needs_more or [each.size for each in given] != sizes or len(hidden) > 2:
        raise NotImplementedError(f"Triton {triton.__version__} launches {metadata.name} in a way that is not known")
    geometry = kernel.geometry(variant.grid, metadata.num_warps * _WARP, metadata.shared)
    forms = Compiled(cubin, compiled.asm["ptx"].encode())
    return Built(forms, geometry, tuple(each.offset for each in given), kernel.size)


def launch(call: Call, built: Built, places: Mapping[Any, Place]) -> Step:
    """A pointer's range runs to the end of its storage, since a kernel of Inductor's may index beyond its view."""
    arguments, relocations = bytearray(built.size), []
    for at, (name, value) in zip(built.offsets, call.arguments.items(), strict=True):
        if not isinstance(value, torch.Tensor):
            struct.pack_into("<i" if abs(value) < 1 << 31 else "<q", arguments, at, value)
        elif (size := value.untyped_storage().nbytes() - (skipped := value.storage_offset() * value.itemsize)) > 0:
            memory, start = places[value.untyped_storage()]
            relocations.append(Relocation(at, Range(memory, start + skipped, size), name in call.written))
    return Step(Launch(built.compiled, call.op, built.geometry), (), bytes(arguments), tuple(relocations))


def _define(source: str) -> Any:
    """Triton reads a function's source through `inspect`, which looks in the line cache."""
    name = f"<kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope: dict[str, Any] = {"__name__": "vkcuda"}
    exec(compile(source, name, "exec", dont_inherit=True), scope)
    return scope.popitem()[1]
