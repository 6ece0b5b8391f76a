"""CUDA C++ through nvcc, for files that hold host code or launch kernels from kernels."""

from __future__ import annotations

import functools
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...._errors import CompileError, UnavailableError
from ..binaries._ptx import clean
from ..binaries._ptx_edits import unresolved_calls, without_calls
from ._compiler import Output, Rejected, architecture, in_wheels, names_architecture, needed_major, stamp, suits
from ._includes import FALLBACKS, Unit, line_directive

RELOCATABLE = "-rdc=true"

# nvcc runs its tools through a shell, with options pasted into the command.
_SAFE_OPTION = re.compile(r"[\w@%+=:,./\- ]*" if os.name == "posix" else r"[\w@+=:,./\\\- ]*")
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded|File too large|File size limit exceeded")
_MARKER = re.compile(r"^.*\bvkcuda_template_(\d+) = (?:generic\()?([\w$]+).*$", re.MULTILINE)


class Nvcc:
    """One nvcc program."""

    def __init__(self, program: str) -> None:
        self._program = program
        try:
            self._version = self._run(["--version"], None)
            listed = re.findall(r"compute_(\d+)", self._run(["--list-gpu-arch"], None))
        except Rejected as error:
            raise UnavailableError(f"{program} does not run: {error}") from None
        release = re.search(r"release ((\d+)[\d.]*)", self._version)
        self.name = f"nvcc {release[1]}" if release else "nvcc"
        self.major = int(release[2]) if release else 0
        self.targets: Sequence[int] = [int(number) for number in listed] or [0]
        # Wheels such as nvidia-cublas, which come with PyTorch, have headers that a toolkit may lack.
        wheels = in_wheels(f"cu{self.major}/include" if self.major > 12 else "cu[!0-9]*/include")
        self._libraries = [folder for folder in wheels if _SAFE_OPTION.fullmatch(str(folder))]

    @property
    def identity(self) -> str:
        """See `Compiler`."""
        flags = (os.environ.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"))
        return "\n".join((self._version, *map(stamp, (Path(self._program), *self._libraries)), *flags))

    def compile(
        self, unit: Unit, options: Sequence[str], templates: Sequence[str], target: int, *, assemble: bool
    ) -> Output:
        """See `Compiler`."""
        flags = [*options, *(f"-I{folder}" for folder in unit.folders)]
        for flag in flags:
            if not _SAFE_OPTION.fullmatch(flag):
                raise Rejected(f"{flag!r} has characters that nvcc would hand to a shell; macros can go in defines=")
        if not names_architecture(options):
            flags.append(architecture(self, target, assemble=assemble))
        # Taking a template's address instantiates it, and the PTX then shows which symbol that gave.
        markers = "".join(
            f"__constant__ auto vkcuda_template_{index} = &{name};\n" for index, name in enumerate(templates)
        )
        with _scratch_folder() as folder:
            searched = _links(folder, [*unit.libraries, *self._libraries])
            text = unit.text + line_directive("<templates>") + markers
            for file, content in {**unit.headers, "module.cu": text}.items():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_text(content, encoding="utf-8")
            log = self._run([*flags, *searched, "-I.", "-ptx", "module.cu", "-o", "module.ptx"], folder)
            ptx = (folder / "module.ptx").read_text(encoding="utf-8", errors="replace")
            symbols = {templates[int(index)]: symbol for index, symbol in _MARKER.findall(ptx)}
            ptx = _MARKER.sub("", ptx)
            if not assemble or any(re.search(r"(arch|architecture)[= ]compute_\w+$", flag) for flag in flags):
                return Output(ptx, symbols, log)
            return Output(ptx, symbols, log, *self._assemble(clean(ptx), flags, folder))

    def assemble(self, ptx: str, target: int) -> bytes:
        """The cubin for PTX that calls nothing outside itself. Blocks; raises `Rejected`."""
        with _scratch_folder() as folder:
            return self._cubin(ptx, [architecture(self, target, assemble=True)], folder)

    def _assemble(self, ptx: str, flags: list[str], folder: Path) -> tuple[bytes, bytes]:
        """A cubin that needs nothing from outside, and one with the device runtime if a kernel calls that."""
        runtime, elsewhere = unresolved_calls(ptx)
        whole = [flag for flag in flags if flag != RELOCATABLE]
        cubin = self._cubin(without_calls(ptx, runtime | elsewhere), whole, folder)
        if not runtime:
            return cubin, b""
        self._cubin(without_calls(ptx, elsewhere), [*whole, RELOCATABLE], folder)
        # The wheel keeps libcudadevrt.a in lib, and its nvcc looks in lib64.
        libraries = [f"-L{include.parent / 'lib'}" for include in self._libraries if self._is_beside(include)]
        self._run([*whole, *libraries, "-dlink", "-cubin", "module.cubin", "-o", "linked.cubin"], folder)
        return cubin, (folder / "linked.cubin").read_bytes()

    def _is_beside(self, include: Path) -> bool:
        return Path(self._program).parent.parent == include.parent

    def _cubin(self, ptx: str, flags: list[str], folder: Path) -> bytes:
        (folder / "module.ptx").write_text(ptx, encoding="utf-8")
        self._run([*flags, "-cubin", "module.ptx", "-o", "module.cubin"], folder)
        return (folder / "module.cubin").read_bytes()

    def _run(self, arguments: list[str], folder: Path | None) -> str:
        try:
            result = subprocess.run(
                [self._program, *arguments],
                cwd=folder,
                env=os.environ | {"LC_ALL": "C"},  # the preprocessor's errors are read
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise Rejected(str(error)) from None
        log = (result.stdout + result.stderr).decode(errors="replace")
        if result.returncode < 0:
            log += f"nvcc was stopped: {signal.strsignal(-result.returncode)}"
        if result.returncode and folder and (full := _DISK_FULL.search(log)):
            raise OSError(full[0])
        if result.returncode:
            raise Rejected(log or f"nvcc ended with status {result.returncode}")
        return log


def _links(scratch: Path, libraries: Sequence[Path]) -> list[str]:
    """The options that search these folders. One whose name a shell would misread is reached through a link."""
    names = []
    for index, library in enumerate(libraries):
        names.append(str(library) if _SAFE_OPTION.fullmatch(str(library)) else f"vkcuda_library_{index}")
        if names[-1] != str(library):
            (scratch / names[-1]).symlink_to(library, target_is_directory=True)
    return [f"-isystem={name}" for name in (*names, FALLBACKS)]


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="vkcuda-") as name:
            yield Path(name)
    except OSError as error:
        raise CompileError(
            f"nvcc's temporary files cannot be written ({error}): free some space, or set $TMPDIR to another folder"
        ) from None


def install_nvcc(target: int | None = None, driver_version: int | None = None) -> str:
    """How to get an nvcc that serves this GPU and driver. Only CUDA 13 has one in a wheel."""
    if needed_major(target, driver_version) < 13:
        return "install the CUDA 12 toolkit, and put its nvcc on PATH"
    return "pip install 'vkcuda[nvcc]', or install the CUDA toolkit"


def locate_nvcc() -> str | None:
    """The path of the first nvcc that is installed."""
    return next(_programs(), None)


def find_nvcc(target: int | None = None, driver_version: int | None = None) -> Nvcc:
    """An nvcc whose code this GPU and driver run, else the first. Raises `UnavailableError` if there is none."""
    for program in _programs():
        with suppress(UnavailableError):
            if (
                suits(found := _open(program), target, driver_version)
                and (target or 0) // 10 <= max(found.targets) // 10
            ):
                return found
    if (first := locate_nvcc()) is None:
        remedy = install_nvcc(target, driver_version)
        raise UnavailableError(f"nvcc is not on PATH, under $CUDA_HOME or among the Python packages: {remedy}")
    return _open(first)


def _programs() -> Iterator[str]:
    """The system's, then the wheel's."""
    homes = [*filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))]
    for folder in (None, *(Path(home, "bin") for home in homes), *in_wheels("*/bin")):
        if found := shutil.which("nvcc", path=folder):
            yield os.path.abspath(found)


_open = functools.cache(Nvcc)
