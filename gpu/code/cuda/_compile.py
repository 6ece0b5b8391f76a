"""CUDA C++ to PTX and a cubin, through the disk cache."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..._errors import CompileError
from .._cache import cached
from ._binary import Hints
from ._compiler import Compiler, Rejected, diagnostics
from ._includes import Unit, gather, line_directive
from ._nvcc import find_nvcc, locate_nvcc
from ._nvrtc import find_nvrtc
from ._signatures import expressions, probe, read_signature

if TYPE_CHECKING:
    from ._module import ModuleCode

_LAYOUT = "1"  # of the payload and the signature probes; a change must not meet older entries
_READS_FILES = re.compile(r"--?(include|pre-include|isystem|system-include|optf|options-file|Xcompiler|.*pch)")
_CUDA_HEADER = re.compile(r"(crt|nv|cuda|cub|thrust)/|cuda_(fp|bf|runtime)|cooperative_groups|mma\.h")
_HOST_HEADER = re.compile(r"\w+|(sys/\w+|bits/.+|unistd|time|ctype|errno|pthread|omp|windows)\.h")
_MAX_LOG_IN_MESSAGE = 4000


def compile_source(code: ModuleCode, target: int) -> tuple[str, bytes, Hints]:
    """The PTX, the cubin (empty if the architecture is virtual) and the signatures. Blocks; raises `CompileError`."""
    compiler: Compiler = find_nvcc() if code.compiler == "nvcc" else find_nvrtc()
    folder = code.path.parent if code.path else Path.cwd()
    unit = gather(code.text or "", str(code.path or code.name), folder, code.include_dirs)
    # Macros go in as text, because nvcc would split their values at commas and show them to a shell.
    macros = "".join(f"#define {name} {value}\n" for name, value in code.defines.items())
    unit = replace(unit, text=line_directive("<defines>") + macros + unit.text)

    def build() -> tuple[bytes, Mapping[Path, bytes]]:
        return _build(code, compiler, unit, target), {}

    # The unit holds every header as it was just found, so the key covers a changed one and a new one that shadows it.
    settings = json.dumps([_LAYOUT, compiler.identity, target, code.options, code.templates])
    if unit.folders or any(map(_READS_FILES.match, code.options)):
        payload, _ = build()
    else:
        payload = cached(code.compiler, [settings, unit.text, *unit.headers.values()], build)
    head, _, cubin = payload.partition(b"\n")
    ptx, aliases, named, answers = json.loads(head)
    types = {symbol: found for symbol, answer in answers.items() if (found := read_signature(answer)) is not None}
    return ptx, cubin, replace(code.hints, aliases=aliases, types=types, expressions=named)


def _build(code: ModuleCode, compiler: Compiler, unit: Unit, target: int) -> bytes:
    try:
        output = compiler.compile(unit, code.options, code.templates, target, assemble=True)
    except Rejected as error:
        raise _explain(code, compiler, str(error)) from None
    named = expressions(re.findall(r"\.entry\s+([\w$]+)", output.ptx), output.symbols, unit)
    answers = probe(named, unit, lambda more: compiler.compile(more, code.options, (), target, assemble=False).ptx)
    return json.dumps([output.ptx, output.symbols, named, answers]).encode() + b"\n" + output.cubin


def _explain(code: ModuleCode, compiler: Compiler, log: str) -> CompileError:
    errors = diagnostics(log)
    file, line = errors[0][:2] if errors else (str(code.path or code.name), None)
    summary = f"{file}:{line}: {errors[0].text}" if errors else f"{code.name} does not compile"
    advice = _advice(code, errors[0].text) if errors else None
    shown = log.strip() if len(log) <= _MAX_LOG_IN_MESSAGE else f"{log[:_MAX_LOG_IN_MESSAGE]}\n(the rest is in .log)"
    return CompileError("\n".join(filter(None, (summary, advice, f"{compiler.name} said:", shown))), file, line, log)


def _advice(code: ModuleCode, error: str) -> str | None:
    """The remedy for the first error; later ones often only follow from it."""
    if "unrecognized token" in error:
        return "Look on that line for a character that is not ASCII, such as a no-break space or a curly quote."
    missing = re.search(r'(?:cannot|could not) open source file "([^"]*)"|(\S+): No such file', error)
    header = (missing[1] or missing[2]) if missing else ""
    if code.compiler == "nvrtc" and _CUDA_HEADER.match(header):
        return "Some of CUDA's headers are missing: pip install 'cuda-toolkit[cudart,cccl,crt]' (for 12, nvcc for crt)."
    if code.compiler == "nvrtc" and (_HOST_HEADER.fullmatch(header) or re.search("host (function|variable)", error)):
        lacking = "" if locate_nvcc() else ", which needs the CUDA toolkit's nvcc (not installed here)"
        return f"NVRTC compiles no host code. Remove it, mark it __device__, or pass compiler='nvcc'{lacking}."
    return f"Put {header} beside the file that includes it, or its folder in include_dirs=." if header else None
