"""Kernel objects of other libraries, recognised by their attributes so that none of them is ever imported."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...._errors import ArgumentError, UnsupportedError
from .._module import ModuleCode, configure, from_content, load
from .._report import CompiledModule
from ..kernels._binary import Hints
from ._triton import triton_hints


def adopt(other: Any) -> ModuleCode:
    """The code in a Triton CompiledKernel, a CuPy RawKernel or RawModule, or a cuda.core ObjectCode."""
    if isinstance(other, CompiledModule):
        return other._code
    if _has(other, "asm", "metadata", "src"):
        return _from_triton(other)
    if _has(other, "code", "options", "backend"):
        return _from_cupy(other)
    if _has(other, "code", "code_type"):
        return _from_cuda_core(other)
    if isinstance(other, bytes | bytearray | memoryview):
        raise ArgumentError("a module's first argument is a path: pass bytes as source=")
    if _has(other, "warmup", "arg_names"):
        raise ArgumentError(
            "this Triton function is not compiled yet: pass what kernel.warmup(*args, grid=(1,)) or a launch returns"
        )
    raise ArgumentError(
        "a module comes from a path, source=, a compiled Triton kernel, a CuPy RawKernel or RawModule, or a cuda.core "
        f"ObjectCode, not from a {type(other).__name__}"
    )


def _has(other: object, *names: str) -> bool:
    return all(hasattr(other, name) for name in names)


def _from_triton(kernel: Any) -> ModuleCode:
    name = kernel.metadata.name
    if "cubin" not in kernel.asm:
        raise UnsupportedError(f"the Triton kernel {name} was not compiled for an NVIDIA GPU")
    ptx = from_content(kernel.asm["ptx"], name) if "ptx" in kernel.asm else None
    return replace(from_content(kernel.asm["cubin"], name), hints=triton_hints(kernel), as_ptx=ptx)


def _from_cupy(raw: Any) -> ModuleCode:
    kernel_name = getattr(raw, "name", None)
    code = load(raw.file_path) if raw.code is None else from_content(raw.code, kernel_name or "<RawModule>")
    code = replace(code, hints=Hints(default=kernel_name))
    if code.kind != "source":
        return code
    # CuPy flushes denormals, and offers headers of its own such as <cupy/complex.cuh>.
    options = [*raw.options] if any("ftz" in option for option in raw.options) else [*raw.options, "-ftz=true"]
    headers = Path(getattr(sys.modules.get("cupy"), "__file__", None) or "").parent / "_core" / "include"
    folders = [headers] if "cupy/" in (code.text or "") and os.path.isdir(headers) else []
    templates = getattr(raw, "name_expressions", None) or ([kernel_name] if "<" in (kernel_name or "") else [])
    return configure(code, options, None, folders, templates, "nvcc" if raw.backend == "nvcc" else "auto")


def _from_cuda_core(compiled: Any) -> ModuleCode:
    if compiled.code_type not in ("cubin", "ptx", "fatbin"):
        raise UnsupportedError(f"an ObjectCode of type {compiled.code_type} must be linked to a cubin first")
    content = compiled.code
    name = getattr(compiled, "name", None) or "<ObjectCode>"
    code = load(content) if isinstance(content, str | os.PathLike) else from_content(content, name)
    mapping = getattr(compiled, "symbol_mapping", None) or {}
    aliases = {os.fsdecode(alias): os.fsdecode(symbol) for alias, symbol in mapping.items()}
    return replace(code, hints=Hints(aliases=aliases))
