"""CUDA C++ through NVRTC, which needs no driver and no toolkit."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._errors import CompileError, UnavailableError
from ._compiler import Output, Rejected, names_architecture, stamp
from ._includes import Unit
from ._shims import HEADERS

_INSTALL = "pip install 'cuda-toolkit[nvrtc,cudart,cccl,crt]'"
# For each package of headers: a file that it holds, its name in cuda.pathfinder, and its folder among CUDA 12's wheels.
_HEADER_PACKAGES = (
    ("cuda_fp16.h", "cudart", "cuda_runtime"),
    ("cuda/std/type_traits", "cccl", "cuda_cccl"),
    ("crt/mma.h", "nvcc", "cuda_nvcc"),
)
_DEFAULT_DEVICE = "-default-device"
_LAMBDA_AS_HOST_CODE = re.compile(r"considered a host function.*\n.*\]\s*\(")
"""NVRTC 13.0 and older take a generic lambda inside a kernel for host code, which nvcc does not."""


class Nvrtc:
    """The NVRTC library that cuda-bindings finds, with the headers that belong to it."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import nvrtc
            from cuda.pathfinder import load_nvidia_dynamic_lib

            self._api: Any = nvrtc
            _, major, minor = nvrtc.nvrtcVersion()
            library = Path(load_nvidia_dynamic_lib("nvrtc").abs_path or "")
        except (ImportError, RuntimeError, OSError) as error:
            raise UnavailableError(f"NVRTC, which compiles CUDA C++, cannot be loaded: {_INSTALL} ({error})") from None
        self.name = f"NVRTC {major}.{minor}"
        self.include_dirs = _find_headers(library)
        self._targets: list[int] = list(nvrtc.nvrtcGetSupportedArchs()[1])
        self.identity = "\n".join((self.name, *map(stamp, (library, *self.include_dirs)), *HEADERS.values()))

    def compile(
        self, unit: Unit, options: Sequence[str], templates: Sequence[str], target: int, *, assemble: bool
    ) -> Output:
        """See `Compiler`."""
        flags = [*options, *(f"-I{folder}" for folder in (*self.include_dirs, *unit.folders))]
        if not names_architecture(options):
            flags.append(self._architecture(target, assemble))
        if not any(option.lstrip("-").startswith("std") for option in options):
            flags.append("-std=c++17")
        api = self._api
        files = HEADERS | unit.headers
        names, headers = [name.encode() for name in files], [text.encode() for text in files.values()]
        program = self._call(api.nvrtcCreateProgram, unit.text.encode(), b"vkcuda_main.cu", len(names), headers, names)
        try:
            for template in templates:
                self._call(api.nvrtcAddNameExpression, program, template.encode())
            (result,) = api.nvrtcCompileProgram(program, len(flags), [os.fsencode(flag) for flag in flags])
            if result:
                log = _text(self._fetch(program, "ProgramLog"))
                if _LAMBDA_AS_HOST_CODE.search(log) and _DEFAULT_DEVICE not in options:
                    return self.compile(unit, [*options, _DEFAULT_DEVICE], templates, target, assemble=assemble)
                raise Rejected(log or result.name)
            symbols = {name: self._call(api.nvrtcGetLoweredName, program, name.encode()).decode() for name in templates}
            return Output(_text(self._fetch(program, "PTX")), self._fetch(program, "CUBIN"), symbols)
        finally:
            api.nvrtcDestroyProgram(program)

    def _architecture(self, target: int, assemble: bool) -> str:
        older = [known for known in self._targets if known <= target]
        if not older:
            raise CompileError(
                f"{self.name} compiles for sm_{min(self._targets)} and newer, not for sm_{target}: install CUDA 12's "
                "with pip install 'cuda-bindings==12.*' 'cuda-toolkit[nvrtc,cudart,cccl]==12.*'"
            )
        # For a GPU of a generation that this NVRTC predates, the driver finishes the job from PTX.
        closest = max(older)
        return f"-arch={'sm' if assemble and closest // 10 == target // 10 else 'compute'}_{closest}"

    def _call(self, function: Any, *args: object) -> Any:
        result, *values = function(*args)
        if result:
            raise CompileError(f"{function.__name__} failed with {result.name}")
        return values[0] if values else None

    def _fetch(self, program: object, what: str) -> bytes:
        buffer = bytearray(self._call(getattr(self._api, f"nvrtcGet{what}Size"), program))
        if buffer:
            self._call(getattr(self._api, f"nvrtcGet{what}"), program, buffer)
        return bytes(buffer)


@functools.cache
def find_nvrtc() -> Nvrtc:
    """The process's NVRTC. Raises `UnavailableError`."""
    return Nvrtc()


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _find_headers(library: Path) -> list[Path]:
    """Headers installed with the library come first, since they are of its version."""
    from cuda.pathfinder import find_nvidia_header_directory

    root = library.parent.parent
    found = []
    for sample, package, wheel in _HEADER_PACKAGES:
        folders = [root / "include", root / "include/cccl", root.parent / wheel / "include"]
        if not any((folder / sample).is_file() for folder in folders):
            with suppress(RuntimeError, ValueError):
                folders += map(Path, filter(None, [find_nvidia_header_directory(package)]))
        found += [folder for folder in folders if (folder / sample).is_file()][:1]
    return list(dict.fromkeys(found))
