"""Kernel objects of other libraries, recognised by their attributes so that a library is imported only by its users."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...._errors import ArgumentError, UnavailableError, UnsupportedError
from .._module import ModuleCode, configure, from_content, load
from .._report import CompiledModule
from ..kernels._binary import Hints

if TYPE_CHECKING:
    from ._python import PythonKernel


def adopt(other: Any) -> ModuleCode:
    """The code in a Triton CompiledKernel, a CuPy RawKernel or RawModule, or a cuda.core ObjectCode."""
    if isinstance(other, CompiledModule):
        return other._code
    if _has(other, "asm", "metadata", "src"):
        from ._triton import from_triton

        return from_triton(other)
    if _has(other, "code", "options", "backend"):
        return _from_cupy(other)
    if _has(other, "code", "code_type"):
        return _from_cuda_core(other)
    if isinstance(other, bytes | bytearray | memoryview):
        raise ArgumentError("a module's first argument is a path: pass bytes as source=")
    if _python_library(other):
        raise ArgumentError("a kernel that is written in Python is compiled for each launch: use a Bridge's module()")
    raise ArgumentError(
        "a module comes from a path, source=, a kernel of Warp's, Numba-CUDA's or Triton's, a CuPy RawKernel or "
        f"RawModule, or a cuda.core ObjectCode, not from a {type(other).__name__}"
    )


def python_kernel(other: Any, constants: object, settings: Mapping[str, object]) -> PythonKernel | None:
    """The adapter for a kernel that is written in Python, or None for anything else. It takes none of `settings`."""
    library = _python_library(other)
    if constants is not None and library != "triton":
        raise ArgumentError("constants= is for Triton's @jit functions: CUDA C++ takes defines= and templates=")
    if library is None:
        return None
    if given := [name for name, value in settings.items() if value]:
        raise ArgumentError(f"a kernel that is written in Python takes no {given[0]}=: its own library has its options")
    try:
        if library == "triton":
            from ._triton_jit import TritonFunction

            return TritonFunction(other, {} if constants is None else constants)
        if library == "warp":
            from ._warp import WarpKernel

            return WarpKernel(other)
        from ._numba import NumbaKernel

        return NumbaKernel(other)
    except ImportError as error:
        raise UnavailableError(
            f"this {library} is too old, or lacks a part: pip install 'vkcuda[{library}]' ({error})"
        ) from None


def _python_library(other: object) -> str | None:
    """The name of the library, and of its extra."""
    marks = {"triton": ("warmup", "arg_names"), "warp": ("adj", "is_generic"), "numba": ("py_func", "forall")}
    return next((library for library, names in marks.items() if _has(other, *names)), None)


def _has(other: object, *names: str) -> bool:
    return all(hasattr(other, name) for name in names)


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
