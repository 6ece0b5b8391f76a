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
from ..binaries._mangling import demangle
from ..binaries._ptx import clean, read_ptx
from ..kernels._binary import Hints
from . import _pytorch, _remedies
from ._compiler import Compiler, Output, Rejected, diagnostics, missing_header, needed_major, suits
from ._host_code import LEFT_OUT
from ._includes import Sources, Unit, line_directive, printable
from ._left_out import left_out
from ._nvcc import Nvcc, find_nvcc, install_nvcc
from ._nvrtc import find_nvrtc, install_nvrtc
from ._remedies import Attempt
from ._signatures import expressions, probe, read_signature

if TYPE_CHECKING:
    from .._module import ModuleCode

_LAYOUT = "6"  # of the payload, the remedies and the signature probes; a change must not meet older entries
_READS_FILES = re.compile(r"--?(include|pre-include|isystem|system-include|optf|options-file|Xcompiler|.*pch)")
_CUDA_HEADER = re.compile(r"(crt|nv|cuda|cub|thrust)/|cuda_(fp|bf|runtime)|cooperative_groups|mma\.h")
_HOST_HEADER = re.compile(r"\w+|(sys/\w+|bits/.+|unistd|time|ctype|errno|pthread|omp|windows|stdarg|cu\w+)\.h")
_NEEDS_NVCC = re.compile(
    r"host_* (function|variable)|device-side kernel launch|identifier \"cu(da|blas)[A-Z]|when compiling with NVRTC"
)
_DEBUG_OPTION = re.compile(r"--?(G|device-debug|lineinfo|generate-line-info|dopt=\w+)$")
_WARNING_OPTION = re.compile(r"^-w$|-disable-warnings|-Werror[= ]|^-Xcompiler[= ]-w$")
_OWN_WARNING = re.compile(
    r"(?:^(?:In file included| +) from .*\n)*^.*vkcuda_includes .*\n(?: (?! *from ).*\n)*\n?", re.MULTILINE
)
_WHEELS = ("curand", "cublas", "cufft", "cusparse", "cusolver")
_MAX_REMEDIES = 40
_MAX_LOG_IN_MESSAGE = 4000


class Compiled(NamedTuple):
    """What source became."""

    ptx: str
    cubin: bytes
    linked: bytes
    """As in `Output`."""
    hints: Hints


class Job(NamedTuple):
    """What stays the same from one attempt at a file to the next."""

    compiler: Compiler
    sources: Sources
    pytorch: Path | None
    target: int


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
    pytorch = _pytorch.find_pytorch(code.include_dirs)
    include_dirs = [each for each in code.include_dirs if each not in _pytorch.folders(pytorch)[:2]]
    sources = Sources(code.text or "", str(code.path or code.name), folder, include_dirs)
    # Macros go in as text, because nvcc would split their values at commas and show them to a shell.
    macros = "".join(f"#define {name} {value}\n" for name, value in code.defines.items())
    unit = replace(sources.unit, text=line_directive("<defines>") + macros + sources.unit.text)
    options = tuple(each for each in code.options if not (sources.has_macro_includes and _WARNING_OPTION.search(each)))

    def build() -> tuple[bytes, Mapping[Path, bytes | None]]:
        try:
            return _build(
                code, Job(compiler, sources, pytorch, target), Attempt(unit, options), ptx_only
            ), sources.inputs
        except Rejected as error:
            # Kept, so that a file which is nvcc's does not wait for NVRTC each time.
            if not isinstance(compiler, Nvcc) and _is_for_nvcc(str(error)):
                return json.dumps({"log": str(error)}).encode(), sources.inputs
            raise _explain(code, compiler, str(error), get_nvcc) from None

    # The unit holds every header as it was just found, so the key covers a changed one and a new one that shadows it.
    settings = [_LAYOUT, compiler.identity, target, ptx_only, code.options, code.templates, *map(str, unit.libraries)]
    settings.append(bool(code.hints.make_kernel))  # which knows the signatures, so that they are not looked for
    settings.append(isinstance(compiler, Nvcc) and _pytorch.identity(pytorch))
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
        files=(*code.hints.files, *facts["files"]),
        left_out=facts["left_out"],
    )
    return Compiled(facts["ptx"], cubins[: facts["size"]], cubins[facts["size"] :], hints)


def _build(code: ModuleCode, job: Job, first: Attempt, ptx_only: bool) -> bytes:
    (unit, options), output, cause = _persist(job, first, code.templates, not ptx_only)
    contents = None if ptx_only or code.hints.make_kernel else read_ptx(clean(output.ptx))
    kernels, variables = ([*contents.entries], [*contents.symbols.values()]) if contents else ([], [])
    named = expressions(kernels, output.symbols, unit) if kernels else {}

    def to_ptx(probed: Unit, more: tuple[str, ...]) -> str:
        kept = [option for option in options if not (more and _DEBUG_OPTION.match(option))]
        return job.compiler.compile(probed, (*kept, *more), code.templates, job.target, assemble=False).ptx

    answers, layouts = probe(named, kernels, variables, unit, to_ptx)
    built = {demangle(symbol).name.rpartition("::")[2] for symbol in kernels}
    reason = next((f"{each.file}:{each.line}: {each.text}" for each in diagnostics(cause) if unit.absent), "")
    facts = {"ptx": output.ptx, "aliases": output.symbols, "named": named, "size": len(output.cubin)}
    facts |= {"types": answers, "layouts": layouts, "files": job.sources.names}
    facts["left_out"] = left_out(unit, built, reason) if contents else {}
    return json.dumps(facts).encode() + b"\n" + output.cubin + output.linked


def _persist(job: Job, attempt: Attempt, templates: tuple[str, ...], assemble: bool) -> tuple[Attempt, Output, str]:
    """Compile, with one remedy after another. Raises `Rejected`, or also returns the log that tells most."""
    cause = log = ""
    remedies = 0
    while remedies < _MAX_REMEDIES:
        try:
            output = job.compiler.compile(*attempt, templates, job.target, assemble=assemble)
        except Rejected as error:
            output, log = None, str(error)
        if unit := job.sources.follow(attempt.unit, output.log if output else log):
            attempt = attempt._replace(unit=unit)
            continue
        if output and not (attempt.unit.absent and LEFT_OUT in output.ptx):
            return attempt, output, cause
        if output:
            break
        # Once host code is being left out, errors follow from that, and the missing header is what to report.
        if not attempt.unit.absent or any(missing_header(each.text) for each in diagnostics(log)):
            cause = log
        by_nvcc = isinstance(job.compiler, Nvcc)
        following = _remedies.for_nvcc(attempt, log, job.pytorch) if by_nvcc else _remedies.for_nvrtc(attempt, log)
        if following is None:
            break
        attempt, remedies = following, remedies + 1
    hidden = cause != log and any(missing_header(each.text) for each in diagnostics(cause))  # it ends a compile early
    raise Rejected(_OWN_WARNING.sub("", f"{cause}\nWithout that header:\n{log}" if hidden else cause))


def _is_for_nvcc(log: str) -> bool:
    """Whether NVRTC stopped at something that only nvcc takes."""
    errors = diagnostics(log)
    header = (missing_header(errors[0].text) or "") if errors else ""
    is_hosts = (_HOST_HEADER.fullmatch(header) or _pytorch.HEADER.fullmatch(header)) and not _CUDA_HEADER.match(header)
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
    if header == "Python.h" and not by_nvrtc:
        return "Install Python's headers, which Debian and Ubuntu call python3-dev, and PyTorch."
    if _pytorch.HEADER.fullmatch(header) and not by_nvrtc and not _pytorch.find_pytorch(code.include_dirs):
        return "Its kernels need PyTorch's headers: pip install torch. One for the CPU will do."
    if by_nvrtc and code.compiler == "nvrtc" and _is_for_nvcc(log):
        return "NVRTC compiles no host code, and no launch from a kernel. Leave compiler= out, and nvcc takes the file."
    if by_nvrtc and _is_for_nvcc(log):
        return f"NVRTC compiles no host code, and no launch from a kernel. The file needs nvcc: {get_nvcc}."
    beside = f"Put {header} beside the file that includes it, or its folder in include_dirs=." if header else ""
    if by_nvrtc and code.compiler == "auto":
        return f"{beside} If the file is written for nvcc, that can take over from NVRTC: {get_nvcc}.".strip()
    return beside or None
