"""CUDA C++ through the toolkit's nvcc, for files that also hold host code."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..._errors import UnavailableError
from ._compiler import Output, Rejected, names_architecture, stamp
from ._includes import Unit, line_directive

# nvcc runs its tools through a shell, with options pasted into the command.
_SAFE_OPTION = re.compile(r"[\w@%+=:,./\- ]*" if os.name == "posix" else r"[\w@+=:,./\\\- ]*")
_MARKER = re.compile(r"^.*\bvkcuda_template_(\d+) = (?:generic\()?([\w$]+).*$", re.MULTILINE)


class Nvcc:
    """One nvcc program."""

    def __init__(self, program: str) -> None:
        self._program = program
        try:
            version = self._run(["--version"], None)
        except Rejected as error:
            raise UnavailableError(f"{program} does not run: {error}") from None
        release = re.search(r"release ([\d.]+)", version)
        self.name = f"nvcc {release[1]}" if release else "nvcc"
        self._version = version

    @property
    def identity(self) -> str:
        """See `Compiler`."""
        flags = (os.environ.get(name, "") for name in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"))
        return "\n".join((self._version, stamp(Path(self._program)), *flags))

    def compile(
        self, unit: Unit, options: Sequence[str], templates: Sequence[str], target: int, *, assemble: bool
    ) -> Output:
        """See `Compiler`."""
        flags = [*options, *(f"-I{folder}" for folder in unit.folders)]
        for flag in flags:
            if not _SAFE_OPTION.fullmatch(flag):
                raise Rejected(f"{flag!r} has characters that nvcc would hand to a shell; macros can go in defines=")
        if not names_architecture(options):
            flags.append(f"-arch=sm_{target}")
        # Taking a template's address instantiates it, and the PTX then shows which symbol that gave.
        markers = "".join(
            f"__constant__ auto vkcuda_template_{index} = &{name};\n" for index, name in enumerate(templates)
        )
        with tempfile.TemporaryDirectory(prefix="vkcuda-") as name:
            folder = Path(name)
            text = unit.text + line_directive("<templates>") + markers
            for file, content in {**unit.headers, "module.cu": text}.items():
                (folder / file).write_text(content, encoding="utf-8")
            self._run([*flags, "-ptx", "module.cu", "-o", "module.ptx"], folder)
            ptx = (folder / "module.ptx").read_text(encoding="utf-8", errors="replace")
            symbols = {templates[int(index)]: symbol for index, symbol in _MARKER.findall(ptx)}
            ptx, cubin = _MARKER.sub("", ptx), b""
            (folder / "module.ptx").write_text(ptx, encoding="utf-8")
            if assemble and not any(re.search(r"(arch|architecture)[= ]compute_\w+$", flag) for flag in flags):
                self._run([*flags, "-cubin", "module.ptx", "-o", "module.cubin"], folder)
                cubin = (folder / "module.cubin").read_bytes()
        return Output(ptx, cubin, symbols)

    def _run(self, arguments: list[str], folder: Path | None) -> str:
        try:
            result = subprocess.run(
                [self._program, *arguments], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
            )
        except OSError as error:
            raise Rejected(str(error)) from None
        log = (result.stdout + result.stderr).decode(errors="replace")
        if result.returncode:
            raise Rejected(log or f"nvcc ended with status {result.returncode}")
        return log


def locate_nvcc() -> str | None:
    """The nvcc on PATH, else the one under $CUDA_HOME or $CUDA_PATH."""
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    found = shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(os.path.join(h, "bin") for h in homes))
    return os.path.abspath(found) if found else None


def find_nvcc() -> Nvcc:
    """Raises `UnavailableError` if there is none."""
    program = locate_nvcc()
    if program is None:
        raise UnavailableError(
            "compiler='nvcc' needs nvcc, which is not on PATH or under $CUDA_HOME: install the CUDA toolkit, or move "
            "the kernels to a file without host code, which the default compiler builds"
        )
    return _open(program)


_open = functools.cache(Nvcc)
