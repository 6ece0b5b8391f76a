"""Running a shader compiler on copies of the user's files, and caching what it says."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ...._errors import CompileError, UnavailableError
from ..._cache import cached

MAX_FILES = 4096
IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*"
COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"

_TIMEOUT = 120
_FUNCTION_END = b"\x38\x00\x01\x00"


class ShaderSource(NamedTuple):
    """What to compile. `name` is the file as the user named it, and `what` calls it a shader of its stage."""

    text: str
    file: Path | None
    name: str
    what: str
    stage: str
    entry: str
    defines: Mapping[str, str]
    include_dirs: Sequence[Path]


class Output(NamedTuple):
    """A compiler's SPIR-V, its warnings, and any reflection. The warnings name our copies of the user's files."""

    spirv: bytes
    log: str
    reflection: Any = None


def spellings(name: str) -> list[str]:
    """The names that an included file may have on disk: with backslashes as slashes, and encoded as Latin-1."""
    names = [name, name.replace("\\", "/")]
    if os.name != "nt":
        names += [os.fsdecode(each.encode("latin-1")) for each in names if max(each, default="") <= "\xff"]
    return list(dict.fromkeys(names))


def cached_output(kind: str, program: str, key: Sequence[str | bytes], build: Callable[[], Output]) -> Output:
    """The result of `build`, kept until `key` or the file `program` changes."""

    def pack() -> tuple[bytes, dict[Path, bytes]]:
        output = build()
        return json.dumps([output.log, output.reflection]).encode() + b"\n" + output.spirv, {}

    status = os.stat(program)
    facts, _, spirv = cached(kind, ["2", f"{status.st_size} {status.st_mtime_ns}", *key], pack).partition(b"\n")
    return Output(spirv, *json.loads(facts))


@contextmanager
def scratch(files: Mapping[str, bytes], request: ShaderSource) -> Iterator[Path]:
    """A temporary folder with those files in it. A failure to write or read there raises `UnavailableError`."""
    import tempfile

    try:
        with tempfile.TemporaryDirectory(prefix="vkcuda-") as folder:
            for name, content in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
            try:
                yield Path(folder)
            except (CompileError, json.JSONDecodeError):
                Path(folder, "room").write_bytes(bytes(1 << 16))  # a compiler may not say that the disk is full
                raise
    except OSError as error:
        raise UnavailableError(
            f"{request.what} cannot be compiled without temporary files ({error}): free some space, or set $TMPDIR to "
            "another folder"
        ) from None


def spirv_in(folder: Path) -> bytes:
    """The compiler's output. One that a full disk has cut short must not reach the cache."""
    spirv = (folder / "out.spv").read_bytes()
    if not spirv.endswith(_FUNCTION_END):
        raise OSError("the compiler's output was cut short")
    return spirv


def run(command: Sequence[str], folder: Path, request: ShaderSource) -> tuple[bool, str]:
    """Whether the command succeeded, and what it printed."""
    import subprocess

    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise CompileError(f"{request.what} was still compiling after {_TIMEOUT} seconds", request.name) from None
    except OSError as error:
        raise UnavailableError(f"cannot run {command[0]}: {error}") from None
    log = (done.stdout + done.stderr).decode(errors="replace").strip()
    return not done.returncode, log or (f"the compiler ended with status {done.returncode}" if done.returncode else "")
