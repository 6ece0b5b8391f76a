"""What NVRTC and nvcc have in common."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ._includes import Unit


class Rejected(Exception):
    """The compiler found errors. The message is its log."""


class Output(NamedTuple):
    """A compiler's results."""

    ptx: str
    cubin: bytes
    """Empty if the architecture was a virtual one."""
    symbols: dict[str, str]
    """The symbol of each template that was asked for."""


class Compiler(Protocol):
    """NVRTC or nvcc."""

    name: str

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


def names_architecture(options: Sequence[str]) -> bool:
    """Whether the user chose the architecture, as sm_90a needs."""
    return any(re.match(r"--?(arch|gpu-architecture|gencode|generate-code)\b", option) for option in options)


def stamp(path: Path) -> str:
    """Text that changes when a file, or a folder's list of files, is replaced."""
    status = os.stat(path)
    return f"{path} {status.st_size} {status.st_mtime_ns}"
