"""The host's C++ compiler, and the loading of what it builds."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import UnavailableError
from ..code._cache import cache_dir
from ..code.cuda.compilers._compiler import Rejected, stamp

PACKAGE = Path(__file__).parent

_REMEDY = "install g++ or clang++ (apt install g++), or name one in $CXX"
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|File too large|File size limit exceeded")
_serial = itertools.count()


def find_compiler() -> str:
    """The command that compiles C++: `$CXX`, else g++, clang++ or c++. Raises `UnavailableError`."""
    if sys.platform != "linux" or sys.maxsize < 1 << 32:
        raise UnavailableError("the cpu route needs 64-bit Linux: use a container or WSL")
    if chosen := os.environ.get("CXX", "").strip():
        try:
            program, *arguments = shlex.split(chosen)
        except ValueError as error:
            raise UnavailableError(f"$CXX is {chosen!r}, which is not a command ({error}): {_REMEDY}") from None
        if found := shutil.which(program):
            return shlex.join([os.path.abspath(found), *arguments])
        raise UnavailableError(f"$CXX names {program!r}, which is not a program: {_REMEDY}")
    for program in ("g++", "clang++", "c++"):
        if found := shutil.which(program):
            return shlex.quote(os.path.abspath(found))
    raise UnavailableError(f"the cpu route needs a C++ compiler: {_REMEDY}")


class Toolchain:
    """One compiler command. Any thread may use it."""

    def __init__(self, command: str) -> None:
        self.command = command
        self._words = shlex.split(command)
        programs = [Path(found) for word in self._words if (found := shutil.which(word))]
        self.identity = "\n".join([command, platform.machine(), *platform.libc_ver(), *map(stamp, programs)])
        """Changes whenever the same input might build differently."""

    @functools.cached_property
    def is_clang(self) -> bool:
        """Whether it takes Clang's options and not GCC's."""
        return "clang" in self.run("--version", folder=PACKAGE)

    def run(self, *arguments: str, folder: Path) -> str:
        """Run the compiler in `folder` and return what it prints. Blocks; raises `Rejected` with its log."""
        # Folders named in these would bring in headers that the cache does not know of.
        environment = {name: value for name, value in os.environ.items() if name not in ("CPATH", "CPLUS_INCLUDE_PATH")}
        try:
            result = subprocess.run(
                [*self._words, *arguments],
                cwd=folder,
                env=environment | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise UnavailableError(f"{self.command} cannot be run ({error}): {_REMEDY}") from None
        if result.returncode < 0:
            raise UnavailableError(f"{self.command} was killed by signal {-result.returncode}")
        if result.returncode and (full := _FULL_DISK.search(result.stderr)):
            raise _no_room(full[0])
        if result.returncode:
            raise Rejected(result.stderr.strip())
        return result.stdout


@functools.cache
def toolchain(command: str) -> Toolchain:
    """The `Toolchain` for a result of `find_compiler`."""
    return Toolchain(command)


@functools.cache
def instruction_set() -> tuple[str, ...]:
    """Options for this processor's extensions to x86-64. Results do not depend on them, but speed does."""
    try:
        flags = re.search(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    except OSError:
        flags = None
    return tuple(f"-m{name}" for name in ("fma", "avx2", "bmi2", "popcnt") if flags and name in flags[0].split())


@functools.cache
def own_sources() -> tuple[bytes, ...]:
    """The content of this package's files, which is part of every cache key."""
    files = [*PACKAGE.rglob("*.py"), *(PACKAGE / "include").iterdir(), *(PACKAGE / "runtime").iterdir()]
    return tuple(file.read_bytes() for file in sorted(files) if file.is_file())


@contextmanager
def build_folder() -> Iterator[Path]:
    """A temporary folder. A failure to write in it raises `UnavailableError`."""
    try:
        with tempfile.TemporaryDirectory(prefix="vkcuda-") as folder:
            yield Path(folder)
    except OSError as error:
        raise _no_room(error) from None


def _no_room(cause: object) -> UnavailableError:
    return UnavailableError(
        f"the cpu route cannot write the files that it builds ({cause}): free some space, or set $TMPDIR to a folder "
        "that has some"
    )


def load_library(image: bytes) -> ctypes.CDLL:
    """Load a copy of a shared library that shares no data with any other copy. Leaves no file."""
    problems = []
    # A temporary folder may forbid running code.
    for parent in (tempfile.gettempdir, cache_dir):
        try:  # with no cache folder, the second try is the first again
            with tempfile.TemporaryDirectory(prefix="vkcuda-", dir=parent()) as folder:
                # The loader knows a library by its path, even after the file has gone.
                path = Path(folder, f"module-{next(_serial)}.so")
                path.write_bytes(image)
                return ctypes.CDLL(str(path))
        except OSError as error:
            problems.append(str(error))
    raise UnavailableError(
        f"compiled code cannot be loaded ({'; '.join(problems)}): set $TMPDIR to a folder that has room, and "
        "where programs may run"
    )


def unload_library(handle: int) -> None:
    """Unload the library with this `CDLL._handle`. None of its code may be running."""
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))
