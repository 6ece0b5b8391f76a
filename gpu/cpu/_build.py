"""A kernel's PTX to a shared library for the host, through the disk cache."""

from __future__ import annotations

import ctypes
import json
import weakref
from collections.abc import Mapping
from pathlib import Path

from .._errors import UnavailableError, UnsupportedError
from ..code._cache import cached
from ..code.cuda.compilers._compiler import Rejected
from ..code.cuda.kernels._kernel import Kernel
from ._runtime import Runtime
from ._toolchain import PACKAGE, build_folder, instruction_set, load_library, unload_library
from .translate._kernel import Needs, pointers_in, translate
from .translate._syntax import Source

_FLAGS = (
    "-std=c++17", "-w", "-pipe", "-shared", "-s", "-fPIC", "-fvisibility=hidden", "-fno-plt", "-fno-exceptions",
    "-fno-rtti", "-fno-math-errno", "-fno-stack-protector", "-fno-asynchronous-unwind-tables",
    # Kernels lean on what a GPU does: integers wrap, memory has no type, and a loop may wait for ever.
    "-fwrapv", "-fno-strict-aliasing", "-fno-finite-loops", "-fno-delete-null-pointer-checks",
    # The translation says what is fused.
    "-ffp-contract=off",
    # The libraries of C++ take longer to link than most kernels to compile. The runtime has loaded all that is needed.
    "-nostdlib", "-fno-lto",
)  # fmt: skip
_CALL_BYTES = 256  # for what a frame's size leaves out: alignment and the red zone
_CLANG_FLAGS = ("-Wno-c++11-narrowing",)
_LEVELS = {200_000: "-O2", 1_000_000: "-O1"}
"""The optimisation level for up to so many characters of C++. Optimising a longer kernel further would take minutes."""


class BuiltKernel:
    """One kernel, loaded. It is unloaded with the last reference to this. Raises `Uncovered`; creation blocks."""

    def __init__(self, runtime: Runtime, source: Source, kernel: Kernel, *, sanitize: bool, optimised: Source) -> None:
        def build() -> tuple[bytes, Mapping[Path, bytes]]:
            text, needs = translate(source, kernel, sanitize=sanitize, optimised=optimised)
            image, stack_bytes = _compile(runtime, text, kernel.name)
            return json.dumps([stack_bytes, *needs]).encode() + b"\n" + image, {}

        pointers = [*map(pointers_in, kernel.parameters)]
        settings = repr([source.name, source.files, kernel.symbol, pointers, sanitize, instruction_set()])
        head, _, image = cached("cpu", [runtime.name, settings, source.digest, optimised.digest], build).partition(
            b"\n"
        )
        self.stack_bytes, *needs = json.loads(head)
        self.needs = Needs(*needs)
        library = load_library(image)
        weakref.finalize(self, unload_library, library._handle).atexit = False
        self.entry, self.places = (
            ctypes.addressof(ctypes.c_char.in_dll(library, name)) for name in ("vkcuda_entry", "vkcuda_places")
        )


def _compile(runtime: Runtime, text: str, name: str) -> tuple[bytes, int]:
    """The library, and the bytes of all its functions' frames together."""
    toolchain = runtime.toolchain
    level = next((option for most, option in _LEVELS.items() if len(text) <= most), "-O0")
    flags = [*_FLAGS, *instruction_set(), level, "-fstack-usage", f"-I{PACKAGE / 'include'}"]
    with build_folder() as folder:
        (folder / "kernel.cpp").write_text(text, encoding="ascii")
        (folder / runtime.name).write_bytes(runtime.image)
        try:
            extra = _CLANG_FLAGS if toolchain.is_clang else ()
            toolchain.run(*flags, *extra, "kernel.cpp", runtime.name, "-lgcc", "-o", "kernel.so", folder=folder)
        except Rejected as error:
            raise UnsupportedError(
                f"the cpu route cannot run {name}: {toolchain.command} rejects the translation of its PTX. If that PTX "
                f"is valid, this is a fault of vkcuda's.\n{str(error)[:2000]}"
            ) from None
        frames = [line.split("\t")[-2] for usage in folder.glob("*.su") for line in usage.read_text().splitlines()]
        if not frames:
            raise UnavailableError(f"{toolchain.command} ignores -fstack-usage: name g++ or clang++ in $CXX")
        return (folder / "kernel.so").read_bytes(), sum(int(frame) + _CALL_BYTES for frame in frames)
