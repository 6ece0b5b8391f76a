"""CUDA C++ through NVRTC, which needs no driver and no toolkit.

It is called through ctypes, because cuda-bindings holds one NVRTC for the whole process, whatever the GPU.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...._errors import CompileError, UnavailableError
from ._compiler import Output, Rejected, architecture, in_wheels, names_architecture, needed_major, stamp, suits
from ._includes import Unit
from ._shims import HEADERS

_LIBRARIES = "*/bin/**/nvrtc64_???_0.dll" if sys.platform == "win32" else "*/lib/libnvrtc.so.??"
# For each package of headers: a file that it holds, its name in cuda.pathfinder, and its folder among CUDA 12's wheels.
_HEADER_PACKAGES = (
    ("cuda_fp16.h", "cudart", "cuda_runtime"),
    ("cuda/std/type_traits", "cccl", "cuda_cccl"),
    ("crt/mma.h", "nvcc", "cuda_nvcc"),
)


class Nvrtc:
    """One NVRTC library, with the headers that belong to it."""

    def __init__(self, library: Path, version: tuple[int, int] | None = None) -> None:
        self._api = ctypes.CDLL(str(library))
        self._api.nvrtcGetErrorString.restype = ctypes.c_char_p
        if version is None:
            numbers = ctypes.c_int(), ctypes.c_int()
            self._call("Version", *map(ctypes.byref, numbers))
            version = numbers[0].value, numbers[1].value
        self.name = "NVRTC {}.{}".format(*version)
        self.major = version[0]
        # Where there is a driver, NVRTC's own cache gives a build with --use_fast_math the cubin of one without.
        self._own_flags = ["--no-cache"] if version >= (12, 9) else []
        self.include_dirs = _find_headers(library)
        count = ctypes.c_int()
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        self._call("GetSupportedArchs", targets := (ctypes.c_int * count.value)())
        self.targets: Sequence[int] = list(targets)
        self.identity = "\n".join(
            (self.name, *self._own_flags, *map(stamp, (library, *self.include_dirs)), *HEADERS.values())
        )

    def compile(
        self, unit: Unit, options: Sequence[str], templates: Sequence[str], target: int, *, assemble: bool
    ) -> Output:
        """See `Compiler`."""
        flags = [*options, *(f"-I{folder}" for folder in (*self.include_dirs, *unit.folders, *unit.libraries))]
        flags += [flag for flag in self._own_flags if flag not in flags]
        if not names_architecture(options):
            flags.append(architecture(self, target, assemble=assemble))
        if not any(option.lstrip("-").startswith("std") for option in options):
            flags.append("-std=c++17")
        files, program = HEADERS | unit.headers, ctypes.c_void_p()
        names, headers = _array([name.encode() for name in files]), _array([text.encode() for text in files.values()])
        text = unit.text.encode()
        self._call("CreateProgram", ctypes.byref(program), text, b"vkcuda_main.cu", len(files), headers, names)
        try:
            for template in templates:
                self._call("AddNameExpression", program, template.encode())
            if result := self._api.nvrtcCompileProgram(program, len(flags), _array([*map(os.fsencode, flags)])):
                raise Rejected(_text(self._fetch(program, "ProgramLog") or self._api.nvrtcGetErrorString(result)))
            symbols = {name: self._symbol(program, name) for name in templates}
            ptx, log = (_text(self._fetch(program, what)) for what in ("PTX", "ProgramLog"))
            return Output(ptx, symbols, log, self._fetch(program, "CUBIN"))
        finally:
            self._api.nvrtcDestroyProgram(ctypes.byref(program))

    def _call(self, function: str, *args: object) -> None:
        if result := getattr(self._api, f"nvrtc{function}")(*args):
            raise CompileError(f"nvrtc{function} failed with {_text(self._api.nvrtcGetErrorString(result))}")

    def _symbol(self, program: object, template: str) -> str:
        symbol = ctypes.c_char_p()
        self._call("GetLoweredName", program, template.encode(), ctypes.byref(symbol))
        return _text(symbol.value or b"")

    def _fetch(self, program: object, what: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"Get{what}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        if size.value:
            self._call(f"Get{what}", program, buffer)
        return buffer.raw


def find_nvrtc(target: int | None = None, driver_version: int | None = None) -> Nvrtc:
    """An NVRTC whose code this GPU and driver run, else the usual one. Raises `UnavailableError` if there is none."""
    try:
        return next((found for found in _installed() if suits(found, target, driver_version)), None) or _usual()
    except (ImportError, RuntimeError, OSError) as error:
        remedy = install_nvrtc(needed_major(target, driver_version))
        raise UnavailableError(f"NVRTC, which compiles CUDA C++, cannot be loaded: {remedy} ({error})") from None


def install_nvrtc(major: int) -> str:
    """The command that installs this version of NVRTC, with its headers."""
    return f"pip install 'vkcuda[cu{major}]'"


def _installed() -> Iterator[Nvrtc]:
    yield _usual()
    for library in in_wheels(_LIBRARIES):
        with suppress(OSError):
            yield _open(library)


_open = functools.cache(Nvrtc)


@functools.cache
def _usual() -> Nvrtc:
    """The one that cuda-bindings finds, among the wheels or in a toolkit."""
    from cuda.bindings import nvrtc
    from cuda.pathfinder import load_nvidia_dynamic_lib

    _, major, minor = nvrtc.nvrtcVersion()
    return Nvrtc(Path(load_nvidia_dynamic_lib("nvrtc").abs_path or ""), (major, minor))


def _array(strings: list[bytes]) -> Any:
    return (ctypes.c_char_p * len(strings))(*strings)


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
