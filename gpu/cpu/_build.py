"""CUDA C++ to a shared library for the host, through the disk cache."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .._errors import UnsupportedError
from ..code._cache import cached
from ..code.cuda._binary import Binary
from ..code.cuda._compiler import Rejected
from ..code.cuda._includes import Unit
from ..code.cuda._kernel import Kernel
from ..code.cuda._mangling import demangle
from ..code.cuda._module import ModuleCode
from ._refusals import Refusal, from_log
from ._rewrite import Rewritten, rewrite
from ._runtime import MARGIN_BYTES, Runtime
from ._source import assemble, standard
from ._toolchain import PACKAGE, Toolchain

_FLAGS = (
    "-w", "-fPIC", "-fvisibility=hidden", "-fno-plt", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics",
    "-fno-builtin", "-fno-math-errno", "-fno-stack-protector", "-fstack-clash-protection",
    # Kernels lean on what a GPU does: integers wrap, memory has no type, and a loop may wait for ever.
    "-fwrapv", "-fno-strict-aliasing", "-fno-finite-loops",
    # The same result on every processor.
    "-ffp-contract=off",
    # Where a GPU and a CPU would differ, runtime/reports.cpp stops the kernel.
    "-fsanitize=float-cast-overflow,shift-exponent,return", "-fno-sanitize-recover=all",
)  # fmt: skip
# A "unique" symbol would keep a module from ever being unloaded.
_GCC_FLAGS = ("-fpermissive", "-Wno-narrowing", "-fno-gnu-unique")
_CLANG_FLAGS = ("-Wno-c++11-narrowing", "-Wno-register")

# See runtime/lock_step.cpp.
_LOCK_STEP = ("-O0", "-fsanitize=thread")
_GCC_LOCK_STEP = ("-fsanitize-coverage=trace-pc", "--param=tsan-distinguish-volatile=1")
_CLANG_LOCK_STEP = (
    "-fsanitize-coverage=bb,no-prune,trace-pc",
    "-mllvm", "-tsan-distinguish-volatile", "-mllvm", "-tsan-instrument-atomics=0",
)  # fmt: skip

# The linker keeps the order of files, so one of these on either side of a module encloses its thread-local data.
_MARGIN = """
    .section .tbss, "awT", %nobits
    .globl __vkcuda_{side}
    .type __vkcuda_{side}, %object
__vkcuda_{side}:
    .zero {size}
    .section .note.GNU-stack, "", %progbits
"""


def build(code: ModuleCode, binary: Binary, runtime: Runtime) -> bytes:
    """The library for `code`, which exports what `_exports` lists. Blocks; raises `UnsupportedError`."""
    unit = assemble(code)
    kernels = [binary.kernel(name) for name in binary.kernel_names]
    entries = [_entry(kernel) for kernel in kernels]
    variables = variable_names(binary)

    def compile_unit() -> tuple[bytes, Mapping[Path, bytes]]:
        with tempfile.TemporaryDirectory(prefix="vkcuda-") as temporary:
            folder = Path(temporary)
            try:
                source = rewrite(_preprocess(runtime.toolchain, unit, standard(code), folder))
                text = source.text + "\n".join(_exports(source, entries, variables))
                return _compile(runtime, text, standard(code), source.lock_step, folder), {}
            except Rejected as error:
                raise from_log(str(error)).as_error(code.name) from None
            except Refusal as refusal:
                raise refusal.as_error(code.name) from None

    # Where a macro names a header, nobody knows which files will be read.
    if unit.folders:
        return compile_unit()[0]
    key = [runtime.name, repr([standard(code), entries, variables]), unit.text, *unit.headers.values()]
    return cached("cpu", key, compile_unit)


def variable_names(binary: Binary) -> list[str]:
    """The variables that C++ can name from outside any function, in the order of their exports."""
    names = (demangle(symbol).full_name for symbol in binary._contents.symbols)
    return sorted({name for name in names if name and not re.search(r"\$|^cuda::|^thrust::", name)})


def _entry(kernel: Kernel) -> str:
    if kernel.cooperative:
        raise UnsupportedError(f"the cpu route does not cover cooperative groups, which {kernel.name} uses: use a GPU")
    slots = "".join(f", ::__vkcuda::Slot<{parameter.offset}, {parameter.size}>" for parameter in kernel.parameters)
    return f"::__vkcuda::Entry<&{kernel.expression}{slots}>::run"


def _exports(source: Rewritten, entries: Sequence[str], variables: Sequence[str]) -> Iterator[str]:
    """Goes after the preprocessed code, where none of the user's macros can reach it."""
    export = 'extern "C" __attribute__((visibility("default")))'
    yield '\n# 1 "<exports>"'
    yield f"{export} const bool vkcuda_lock_step = {int(source.lock_step)};"
    yield 'extern "C" __thread char __vkcuda_before[], __vkcuda_after[];'
    yield f"{export} char* vkcuda_margin(bool after) {{ return after ? __vkcuda_after : __vkcuda_before; }}"
    for index, entry in enumerate(entries):
        yield f"{export} void (*const vkcuda_kernel_{index})(const char*) = {entry};"
    for index, name in enumerate(variables):
        # NVRTC adds tables of its own.
        if name.partition("<")[0].split("::")[-1] in source.words:
            yield f"{export} const ::__vkcuda::Variable vkcuda_variable_{index} = &{name};"
    yield ""


def _preprocess(toolchain: Toolchain, unit: Unit, standard: int, folder: Path) -> str:
    for name, text in {**unit.headers, "main.cpp": unit.text}.items():
        path = folder / ("." if name.startswith(("vkcuda_header_", "main.cpp")) else "system") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    search = (
        "-nostdinc",
        "-isystem",
        str(PACKAGE / "include"),
        "-isystem",
        "system",
        *(f"-I{f}" for f in unit.folders),
    )
    return toolchain.run("-E", "-w", "-undef", f"-std=c++{max(standard, 11)}", *search, "main.cpp", folder=folder)


def _compile(runtime: Runtime, text: str, standard: int, lock_step: bool, folder: Path) -> bytes:
    toolchain = runtime.toolchain
    flags = [f"-std=c++{max(standard, 17)}", *_FLAGS, *(_CLANG_FLAGS if toolchain.is_clang else _GCC_FLAGS)]
    flags += [*_LOCK_STEP, *(_CLANG_LOCK_STEP if toolchain.is_clang else _GCC_LOCK_STEP)] if lock_step else ["-O2"]
    (folder / "module.ii").write_text(text, encoding="utf-8")
    (folder / runtime.name).write_bytes(runtime.image)
    for side in ("before", "after"):
        (folder / f"{side}.s").write_text(_MARGIN.format(side=side, size=MARGIN_BYTES))
    toolchain.run(*flags, "-c", "module.ii", folder=folder)
    # A step of its own, or the sanitizers' libraries would be linked in.
    inputs = ("before.s", "module.o", "after.s", runtime.name)
    toolchain.run("-shared", "-s", "-Wl,-z,defs", *inputs, "-o", "module.so", folder=folder)
    return (folder / "module.so").read_bytes()
