"""What NVRTC and nvcc have in common."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ._includes import Unit

_OLDEST_FOR_13 = 75


class Rejected(Exception):
    """The compiler found errors. The message is its log."""


class Output(NamedTuple):
    """A compiler's results."""

    ptx: str
    symbols: dict[str, str]
    """The symbol of each template that was asked for."""
    log: str
    cubin: bytes = b""
    """Empty if the architecture was a virtual one."""
    linked: bytes = b""
    """A second cubin, with CUDA's device runtime in it, if a kernel launches others."""


class Compiler(Protocol):
    """NVRTC or nvcc."""

    name: str
    major: int
    targets: Sequence[int]

    @property
    def identity(self) -> str:
        """Text that changes whenever the compiler or its own headers do."""

    def compile(
        self, unit: Unit, options: Sequence[str], templates: Sequence[str], target: int, *, assemble: bool
    ) -> Output:
        """Compile to PTX, and on to a cubin if `assemble`. Blocks; raises `Rejected`."""


class Diagnostic(NamedTuple):
    """An error in a compiler's log."""

    file: str
    line: int
    text: str


def diagnostics(log: str) -> list[Diagnostic]:
    """The errors in a log, in NVIDIA's form `file(line): error` or the preprocessor's `file:line:column: error`."""
    pattern = r"^(\S.*?)(?:\((\d+)\)|:(\d+)(?::\d+)?): (?:catastrophic |fatal )?error[^:\n]*: (.*)"
    return [Diagnostic(m[1], int(m[2] or m[3]), m[4]) for m in re.finditer(pattern, log, re.MULTILINE)]


def missing_header(error: str) -> str | None:
    """The header that a diagnostic's text says cannot be found."""
    match = re.search(r"""(?:cannot|could not) open (?:source|include) file:? ["'](.*?)["']|(\S+): No such f""", error)
    return (match[1] or match[2]) if match else None


def suits(compiler: Compiler, target: int | None, driver_version: int | None) -> bool:
    """Whether its code runs on this GPU with this driver. A driver reads any cubin of its own major version."""
    too_new = driver_version and compiler.major > driver_version // 1000
    return not too_new and (target is None or target >= min(compiler.targets))


def needed_major(target: int | None, driver_version: int | None) -> int:
    """The newest CUDA whose compilers serve this GPU and driver."""
    return min(12 if target and target < _OLDEST_FOR_13 else 13, driver_version // 1000 if driver_version else 13)


def architecture(compiler: Compiler, target: int, *, assemble: bool) -> str:
    """The option that builds for `target`. For a generation that the compiler predates, the driver finishes the job."""
    closest = max((known for known in compiler.targets if known <= target), default=target)
    return f"-arch={'sm' if assemble and closest // 10 == target // 10 else 'compute'}_{closest}"


def names_architecture(options: Sequence[str]) -> bool:
    """Whether the user chose the architecture, as sm_90a needs."""
    return any(re.match(r"--?(arch|gpu-architecture|gencode|generate-code)\b", option) for option in options)


def in_wheels(pattern: str) -> list[Path]:
    """What matches `pattern` among the files of NVIDIA's wheels."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or ()
    return [path for root in roots for path in sorted(Path(root).glob(pattern))]


def stamp(path: Path) -> str:
    """Text that changes when a file, or a folder's list of files, is replaced."""
    status = os.stat(path)
    return f"{path} {status.st_size} {status.st_mtime_ns}"
