"""CUDA C++ to PTX and a cubin, through the disk cache: by NVRTC if it takes the file, and otherwise by nvcc."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...._errors import CompileError, UnavailableError
from ..._cache import cached
from ..binaries._contents import cuda_name
from ..binaries._layouts import Layouts
from ..binaries._ptx import clean, read_ptx
from ..kernels._binary import Hints
from . import _remedies
from ._compiler import Compiler, Output, Rejected, diagnostics, missing_header, needed_major, suits
from ._host_code import LEFT_OUT
from ._includes import Unit, gather, line_directive, printable
from ._nvcc import Nvcc, find_nvcc, install_nvcc
from ._nvrtc import find_nvrtc, install_nvrtc
from ._remedies import Attempt
from ._signatures import expressions, probe, read_signature

if TYPE_CHECKING:
    from .._module import ModuleCode

_LAYOUT = "5"  # of the payload, the remedies and the signature probes; a change must not meet older entries
_READS_FILES = re.compile(r"--?(include|pre-include|isystem|system-include|optf|options-file|Xcompiler|.*pch)")
_CUDA_HEADER = re.compile(r"(crt|nv|cuda|cub|thrust)/|cuda_(fp|bf|runtime)|cooperative_groups|mma\.h")
_HOST_HEADER = re.compile(r"\w+|(sys/\w+|bits/.+|unistd|time|ctype|errno|pthread|omp|windows|stdarg|cu\w+)\.h")
_NEEDS_NVCC = re.compile(
    r"host_* (function|variable)|device-side kernel launch|identifier \"cu(da|blas)[A-Z]|when compiling with NVRTC"
)
_DEBUG_OPTION = re.compile(r"--?(G|device-debug|lineinfo|generate-line-info|dopt=\w+)$")
_WHEELS = ("curand", "cublas", "cufft", "cusparse", "cusolver")
_MAX_ATTEMPTS = 40
_MAX_LOG_IN_MESSAGE = 4000


class Compiled(NamedTuple):
    """What source became."""

    ptx: str
    cubin: bytes
    linked: bytes
    """As in `Output`."""
    hints: Hints


def compile_source(
    code: ModuleCode, target: int, driver_version: int | None = None, *, ptx_only: bool = False
) -> Compiled:
    """Blocks; raises `CompileError`. With `ptx_only` there is no cubin, and signatures are not looked for."""
    if code.compiler == "nvcc":
        return _compile(code, find_nvcc(target, driver_version), target, driver_version, ptx_only)
    try:
        return _compile(code, find_nvrtc(target, driver_version), target, driver_version, ptx_only)
    except CompileError as error:
        if code.compiler == "nvrtc":
            raise
        first = error
    try:
        return _compile(code, find_nvcc(target, driver_version), target, driver_version, ptx_only)
    except UnavailableError:
        raise first from None
    except CompileError as second:
        # nvcc has the last word on the source. If it failed for another reason, NVRTC may have found a real error.
        if second.line or "ptxas" in second.log or not first.log or _is_for_nvcc(first.log):
            raise second if second.log or first.log else first from None
        raise first from None


def _compile(code: ModuleCode, compiler: Compiler, target: int, driver_version: int | None, ptx_only: bool) -> Compiled:
    if not suits(compiler, target, driver_version):
        raise _unsuited(code, compiler, target, driver_version)
    get_nvcc = install_nvcc(target, driver_version)
    folder = code.path.parent if code.path else Path.cwd()
    unit = gather(code.text or "", str(code.path or code.name), folder, code.include_dirs)
    # Macros go in as text, because nvcc would split their values at commas and show them to a shell.
    macros = "".join(f"#define {name} {value}\n" for name, value in code.defines.items())
    unit = replace(unit, text=line_directive("<defines>") + macros + unit.text)

    def build() -> tuple[bytes, Mapping[Path, bytes]]:
        try:
            return _build(code, compiler, unit, target, ptx_only), {}
        except Rejected as error:
            # Kept, so that a file which is nvcc's does not wait for NVRTC each time.
            if not isinstance(compiler, Nvcc) and _is_for_nvcc(str(error)):
                return json.dumps({"log": str(error)}).encode(), {}
            raise _explain(code, compiler, str(error), get_nvcc) from None

    # The unit holds every header as it was just found, so the key covers a changed one and a new one that shadows it.
    settings = [_LAYOUT, compiler.identity, target, ptx_only, code.options, code.templates, *map(str, unit.libraries)]
    settings.append(bool(code.hints.make_kernel))  # which knows the signatures, so that they are not looked for
    if unit.folders or any(map(_READS_FILES.match, code.options)):
        payload, _ = build()
    else:
        payload = cached(
            compiler.name.split()[0].lower(), [json.dumps(settings), unit.text, *unit.headers.values()], build
        )
    head, _, cubins = payload.partition(b"\n")
    facts = json.loads(head)
    if "log" in facts:
        raise _explain(code, compiler, facts["log"], get_nvcc)
    types = {
        symbol: found for symbol, answer in facts["types"].items() if (found := read_signature(answer)) is not None
    }
    hints = replace(
        code.hints,
        aliases=facts["aliases"],
        types=types,
        layouts=Layouts(facts["layouts"]),
        expressions=facts["named"],
        compiler=compiler.name,
        files=(*code.hints.files, *unit.files),
    )
    return Compiled(facts["ptx"], cubins[: facts["size"]], cubins[facts["size"] :], hints)


def _build(code: ModuleCode, compiler: Compiler, unit: Unit, target: int, ptx_only: bool) -> bytes:
    (unit, options), output = _persist(compiler, Attempt(unit, code.options), code.templates, target, not ptx_only)
    contents = None if ptx_only or code.hints.make_kernel else read_ptx(clean(output.ptx))
    kernels, variables = ([*contents.entries], [*contents.symbols.values()]) if contents else ([], [])
    named = expressions(kernels, output.symbols, unit) if kernels else {}

    def to_ptx(probed: Unit, more: tuple[str, ...]) -> str:
        kept = [option for option in options if not (more and _DEBUG_OPTION.match(option))]
        return compiler.compile(probed, (*kept, *more), code.templates, target, assemble=False).ptx

    answers, layouts = probe(named, kernels, variables, unit, to_ptx)
    facts = {"ptx": output.ptx, "aliases": output.symbols, "named": named, "size": len(output.cubin)}
    facts |= {"types": answers, "layouts": layouts}
    return json.dumps(facts).encode() + b"\n" + output.cubin + output.linked


def _persist(
    compiler: Compiler, attempt: Attempt, templates: tuple[str, ...], target: int, assemble: bool
) -> tuple[Attempt, Output]:
    """Compile, with one remedy after another. Raises `Rejected`."""
    remedy = _remedies.for_nvcc if isinstance(compiler, Nvcc) else _remedies.for_nvrtc
    cause = log = ""
    for _ in range(_MAX_ATTEMPTS):
        try:
            output = compiler.compile(*attempt, templates, target, assemble=assemble)
        except Rejected as error:
            log = str(error)
        else:
            if not attempt.unit.absent or LEFT_OUT not in output.ptx:
                return attempt, output
            break
        # Once host code is being left out, errors follow from that, and the missing header is what to report.
        if not attempt.unit.absent or any(missing_header(each.text) for each in diagnostics(log)):
            cause = log
        if (following := remedy(attempt, log)) is None:
            break
        attempt = following
    hidden = cause != log and any(missing_header(each.text) for each in diagnostics(cause))  # it ends a compile early
    raise Rejected(f"{cause}\nWithout that header:\n{log}" if hidden else cause)


def _is_for_nvcc(log: str) -> bool:
    """Whether NVRTC stopped at something that only nvcc takes."""
    errors = diagnostics(log)
    header = (missing_header(errors[0].text) or "") if errors else ""
    is_hosts = _HOST_HEADER.fullmatch(header) and not _CUDA_HEADER.match(header)
    return bool(errors and (is_hosts or _NEEDS_NVCC.search(errors[0].text)))


def _unsuited(code: ModuleCode, compiler: Compiler, target: int, driver_version: int | None) -> CompileError:
    if target < min(compiler.targets):
        problem = f"compiles for sm_{min(compiler.targets)} and newer, not for sm_{target}"
    else:
        assert driver_version
        problem = f"builds code that this driver ({cuda_name(driver_version)}) cannot run"
    major = needed_major(target, driver_version)
    remedy = install_nvcc(target, driver_version) if isinstance(compiler, Nvcc) else install_nvrtc(major)
    if major < 12 or target < 50:
        remedy = "the oldest that vkcuda supports are sm_50 and a CUDA 12 driver"
    return CompileError(f"cannot compile {code.name}: {compiler.name} {problem}: {remedy}", code.name)


def _explain(code: ModuleCode, compiler: Compiler, log: str, get_nvcc: str) -> CompileError:
    errors = diagnostics(log)
    file, line = errors[0][:2] if errors else (str(code.path or code.name), None)
    file = str(code.path) if code.path and file == printable(str(code.path)) else file
    summary = f"{printable(file)}:{line}: {errors[0].text}" if errors else f"{code.name} does not compile"
    advice = _advice(code, compiler, errors[0].text if errors else "", log, get_nvcc)
    shown = log.strip() if len(log) <= _MAX_LOG_IN_MESSAGE else f"{log[:_MAX_LOG_IN_MESSAGE]}\n(the rest is in .log)"
    return CompileError("\n".join(filter(None, (summary, advice, f"{compiler.name} said:", shown))), file, line, log)


def _advice(code: ModuleCode, compiler: Compiler, error: str, log: str, get_nvcc: str) -> str | None:
    """The remedy for the first error; later ones often only follow from it."""
    header, by_nvrtc = missing_header(error) or "", not isinstance(compiler, Nvcc)
    if re.search("unrecognized token|extended character", error):
        return "Look on that line for a character that is not ASCII, such as a no-break space or a curly quote."
    if not error and re.search("No such file|Cannot find compiler|host compiler properties", log):
        return "nvcc needs the host's C++ compiler: install g++, or on Windows Visual Studio's cl.exe."
    if _CUDA_HEADER.match(header) and (by_nvrtc or compiler.major > 12):
        own = "If that is the project's own copy, put its folder in include_dirs=."
        return f"Some of CUDA's headers are missing: {install_nvrtc(compiler.major)}. {own}"
    if library := next((name for name in _WHEELS if header.startswith(name) and not by_nvrtc), None):
        return f"Install that header with pip install 'cuda-toolkit[{library}]', or put its folder in include_dirs=."
    if by_nvrtc and code.compiler == "nvrtc" and _is_for_nvcc(log):
        return "NVRTC compiles no host code, and no launch from a kernel. Leave compiler= out, and nvcc takes the file."
    if by_nvrtc and _is_for_nvcc(log):
        return f"NVRTC compiles no host code, and no launch from a kernel. The file needs nvcc: {get_nvcc}."
    beside = f"Put {header} beside the file that includes it, or its folder in include_dirs=." if header else ""
    if by_nvrtc and code.compiler == "auto":
        return f"{beside} If the file is written for nvcc, that can take over from NVRTC: {get_nvcc}.".strip()
    return beside or None
